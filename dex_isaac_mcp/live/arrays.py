"""From whatever an env holds to numpy. Each of these waits for a GPU, so none belongs in the step path."""

from typing import Any

import numpy as np

from dex_isaac_mcp.media.scene import Array


def tensor_of(values: Any) -> Any:
    """Isaac Lab 3 keeps its tensors behind a proxy."""
    return getattr(values, "torch", values)


def is_tensor(value: object) -> bool:
    return hasattr(value, "detach")


def to_numpy(values: Any, index: int | None = None) -> Array:
    """A copy, of one env's row where there is an index."""
    values = tensor_of(values) if index is None else tensor_of(values)[index]
    return np.array(values.detach().cpu().double().numpy() if is_tensor(values) else values, float)


def stacked(rows: list[Any]) -> Array:
    """With one transfer from the device."""
    if is_tensor(rows[0]):
        import torch

        whole = torch.stack(rows).detach()
        return np.asarray((whole.float() if whole.dtype is torch.bfloat16 else whole).cpu().numpy())
    return np.array(rows)
