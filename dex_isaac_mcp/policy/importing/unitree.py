"""Reads the deploy.yaml of Unitree's RL Lab and of its mjlab port.

It names no joint. Its `joint_ids_map` gives each of the policy's joints its number in the robot's SDK. The gains are in
the SDK's order, and all else is in the policy's.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.policy.importing.draft import Draft, TrainerAction, TrainerTerm, for_each
from dex_isaac_mcp.policy.joint_orders import BREADTH_FIRST, DEPTH_FIRST, breadth_first, depth_first, limbs_of


def read_deploy_yaml(data: dict[str, Any], draft: Draft) -> None:
    """Fill in a draft."""
    sdk_numbers = data["joint_ids_map"]
    joints = draft.known.get("joints") or _policy_order(draft.require_model("names no joints"), sdk_numbers, draft)
    actions = [_action(kind, action, joints) for kind, action in data["actions"].items()]
    draft.set_actions(actions, dict(zip(joints, data["default_joint_pos"], strict=True)))
    draft.values["dt"] = data["step_dt"]
    for key in ("stiffness", "damping"):
        draft.set_by_joint(key, joints, [data[key][number] for number in sdk_numbers])
    if velocity := (data.get("commands") or {}).get("base_velocity"):
        draft.set_velocity_ranges(velocity["ranges"])
    observations = data["observations"]
    terms = []
    for name, term in observations.items():
        if isinstance(term, dict):
            params = term.get("params") or {}
            observed = _chosen(joints, (params.get("asset_cfg") or {}).get("joint_ids"))
            terms.append(TrainerTerm(name, name, term["scale"], term["clip"], term["history_length"], observed, params))
    draft.set_observations(terms, "frame" if observations.get("use_gym_history") else "term")
    draft.explain("armature", "deploy.yaml has none, so it is the robot's own.")


def _chosen(joints: Sequence[str], ids: Any) -> list[str]:
    """The joints with these numbers. A slice of all, which reads as [null, null, null], is all of them."""
    return list(joints) if not ids or None in ids else [joints[number] for number in ids]


def _action(kind: str, action: dict[str, Any], joints: Sequence[str]) -> TrainerAction:
    acted = _chosen(joints, action.get("joint_ids"))
    if len(acted) != len(for_each(action["scale"], len(acted))):
        selector = Selector(joints)
        named = {name for pattern in action["joint_names"] for name in selector.select(pattern, "the description")}
        acted = [name for name in joints if name in named]
    scale, offset = (for_each(action[key], len(acted)) for key in ("scale", "offset"))
    return TrainerAction(kind, acted, scale, offset, action.get("clip"))


def _policy_order(model: RobotModel, sdk_numbers: list[int], draft: Draft) -> list[str]:
    """Find the policy's order. A trainer's is depth-first or breadth-first, and an SDK's goes limb by limb."""
    if len(sdk_numbers) != len(model.movable):
        message = f"the description has {len(sdk_numbers)} joints, and the robot has {len(model.movable)}"
        raise BadArgumentError(message, "Give the robot that the policy was trained on, or name `joints` in `known`.")
    limbs = [[joint.name for joint in limb] for limb in limbs_of(model, depth_first(model))]
    trainer_orders = {BREADTH_FIRST: breadth_first(model), DEPTH_FIRST: depth_first(model)}
    fitting = {}
    for description, order in trainer_orders.items():
        number = dict(zip(order, sdk_numbers, strict=True))
        if all(number[second] == number[first] + 1 for limb in limbs for first, second in pairwise(limb)):
            fitting[description] = order
    actuators = model.actuator_order
    by_actuators = [actuators[number] for number in sdk_numbers] if len(actuators) > max(sdk_numbers) else None
    for description, order in fitting.items():
        if order == by_actuators:
            draft.explain("joints", f"joint_ids_map, applied to the model's actuators, gives them {description}.")
            return order
    if fitting:
        description, order = next(iter(fitting.items()))
        reason = "because joint_ids_map then has each limb's joints together, as an SDK does"
        draft.explain("joints", f"They are taken to be {description}, {reason}. policy_check tries other orders.")
        return order
    message = "the order of the policy's joints cannot be worked out: joint_ids_map fits no usual order of this robot"
    raise BadArgumentError(message, "Check that it is the right robot, or list them in `known`, as `joints`.")
