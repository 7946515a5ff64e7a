"""From the daemon's options to all that an engine is given. It needs no engine, and changes nothing."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dex_isaac_mcp.daemon.options import Options
from dex_isaac_mcp.engines.base import Setup
from dex_isaac_mcp.errors import BadArgumentError, BadFileError, NotFoundError, shown, suggestion
from dex_isaac_mcp.models.assemble import set_afloat
from dex_isaac_mcp.models.kinematics import close_loops, joint_inertias, link_poses
from dex_isaac_mcp.models.load import load_model
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.transforms import apply, transform
from dex_isaac_mcp.robot.config import RobotConfig, read_config
from dex_isaac_mcp.robot.gains import Gains, by_joint, spawn_gains
from dex_isaac_mcp.robot.paths import find_robot, has_robot_data, is_remote
from dex_isaac_mcp.robot.patterns import Selector
from dex_isaac_mcp.robot.poses import resolve_poses, start_positions
from dex_isaac_mcp.robot.roles import Roles, assign_roles
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.typed import Vec3

_TOUCHING = 5e-4  # metres


Locate = Callable[[str, Sequence[Path]], Path | str]


@dataclass(frozen=True)
class Plan:
    """In `options` the paths are resolved, so that a reload reads the same files."""

    options: Options
    name: str
    config: RobotConfig
    config_path: Path | None
    position: Vec3
    setup: Setup
    roles: Roles
    gains: Gains
    poses: dict[str, dict[str, float]]
    warnings: list[str]


def search_folders(settings: Settings) -> list[Path]:
    return [Path.cwd(), settings.home]


def locate_robot(options: Options, settings: Settings, warnings: list[str]) -> Path | str | None:
    """The robot JSON or the model that `robot` names; text where it is a remote model."""
    robot = options.robot or (None if options.usd else settings.robot or _default_robot(warnings))
    return robot if not robot or is_remote(robot) else find_robot(robot, search_folders(settings))


def make_plan(options: Options, settings: Settings, locate: Locate) -> Plan:
    warnings: list[str] = []
    robot, folders = locate_robot(options, settings, warnings), search_folders(settings)
    if isinstance(robot, Path) and robot.suffix.lower() == ".json":
        config_path, config = robot, read_config(robot)
        model_path = locate(options.usd, folders) if options.usd else locate(config.usd, [robot.parent])
        options = replace(options, robot=str(robot), usd=options.usd and str(model_path))
    else:
        model_path = locate(options.usd or str(robot), folders)
        config_path, config = None, RobotConfig(usd=str(model_path))
        options = replace(options, robot=None, usd=config.usd)
    model = load_model(model_path, settings.cache / "meshes")
    model = model if config.fix_root_link else set_afloat(model)
    try:
        model = _as_configured(model, config)
        roles = assign_roles(config, model.movable, [model.joints_around(loop) for loop in model.loops], warnings)
        poses = resolve_poses(config.poses, roles)
        start, gap = close_loops(model, start_positions(config.init_joint_pos, roles, warnings), roles.passive)
        gains = spawn_gains([config.actuator, options.actuator], roles, joint_inertias(model, start), warnings)
    except (BadArgumentError, NotFoundError) as error:
        hint = error.hint + " To load the model without this JSON, pass it as `robot`." * bool(options.usd)
        raise BadFileError(f"{config_path}: {error.message}", hint) from None
    if gap > _TOUCHING:
        warnings.append(f"A loop is {gap * 1000:.1f} mm open at the start, and will snap shut. Check init_joint_pos.")
    position = config.spawn_pos or (0.0, 0.0, _lift(model, start, config, warnings) if options.ground else 0.0)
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
    if config.solver.self_collisions and not solver.self_collisions:
        warnings.append("Self-collisions are off, for any robot, until sim_reload is given self_collisions=true.")
    name = config.name or Path(config_path or model_path).stem
    return Plan(options, name, config, config_path, position, setup, roles, gains, poses, warnings)


def _default_robot(warnings: list[str]) -> str:
    if has_robot_data():
        return "franka"
    warnings.append("The default robot, the Franka, needs the 'robots' extra, so the bundled arm is loaded instead.")
    return "arm"


def _as_configured(model: RobotModel, config: RobotConfig) -> RobotModel:
    names = [link.name for link in model.links]
    for pair in config.solver.filtered_pairs:
        for name in pair:
            if name not in names:
                hint = f"{suggestion(name, names)}Give the exact names of two links."
                raise NotFoundError(f"unknown link {shown(name)} in solver.filtered_pairs", hint)
    damping = by_joint(config.joint_damping, Selector([joint.name for joint in model.movable]), "joint_damping")
    joints = tuple(replace(joint, damping=damping.get(joint.name, joint.damping)) for joint in model.joints)
    return replace(model, joints=joints, filtered=model.filtered + config.solver.filtered_pairs)


def _lift(model: RobotModel, start: Mapping[str, float], config: RobotConfig, warnings: list[str]) -> float:
    """How far to raise a robot that has no spawn_pos and would start in the floor.

    A floating one is stood on the floor. A fixed one is raised by its reach, or the floor would prop up its links.
    """
    poses, base = link_poses(model, start), model.links[0].name
    moving = [link for link in model.links if not config.fix_root_link or model.welded_to[link.name] != base]
    clouds = [apply(poses[link.name], geom.triangles().vertices) for link in moving for geom in link.colliders]
    if not clouds or (points := np.concatenate(clouds))[:, 2].min() > -_TOUCHING:
        return 0.0
    root = model.root_pose[:3, 3]
    needed = np.linalg.norm(points - root, axis=1).max() - root[2] if config.fix_root_link else -points[:, 2].min()
    lift = math.ceil(float(needed) * 100) / 100
    warnings.append(f"The robot would start in the floor, so it is raised by {lift:g} m. Set spawn_pos to place it.")
    return lift
