"""Loads a robot: from `LoadOptions` to all that an engine is given. It starts no engine, and writes only caches."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dex_isaac_mcp.config.findings import RobotFinding, info, warning
from dex_isaac_mcp.config.gains import Gains, spawn_gains, values_by_joint
from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.config.poses import resolve_poses, start_positions
from dex_isaac_mcp.config.robot import Actuator, RobotConfig
from dex_isaac_mcp.config.roles import Roles, assign_roles
from dex_isaac_mcp.core.schema import Quat, Vec3
from dex_isaac_mcp.engines.base import GRAVITY, Setup
from dex_isaac_mcp.errors import BadArgumentError, BadFileError, NotFoundError, choices_hint, join_names, short_repr
from dex_isaac_mcp.models.assemble import with_floating_base
from dex_isaac_mcp.models.compose import with_payload
from dex_isaac_mcp.models.decomposition import decompose_colliders
from dex_isaac_mcp.models.kinematics import close_loops, joint_loads
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.transforms import checked_rotation, transform
from dex_isaac_mcp.scene.clearance import TOUCHING_METRES, height_above_floor, pose_clear_of_floor
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.scene.source import Locate, RobotSource, read_source
from dex_isaac_mcp.scene.start_overlaps import without_start_overlaps
from dex_isaac_mcp.settings import Settings

_JOINT_PROPERTIES = ("damping", "friction", "armature")  # The robot JSON overrides each as `joint_NAME`.


@dataclass(frozen=True)
class LoadedRobot:
    """A robot with its configuration applied. `setup`, `roles` and `gains` are what an engine and a `Rig` are made
    from.

    Attributes:
        options: The options that loaded it, with their paths resolved, so that a reload reads the same files.
        name: The name in the robot JSON, or else the name of its file without the suffix.
        config: The robot JSON. For a model file that was loaded by itself, it has only defaults.
        config_path: Where the robot JSON is, if there is one.
        position: Where the model's origin is placed, in the world frame, in metres. It is `spawn_pos`, or else the
            height that clears the floor.
        setup: The placed model, the start pose and the solver settings.
        roles: Which joints are driven, passive or coupled.
        gains: The gains that the robot starts with.
        poses: Each named pose, as a value by exact joint name, from 0 at the lower limit to 1 at the upper.
        inertias: The inertia that each joint moves in the start pose with the others locked, by name, in kg·m² or kg.
        findings: What was guessed or changed while the configuration was applied. The model has findings of its own.
    """

    options: LoadOptions
    name: str
    config: RobotConfig
    config_path: Path | None
    position: Vec3
    setup: Setup
    roles: Roles
    gains: Gains
    poses: dict[str, dict[str, float]]
    inertias: dict[str, float]
    findings: list[RobotFinding]

    @property
    def start(self) -> dict[str, float]:
        """Each movable joint's start position by name, in rad or m."""
        return dict(zip(self.roles.names, self.setup.start.tolist(), strict=True))


def load_robot(options: LoadOptions, settings: Settings, locate: Locate | None = None) -> LoadedRobot:
    """Read a robot's files, and apply its configuration."""
    return prepare_robot(read_source(options, settings, locate), settings)


def load_beside(
    first: LoadedRobot, robot: str, pos: Vec3 | None, rot: Quat | None, settings: Settings, locate: Locate | None = None
) -> LoadedRobot:
    """Load a robot for the scene that `first` is in, with the same engine, time step and floor.

    `pos` and `rot` replace its `spawn_pos` and `spawn_rot`.
    """
    if rot:
        checked_rotation(rot, "rot")
    options = replace(first.options, robot=robot, usd=None, self_collisions=None, actuator=Actuator())
    source = read_source(options, settings, locate)
    config = replace(source.config, spawn_pos=pos or source.config.spawn_pos, spawn_rot=rot or source.config.spawn_rot)
    return prepare_robot(replace(source, config=config), settings)


