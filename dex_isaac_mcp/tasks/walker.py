"""Works out from a robot alone how it is to walk: its feet, its stance, its gains and its gait."""

import math
from collections.abc import Sequence

import numpy as np

from dex_isaac_mcp.config.gains import Gains, actuator_values
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.engines.base import GRAVITY
from dex_isaac_mcp.errors import BadArgumentError, join_names
from dex_isaac_mcp.models.chains import Tip
from dex_isaac_mcp.models.kinematics import carried_weights, link_poses
from dex_isaac_mcp.models.legs import Leg, legs_of
from dex_isaac_mcp.models.mirror import Mirror, mirror_of_joints
from dex_isaac_mcp.models.stance import find_stance, lowest_point
from dex_isaac_mcp.models.transforms import Array, apply, inverse
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.tasks.colliders import sole_colliders
from dex_isaac_mcp.tasks.scene import Legs, RobotLoader, TaskScene

_UPRIGHT = math.cos(0.3)
# A body of mass m at a height h sets the scales: m g h for a stiffness, and the pendulum's sqrt(h / g) for a time.
_STIFFNESS = 0.8
_ANKLE_STIFFNESS = 0.15  # A stiffer ankle rocks its foot onto an edge, where a softer one lets it lie flat.
_DAMPING_TIME = 0.16
_PERIOD = 2.8
_ERROR_AT_EFFORT_LIMIT = 0.4  # rad. A stiffness is lowered until its drive follows its law up to this error.
_SWING_HEIGHT = 0.12  # In metres, times the square root of the height in metres.
_HIGHEST_SWING = 0.3  # As a fraction of the height.
_ACTION_FACTORS = (0.5, 1.5)
_SLIGHT_SKEW = 0.3  # rad
_GAITS = {2: "a walk", 4: "a trot", 6: "a tripod gait"}


def walker_scene(loader: RobotLoader, keeps_gains: bool) -> TaskScene:
    """Stand a legged robot on the floor.

    Args:
        keeps_gains: Whether the gains that the robot JSON or the model file states are used.
    """
    robot = loader.load(fix_root_link=False)
    legs = _find_legs(robot)
    pose, origin = _choose_stance(robot, legs)
    lift = -lowest_point(robot.setup.model, legs, pose)
    placed = {
        "fix_root_link": False,
        "init_joint_pos": {name: pose[name] for name in robot.roles.powered},
        "spawn_pos": (0.0, 0.0, round(robot.position[2] + lift, 6)),
    }
    robot = loader.load(**placed)
    model = robot.setup.model
    poses = link_poses(model, robot.start)
    mass, moment = carried_weights(model, poses)[model.links[0].name]
    height = float(moment[2] / mass)
    joints = tuple(name for name in robot.roles.driven if any(name == j.name for leg in legs for j in leg.joints))
    gains, gains_choice = _walking_gains(robot, legs, joints, mass, height, keeps_gains)
    robot = loader.load(**placed, actuator=gains.as_actuator(robot.roles))

    soles = np.array([leg.sole(poses[leg.foot]) for leg in legs])
    rest_positions = apply(inverse(model.root_pose), soles)
    gait = Legs(
        soles=tuple(
            Tip(leg.foot, apply(inverse(poses[leg.foot]), sole)) for leg, sole in zip(legs, soles, strict=True)
        ),
        rest_positions=rest_positions,
        phases=_alternating_phases(rest_positions),
        period=round(_PERIOD * math.sqrt(height / GRAVITY), 2),
        swing_height=round(min(_SWING_HEIGHT * math.sqrt(height), _HIGHEST_SWING * height), 3),
        base_height=float(model.root_pose[2, 3]),
    )
    colliders = {leg.foot: sole_colliders(model, leg, poses, height) for leg in legs}
    feet = tuple(colliders)
    factor = _action_factor(robot, legs, mass * GRAVITY * height)
    together = [join_names(np.array(feet)[gait.phases == phase], 8) for phase in (0, 0.5)]
    choices = (
        f"Feet: {join_names(feet, 8)}. They stand on {sum(map(len, colliders.values()))} simple shapes in training.",
        f"Stance: {origin}, with the base {gait.base_height:.3g} m high. Forwards is the base's +x.",
        f"Gains: {gains_choice}." + (f" To suit them, actions are scaled by {factor:g}." if factor != 1 else ""),
        f"Gait: {_GAITS.get(len(legs), 'two groups in turn')}, of {together[0]} and then {together[1]}. A stride takes "
        f"{gait.period:g} s, and a foot is lifted by {gait.swing_height:g} m.",
    )
    return TaskScene(
        robot,
        robot.setup,
        {"legs": joints},
        colliders,
        action_factor=factor,
        legs=gait,
        contact_links=feet,
        welds_idle_joints=True,
        choices=choices,
    )


