"""The changes to a policy JSON that policy_check tries: the conventions in which trainers and deploy code differ."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from dex_isaac_mcp.config.policy import PolicyConfig, Term, TermName
from dex_isaac_mcp.control.joints import PolicyJoints
from dex_isaac_mcp.control.robot_setup import joints_with_estimated_gains, needs_free_base
from dex_isaac_mcp.control.terms import CLOCK_TERMS
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.policy.joint_orders import usual_orders
from dex_isaac_mcp.policy.tools.testing import FindingCode
from dex_isaac_mcp.scene.load import LoadedRobot

# How likely a change is to be the right one. A suspect one puts a usual value in place of an unusual one. The search
# begins with the likely ones, and prefers them where two work as well.
SUSPECT, USUAL, SOMETIMES, RARE = -1, 0, 1, 2

# The scales of Isaac Lab, mjlab and Playground (1), of legged_gym and its many forks, and of Unitree's RL Lab.
_USUAL_SCALES: dict[TermName, tuple[Any, ...]] = {
    "base_lin_vel": (1.0, 2.0),
    "base_ang_vel": (1.0, 0.25, 0.2),
    "projected_gravity": (1.0,),
    "command": (1.0, (2.0, 2.0, 0.25)),
    "joint_pos": (1.0,),
    "joint_vel": (1.0, 0.05, 0.1),
}
_USUAL_ACTION_SCALES = (0.25, 0.5, 1.0)
_USUAL_DTS = (0.02, 0.01, 0.04, 0.005)
_FACTORS = (2.0, 0.5, 4.0, 0.25, 10.0, 0.1)
_DEGREES = 180 / math.pi
_BASE: tuple[TermName, ...] = ("base_lin_vel", "base_ang_vel", "projected_gravity")
USUAL_TERMS: tuple[TermName, ...] = (*_BASE, "command", "joint_pos", "joint_vel", "last_action")
_TERM_ORDERS = {
    "Isaac Lab's": USUAL_TERMS,
    "mjlab's": (*_BASE, "joint_pos", "joint_vel", "last_action", "command"),
    "one with the command first": ("command", *_BASE, "joint_pos", "joint_vel", "last_action"),
}
_BY_JOINT_KEYS = ("default_pos", "stiffness", "damping", "action_scale")

Edit = Callable[[PolicyConfig], PolicyConfig]


class Change(NamedTuple):
    """One way in which a policy JSON may be wrong, and its repair.

    Attributes:
        subject: What it changes. Two changes of one subject are never made together.
        description: What the JSON should say, as a clause that follows "it works when".
    """

    code: FindingCode
    subject: str
    description: str
    apply: Edit
    rarity: int = USUAL


def conventions(config: PolicyConfig, robot: LoadedRobot) -> list[Change]:
    """Every change that is worth trying on this JSON, with the usual ones first. Each gives another JSON."""
    joints = PolicyJoints(config, robot.start)
    changes = [
        *_joint_orders(config, robot, joints),
        *_history_layouts(config),
        *_term_scales(config),
        *_term_frames(config),
        *_action_scales(config),
        *_action_rules(config),
        *_placements(config),
        *_rates(config),
        *_gains(config, robot),
        *_default_poses(config, robot, joints),
        *_clocks(config),
        *_term_orders(config),
    ]
    distinct = {repr(config)}
    kept = []
    for change in sorted(changes, key=lambda change: change.rarity):
        if (result := repr(change.apply(config))) not in distinct:
            distinct.add(result)
            kept.append(change)
    return kept


def setting(**values: Any) -> Edit:
    """An edit that sets some keys of the JSON."""
    return lambda config: replace(config, **values)


def _of_terms(names: Sequence[str], **values: Any) -> Edit:
    """An edit that sets some keys of the terms with these names."""

    def edit(config: PolicyConfig) -> PolicyConfig:
        terms = tuple(replace(term, **values) if term.term in names else term for term in config.observations)
        return replace(config, observations=terms)

    return edit


def _times(value: Any, factor: float) -> Any:
    """A number, a list of them or a map of them, multiplied."""
    if isinstance(value, dict):
        return {name: _times(each, factor) for name, each in value.items()}
    if isinstance(value, tuple):
        return tuple(_times(each, factor) for each in value)
    return float(f"{value * factor:.6g}")


def _text(value: Any) -> str:
    return f"[{', '.join(map(_text, value))}]" if isinstance(value, tuple) else f"{value:.4g}"


def _joint_orders(config: PolicyConfig, robot: LoadedRobot, joints: PolicyJoints) -> Iterator[Change]:
    """A list of values that was given the wrong names leaves those values wrong too, so both cases are tried."""
    orders = list(usual_orders(robot.setup.model, config.joints))
    is_usual = list(config.joints) in [order for _, order in orders[:3]]
    by_joint: dict[str, dict[str, float]] = {
        key: joints.by_name(getattr(config, key), key)
        for key in _BY_JOINT_KEYS
        if isinstance(getattr(config, key), dict)
    }
    for rank, (name, order) in enumerate(orders):
        description = f"the joints' order is {name} ({join_names(order, 4)})"
        rarity = SOMETIMES if rank >= 3 else USUAL if is_usual else SUSPECT
        yield Change("joint_order", "joints", description, setting(joints=tuple(order)), rarity)
        renamed = dict(zip(config.joints, order, strict=True))
        moved = {key: {renamed.get(name, name): each[name] for name in each} for key, each in by_joint.items()}
        if rank < 3 and moved != by_joint:
            description += ", and their default positions, gains and scales are in that order too"
            yield Change("joint_order", "joints", description, setting(joints=tuple(order), **moved), SOMETIMES)


def _history_layouts(config: PolicyConfig) -> Iterator[Change]:
    if max(term.length or config.history.length for term in config.observations) > 1:
        layouts: Any = product(("term", "frame"), ("oldest", "newest"))
        for layout, first in layouts:
            history = replace(config.history, layout=layout, first=first)
            description = f"the history's layout is `{layout}`, with the {first} frame first"
            yield Change("history", "history", description, setting(history=history))


def _term_scales(config: PolicyConfig) -> Iterator[Change]:
    for term in config.observations:
        name, scale = term.term, term.scale

        def change(code: FindingCode, new: Any, rarity: int, name: str = name, old: Any = scale) -> Change:
            description = f"the scale of {name} is {_text(new)}, and not {_text(old)}"
            return Change(code, name, description, _of_terms([name], scale=new), rarity)

        is_velocity_command = name == "command" and config.command.kind == "velocity"
        usual_scales = _USUAL_SCALES.get(name, (1.0,))
        rarity = USUAL if scale in usual_scales else SUSPECT
        for usual in usual_scales:
            if is_velocity_command or not isinstance(usual, tuple):
                is_opposite = np.all(np.equal(scale, _times(usual, -1))) if np.size(usual) == 1 else False
                yield change("sign" if is_opposite else "scale", usual, rarity)
        if name == "constant":
            continue
        yield change("sign", _times(scale, -1), SOMETIMES)
        if name in ("base_lin_vel", "base_ang_vel", "joint_vel", "command"):
            for factor in _FACTORS[:4]:
                yield change("scale", _times(scale, factor), RARE)
        if name == "projected_gravity":
            yield change("scale", _times(scale, 9.81), RARE)
        if is_velocity_command:
            for signs in ((1, -1, 1), (1, 1, -1), (1, -1, -1)):
                yield change("sign", tuple(np.multiply(scale, signs, dtype=float).tolist()), RARE)


def _term_frames(config: PolicyConfig) -> Iterator[Change]:
    for term in config.observations:
        name = term.term
        if name in ("base_lin_vel", "base_ang_vel"):
            frame = "world" if term.frame == "base" else "base"
            rarity = SUSPECT if frame == "base" else SOMETIMES
            yield Change(
                "frame", f"{name} frame", f"{name} is in the {frame} frame", _of_terms([name], frame=frame), rarity
            )
        if name.endswith("_quat") or (name == "command" and config.command.kind in ("pose", "orientation")):
            order = "xyzw" if term.order == "wxyz" else "wxyz"
            yield Change(
                "frame", f"{name} order", f"the quaternion of {name} is {order}", _of_terms([name], order=order)
            )
        if name == "joint_pos":
            description = "joint_pos is absolute, and does not count from the default"
            yield Change("default_pos", name, description, _of_terms([name], term="joint_pos_abs"), SOMETIMES)
        if name == "joint_pos_abs":
            description = "the joints' positions count from the default"
            yield Change("default_pos", name, description, _of_terms([name], term="joint_pos"))


def _action_scales(config: PolicyConfig) -> Iterator[Change]:
    scale = config.action_scale
    for usual in _USUAL_ACTION_SCALES:
        is_opposite = scale == -usual
        old = "what the JSON has" if isinstance(scale, dict) else _text(scale)
        description = f"action_scale is {usual:g}, and not {old}"
        rarity = USUAL if isinstance(scale, dict) or scale in _USUAL_ACTION_SCALES else SUSPECT
        code: FindingCode = "sign" if is_opposite else "scale"
        yield Change(code, "action_scale", description, setting(action_scale=usual), rarity)
    for factor in (*_FACTORS, -1.0):
        code = "scale" if factor > 0 else "sign"
        description = f"action_scale is {factor:g} times as large"
        rarity = SOMETIMES if isinstance(scale, dict) else RARE
        yield Change(code, "action_scale", description, setting(action_scale=_times(scale, factor)), rarity)


def _action_rules(config: PolicyConfig) -> Iterator[Change]:
    """Most policies have none of these keys, so the JSON is tried without each."""
    for key, usual in (("action_clip", None), ("action_filter", 1.0), ("target_limits", {}), ("effort", None)):
        code: FindingCode = "gains" if key == "effort" else "actions"
        yield Change(code, key, f"the JSON has no {key}", setting(**{key: usual}), SUSPECT)
    if config.action_mode in ("increment", "relative"):
        description = f"action_mode is position, and not {config.action_mode}"
        yield Change("actions", "action_mode", description, setting(action_mode="position"), SUSPECT)


def _placements(config: PolicyConfig) -> Iterator[Change]:
    if needs_free_base(config):
        yield Change("placement", "ground", "there is a floor", setting(ground=True), SUSPECT)
    on_floor = setting(base_height=None)
    if needs_free_base(on_floor(config)):
        yield Change(
            "placement", "base_height", "the robot starts on the floor, with no base_height", on_floor, SOMETIMES
        )


def _rates(config: PolicyConfig) -> Iterator[Change]:
    for rank, dt in enumerate((*_USUAL_DTS, _times(config.dt, 2), _times(config.dt, 0.5))):
        description = f"dt is {dt:g} s, and not {config.dt:g} s"
        yield Change("rate", "dt", description, setting(dt=dt), (SUSPECT, SOMETIMES, RARE)[min(rank, 2)])


def _gains(config: PolicyConfig, robot: LoadedRobot) -> Iterator[Change]:
    """`robot` has the policy's gains."""
    stiffness, damping = (
        {name: robot.gains.value(key, name) for name in config.joints} if given is None else given
        for key, given in (("stiffness", config.stiffness), ("damping", config.damping))
    )
    for factor in (*_FACTORS, _DEGREES, 1 / _DEGREES):
        how = f"{factor:.3g} times as large"
        if factor not in _FACTORS:
            how += ", which is the ratio of a radian to a degree"
        both = setting(stiffness=_times(stiffness, factor), damping=_times(damping, factor))
        is_common = factor in (2.0, 0.5, _DEGREES, 1 / _DEGREES)
        yield Change("gains", "gains", f"stiffness and damping are {how}", both, SOMETIMES if is_common else RARE)
        for key, value in (("stiffness", stiffness), ("damping", damping)):
            rarity = SOMETIMES if is_common and key == "stiffness" else RARE
            yield Change("gains", "gains", f"{key} is {how}", setting(**{key: _times(value, factor)}), rarity)
    yield Change(
        "gains", "gains", "stiffness and damping change places", setting(stiffness=damping, damping=stiffness), RARE
    )
    own = setting(stiffness=None, damping=None)
    if not joints_with_estimated_gains(own(config), robot):
        yield Change("gains", "gains", "the gains are the robot's own, and not the JSON's", own, SOMETIMES)
    if not any(robot.gains.damping[name] for name in config.joints):
        for share in (0.02, 0.05):
            description = f"damping is {share:g} of the stiffness, and not 0"
            yield Change("gains", "gains", description, setting(damping=_times(stiffness, share)), SOMETIMES)


