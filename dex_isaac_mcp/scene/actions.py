"""Acts on a scene from outside physics: places joints and bodies, and pushes on them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.config.poses import check_position
from dex_isaac_mcp.core.schema import Quat, Vec3
from dex_isaac_mcp.engines.base import ABSURD_SPEED, EngineState, FreeBody
from dex_isaac_mcp.errors import BadArgumentError, not_found
from dex_isaac_mcp.models.kinematics import close_loops
from dex_isaac_mcp.models.transforms import Array, checked_rotation, transform
from dex_isaac_mcp.scene.clearance import TOUCHING_METRES
from dex_isaac_mcp.scene.moves import by_name
from dex_isaac_mcp.scene.rig import Push, Rig
from dex_isaac_mcp.scene.scene import Scene, prefix_of


def set_state(
    scene: Scene,
    positions: Mapping[str, float] | None = None,
    velocities: Mapping[str, float] | None = None,
    *,
    name: str | None = None,
    base_pos: Vec3 | None = None,
    base_rot: Quat | None = None,
    lin_vel: Vec3 | None = None,
    ang_vel: Vec3 | None = None,
) -> None:
    """Put joints, and a base or a prop, into a state at once. It takes no step, and the targets follow the positions.

    Whatever is moved and given no velocity is at rest afterwards.

    Args:
        positions: By joint name or pattern, in rad or m. Joints that follow these are moved with them.
        velocities: By joint name or pattern, in rad/s or m/s.
        name: The robot or the prop that the remaining arguments are for. By default, the first robot. With an
            added robot, the joints are that robot's too.
        base_pos: The position of its base link, or of the prop, in the world frame, in m.
        base_rot: Its orientation, as a quaternion w, x, y, z.
        lin_vel: The velocity of that origin in the world frame, in m/s.
        ang_vel: Its angular velocity in the world frame, in rad/s.
    """
    rig = scene.rig
    rig.raise_if_diverged()
    if name and name in scene.contents.robots:
        positions, velocities = (_of_robot(rig, name, values or {}) for values in (positions, velocities))
    state = rig.engine.read_state()
    new_positions = _joint_positions(rig, state, positions or {})
    moved = {joint for joint, value in new_positions.items() if value != state.positions[rig.index[joint]]}
    moved |= set(_placeable_joints(rig).assign(positions or {}, "positions"))
    new_velocities = _joint_velocities(rig, state, velocities or {}, moved)
    change = _BodyChange(base_pos, base_rot, lin_vel, ang_vel)
    if name in rig.props:
        _set_prop(rig, str(name), state, change)
    else:
        _set_base(scene, scene.find_robot(name), state, change)
    if positions or velocities:
        joints = np.array(list(new_positions.values()))
        rig.write_state(replace(rig.engine.read_state(), positions=joints, velocities=new_velocities))
        rig.force_targets({joint: new_positions[joint] for joint in moved})
        rig.motors.restart_joints(rig.targets, [rig.index[joint] for joint in moved])
        rig.reset_stats()


def apply_force(rig: Rig, body: str, force: Vec3, torque: Vec3, seconds: float) -> None:
    """Push on a link or a prop during the steps that follow. It replaces an earlier push on the same body.

    Args:
        body: A link, another named frame or a prop. The force acts at the centre of mass of that link or prop.
        force: In the world frame, in N.
        torque: In the world frame, in N·m.
        seconds: The simulated time for which it acts.
    """
    rig.raise_if_diverged()
    setup = rig.setup
    if body in setup.model.frame_names:
        name = setup.model.find_frame(body).link
        is_fixed = setup.is_fixed(name)
    elif body in rig.props:
        name = body
        is_fixed = not rig.props[body].dynamic
    else:
        raise not_found("link or prop", body, [*setup.model.frame_names, *rig.props], plural="links and props")
    if is_fixed:
        hint = "Push a link that a joint moves, a floating base, or a prop that is not static or kinematic."
        raise BadArgumentError(f"{body} is fixed to the world, so a force cannot move it", hint)
    pushes = {other: push for other, push in rig.pushes.items() if other != name}
    wrench = np.array([*force, *torque], float)
    if wrench.any():
        pushes[name] = Push(wrench, seconds / setup.dt)
    rig.pushes = pushes


class _BodyChange:
    """The parts of a body's state that a user gave."""

    def __init__(self, pos: Vec3 | None, rot: Quat | None, linear: Vec3 | None, angular: Vec3 | None) -> None:
        self._pos = pos
        self._rotation = None if rot is None else checked_rotation(rot, "base_rot")
        self._linear = linear
        self._angular = angular
        self.has_pose = pos is not None or rot is not None
        self.has_velocity = linear is not None or angular is not None

    def pose_from(self, old: Array) -> Array:
        position = old[:3, 3] if self._pos is None else self._pos
        return transform(position, old[:3, :3] if self._rotation is None else self._rotation)

    def body_from(self, old: FreeBody) -> FreeBody:
        body = FreeBody(self.pose_from(old.pose)) if self.has_pose else old
        if self._linear is not None:
            body = body._replace(linear=np.array(self._linear, float))
        if self._angular is not None:
            body = body._replace(angular=np.array(self._angular, float))
        return body


