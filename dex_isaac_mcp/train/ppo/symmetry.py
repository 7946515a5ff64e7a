"""Keeps skrl's networks and normalisers exactly symmetric between left and right.

A layer is symmetric if mirroring its input mirrors its output. That is a linear condition on its weights, so they are
projected onto it once, and so is each gradient. Adam treats each weight by itself and either sign alike, so it keeps
the condition. The networks stay ordinary ones, and cost nothing more to run, save or export.
"""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from dex_isaac_mcp.models.mirror import Mirror


def keep_network_symmetric(network: Any, inputs: Mirror, outputs: Mirror) -> None:
    """Make a stack of linear layers symmetric. A hidden layer's mirror reverses its units."""
    layers = [layer for layer in network if isinstance(layer, torch.nn.Linear)]
    hidden = [Mirror(np.arange(layer.out_features)[::-1], np.ones(layer.out_features)) for layer in layers[:-1]]
    for layer, (before, after) in zip(layers, pairwise([inputs, *hidden, outputs]), strict=True):
        order = np.add.outer(after.order * layer.in_features, before.order)
        keep_symmetric(layer.weight, Mirror(order.ravel(), np.outer(after.signs, before.signs).ravel()))
        keep_symmetric(layer.bias, after)
        layer.weight.data *= 2**0.5  # The projection has halved the weights' variance.


def keep_symmetric(parameter: Any, mirror: Mirror) -> None:
    """Make a parameter equal to its own image, now and after each update."""
    project = partial(_project, *_as_tensors(mirror, parameter.device))
    parameter.data = project(parameter.data)
    parameter.register_hook(project)


def keep_normaliser_symmetric(normaliser: Any, mirror: Mirror) -> None:
    """Have skrl's `RunningStandardScaler` count each sample's image as well as the sample."""
    order, signs = _as_tensors(mirror, normaliser.running_mean.device)
    update = normaliser._parallel_variance

    def update_with_images(mean: Any, variance: Any, count: int) -> None:
        middle = _project(order, signs, mean)
        update(middle, (variance + variance[order]) / 2 + (mean - middle) ** 2, count)

    normaliser._parallel_variance = update_with_images


def _as_tensors(mirror: Mirror, device: Any) -> tuple[Any, Any]:
    return torch.tensor(mirror.order.copy(), device=device), torch.tensor(
        mirror.signs, dtype=torch.float32, device=device
    )


def _project(order: Any, signs: Any, values: Any) -> Any:
    flat = values.flatten()
    return (torch.addcmul(flat, signs, flat.index_select(0, order)) / 2).view_as(values)