def prepare_robot(source: RobotSource, settings: Settings) -> LoadedRobot:
    """Apply the robot JSON and the options to the model: choose the roles, start pose and gains, and place it."""
    options = source.options
    config = source.config
    findings = list(source.findings)
    model = source.model if config.fix_root_link else with_floating_base(source.model)
    try:
        model = _apply_config(model, config)
        roles = assign_roles(config, model.movable, [model.joints_around(loop) for loop in model.loops], findings)
        poses = resolve_poses(config.poses, roles)
        if options.ground and not source.config_path:
            config = _with_arm_lifted(config, model, roles, findings)
        start, gap = close_loops(model, start_positions(config.init_joint_pos, roles, findings), roles.passive)
        loads = joint_loads(model, start)
        inertias = {name: load.inertia for name, load in loads.items()}
        weights = {name: GRAVITY * abs(load.lift) for name, load in loads.items()}
        gains = spawn_gains([config.actuator, options.actuator], roles, inertias, findings, weights)
    except (BadArgumentError, NotFoundError) as error:
        hint = error.hint
        if options.usd:
            hint += " To load the model without this JSON, pass it as `robot`."
        raise BadFileError(f"{source.config_path}: {error.message}", hint) from None
    if gap > TOUCHING_METRES:
        message = f"A closed loop of joints is {gap * 1000:.1f} mm open in the start pose, and will snap shut."
        loop_joints = (name for loop in model.loops for name in model.joints_around(loop))
        findings.append(warning("loop_open", loop_joints, message, "Check init_joint_pos in the robot JSON."))
    if options.engine != "isaac":
        model = replace(model, links=decompose_colliders(model.links, settings.cache / "meshes", findings))
    position = config.spawn_pos
    if not position:
        height = height_above_floor(model, start, config.fix_root_link, findings) if options.ground else 0.0
        position = (0.0, 0.0, height)
    model = replace(model, root_pose=transform(position) @ model.root_pose)
    solver = config.solver
    solver = replace(
        solver,
        pos_iters=options.pos_iters or solver.pos_iters,
        self_collisions=solver.self_collisions if options.self_collisions is None else options.self_collisions,
    )
    setup = Setup(
        model=model,
        start=np.array(list(start.values())),
        dt=options.dt,
        ground=options.ground,
        fix_root_link=config.fix_root_link,
        solver=solver,
        device=options.device,
        renderer=settings.renderer,
    )
    if solver.filter_start_overlaps:
        setup = without_start_overlaps(setup, settings.cache / "meshes", findings)
    if config.solver.self_collisions and not solver.self_collisions:
        message = "Self-collisions are off, and stay off for any other robot that this simulator loads."
        fix = "To turn them on, call sim_reload with self_collisions=true."
        findings.append(info("self_collisions_off", (), message, fix))
    return LoadedRobot(
        options=options,
        name=config.name or Path(source.config_path or model.source).stem,
        config=config,
        config_path=source.config_path,
        position=position,
        setup=setup,
        roles=roles,
        gains=gains,
        poses=poses,
        inertias=inertias,
        findings=findings,
    )


def _with_arm_lifted(config: RobotConfig, model: RobotModel, roles: Roles, findings: list[RobotFinding]) -> RobotConfig:
    """Give a start pose to a fixed arm that would lie in the floor, unless it has been given one."""
    if config.init_joint_pos or not config.fix_root_link:
        return config
    placed = replace(model, root_pose=transform(config.spawn_pos or (0, 0, 0)) @ model.root_pose)
    pose = pose_clear_of_floor(placed, start_positions({}, roles, []))
    if pose:
        turned = join_names(f"{name} at {position:g} rad" for name, position in pose.items())
        message = f"The arm would start in the floor, so it starts with {turned}."
        findings.append(info("arm_lifted", pose, message, "To choose the pose, set init_joint_pos in the robot JSON."))
    return replace(config, init_joint_pos=pose)


def _apply_config(model: RobotModel, config: RobotConfig) -> RobotModel:
    """Give the model the orientation, joint properties, filtered pairs, payloads and sensors of the robot JSON."""
    if config.spawn_rot:
        turn = transform(rotation=checked_rotation(config.spawn_rot, "spawn_rot"))
        model = replace(model, root_pose=turn @ model.root_pose)
    for payload in config.payloads:
        model = with_payload(model, payload)
    for sensor in config.sensors:
        sensor.check()
        model.find_frame(sensor.link)
        checked_rotation(sensor.rot, f"the rot of the sensor {sensor.name!r}")
        if [other.name for other in config.sensors].count(sensor.name) > 1:
            raise BadArgumentError(f"two sensors are named {sensor.name!r}", "Give each sensor its own name.")
    sensors = {sensor.name: sensor for sensor in (*model.sensors, *config.sensors)}
    model = replace(model, sensors=tuple(sensors.values()))
    names = [link.name for link in model.links]
    for pair in config.solver.filtered_pairs:
        for name in pair:
            if name not in names:
                hint = f"{choices_hint(name, names, 'links')} Each pair takes the exact names of two links."
                raise NotFoundError(f"unknown link {short_repr(name)} in solver.filtered_pairs", hint)
    movable = Selector([joint.name for joint in model.movable])
    overrides: dict[str, dict[str, Any]] = {
        key: values_by_joint(getattr(config, f"joint_{key}"), movable, f"joint_{key}") for key in _JOINT_PROPERTIES
    }
    joints = []
    for joint in model.joints:
        changes = {key: values[joint.name] for key, values in overrides.items() if joint.name in values}
        joints.append(replace(joint, **changes))
    return replace(model, joints=tuple(joints), filtered=model.filtered + config.solver.filtered_pairs)
