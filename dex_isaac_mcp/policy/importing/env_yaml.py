"""Reads the env.yaml that Isaac Lab saves with a run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.control.terms import BASE_TERMS
from dex_isaac_mcp.errors import UnsupportedError, join_names
from dex_isaac_mcp.models.transforms import from_roll_pitch_yaw, to_quaternion
from dex_isaac_mcp.policy.importing.draft import (
    DELAYED_TERMS,
    Draft,
    TrainerAction,
    TrainerTerm,
    as_list,
    last_word,
    tidy,
)
from dex_isaac_mcp.policy.joint_orders import BREADTH_FIRST, DEPTH_FIRST, breadth_first, depth_first

# For each of our keys, the actuator's keys that may hold it, with the newest name first.
_ACTUATOR_KEYS = {
    "stiffness": ("stiffness",),
    "damping": ("damping",),
    "armature": ("armature",),
    "effort": ("actuator_effort_limit", "effort_limit", "joint_effort_limit", "effort_limit_sim"),
}
_PLAIN_ACTUATORS = (
    "implicitactuator",
    "idealpdactuator",
    "xmlactuator",
    "builtinpositionactuator",
    "builtinpdactuator",
)


def read_env_yaml(config: dict[str, Any], draft: Draft) -> None:
    """Fill in a draft from the file alone, which has patterns for its joints and so no order."""
    model = draft.require_model("names its joints by patterns")
    robots = _entries({**config, **config["scene"]}, "actuators")
    asked = next((robot.get("joint_ordering") for _, robot in robots), None)
    if isinstance(asked, list):
        joints = asked
    else:
        solver = str(asked or (config["sim"].get("physics") or {}).get("class_type")).lower()
        is_depth_first = "newton" in solver or "mjwarp" in solver
        joints = depth_first(model) if is_depth_first else breadth_first(model)
        order = DEPTH_FIRST if is_depth_first else BREADTH_FIRST
        draft.explain("joints", f"env.yaml has no list, so they are the robot's, {order}. policy_check tries others.")
    if set(draft.known.get("joints", ())) == set(joints):
        joints = list(draft.known["joints"])
    read_env_config(config, draft, joints, {"policy": {}})


def robot_of(config: Mapping[str, Any]) -> str:
    """The name of the asset that an env's actions are for."""
    return str(next(_entries(config["actions"], "class_type"))[1]["asset_name"])


def read_env_config(
    config: dict[str, Any], draft: Draft, joints: Sequence[str], groups: Mapping[str, Mapping[str, int]]
) -> None:
    """Fill in a draft from an env's config.

    Args:
        joints: All the robot's joints, in the simulator's order.
        groups: The groups that the policy observes. Each has its terms' sizes with their history, if those are known.
    """
    draft.values |= {"dt": config["sim"]["dt"] * config["decimation"], "physics_dt": config["sim"]["dt"]}
    selector = Selector(joints)
    if not isinstance(config.get("observations"), dict):
        _read_direct_env(config, draft, selector)
        return
    name = robot_of(config)
    robot = config["scene"][name]
    default = _default_pose(robot, selector)
    draft.set_actions(
        [_action(each, selector, default) for _, each in _entries(config["actions"], "class_type")], default
    )
    _read_actuators(robot, draft, selector)
    terms = [
        _term(term_name, term, config["observations"][group], selector, name, sizes.get(term_name))
        for group, sizes in groups.items()
        for term_name, term in _entries(config["observations"][group], "func")
    ]
    terms = _with_command(terms, config.get("commands") or {}, draft)
    observed = [config["observations"][group] for group in groups]
    by_frame = any(group.get("history_order", "term") != "term" and group.get("history_length") for group in observed)
    if by_frame and len(groups) > 1:
        raise UnsupportedError("the policy observes several groups, with a history by frame", "Observe them as one.")
    is_xyzw = "physics" in config["sim"]  # Only Isaac Lab 3 has that key.
    draft.set_observations(terms, "frame" if by_frame else "term", "xyzw" if is_xyzw else "wxyz")
    if any(term.get("delay_max_lag") for group in observed for _, term in _entries(group, "func")):
        draft.warnings.append(DELAYED_TERMS)
    turn = np.roll(robot["init_state"]["rot"], int(is_xyzw))
    if np.abs(turn[1:3]).max() > 1e-3:  # A turn about z leaves gravity as it is.
        draft.warnings.append(
            "Training tilted the robot, which changes how gravity acts on it. Put it into a robot JSON with "
            f'"spawn_rot": {list(map(tidy, turn))}, and name that as `robot`.'
        )
    if any(term["term"] in BASE_TERMS for term in draft.values["observations"]):
        draft.values["base_height"] = robot["init_state"]["pos"][2]
    else:
        draft.values["ground"] = False
        draft.explain("ground", "The policy observes nothing of a base, so the robot is fixed, with no floor or table.")


