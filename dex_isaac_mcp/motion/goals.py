"""Turns a tool's arguments into a goal, and into the joints that move for it."""

from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.poses import check_position
from dex_isaac_mcp.errors import BadArgumentError, join_names
from dex_isaac_mcp.models.chains import branches, chain_to, finger_joints, hands_of, tip_after, tool_point
from dex_isaac_mcp.models.compose import one_robot
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.transforms import Array, checked_rotation, normalized, rotation_between, transform
from dex_isaac_mcp.motion.tools import LinkGoal, MoveTo
from dex_isaac_mcp.planning.goal import Goal
from dex_isaac_mcp.planning.group import JointGroup, arm_of, joint_group, refuse_loops
from dex_isaac_mcp.planning.scene import PlanningScene

_Z = np.array([0.0, 0, 1])
_STAYING = 1e-3  # rad or m


class MoveGoal(NamedTuple):
    """What a move is for.

    Attributes:
        frame: The name of the link or other frame that `pose` is the goal of.
        configuration: If the user gave joint positions, the whole group's. `pose` is then where they put the frame.
    """

    frame: str
    group: JointGroup
    pose: Goal
    configuration: Array | None = None


def link_goal(scene: PlanningScene, command: LinkGoal) -> MoveGoal:
    """Check the arguments that give a link's goal."""
    model = scene.setup.model
    if command.pos is None and command.rot is None and command.direction is None:
        also = ", or joint `positions`" if isinstance(command, MoveTo) else ""
        raise BadArgumentError("no goal is given", f"Give the link's `pos`, `rot` or `direction`{also}.")
    if command.rot is not None and command.direction is not None:
        raise BadArgumentError("both `rot` and `direction` are given", "Give only one: `rot` fixes every axis.")
    if command.axis is not None and command.direction is None:
        raise BadArgumentError("`axis` is given without `direction`", "Give the `direction` in which it must point.")
    frame = command.link or tool_frame(model, model.bases[0])
    link, tool = model.find_frame(frame)
    if command.axis is not None:
        tool = tool @ transform(rotation=rotation_between(_Z, _unit_vector(command.axis, "axis")))
    goal = Goal(
        link,
        tool,
        (scene.link_pose(link) @ tool)[:3, 3] if command.pos is None else np.array(command.pos, float),
        None if command.rot is None else checked_rotation(command.rot, "rot"),
        None if command.direction is None else _unit_vector(command.direction, "direction"),
    )
    return MoveGoal(frame, arm_of(model, scene.roles, link), goal)


def joint_goal(scene: PlanningScene, command: MoveTo) -> MoveGoal:
    """Check a goal of joint positions. The rest of their arm may move on the way, and ends at its present targets."""
    model, roles = scene.setup.model, scene.roles
    if given := [name for name in ("pos", "rot", "direction", "axis") if getattr(command, name) is not None]:
        message = f"`positions` cannot be combined with {join_names(f'`{name}`' for name in given)}"
        raise BadArgumentError(message, "Give either the joints' goal or a link's.")
    if command.path == "line":
        hint = "Give the link's `pos`, or use path=joint to go straight in joint space."
        raise BadArgumentError("path=line needs a link's goal, and not `positions`", hint)
    joints = {joint.name: joint for joint in model.movable}
    wanted = roles.for_positions().assign(command.positions or {}, "positions")
    wanted = {name: check_position(joints[name], position, "positions") for name, position in wanted.items()}
    robots = {scene.setup.robot_of(joints[name].child).base for name in wanted}
    if len(robots) != 1:
        message = "`positions` has joints of several robots" if robots else "`positions` is empty"
        raise BadArgumentError(message, "Give joints of one robot. Move several robots one after the other.")
    fingers = finger_joints(model)
    wanted = _without_a_grip(scene, wanted)
    refuse_loops(model, wanted.keys() - fingers)
    chains = [[joint.name for joint in chain_to(model, end.child)] for end in model.movable if end.name not in fingers]
    limbs = {name for chain in chains if wanted.keys() & chain for name in chain} - model.in_loops
    group = joint_group(roles, {*wanted, *(limbs if command.path == "plan" else ())})
    configuration = group.configuration(scene.targets)
    for index, name in enumerate(group.names):
        configuration[index] = wanted.get(name, configuration[index])
        if not group.lower[index] - 1e-6 <= configuration[index] <= group.upper[index] + 1e-6:
            message = f"positions puts {name} where a joint that follows it would be outside its limits"
            raise BadArgumentError(message, f"Give it a value from {group.lower[index]:g} to {group.upper[index]:g}.")
    last = joints[[name for name in joints if name in wanted][-1]]
    arm_end = [joint for joint in model.movable if joint.child in model.subtree(last.child) and joint.name in limbs]
    frame = command.link or tip_after(model, (arm_end or [last])[-1]).link
    link, tool = model.find_frame(frame)
    pose = scene.at(group.placed(scene.positions, configuration)).link_pose(link) @ tool
    return MoveGoal(
        frame, group, Goal(link, tool, pose[:3, 3], pose[:3, :3]), configuration.clip(group.lower, group.upper)
    )


def without_what_is_let_go(scene: PlanningScene, group: JointGroup) -> PlanningScene:
    """The scene without the props in a hand whose fingers are to move. Those are neither carried nor obstacles."""
    for hand in hands_of(scene.setup.model):
        if any(joint.name in group.moved for finger in hand.fingers for joint in finger):
            for prop in [name for name, link in scene.carriers.items() if link == hand.palm]:
                scene = scene.without(prop)
    return scene


def _without_a_grip(scene: PlanningScene, wanted: dict[str, float]) -> dict[str, float]:
    """Leave out the fingers of a hand that holds something, if they are asked only to stay. Else they would let go."""
    places = {name: index for index, name in enumerate(scene.roles.names)}
    for hand in hands_of(scene.setup.model):
        fingers = {joint.name for finger in hand.fingers for joint in finger} & wanted.keys()
        changes = [
            min(abs(wanted[name] - now[places[name]]) for now in (scene.positions, scene.targets)) for name in fingers
        ]
        if hand.palm in scene.carriers.values() and max(changes, default=0) < _STAYING and wanted.keys() - fingers:
            wanted = {name: position for name, position in wanted.items() if name not in fingers}
    return wanted


def tool_frame(model: RobotModel, base: str) -> str:
    """The last frame of a robot's arm, before any fingers."""
    robot = one_robot(model, base)
    palms = [hand.palm for hand in hands_of(model) if hand.palm in robot.link_index]
    if len(palms) > 1 or not (palms or branches(robot)[0]):
        hint = f"Name it in `link`. The robot's hands are at: {join_names(palms)}." if palms else "Name it in `link`."
        raise BadArgumentError("it is not clear which link is to move", hint)
    return (tip_after(robot, robot.carrier[palms[0]]) if palms else tool_point(robot)).link


def _unit_vector(vector: tuple[float, ...], argument: str) -> Array:
    if not np.linalg.norm(vector) > 1e-9:
        raise BadArgumentError(f"`{argument}` is zero", "Give a vector with a direction, such as [0, 0, -1].")
    return normalized(np.array(vector, float))