def _default_poses(config: PolicyConfig, robot: LoadedRobot, joints: PolicyJoints) -> Iterator[Change]:
    if config.default_pos is not None and np.abs(joints.default).max() > 2 * math.pi:
        in_radians = setting(default_pos=_times(config.default_pos, 1 / _DEGREES))
        yield Change("default_pos", "default_pos", "default_pos is turned from degrees into rad", in_radians, SUSPECT)
    home = robot.setup.model.home
    if any(home.values()) and set(home) >= set(config.joints):
        pose = {name: round(value, 6) for name, value in home.items()}
        if not np.allclose([pose[name] for name in config.joints], joints.default[joints.acted], atol=1e-3):
            description = "default_pos is the model's keyframe"
            yield Change("default_pos", "default_pos", description, setting(default_pos=pose), SOMETIMES)
    if config.action_mode == "position" and joints.default[joints.acted].any():
        offset, origin = (0.0, "0") if config.action_offset is None else (None, "default_pos")
        description = f"the targets count from {origin}"
        yield Change("default_pos", "action_offset", description, setting(action_offset=offset), RARE)


def _clocks(config: PolicyConfig) -> Iterator[Change]:
    clock = next((term for term in config.observations if term.term in CLOCK_TERMS), None)
    if clock and clock.period:
        for period in (
            *(_times(clock.period, factor) for factor in _FACTORS[:4]),
            _times(1 / clock.period, 1),
            0.8,
            0.6,
        ):
            description = f"the clock's period is {period:g} s, and not {clock.period:g} s"
            yield Change("clock", "period", description, _of_terms(CLOCK_TERMS, period=period), SOMETIMES)
        if len(clock.phases) > 1:
            even = tuple(index / len(clock.phases) for index in range(len(clock.phases)))
            rarity = SUSPECT if len(set(clock.phases)) == 1 else RARE
            for phases in (even, clock.phases[::-1]):
                description = f"the clock's phases are {_text(phases)}"
                yield Change("clock", "phases", description, _of_terms(CLOCK_TERMS, phases=phases), rarity)


def _term_orders(config: PolicyConfig) -> Iterator[Change]:
    names = [term.term for term in config.observations]
    places = list(range(len(names)))

    def change(description: str, order: list[int], rarity: int) -> Change:
        def edit(given: PolicyConfig) -> PolicyConfig:
            terms: tuple[Term, ...] = tuple(given.observations[place] for place in order)
            return replace(given, observations=terms)

        return Change("term_order", "term_order", description, edit, rarity)

    orders = {}
    for name, usual in _TERM_ORDERS.items():
        ranks = [usual.index(term) if term in usual else len(usual) for term in names]
        orders[name] = sorted(places, key=ranks.__getitem__)
    for name, order in orders.items():
        description = f"the terms' order is {name}: {', '.join(names[place] for place in order)}"
        yield change(description, order, USUAL if places in orders.values() else SUSPECT)
    for first, second in combinations(places, 2):
        order = list(places)
        order[first], order[second] = second, first
        rarity = SOMETIMES if second == first + 1 else RARE
        yield change(f"the terms {names[first]} and {names[second]} change places", order, rarity)
