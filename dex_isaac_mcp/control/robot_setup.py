"""Sets a robot up as a policy needs it: a free base, a fitting time step, and the policy's pose, gains and armature."""

import math
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.config.gains import Gains, actuator_values
from dex_isaac_mcp.config.joints import JointSpec
from dex_isaac_mcp.config.policy import PolicyConfig
from dex_isaac_mcp.control.joints import PolicyJoints
from dex_isaac_mcp.control.terms import BASE_TERMS
from dex_isaac_mcp.engines.base import EngineState, FreeBody
from dex_isaac_mcp.models.transforms import Array, transform
from dex_isaac_mcp.scene.clearance import lowest_point
from dex_isaac_mcp.scene.load import LoadedRobot, prepare_robot
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.source import RobotSource
from dex_isaac_mcp.settings import Settings

_LONGEST_PHYSICS_DT = 0.005  # What Isaac Lab and mjlab train their walking policies at.
_SLACK = 1e-3  # In steps. It allows for a dt that was written with few digits, such as 0.016667.


def physics_dt(config: PolicyConfig) -> float:
    """The longest physics step that goes into the policy's `dt` a whole number of times, and is short enough."""
    return config.dt / max(1, math.ceil(config.dt / (config.physics_dt or _LONGEST_PHYSICS_DT) - _SLACK))


def is_fitting_dt(config: PolicyConfig, dt: float) -> bool:
    """Whether a simulator with this physics step can run the policy as it is."""
    steps = config.dt / dt
    return abs(steps - round(steps)) < _SLACK and round(steps) >= round(config.dt / physics_dt(config))


def needs_free_base(config: PolicyConfig) -> bool:
    """Whether the policy is for a robot that stands or moves about."""
    return config.base_height is not None or any(term.term in BASE_TERMS for term in config.observations)


def set_up_robot(source: RobotSource, config: PolicyConfig, settings: Settings, dt: float | None = None) -> LoadedRobot:
    """Load a robot for a policy. Its `start` is the default pose within the joints' limits.

    Args:
        dt: The physics step. By default it is the policy's own.
    """
    model, robot = source.model, source.config
    floats = needs_free_base(config) or not robot.fix_root_link
    solver = robot.solver
    if solver.soft_contacts is None:
        solver = replace(solver, soft_contacts=True)
    if not source.config_path:
        solver = replace(solver, self_collisions=model.self_collisions)
    joints = PolicyJoints(config, dict.fromkeys((joint.name for joint in model.movable), 0.0))
    default: dict[str, float] = joints.by_name(config.default_pos, "default_pos")
    start = {
        joint.name: joint.clamp(default[joint.name])
        for joint in model.movable
        if joint.name in default and not joint.mimic
    }
    armature = robot.joint_armature
    if config.armature is not None:
        own = armature if isinstance(armature, dict) else dict.fromkeys(joints.names, armature) if armature else {}
        armature = {**own, **joints.by_name(config.armature, "armature")}
    robot = replace(
        robot,
        fix_root_link=not floats,
        spawn_pos=robot.spawn_pos or ((0.0, 0.0, 0.0) if floats else None),
        init_joint_pos={**robot.init_joint_pos, **start},
        joint_armature=armature,
        solver=solver,
    )
    options = replace(source.options, dt=dt or physics_dt(config))
    loaded = prepare_robot(replace(source, config=robot, options=options), settings)
    unlimited = dict.fromkeys(joints_without_effort_limit(loaded), math.inf)
    loaded = replace(loaded, gains=policy_gains(config, joints, loaded.gains.with_values(effort=unlimited)))
    return _at_base_height(loaded, config.base_height) if floats else loaded


def joints_without_effort_limit(robot: LoadedRobot) -> list[str]:
    """Those for which neither the model nor the robot JSON states one. A trainer's simulator then has no limit."""
    given = actuator_values(robot.config.actuator, robot.roles)
    stated = {*given["effort"], *given["stall_torque"]}
    return [joint.name for joint in robot.roles.joints if not joint.drive.effort and joint.name not in stated]


def joints_with_estimated_gains(config: PolicyConfig, robot: LoadedRobot) -> list[str]:
    """Those whose stiffness or damping is sized from their inertia, because neither the policy nor the robot has it."""
    given = actuator_values(robot.config.actuator, robot.roles)
    by_policy = policy_gains(config, PolicyJoints(config, robot.start), Gains({}, {}, {}, {}))

    def is_stated(joint: JointSpec, key: str) -> bool:
        return joint.name in getattr(by_policy, key) or joint.name in given[key] or bool(getattr(joint.drive, key))

    powered = [joint for joint in robot.roles.joints if joint.name in robot.roles.powered]
    return [joint.name for joint in powered if not (is_stated(joint, "stiffness") and is_stated(joint, "damping"))]


def _at_base_height(robot: LoadedRobot, height: float | None) -> LoadedRobot:
    model = robot.setup.model
    lift = -lowest_point(model, robot.start) if height is None else height - float(model.root_pose[2, 3])
    x, y, z = robot.position
    position = (x, y, z + lift)
    setup = replace(robot.setup, model=replace(model, root_pose=transform((0, 0, lift)) @ model.root_pose))
    return replace(robot, setup=setup, position=position, config=replace(robot.config, spawn_pos=position))


def policy_gains(config: PolicyConfig, joints: PolicyJoints, gains: Gains) -> Gains:
    """The robot's gains, with those that the policy states in their place."""
    given: dict[str, dict[str, float]] = {
        key: joints.by_name(getattr(config, key), key) for key in ("stiffness", "damping", "effort")
    }
    # A position drive would work against a commanded velocity or effort.
    unused = {"velocity": ["stiffness"], "effort": ["stiffness", "damping"]}.get(config.action_mode, [])
    for key in unused:
        given[key] = dict.fromkeys(config.joints, 0.0) | given[key]
    return gains.with_values(**given)


def put_at_start(rig: Rig, start: Array, base_pose: Array) -> None:
    """Put the first robot at rest in a pose, with its targets there. All else in the scene stays as it is."""
    if rig.diverged:
        rig.respawn()
    robot, state = rig.setup.robots[0], rig.engine.read_state()
    positions, velocities, targets = state.positions.copy(), state.velocities.copy(), rig.targets.copy()
    positions[robot.joints] = targets[robot.joints] = start
    velocities[robot.joints] = 0
    bases = {robot.base: FreeBody(base_pose)} if robot.floats else {}
    rig.write_state(EngineState(positions, velocities, bases, {}))
    at_rest = dict.fromkeys(np.array(rig.roles.names)[robot.joints].tolist(), 0.0)
    rig.set_commands(at_rest, at_rest)
    rig.targets = rig.apply_couplings(targets)
    rig.motors.restart_joints(rig.targets, robot.joints)
    rig.reset_stats()