def _set_prop(rig: Rig, name: str, state: EngineState, change: _BodyChange) -> None:
    prop = rig.props[name]
    if prop.dynamic:
        rig.write_state(replace(state, props={**state.props, prop: change.body_from(state.props[prop])}))
    elif change.has_velocity:
        message = f"the prop {name} is fixed in place, so it cannot have a velocity"
        raise BadArgumentError(message, "Spawn it without `static` or `kinematic`.")
    elif change.has_pose:
        rig.set_props({**rig.props, name: replace(prop, pose=change.pose_from(prop.pose))})


def _set_base(scene: Scene, name: str, state: EngineState, change: _BodyChange) -> None:
    robot = scene.rig.setup.robot_named(name)
    if robot.floats:
        bases = {**state.bases, robot.base: change.body_from(state.bases[robot.base])}
        scene.rig.write_state(replace(state, bases=bases))
    elif change.has_velocity:
        message = f"the base {robot.base} is fixed to the world, so it cannot have a velocity"
        raise BadArgumentError(message, "To free it, set fix_root_link to false in the robot JSON.")
    elif change.has_pose:
        scene.move_fixed_base(name, change.pose_from(robot.pose))


def _of_robot(rig: Rig, robot: str, values: Mapping[str, float]) -> dict[str, float]:
    """Make joint names and patterns that lack an added robot's prefix mean that robot's joints."""
    prefix = prefix_of(robot)

    def with_prefix(key: str) -> str:
        if key.startswith(prefix):
            return key
        return prefix + key if prefix + key in rig.index else f"{prefix}(?:{key})"

    return {with_prefix(key): value for key, value in values.items()}


def _placeable_joints(rig: Rig) -> Selector:
    joints = rig.roles.joints
    mimics = {joint.name: f"it mimics {joint.mimic.leader!r}, so set that joint" for joint in joints if joint.mimic}
    return Selector([joint.name for joint in joints if not joint.mimic], mimics)


def _joint_positions(rig: Rig, state: EngineState, wanted: Mapping[str, float]) -> dict[str, float]:
    """The position of every joint, once the wanted ones are set and those that depend on them have followed."""
    given = _placeable_joints(rig).assign(wanted, "positions")
    given = {name: check_position(rig.joint(name), value, "positions") for name, value in given.items()}
    for coupling in rig.couplings:
        if coupling.leader in given and coupling.follower not in given:
            given[coupling.follower] = rig.joint(coupling.follower).clamp(coupling.ratio * given[coupling.leader])
    positions = by_name(rig, state.positions) | _with_mimics(rig, given, is_velocity=False)
    model = rig.setup.model
    if model.in_loops & given.keys():
        positions, gap = close_loops(model, positions, set(rig.roles.passive) - given.keys())
        if gap > TOUCHING_METRES:
            message = f"these positions would leave a closed loop of joints {gap * 1000:.1f} mm open"
            raise BadArgumentError(message, "Give only the loop's driven joints, within what its linkage can reach.")
    return positions


def _joint_velocities(rig: Rig, state: EngineState, wanted: Mapping[str, float], moved: set[str]) -> Array:
    given = _placeable_joints(rig).assign(wanted, "velocities")
    for name, speed in given.items():
        limit = min(rig.gains.velocity[name], ABSURD_SPEED / 2)
        if abs(speed) > limit:
            unit = f"{rig.joint(name).unit}/s"
            message = f"velocities gives {name} {speed:g} {unit}, which is over its limit of {limit:g} {unit}"
            raise BadArgumentError(message, "Give a lower velocity, or raise the limit with sim_set_params.")
    speeds = by_name(rig, state.velocities) | dict.fromkeys(moved, 0.0) | _with_mimics(rig, given, is_velocity=True)
    return np.array(list(speeds.values()))


def _with_mimics(rig: Rig, given: Mapping[str, float], is_velocity: bool) -> dict[str, float]:
    """Add the positions, or the velocities, of the joints that mimic the given ones."""
    values = dict(given)
    mimics = {joint.name: joint.mimic for joint in rig.roles.joints if joint.mimic}
    for _ in mimics:  # A chain of mimics settles by one joint a pass.
        for name, mimic in mimics.items():
            if mimic.leader in values:
                values[name] = mimic.multiplier * values[mimic.leader] + (0 if is_velocity else mimic.offset)
    return values
