"""A policy JSON in the making, and the parts of it that every trainer describes alike."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError, join_names, not_found
from dex_isaac_mcp.models.model import RobotModel

# Our terms, by the names of the functions in Isaac Lab, mjlab and Unitree's deploy code.
_TERMS: dict[str, dict[str, Any]] = {
    **{name: {"term": name} for name in ("base_lin_vel", "base_ang_vel", "projected_gravity", "last_action")},
    "imu_lin_vel": {"term": "base_lin_vel"},
    "imu_ang_vel": {"term": "base_ang_vel"},
    "root_lin_vel_w": {"term": "base_lin_vel", "frame": "world"},
    "root_ang_vel_w": {"term": "base_ang_vel", "frame": "world"},
    "root_quat_w": {"term": "base_quat"},
    "base_pos_z": {"term": "base_height"},
    "height_scan": {"term": "height_scan"},
    "joint_pos_rel": {"term": "joint_pos"},
    "joint_pos": {"term": "joint_pos_abs"},
    "joint_vel_rel": {"term": "joint_vel"},
    "joint_vel": {"term": "joint_vel"},
    **{name: {"term": "command"} for name in ("generated_commands", "velocity_commands", "locomotion_command")},
}
_CLOCKS = ("gait_phase", "phase")  # Each is the sine and then the cosine.
_ACTION_MODES = {
    "JointPositionAction": "position",
    "RelativeJointPositionAction": "relative",
    "JointVelocityAction": "velocity",
    "JointEffortAction": "effort",
}
DELAYED_TERMS = "Training delayed some observations. Here they are not delayed."
_ISAAC_SCAN_OFFSET = 0.5  # m
_UNBOUNDED = 1e9


class TrainerTerm(NamedTuple):
    """An observation term as a trainer has it: scale * clip(function()).

    Attributes:
        name: Its name in the description.
        function: The name of its function, without the module.
        frames: Its history's length. 0 means 1.
        size: The numbers in one frame, if the description says.
    """

    name: str
    function: str
    scale: Any = None
    clip: Any = None
    frames: int = 0
    joints: Sequence[str] | None = None
    params: Mapping[str, Any] = {}
    size: int | None = None


class TrainerAction(NamedTuple):
    """An action term as a trainer has it: clip(offset + scale * action). Each list has a value for each joint."""

    kind: str
    joints: Sequence[str]
    scale: Sequence[float]
    offset: Sequence[float]
    clip: Sequence[Sequence[float]] | None = None


@dataclass
class Draft:
    """What a reader is given, and what it has found.

    Attributes:
        known: The keys of the policy JSON that the user gave. They replace `values` in the end.
        own_terms: What the user says that the description's own terms are.
        keeps_unknown_terms: Whether a term that we lack becomes an `external` one, instead of an error.
        values: The keys of the policy JSON so far.
        needed: For each key that the user must give, why the description does not.
    """

    model: RobotModel | None = None
    network: Path | None = None
    known: Mapping[str, Any] = field(default_factory=dict)
    own_terms: Mapping[str, Any] = field(default_factory=dict)
    keeps_unknown_terms: bool = False
    values: dict[str, Any] = field(default_factory=dict)
    needed: dict[str, str] = field(default_factory=dict)
    worked_out: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def require_model(self, why: str) -> RobotModel:
        """The robot's model. `why` says what the description lacks."""
        if not self.model:
            raise BadArgumentError(f"this description {why}, so the robot is needed", "Give its model file as `robot`.")
        return self.model

    def explain(self, key: str, sentence: str) -> None:
        """Say how a key was worked out, unless the user has given it."""
        if key not in self.known:
            self.worked_out.append(f"{key}: {sentence}")

    def set_by_joint(self, key: str, joints: Sequence[str], values: Sequence[float]) -> None:
        """Set a key to a value for each of some joints, or to one number if that says the same."""
        if len(joints) != len(values):
            raise ValueError(f"it has {len(values)} values of {key} for {len(joints)} joints")
        by_name = {name: tidy(value) for name, value in zip(joints, values, strict=True)}
        is_uniform = len(set(by_name.values())) == 1 and set(joints) == set(self.values["joints"])
        self.values[key] = next(iter(by_name.values())) if is_uniform else by_name

    def set_actions(self, actions: Sequence[TrainerAction], default: Mapping[str, float]) -> None:
        """Set the joints, the default pose, and how actions become targets."""
        kinds = {action.kind for action in actions}
        if len(kinds) != 1 or not kinds <= _ACTION_MODES.keys():
            hint = f"A policy JSON can hold the actions of one of: {join_names(_ACTION_MODES)}."
            raise UnsupportedError(f"the policy's actions are {join_names(sorted(kinds))}", hint)
        mode = self.values["action_mode"] = _ACTION_MODES[kinds.pop()]
        joints = self.values["joints"] = [name for action in actions for name in action.joints]
        self.set_by_joint("default_pos", list(default), list(default.values()))
        self.set_by_joint("action_scale", joints, [value for action in actions for value in action.scale])
        offsets = [value for action in actions for value in action.offset]
        usual = [default[name] if mode == "position" else 0.0 for name in joints]
        if any(abs(offset - value) > 1e-6 for offset, value in zip(offsets, usual, strict=True)):
            self.set_by_joint("action_offset", joints, offsets)
        self.values["target_limits"] = {
            name: interval
            for action in actions
            for name, clip in zip(action.joints, action.clip or (), strict=False)
            if (interval := _interval(clip))
        }

    def set_observations(self, terms: Sequence[TrainerTerm], layout: str = "term", order: str = "wxyz") -> None:
        """Set the terms and the history. `order` is that of the trainer's quaternions."""
        for term in terms:
            if not isinstance(term.frames, int):
                raise TypeError(f"the history_length of {term.name} is {term.frames!r}, and must be a whole number")
        length = max(max(term.frames, 1) for term in terms)
        if length > 1:
            self.values["history"] = {"length": length, "layout": layout, "first": "oldest"}
        self.refuse_unused_terms([term.name for term in terms])
        translated = [(term, self._translate(term, order)) for term in terms]
        if (unknown := [term.name for term, parts in translated if not parts]) and "observations" not in self.known:
            hint = (
                f'Say what each is in `terms`, as in {{"{unknown[0]}": "base_ang_vel"}}. docs/guides/policies.md lists '
                "our terms, and a `constant` can stand for one that never changes."
            )
            raise BadArgumentError(f"the description has terms that we do not know: {join_names(unknown)}", hint)
        self.values["observations"] = [
            ours | ({"length": max(term.frames, 1)} if max(term.frames, 1) != length else {})
            for term, parts in translated
            for ours in parts
        ]

    def refuse_unused_terms(self, names: Sequence[str]) -> None:
        """Raise if the user has explained a term that is not among the description's."""
        if unused := [name for name in self.own_terms if name not in names]:
            raise not_found("term", unused[0], names, plural="description's terms", most=20)

    def _translate(self, term: TrainerTerm, order: str) -> list[dict[str, Any]]:
        """Our terms for one of the trainer's. There are none if it is not known."""
        if term.name in self.own_terms:
            given = self.own_terms[term.name]
            parts = [{"term": each} if isinstance(each, str) else each for each in as_list(given)]
        elif term.function in _CLOCKS and "period" in term.params:
            parts = [{"term": "clock_sin", "period": term.params["period"], "phases": [0, 0.25]}]
            self.worked_out.append(
                f"{term.name}: It is the sine and the cosine of a clock. If the training set it to 0 while standing, "
                'add "off_below": 0.1 to it.'
            )
        elif term.function in _TERMS:
            parts = [dict(_TERMS[term.function])]
        else:
            external = {"term": "external", "name": term.name, "size": term.size}
            return [external] if self.keeps_unknown_terms else []
        return [self._shared_keys(term, part["term"], order) | part for part in parts]

    def _shared_keys(self, term: TrainerTerm, ours: str, order: str) -> dict[str, Any]:
        scales = [tidy(value) for value in as_list(1.0 if term.scale is None else term.scale)]
        keys: dict[str, Any] = {"scale": scales[0] if len(set(scales)) == 1 else scales, "clip": _interval(term.clip)}
        if ours.startswith("joint_") and term.joints and list(term.joints) != self.values["joints"]:
            keys["joints"] = list(term.joints)
        if ours == "base_quat" or (ours == "command" and self.values.get("command", {}).get("kind") == "pose"):
            keys["order"] = order
        if ours == "height_scan":
            keys |= {"offset": term.params.get("offset", _ISAAC_SCAN_OFFSET), "size": term.size}
            self.warnings.append("Here the height scan sees a level floor, and no props.")
        return keys

    def set_velocity_ranges(self, ranges: Mapping[str, Any]) -> None:
        """Keep the ranges that a velocity command had in training."""
        self.values["command"] = {"ranges": [list(ranges[key]) for key in ("lin_vel_x", "lin_vel_y", "ang_vel_z")]}


def tidy(value: float) -> float:
    """A number without the digits that float32 added to it."""
    return float(f"{float(value):.7g}") + 0.0


def as_list(value: Any) -> list[Any]:
    """A list as it is, and anything else as a list of that alone."""
    return list(value) if isinstance(value, list | tuple) else [value]


def for_each(value: Any, count: int) -> list[float]:
    """One number, or a list of them, as a list of this length."""
    values = as_list(value)
    return values * count if len(values) == 1 else values


def last_word(path: str) -> str:
    """The name of a function or a class without its module."""
    return path.replace(":", ".").rpartition(".")[2]


def _interval(clip: Any) -> list[float] | None:
    if not clip or all(map(math.isinf, clip)):
        return None
    return [tidy(min(max(value, -_UNBOUNDED), _UNBOUNDED)) for value in clip]
