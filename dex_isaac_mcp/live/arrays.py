"""Converts whatever an env holds to numpy. A conversion waits for the GPU, so none belongs in the step path."""

from contextlib import suppress
from typing import Any

import numpy as np

from dex_isaac_mcp.models.transforms import Array

_NUMBER_TYPES = {float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_}


def is_tensor(value: object) -> bool:
    """Whether this is a torch tensor, without importing torch."""
    return hasattr(value, "detach")


def to_numpy(values: Any, index: int | None = None) -> Array:
    """Copy a tensor or an array, or only one env's row of it, into an array of floats."""
    values = getattr(values, "torch", values)  # Isaac Lab 3 keeps its tensors behind a proxy.
    if index is not None:
        values = values[index]
    return np.array(values.detach().cpu().double().numpy() if is_tensor(values) else values, float)


def stack_to_numpy(rows: list[Any]) -> Array:
    """Stack tensors or arrays into one array, with a single transfer from the GPU."""
    if is_tensor(rows[0]):
        import torch

        table = torch.stack(rows).detach()
        if table.dtype is torch.bfloat16:  # numpy has no such type.
            table = table.float()
        return np.asarray(table.cpu().numpy())
    return np.array(rows)


def scalars_to_numpy(values: list[Any]) -> Array | None:
    """Convert numbers and scalar tensors to one array, with a single transfer. None if any is something else."""
    types = set(map(type, values))
    if types <= _NUMBER_TYPES:
        return np.array(values, float)
    if not any(hasattr(kind, "detach") for kind in types):
        return None
    with suppress(TypeError, ValueError, RuntimeError):
        if len(types) == 1:
            is_on_cpu = values[0].is_cpu
            numbers = np.array(list(map(type(values[0]).tolist, values))) if is_on_cpu else stack_to_numpy(values)
            return numbers.astype(float) if numbers.ndim == 1 else None
        if len(types - _NUMBER_TYPES) == 1:  # Tensors, mixed with plain numbers.
            tensor_indices = [index for index, value in enumerate(values) if type(value) not in _NUMBER_TYPES]
            from_tensors = scalars_to_numpy([values[index] for index in tensor_indices])
            if from_tensors is not None:
                numbers = np.array([value if type(value) in _NUMBER_TYPES else 0 for value in values], float)
                numbers[tensor_indices] = from_tensors
                return numbers
    return None