def _entries(section: Mapping[str, Any], key: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """A section's terms, which are the maps in it that have this key."""
    return ((name, value) for name, value in section.items() if isinstance(value, dict) and key in value)


def _read_direct_env(config: dict[str, Any], draft: Draft, selector: Selector) -> None:
    why = "This is a direct env, which has it in its code and not in env.yaml."
    draft.needed |= dict.fromkeys(("joints", "observations", "action_scale", "action_mode"), why)
    draft.worked_out.clear()
    draft.values["joints"] = list(draft.known.get("joints", ()))
    for _, robot in _entries({**config, **config["scene"]}, "actuators"):
        default = _default_pose(robot, selector)
        draft.set_by_joint("default_pos", list(default), list(default.values()))
        _read_actuators(robot, draft, selector)


def _default_pose(robot: Mapping[str, Any], selector: Selector) -> dict[str, float]:
    given = selector.assign(robot["init_state"]["joint_pos"], "the description's init_state.joint_pos")
    return dict.fromkeys(selector.eligible, 0.0) | given


def _matching(selector: Selector, patterns: Any, keeps_order: bool) -> list[str]:
    """The joints that some patterns select: in the simulator's order, unless the patterns' order is to be kept."""
    found = dict.fromkeys(name for pattern in as_list(patterns) for name in selector.select(pattern, "the description"))
    return list(found) if keeps_order else [name for name in selector.eligible if name in found]


def _resolved(value: Any, joints: Sequence[str]) -> dict[str, Any]:
    """A number or {pattern: value} by joint. Joints that it does not cover are left out."""
    if isinstance(value, dict):
        return Selector(joints).assign(value, "the description")
    return {} if value is None else dict.fromkeys(joints, value)


def _action(action: dict[str, Any], selector: Selector, default: Mapping[str, float]) -> TrainerAction:
    kind = last_word(action["class_type"])
    joints = _matching(selector, action.get("joint_names", []), action.get("preserve_order", False))
    scale, offset, clip = (_resolved(action.get(key), joints) for key in ("scale", "offset", "clip"))
    if kind == "JointPositionAction" and action.get("use_default_offset"):
        offset = dict(default)
    if action.get("use_zero_offset"):
        offset = {}
    return TrainerAction(
        kind,
        joints,
        [scale.get(name, 1.0) for name in joints],
        [offset.get(name, 0.0) for name in joints],
        [clip.get(name, ()) for name in joints],
    )


def _read_actuators(robot: Mapping[str, Any], draft: Draft, selector: Selector) -> None:
    values: dict[str, dict[str, float]] = {key: {} for key in _ACTUATOR_KEYS}
    for actuator in robot["actuators"].values():
        joints = _matching(selector, actuator["joint_names_expr"], keeps_order=False)
        for key, names in _ACTUATOR_KEYS.items():
            values[key] |= _resolved(next((actuator[n] for n in names if actuator.get(n) is not None), None), joints)
        kind = last_word(actuator["class_type"])
        if kind.startswith(("ActuatorNet", "LearnedMlp")):
            why = f"Training drove {join_names(joints, 3)} by a learned motor model, which has no gains."
            draft.needed |= dict.fromkeys(("stiffness", "damping"), why)
        elif kind.lower() not in _PLAIN_ACTUATORS:
            draft.warnings.append(
                f"Training had a {kind} on {join_names(joints, 3)}, of which only the gains and the effort limit are "
                "carried over. A robot JSON can give the motor's delay and its torque-speed curve."
            )
    for key, by_name in values.items():
        if finite := {name: value for name, value in by_name.items() if math.isfinite(value)}:
            draft.set_by_joint(key, list(finite), list(finite.values()))
    rigid_props = as_list((robot.get("spawn") or {}).get("rigid_props"))
    if any(each and each.get("disable_gravity") for each in rigid_props):
        draft.warnings.append(
            "The robot had no gravity in training. Set actuator.gravity_compensation in a robot JSON."
        )


def _term(
    name: str, term: dict[str, Any], group: Mapping[str, Any], selector: Selector, robot: str, size: int | None
) -> TrainerTerm:
    """A term that is filtered, or that reads another asset or a part of the actions, counts as unknown."""
    params = term.get("params") or {}
    asset = params.get("asset_cfg") or {}
    is_plain = not (term.get("modifiers") or params.get("action_name")) and asset.get("name", robot) == robot
    frames = term.get("history_length", 0) if group.get("history_length") is None else group["history_length"]
    joints = (
        _matching(selector, asset.get("joint_names") or ".*", asset.get("preserve_order", False)) if is_plain else None
    )
    function = last_word(term["func"]) if is_plain else ""
    return TrainerTerm(
        name, function, term.get("scale"), term.get("clip"), frames, joints, params, size and size // max(frames, 1)
    )


def _with_command(terms: list[TrainerTerm], commands: Mapping[str, Any], draft: Draft) -> list[TrainerTerm]:
    """Set the policy's command from the first term that observes one. Any other command counts as unknown."""
    kept = []
    for term in terms:
        if term.function == "generated_commands":
            command = commands[term.params["command_name"]]
            ranges = command.get("ranges") or {}
            if "command" in draft.values or not ({"lin_vel_x", "pos_z"} & ranges.keys()):
                term = term._replace(function="")
            elif "lin_vel_x" in ranges:
                draft.set_velocity_ranges(ranges)
            else:
                draft.values["command"] = _pose_command(command["body_name"], ranges)
        kept.append(term)
    return kept


def _pose_command(body: str, ranges: Mapping[str, Any]) -> dict[str, Any]:
    """Its default is the middle of every range."""
    box = [ranges[f"pos_{axis}"] for axis in "xyz"]
    turn = to_quaternion(from_roll_pitch_yaw(*(float(np.mean(ranges[key])) for key in ("roll", "pitch", "yaw"))))
    return {"kind": "pose", "body": body, "ranges": box, "default": list(map(tidy, (*np.mean(box, axis=1), *turn)))}
