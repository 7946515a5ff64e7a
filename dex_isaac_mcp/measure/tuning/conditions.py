"""Decides what the gains must bear: what the user asks for, and otherwise what a robot of this kind needs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.poses import find_pose
from dex_isaac_mcp.config.sensors import Payload
from dex_isaac_mcp.engines.base import GRAVITY
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.measure.tools.response import Autotune
from dex_isaac_mcp.models.chains import Tip, chain_to, fingertips, hands_of, own_hands, tip_after, tool_point
from dex_isaac_mcp.models.compose import one_robot, with_payload
from dex_isaac_mcp.models.legs import Leg, find_legs
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.shapes import Inertial
from dex_isaac_mcp.models.transforms import apply, inverse
from dex_isaac_mcp.scene.hand import NamedPoses
from dex_isaac_mcp.scene.moves import by_name
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.sim.holding import held_props, prop_body

# Two fingers with a friction of 0.5 hold a thing with twice the force that they need if each presses twice its weight.
_GRIP_PER_WEIGHT = 2.0
_USUAL_GRIP = 2.0  # N. That is for 100 g.


class Conditions(NamedTuple):
    """The loads that a tuning is for.

    Attributes:
        payloads: Each thing that the robot may carry, as the payloads that stand for it. The last is the heaviest.
        offset_torque: The torque that the heaviest adds if it is as far from the tool as it may be, in N·m.
        held: The props that it holds now, by name, each with its mass.
        tool: The point for `payloads` and `max_tip_error`.
        tool_joints: The joints that carry it.
        turned: The joints that gravity may pull from any direction.
        fingers: The joints of its hands' fingers.
        fingertips: Where those press.
        grip_force: The force that each of them is to press with, in N.
        legs: The legs that it is to stand on. There are none if it is not to stand.
        stance: The targets to stand in, if the user named a pose.
    """

    payloads: list[tuple[Payload, ...]]
    offset_torque: float
    held: dict[str, float]
    tool: Tip
    tool_joints: list[str]
    turned: frozenset[str]
    fingers: frozenset[str]
    fingertips: list[Tip]
    grip_force: float
    legs: list[Leg]
    stance: dict[str, float] | None

    def models(self, model: RobotModel) -> list[RobotModel]:
        """The model with each of the things that it may carry."""
        models = []
        for payloads in self.payloads:
            loaded = model
            for payload in payloads:
                loaded = with_payload(loaded, payload)
            models.append(loaded)
        return models


def own_model(rig: Rig) -> RobotModel:
    """The tree of the robot that is being tuned, at its place in the world."""
    model = rig.setup.model
    if len(rig.setup.robots) == 1:
        return model
    return replace(one_robot(model, rig.robot.base), root_pose=rig.robot.pose, floats=rig.robot.floats)


def choose_conditions(
    rig: Rig, command: Autotune, poses: NamedPoses, names: Sequence[str], progress: Progress
) -> Conditions:
    """Fill in what the command leaves out, and refuse what this robot cannot do. `names` are the joints to tune."""
    model = own_model(rig)
    legs = find_legs(model, by_name(rig, rig.setup.start)) or find_legs(model, by_name(rig, rig.targets))
    in_legs = {joint.name for leg in legs for joint in leg.joints}
    hands = [hand for hand in own_hands(model) if not in_legs.intersection(joint.name for joint in hand.fingers[0])]
    fingers = frozenset(joint.name for hand in hands for finger in hand.fingers for joint in finger)
    if command.stance and not legs:
        hint = (
            "Leave out `stance`. If the robot has legs, start it upright with them under its body, as robot_init does."
        )
        raise BadArgumentError("`stance` is given, but no legs were found on this robot", hint)
    if command.grip_force and not fingers.intersection(names):
        hint = "Leave out `grip_force`, or include the fingers of a hand or a gripper in `joints`."
        raise BadArgumentError("`grip_force` is given, but none of the joints to tune is a finger", hint)
    if command.stance is False or not in_legs.intersection(names):
        legs = []

    tool = _tool(rig, model, command, is_legged=bool(in_legs))
    tool_joints = [joint.name for joint in chain_to(model, rig.setup.model.find_frame(tool.link).link)]
    if command.max_tip_error and not tool_joints:
        message = f"`max_tip_error` is given, but no joint moves the tool {tool.link} while the base is held"
        raise BadArgumentError(message, "Name a hand, a foot or another moving link in `tool`.")
    carried = _held_payloads(rig, progress)
    payloads: list[tuple[Payload, ...]] = [(), _one_for_each_link(rig, carried.values())] if carried else [()]
    if command.payloads:
        masses = sorted({min(command.payloads), max(command.payloads)})  # What holds at both ends holds between them.
        payloads = [(Payload(link=tool.link, mass=mass, com=tuple(tool.offset.tolist())),) for mass in masses]
    held = {name: rig.props[name].link.inertial.mass for name in carried}
    usual_grip = max([_USUAL_GRIP, *(_GRIP_PER_WEIGHT * GRAVITY * mass for mass in held.values())])
    turned = {"any": frozenset(names), "spawned": frozenset[str](), None: fingers}[command.gravity]
    return Conditions(
        payloads=payloads,
        offset_torque=GRAVITY * max(command.payloads, default=0) * command.payload_offset,
        held=held,
        tool=tool,
        tool_joints=tool_joints,
        turned=turned,
        fingers=fingers,
        fingertips=[tip for hand in hands for tip in fingertips(model, hand.fingers)],
        grip_force=usual_grip if command.grip_force is None else command.grip_force,
        legs=legs,
        stance=_stance(rig, poses, command.stance),
    )


def loaded_rigs(fixed: Rig, conditions: Conditions) -> list[Rig]:
    """A copy of the robot for each thing that it may carry. With none, and on Kit, it is only the robot itself."""
    if conditions.payloads == [()]:
        return [fixed]
    # The held props become payloads, and the fingers stay where those had stopped them.
    start = fixed.positions().clip(fixed.lower, fixed.upper)
    rigs = []
    for model in conditions.models(fixed.setup.model):
        twin = fixed.twin(replace(fixed.setup, model=model, start=start))
        if twin is None:
            return [fixed]
        twin.set_props({name: prop for name, prop in fixed.props.items() if not prop.dynamic})
        rigs.append(twin)
    return rigs


def _tool(rig: Rig, model: RobotModel, command: Autotune, is_legged: bool) -> Tip:
    """The point that the user names, or else the body of a legged robot, or the end of an arm."""
    if command.tool:
        frame = rig.setup.model.find_frame(command.tool)
        if frame.link not in model.link_index:
            raise BadArgumentError(f"the tool {command.tool!r} is on another robot", "Name that robot in `robot`.")
        return Tip(command.tool, np.zeros(3))
    if is_legged:
        trunk = max(
            model.rigid_group(model.links[0].name), key=lambda name: model.links[model.link_index[name]].inertial.mass
        )
        return Tip(trunk, model.links[model.link_index[trunk]].inertial.centre)
    hands = hands_of(model)
    return tip_after(model, model.carrier[hands[0].palm]) if len(hands) == 1 else tool_point(model)  # Never a jaw.


def _held_payloads(rig: Rig, progress: Progress) -> dict[str, Payload]:
    """For each prop that the robot holds, the payload that stands for it."""
    model, poses = rig.setup.model, rig.engine.body_poses()
    payloads = {}
    for prop, link in held_props(rig, progress).items():
        if model.link_index[link] in rig.robot.links:
            to_link = inverse(poses[model.link_index[link]])
            inertial = rig.props[prop].link.inertial
            centre = apply(to_link @ poses[prop_body(rig, prop)], inertial.centre)
            payloads[prop] = Payload(link=link, mass=inertial.mass, com=tuple(centre.tolist()))
    return payloads


def _one_for_each_link(rig: Rig, payloads: Iterable[Payload]) -> tuple[Payload, ...]:
    """Join the payloads on each link, and any that it has already, because a new one replaces the old."""
    model = rig.setup.model
    totals: dict[str, Inertial] = {}
    for link in model.links:
        if link.payload_on in model.link_index:
            totals[link.payload_on] = link.inertial.moved(model.carrier[link.name].in_parent)
    loaded = {}
    for payload in payloads:
        added = Inertial(payload.mass, np.array(payload.com))
        loaded[payload.link] = totals[payload.link] = totals.get(payload.link, Inertial()).joined(added)
    return tuple(
        Payload(link=link, mass=total.mass, com=tuple(total.centre.tolist())) for link, total in loaded.items()
    )


def _stance(rig: Rig, poses: Mapping[str, Mapping[str, float]], stance: bool | str | None) -> dict[str, float] | None:
    if not isinstance(stance, str):
        return None
    return by_name(rig, rig.targets) | rig.from_units(find_pose(poses, stance))
