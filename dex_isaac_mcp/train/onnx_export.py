"""Writes a feed-forward policy as ONNX, and samples by which the file can be checked."""

import warnings
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dex_isaac_mcp.config.policy import EXPORTED_NETWORK, EXPORTED_SAMPLES
from dex_isaac_mcp.errors import DependencyMissingError

SAMPLES = 16


def write_network(act: Callable[[Any], Any], parts: Sequence[Any], example: Any, folder: Path, traces: bool) -> None:
    """Export a function from observations to actions, for any number of envs.

    Args:
        parts: The torch modules that it uses.
        traces: Whether to use torch's older exporter, which needs less of a module, but is to be removed.
    """
    if not find_spec("onnx" if traces else "onnxscript"):
        raise DependencyMissingError.of("exporting to ONNX", "train")

    class Actor(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.parts = torch.nn.ModuleList(parts)

        def forward(self, obs: Any) -> Any:
            return act(obs)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Actor().eval(),
            (example,),
            str(folder / EXPORTED_NETWORK),
            input_names=["obs"],
            output_names=["actions"],
            dynamic_axes={"obs": {0: "envs"}, "actions": {0: "envs"}},
            **({"dynamo": False} if traces else {"external_data": False}),
        )


def write_samples(observations: Sequence[Any], actions: Sequence[Any], folder: Path) -> None:
    """Save one env's inputs, in the order in which the trainer's policy was given them, and its outputs."""
    np.savez(folder / EXPORTED_SAMPLES, observations=np.array(observations), actions=np.array(actions))
