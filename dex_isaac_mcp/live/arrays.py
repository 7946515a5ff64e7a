"""From whatever an env holds to numpy. Each of these waits for a GPU, so none belongs in the step path."""

from contextlib import suppress
from typing import Any

import numpy as np

from dex_isaac_mcp.media.drawable import Array

_NUMBERS = {float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_}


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


def numbers_of(values: list[Any]) -> Array | None:
    """None unless each is a single number. Those on a GPU cross together."""
    kinds = set(map(type, values))
    if kinds <= _NUMBERS:
        return np.array(values, float)
    if not any(hasattr(kind, "detach") for kind in kinds):
        return None
    with suppress(TypeError, ValueError, RuntimeError):
        if len(kinds) == 1:
            numbers = np.array([*map(type(values[0]).tolist, values)]) if values[0].is_cpu else stacked(values)
            return numbers.astype(float) if numbers.ndim == 1 else None
        places = [place for place, each in enumerate(values) if type(each) not in _NUMBERS]
        if (
            len({type(values[place]) for place in places}) == 1
            and (read := numbers_of([values[i] for i in places])) is not None
        ):
            numbers = np.array([each if type(each) in _NUMBERS else 0 for each in values], float)
            numbers[places] = read
            return numbers
    return None
