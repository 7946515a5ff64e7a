"""Reads Isaac Lab's IO descriptors."""

from typing import Any

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.policy.importing.draft import DELAYED_TERMS, Draft, TrainerAction, TrainerTerm, for_each, last_word

_POSE_SIZE = 7


def read_io_descriptors(data: dict[str, Any], draft: Draft) -> None:
    """Fill in a draft. A term's `shape` is that of one frame, and gravity is a unit vector whatever its label."""
    actions = [_action(action) for action in data["actions"]]
    robot = next(each for each in data["articulations"].values() if set(actions[0].joints) <= set(each["joint_names"]))
    joints = robot["joint_names"]
    draft.set_actions(actions, dict(zip(joints, robot["default_joint_pos"], strict=True)))
    draft.values |= {"dt": data["scene"]["dt"], "physics_dt": data["scene"]["physics_dt"]}
    for key in ("stiffness", "damping", "armature"):
        draft.set_by_joint(key, joints, robot[f"default_joint_{key}"])
    stiffness = dict(zip(joints, robot["default_joint_stiffness"], strict=True))
    limp = [name for name in draft.values["joints"] if not stiffness[name]]
    if limp and draft.values["action_mode"] in ("position", "relative"):
        why = f"The descriptors give 0 for {join_names(limp, 3)}, as they do for an explicit actuator. env.yaml has it."
        draft.needed |= dict.fromkeys(("stiffness", "damping"), why)
    if any(robot.get("default_joint_friction", ())):
        draft.warnings.append(
            "The training's joint friction is not carried over: Isaac Lab's versions differ in its unit."
        )
    terms = [_term(term) for term in data["observations"]["policy"]]
    if any(term.function == "generated_commands" and term.size == _POSE_SIZE for term in terms):
        draft.values["command"] = {"kind": "pose"}
        draft.explain("command", "It has 7 numbers, so it is a pose. Add `body` to it, to have the error measured.")
    is_version_3 = any("delay_max_lag" in term["overloads"] for term in data["observations"]["policy"])
    draft.set_observations(terms, order="xyzw" if is_version_3 else "wxyz")
    if any("order" in term for term in draft.values["observations"]):
        version, order = (3, "xyzw") if is_version_3 else (2, "wxyz")
        draft.explain("observations", f"The file has the keys of Isaac Lab {version}, whose quaternions are {order}.")
    if is_version_3 and "history" in draft.values:
        draft.explain("history", "The descriptors do not give its layout, so it is Isaac Lab's default, `term`.")
    if any(term["overloads"].get("delay_max_lag") for term in data["observations"]["policy"]):
        draft.warnings.append(DELAYED_TERMS)
    draft.explain("action_clip", "The descriptors do not say whether the agent clipped its actions, so none is set.")


def _action(action: dict[str, Any]) -> TrainerAction:
    kind = last_word(action["full_path"])
    joints = action.get("joint_names", [])
    scale, offset = (for_each(action.get(key, usual), len(joints)) for key, usual in (("scale", 1), ("offset", 0)))
    return TrainerAction(kind, joints, scale, offset, action.get("clip"))


def _term(term: dict[str, Any]) -> TrainerTerm:
    overloads = term["overloads"]
    has_modifiers = bool(term.get("extras", {}).get("modifiers"))
    return TrainerTerm(
        name=term["name"],
        function="with modifiers" if has_modifiers else last_word(term["full_path"]),
        scale=overloads["scale"],
        clip=overloads["clip"],
        frames=overloads["history_length"] or 0,
        joints=term.get("joint_names"),
        size=term["shape"][0],
    )
