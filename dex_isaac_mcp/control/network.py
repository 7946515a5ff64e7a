"""Opens a network's file, by what it holds and not by its name. A pickle is never loaded."""

import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Protocol

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.policy import PolicyConfig
from dex_isaac_mcp.control.observations import MAIN_INPUT
from dex_isaac_mcp.control.onnx_network import OnnxNetwork
from dex_isaac_mcp.errors import BadFileError, DependencyMissingError, LimitError
from dex_isaac_mcp.models.transforms import Array

_PICKLE_START = b"\x80"


class Network(Protocol):
    """A feed-forward or recurrent network for one env. It keeps no state: the caller holds that.

    Attributes:
        input_sizes: How many numbers each input takes, by the name that the terms give it. None where the file does
            not say.
        output_size: How many actions it gives. None likewise.
        initial_state: What `run` takes at the start.
        warnings: What a user should know about the file.
    """

    input_sizes: dict[str, int | None]
    output_size: int | None
    initial_state: tuple[Any, ...]
    warnings: list[str]

    def run(self, inputs: Mapping[str, Array], state: tuple[Any, ...]) -> tuple[Array, tuple[Any, ...]]:
        """Give the actions, and the next state. Each input is a flat array of float32."""
        ...


def load_network(path: Path, config: PolicyConfig) -> Network:
    """Open an ONNX or TorchScript file for the inputs, output and state that a policy JSON names."""
    inputs: Collection[str] = dict.fromkeys(term.input or MAIN_INPUT for term in config.observations)
    if not is_torchscript(path):
        return OnnxNetwork(path, inputs, config.output, config.state)
    try:
        from dex_isaac_mcp.control.torch_network import TorchNetwork
    except ImportError:
        raise DependencyMissingError.of("running a TorchScript file", "train") from None
    return TorchNetwork(path, inputs, config.state)


def is_torchscript(path: Path) -> bool:
    """Tell TorchScript from what may be ONNX. Raises for a trainer's checkpoint, and for a file that is too large."""
    if path.stat().st_size > limits.NETWORK_BYTES:
        raise LimitError(f"{path} is over the limit of 1 GiB for a network", "Check that it is the right file.")
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                return True
    else:
        with path.open("rb") as file:
            if file.read(1) != _PICKLE_START:
                return False
    hint = "Export it to ONNX or TorchScript with its trainer. For a run that we can see, policy_export does that."
    raise BadFileError(f"{path} is a checkpoint or another pickle, which is never loaded because it can run code", hint)
