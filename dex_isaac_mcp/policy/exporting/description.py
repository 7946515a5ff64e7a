"""Describes every input and output of an exported policy, for a reader who has only the ONNX file."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from dex_isaac_mcp.config.policy import Term
from dex_isaac_mcp.control.observations import MAIN_INPUT
from dex_isaac_mcp.control.onnx_network import OnnxNetwork
from dex_isaac_mcp.control.policy import Policy

_FRAMES = " Units are SI, and z is up. A base frame has x forwards and y to the left."
_TARGETS = {
    "position": "The position target is `offset + scale * a`, in rad or m.",
    "increment": "The position target is `the previous target + scale * a`, in rad or m. It starts at the default.",
    "relative": "At each physics step, the position target is the joint's position plus `offset + scale * a`.",
    "velocity": "The velocity target is `offset + scale * a`, in rad/s or m/s.",
    "effort": "The effort is `offset + scale * a`, in N·m or N.",
}


def describe_policy(policy: Policy, network: OnnxNetwork, run: str, checkpoint: str) -> str:
    """Write the description as Markdown."""
    config = policy.config
    lines = [
        f"# The policy of the run {run}",
        "",
        f"It is the checkpoint {checkpoint}. Call the ONNX file once every {config.dt:.9g} s. Any normaliser is inside "
        "the file, and there is no exploration noise." + (_FRAMES if config.default_pos is not None else ""),
        *_input_section(policy, network),
        *_output_section(policy, network),
    ]
    if network.states:
        lines += ["", "## Recurrent state", "", "Each starts as zeros. Give each output back at the next call.", ""]
        rows = [
            (each.input, each.output, list(network.graph.inputs[str(each.input)].single)) for each in network.states
        ]
        lines += _table(("Input", "Output", "Shape"), rows)
    return "\n".join(lines) + "\n"


def _input_section(policy: Policy, network: OnnxNetwork) -> Iterator[str]:
    config, observations = policy.config, policy.observations
    name = network.input_names[MAIN_INPUT]
    yield from ("", f"## The input `{name}`", "")
    yield f"It is float32, with the shape {list(network.graph.inputs[name].single)}."
    yield "Each number is `scale * clip(reading - offset)`, and then its tanh where the table says so."
    yield "Its age is how many calls ago it was read. The readings are:"
    yield ""
    meanings = zip(config.observations, observations.readings, strict=True)
    yield from dict.fromkeys(f"- `{term.term}`: {reading.meaning}" for term, reading in meanings)
    slots = observations.slots[MAIN_INPUT]
    if any(slot.age for slot in slots):
        start = "is a copy of the first" if config.history.start == "repeated" else "is zeros"
        yield from ("", f"At the start, each older frame {start}.")
    rows: list[tuple[object, ...]] = []
    for number, age in slots:
        term, elements = config.observations[number], observations.readings[number].elements
        scales, offsets = (np.broadcast_to(value, len(elements)).tolist() for value in (term.scale, term.offset))
        for element, offset, scale in zip(elements, offsets, scales, strict=True):
            rows.append((len(rows), term.term, element, age, offset, _clip(term), scale, "yes" if term.tanh else ""))
    yield ""
    yield from _table(("Index", "Reading", "Element", "Age", "Offset", "Clip", "Scale", "Tanh"), rows)


def _clip(term: Term) -> str:
    return f"{term.clip[0]:g} to {term.clip[1]:g}" if term.clip else ""


def _output_section(policy: Policy, network: OnnxNetwork) -> Iterator[str]:
    config, actions, joints = policy.config, policy.actions, policy.joints
    yield from ("", f"## The output `{network.output_name}`", "")
    steps = [f"It has {len(config.joints)} number(s), called `a` here."]
    if config.action_clip:
        steps.append(f"Clip each to between -{config.action_clip:g} and {config.action_clip:g}.")
    if config.action_filter < 1:
        first = "at 0" if config.default_pos is not None else "in the middle of the action's range, or at 0 with none"
        steps.append(f"Replace it by the average `f += {config.action_filter:g} * (a - f)`, which starts {first}.")
    if config.default_pos is None:
        yield " ".join([*steps, "It is what the env's `step` takes, flattened and as float32."])
        return
    steps.append(_TARGETS[config.action_mode])
    if config.target_limits:
        steps.append("Clip the value of that formula to between the lowest and the highest.")
    steps.append(
        "Until the next call, each drive applies `stiffness * (position target - position) + damping * (velocity "
        "target - velocity) + effort`, where what is not commanded is 0. The robot starts at rest in the default pose."
    )
    yield from (" ".join(steps), "")
    stiffness, damping = (joints.by_name(getattr(config, key), key) for key in ("stiffness", "damping"))
    default = dict(zip(joints.names, joints.default.tolist(), strict=True))
    columns = zip(config.joints, actions.offset.tolist(), actions.scale.tolist(), *actions.limits.tolist(), strict=True)
    rows: list[tuple[object, ...]] = [
        (index, name, default[name], *numbers, stiffness.get(name, ""), damping.get(name, ""))
        for index, (name, *numbers) in enumerate(columns)
    ]
    yield from _table(
        ("Index", "Joint", "Default", "Offset", "Scale", "Lowest", "Highest", "Stiffness", "Damping"), rows
    )
    if others := [name for name in joints.names if name not in config.joints]:
        yield from ("", "The policy does not act on these joints. Any drive that they have holds the default.", "")
        rows = [(name, default[name], stiffness.get(name, ""), damping.get(name, "")) for name in others]
        yield from _table(("Joint", "Default", "Stiffness", "Damping"), rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    def cell(value: object) -> str:
        return f"{value:.7g}" if isinstance(value, float) else str(value).replace("|", "\\|")

    return [f"| {' | '.join(map(cell, row))} |" for row in (header, ["---"] * len(header), *rows)]
