"""Runs an ONNX file, with no torch."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dex_isaac_mcp.config.policy import StateConfig
from dex_isaac_mcp.control.observations import MAIN_INPUT
from dex_isaac_mcp.errors import BadArgumentError, BadFileError, join_names, not_found
from dex_isaac_mcp.models.transforms import Array

_TYPES = {"double": np.float64, "float16": np.float16, "int64": np.int64, "int32": np.int32, "bool": np.bool_}


class Port(NamedTuple):
    """An input or an output of a graph. A dimension of `shape` is None where the file leaves it open."""

    shape: tuple[int | None, ...]
    dtype: Any

    @property
    def single(self) -> tuple[int, ...]:
        """Its shape for one env."""
        return tuple(size or 1 for size in self.shape)

    @property
    def size(self) -> int | None:
        """How many numbers it has for one env. None if the file leaves its last dimension open."""
        return math.prod(self.single) if self.shape and self.shape[-1] else None


class OnnxGraph:
    """An open ONNX file. Isaac Lab's Python has no onnxruntime, so there `onnx`'s own evaluator runs it.

    Attributes:
        session: Has `run(output names, inputs by name)`.
        metadata: The texts that its exporter put into the file.
    """

    def __init__(self, path: Path) -> None:
        self.inputs: dict[str, Port] = {}
        self.outputs: dict[str, Port] = {}
        try:
            if find_spec("onnxruntime"):
                self._open_with_runtime(path)
            else:
                self._open_with_evaluator(path)
        except ImportError:
            raise
        except Exception as error:  # Both libraries have many kinds of error, with no common base.
            hint = "Give an ONNX or a TorchScript file. If it is one, it may be cut short: copy it again."
            raise BadFileError(f"{path} cannot be opened as an ONNX network", hint, str(error)[:1000]) from None

    def _open_with_runtime(self, path: Path) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It must be set before the import.
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # Threads would not survive a fork.
        options.log_severity_level = 4
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.metadata: dict[str, str] = self.session.get_modelmeta().custom_metadata_map
        for ports, declared in ((self.inputs, self.session.get_inputs()), (self.outputs, self.session.get_outputs())):
            for port in declared:
                shape = tuple(size if isinstance(size, int) else None for size in port.shape)
                ports[port.name] = Port(shape, _TYPES.get(port.type.removeprefix("tensor(")[:-1], np.float32))

    def _open_with_evaluator(self, path: Path) -> None:
        import onnx
        from onnx.reference import ReferenceEvaluator

        model = onnx.load(path, format="protobuf")
        self.session = ReferenceEvaluator(model)
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        weights = {tensor.name for tensor in model.graph.initializer}
        for ports, declared in ((self.inputs, model.graph.input), (self.outputs, model.graph.output)):
            for port in declared:
                tensor = port.type.tensor_type
                if port.name not in weights:
                    shape = tuple(dimension.dim_value or None for dimension in tensor.shape.dim)
                    ports[port.name] = Port(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))


class OnnxNetwork:
    """A `Network` from an ONNX file. That protocol documents the attributes.

    Attributes:
        graph: The file.
        input_names: The file's name for each input that the terms go to.
        output_name: The file's name for the actions.
        states: Each state, with the names of its input and its output.
    """

    def __init__(
        self, path: Path, inputs: Collection[str], output: str | None, states: Sequence[StateConfig] | None
    ) -> None:
        self.graph = graph = OnnxGraph(path)
        self._path = path
        taken = {*inputs, *(state.input for state in states or ())}
        main = next((name for name in graph.inputs if name not in taken), "(the observations)")
        self.input_names = {name: main if name == MAIN_INPUT else name for name in inputs}
        self.output_name = output or next(iter(graph.outputs))
        self.states = self._paired_states() if states is None else states
        fed = [*self.input_names.values(), *(str(state.input) for state in self.states)]
        self._fetched = [self.output_name, *(str(state.output) for state in self.states)]
        for kind, names, ports in (("input", fed, graph.inputs), ("output", self._fetched, graph.outputs)):
            if unknown := [name for name in names if name not in ports]:
                raise not_found(f"network {kind}", unknown[0], ports)
        if unfed := [name for name in graph.inputs if name not in fed]:
            hint = "Name each in the `input` of a term. If it is a recurrent state, list it in `state`."
            raise BadArgumentError(f"nothing is given to these inputs of {path.name}: {join_names(unfed)}", hint)

        ports = {key: graph.inputs[name] for key, name in self.input_names.items()}
        self.input_sizes = {key: port.size for key, port in ports.items()}
        self.output_size = graph.outputs[self.output_name].size
        self.initial_state: tuple[Any, ...] = tuple(map(self._initial_value, self.states))
        self.warnings: list[str] = []
        self._feeds = [(key, self.input_names[key], (*port.single[:-1], -1), port.dtype) for key, port in ports.items()]
        self._state_inputs = fed[len(self.input_names) :]

    def _paired_states(self) -> list[StateConfig]:
        """Pair each further input with the next further output that has its shape."""
        outputs = {name: port for name, port in self.graph.outputs.items() if name != self.output_name}
        states = []
        for name, port in self.graph.inputs.items():
            match = next((other for other in outputs if outputs[other].single == port.single), None)
            if match and name not in self.input_names.values():
                del outputs[match]
                states.append(StateConfig(input=name, output=match))
        return states

    def _initial_value(self, state: StateConfig) -> Array:
        port = self.graph.inputs[str(state.input)]
        return initial_state(state, state.shape or port.single).astype(port.dtype)

    def run(self, inputs: Mapping[str, Array], state: tuple[Any, ...]) -> tuple[Array, tuple[Any, ...]]:
        feeds = dict(zip(self._state_inputs, state, strict=True))
        try:
            for key, name, shape, dtype in self._feeds:
                feeds[name] = inputs[key].astype(dtype, copy=False).reshape(shape)
            actions, *next_state = self.graph.session.run(self._fetched, feeds)
        except Exception as error:
            raise network_failure(self._path, inputs, error) from None
        return actions.ravel().astype(float), tuple(next_state)


def initial_state(state: StateConfig, shape: Sequence[int]) -> Array:
    """The value with which a recurrent state starts."""
    values = np.atleast_1d(np.array(state.initial, np.float32))
    if len(values) not in (1, math.prod(shape)):
        message = f"a state's `initial` has {len(values)} numbers, but its shape is {list(shape)}"
        raise BadArgumentError(message, "Give one number, or one for each element.")
    return np.resize(values, shape)


def network_failure(path: Path, inputs: Mapping[str, Array], error: Exception) -> BadFileError:
    """The error for a network that raised."""
    sizes = " and ".join(str(len(values)) for values in inputs.values())
    hint = "If that is about shapes, the observations have the wrong size, and policy_check looks for the right one."
    detail = str(error).strip().rpartition("\n")[2][:1000]
    return BadFileError(f"the network {path.name} failed on an input of {sizes} numbers: {detail}", hint)
