"""Reads the description of a LEAPP export, as Isaac Lab 3 writes it.

Scales, offsets and history are inside the graph. So it takes raw readings, one input for each, and gives the targets.
"""

from pathlib import Path
from typing import Any

import numpy as np

from dex_isaac_mcp.config.paths import find_file
from dex_isaac_mcp.control.onnx_network import OnnxGraph
from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError, join_names
from dex_isaac_mcp.policy.importing.draft import Draft

_MODES = {
    "target/joint/position": "position",
    "target/joint/velocity": "velocity",
    "target/joint/effort": "effort",
    "target/joint/torques": "effort",
}
_BY_KIND = {
    "state/joint/position": {"term": "joint_pos_abs"},
    "state/joint/velocity": {"term": "joint_vel"},
    "command/body/velocity": {"term": "command"},
    "command/body/pose": {"term": "command"},
}
# By the property of Isaac Lab's data that an input is connected to, less its `root_`, `link_` and `com_`.
_BY_PROPERTY = {
    "lin_vel_b": {"term": "base_lin_vel"},
    "ang_vel_b": {"term": "base_ang_vel"},
    "lin_vel_w": {"term": "base_lin_vel", "frame": "world"},
    "ang_vel_w": {"term": "base_ang_vel", "frame": "world"},
    "quat_w": {"term": "base_quat"},
    "projected_gravity_b": {"term": "projected_gravity"},
}


def read_leapp(data: dict[str, Any], folder: Path, draft: Draft) -> None:
    """Fill in a draft. `folder` is where the description is, with the files that it names."""
    (name, model), *others = data["models"].items()
    pipeline = data["pipeline"]
    if others or not model["parameters"]["backend"].startswith("onnx"):
        message = f"this LEAPP export has {len(others) + 1} model(s), of the kind {model['parameters']['backend']}"
        raise UnsupportedError(message, "Only one ONNX model can be run. That is what Isaac Lab exports by default.")
    draft.network = draft.network or find_file(model["parameters"]["model_path"], [folder])
    targets = [port for port in model["outputs"] if port.get("kind") in _MODES]
    if len(targets) != 1:
        message = f"this LEAPP export has {len(targets)} outputs of joint targets"
        raise UnsupportedError(message, "Only a policy with one action term, on joints, can be run.")
    draft.values |= {"output": targets[0]["name"], "action_mode": _MODES[targets[0]["kind"]], "action_offset": 0}
    draft.values["joints"] = _element_names(targets[0]) or list(draft.known.get("joints", ()))
    if not draft.values["joints"]:
        draft.needed["joints"] = "The export has no names for its joints."
    if frequency := (pipeline.get("configs") or {}).get("frequency"):
        draft.values["dt"] = 1 / frequency
    else:
        draft.needed["dt"] = "The export has no frequency."
    _read_inputs([port for port in model["inputs"] if port["name"] in pipeline["inputs"][name]], draft)
    _read_state(pipeline, folder, draft)
    _read_gains(model["outputs"], draft)
    if draft.model and any(draft.model.home.values()):
        draft.values["default_pos"] = dict(draft.model.home)
    where = "the model's keyframe" if "default_pos" in draft.values else "the robot's own start pose"
    draft.explain("default_pos", f"It is inside the graph, so the robot starts in {where}.")


def _element_names(port: dict[str, Any]) -> list[str]:
    names = port.get("element_names") or []
    return list(names[-1] if names and isinstance(names[0], list) else names)


def _read_inputs(ports: list[dict[str, Any]], draft: Draft) -> None:
    draft.refuse_unused_terms([port["name"] for port in ports])
    terms, unknown = [], []
    for port in ports:
        source = str(port.get("isaaclab_connection")).rpartition(":")[2]
        source = source.removeprefix("root_").removeprefix("link_").removeprefix("com_")
        given = draft.own_terms.get(port["name"]) or _BY_KIND.get(port.get("kind", "")) or _BY_PROPERTY.get(source)
        if not given:
            unknown.append(port["name"])
            continue
        term: dict[str, Any] = {"input": port["name"], **({"term": given} if isinstance(given, str) else given)}
        names = _element_names(port)
        if term["term"].startswith("joint_") and names and names != draft.values["joints"]:
            term.setdefault("joints", names)
        if term["term"] == "base_quat" or port.get("kind") == "command/body/pose":
            term.setdefault("order", "wxyz" if names[-4:-3] in (["w"], ["qw"]) else "xyzw")
        if port.get("kind") == "command/body/pose":
            draft.values["command"] = {"kind": "pose"}
        terms.append(term)
    if unknown:
        hint = f'Say what each is in `terms`, as in {{"{unknown[0]}": "base_ang_vel"}}.'
        raise BadArgumentError(f"the description has inputs that we do not know: {join_names(unknown)}", hint)
    draft.values["observations"] = terms


def _read_state(pipeline: dict[str, Any], folder: Path, draft: Draft) -> None:
    from safetensors.numpy import load_file

    initial = load_file(find_file(pipeline["initial_values"], [folder])) if pipeline.get("initial_values") else {}
    states = []
    for output, inputs in (pipeline.get("feedback_flow") or {}).items():
        for name in inputs:
            state = {"input": name.rpartition("/")[2], "output": output.rpartition("/")[2]}
            values = initial.get(name, np.zeros(1))
            states.append(state | ({"initial": values.astype(float).ravel().tolist()} if values.any() else {}))
    draft.values["state"] = states


def _read_gains(outputs: list[dict[str, Any]], draft: Draft) -> None:
    """The gains are constant outputs of the graph, where it has them, so it is run once."""
    graph = OnnxGraph(Path(str(draft.network)))
    feeds = {name: np.ones(port.single, port.dtype) for name, port in graph.inputs.items()}
    for key, kind in (("stiffness", "kp"), ("damping", "kd")):
        port = next((port for port in outputs if port.get("kind") == kind), None)
        if port and draft.values["joints"]:
            (values,) = graph.session.run([port["name"]], feeds)
            draft.set_by_joint(key, _element_names(port) or draft.values["joints"], values.ravel().tolist())
        else:
            draft.needed[key] = "The export has no gains. The run's env.yaml has them."