def _find_legs(robot: LoadedRobot) -> list[Leg]:
    model = robot.setup.model
    legs = legs_of(model, robot.start)
    if not legs:
        hint = (
            "Give a robot with 2, 4 or more legs that is upright in its start pose. robot_init shows what is "
            "recognised, and init_joint_pos in a robot JSON sets that pose."
        )
        raise BadArgumentError(f"no legs were found on {robot.name}", hint)
    if model.root_pose[2, 2] < _UPRIGHT:
        hint = "Add a base link whose z points up and whose x points forwards, and fix the present base to it."
        raise BadArgumentError(
            f"the z axis of {model.links[0].name}, the base of {robot.name}, does not point up", hint
        )
    merged = model.merged_links()
    if bare := [leg.foot for leg in legs if not merged[leg.foot].colliders]:
        hint = "Add colliders, or supply the meshes that robot_check says are missing."
        raise BadArgumentError(f"these feet of {robot.name} have no colliders: {join_names(bare, 4)}", hint)
    return legs


def _choose_stance(robot: LoadedRobot, legs: Sequence[Leg]) -> tuple[dict[str, float], str]:
    """Give the joints' positions, and say where they come from."""
    model = robot.setup.model
    if robot.config.init_joint_pos:
        return robot.start, "the robot JSON's start pose"
    nearest = {joint.name: joint.clamp(model.home.get(joint.name, robot.start[joint.name])) for joint in model.movable}
    if any(model.home.get(joint.name) for leg in legs for joint in leg.joints):
        return nearest, "the model file's own start pose"
    stance = find_stance(model, legs, nearest, robot.roles.powered)
    names = [joint.name for leg in legs for joint in leg.joints]
    if mirror := mirror_of_joints(model, nearest, names):
        bends = _made_symmetric(np.array([stance[name] - nearest[name] for name in names]), mirror)
        stance |= {name: nearest[name] + bend for name, bend in zip(names, bends, strict=True)}
    rounded = {joint.name: joint.clamp(round(float(stance[joint.name]), 4)) for joint in model.movable}
    return rounded, "knees bent and feet under the centre of mass"


def _made_symmetric(bends: Array, mirror: Mirror) -> Array:
    """Even out what an off-centre mass has skewed. Where two knees have bent opposite ways, the first one decides."""
    image = mirror.image(bends)
    first = np.where(np.arange(len(bends)) <= mirror.order, bends, image)
    return np.where(np.abs(bends - image) < _SLIGHT_SKEW, (bends + image) / 2, first)


def _action_factor(robot: LoadedRobot, legs: Sequence[Leg], torque: float) -> float:
    """Softer drives than those sized for walking need wider actions to explore with, and stiffer ones narrower."""
    bearing = [joint for leg in legs for joint in (leg.hip, leg.knee) if joint]
    stiffness = np.mean([robot.gains.stiffness[joint.name] for joint in bearing]) if bearing else 0
    return round(float(np.clip(math.sqrt(_STIFFNESS * torque / stiffness), *_ACTION_FACTORS)), 1) if stiffness else 1.0


def _walking_gains(
    robot: LoadedRobot, legs: Sequence[Leg], joints: Sequence[str], mass: float, height: float, keeps_gains: bool
) -> tuple[Gains, str]:
    """Size the legs' gains for walking, where none are stated or kept. Also say what was done."""
    given = actuator_values(robot.config.actuator, robot.roles)
    gains = robot.gains
    torque = mass * GRAVITY * height
    ankles = {joint.name for leg in legs if leg.knee for joint in leg.joints[leg.joints.index(leg.knee) + 1 :]}
    stiffness, damping, effort = {}, {}, {}
    for joint in (joint for joint in robot.roles.joints if joint.name in joints):
        name, lever = joint.name, 1.0 if joint.kind == "revolute" else height
        if not (joint.drive.effort or name in given["effort"] or name in given["stall_torque"]):
            effort[name] = significant(torque / lever, 3)
        if not (keeps_gains and (joint.drive.stiffness or name in given["stiffness"])):
            limit = effort.get(name, gains.holding_limit(name))
            wanted = (_ANKLE_STIFFNESS if name in ankles else _STIFFNESS) * torque / lever
            stiffness[name] = significant(min(wanted, limit / _ERROR_AT_EFFORT_LIMIT) / lever, 3)
            if not (keeps_gains and name in given["damping"]):
                wanted = stiffness[name] * _DAMPING_TIME * math.sqrt(height / GRAVITY)
                damping[name] = significant(max(wanted - joint.damping, 0), 3)
    gains = gains.with_values(stiffness=stiffness, damping=damping, effort=effort)

    def span(values: dict[str, float]) -> str:
        low, high = min(values[name] for name in joints), max(values[name] for name in joints)
        return f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"

    origin = "sized from the robot's weight and height"
    if len(stiffness) < len(joints):
        origin = "as the robot states them. Whatever it does not state is sized"
    text = f"the legs' stiffness is {span(gains.stiffness)} and their damping {span(gains.damping)}, {origin}"
    if effort:
        text += (
            f". The robot states no effort limit for {join_names(effort, 4)}, so {max(effort.values()):g} is assumed"
        )
    return gains, text


def _alternating_phases(positions: Array) -> Array:
    """Each foot lifts half a period after its neighbours: the one across from it, and those before and behind it."""
    phases = np.zeros(len(positions))
    for side, feet in enumerate(np.split(np.argsort(-positions[:, 1], kind="stable"), 2)):
        front_to_back = feet[np.argsort(-positions[feet, 0], kind="stable")]
        phases[front_to_back] = (np.arange(len(feet)) + side) % 2 / 2
    return phases
