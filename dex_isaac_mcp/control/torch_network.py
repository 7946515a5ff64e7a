"""Runs a TorchScript file. Such a file is a program, and must be trusted as one."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from dex_isaac_mcp.config.policy import StateConfig
from dex_isaac_mcp.control.onnx_network import initial_state, network_failure
from dex_isaac_mcp.errors import BadArgumentError, BadFileError, join_names
from dex_isaac_mcp.models.transforms import Array


class TorchNetwork:
    """A `Network` from a TorchScript file. That protocol documents the attributes.

    Its `forward` takes the inputs and then the states, and gives the actions and then the states. A module may keep
    its state in buffers instead, as Isaac Lab's and rsl_rl's exports do. So the buffers are part of the state here,
    which lets a snapshot hold them.
    """

    def __init__(self, path: Path, inputs: Collection[str], states: Sequence[StateConfig] | None) -> None:
        torch.set_num_threads(1)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # torch has deprecated the format, which the user cannot help.
                self._module = torch.jit.load(path, map_location="cpu").eval()
        except (RuntimeError, ValueError) as error:
            hint = "It may be damaged, or from a later torch. Export it again, best to ONNX."
            raise BadFileError(f"{path} cannot be opened as TorchScript", hint, str(error)[:1000]) from None
        self._path = path
        self._inputs = list(inputs)
        states = states or ()
        arguments = [each for each in self._module.forward.schema.arguments[1:] if not each.has_default_value()]
        self._are_states_a_tuple = bool(arguments) and isinstance(arguments[-1].type, torch.TupleType)
        if (len(arguments) > len(inputs) and not states) or not all(state.shape for state in states):
            message = f"{path.name} takes {join_names(each.name for each in arguments)}, and does not say their shapes"
            raise BadArgumentError(message, 'List each recurrent state in `state`, as in [{"shape": [1, 1, 64]}].')
        self._dtype = next((weights.dtype for weights in self._module.parameters()), torch.float32)
        passed = [torch.from_numpy(initial_state(state, state.shape or ())).to(self._dtype) for state in states]
        self._passed_count = len(passed)
        self.initial_state: tuple[Any, ...] = (*passed, *self._copied_buffers())
        self.input_sizes: dict[str, int | None] = dict.fromkeys(inputs)
        self.output_size: int | None = None
        self.warnings = [f"{path.name} is TorchScript, which is a program: run only files that you trust."]

    def _copied_buffers(self) -> list[Any]:
        return [buffer.clone() for buffer in self._module.buffers()]

    def run(self, inputs: Mapping[str, Array], state: tuple[Any, ...]) -> tuple[Array, tuple[Any, ...]]:
        passed, kept = state[: self._passed_count], state[self._passed_count :]
        arguments = [torch.from_numpy(inputs[name])[None].to(self._dtype) for name in self._inputs]
        arguments += [passed] if self._are_states_a_tuple else passed
        with torch.no_grad():
            for buffer, value in zip(self._module.buffers(), kept, strict=True):
                buffer.data = value.clone()
            try:
                actions, *next_state = tree_leaves(self._module(*arguments))
            except (RuntimeError, torch.jit.Error) as error:
                raise network_failure(self._path, inputs, error) from None
        return actions.numpy().ravel().astype(float), (*next_state[: self._passed_count], *self._copied_buffers())
