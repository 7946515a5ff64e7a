"""From the daemon's options to all that an engine is given. It starts no engine, and writes only caches."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dex_isaac_mcp.config.findings import Finding, info, warning
from dex_isaac_mcp.config.gains import Gains, by_joint, spawn_gains
from dex_isaac_mcp.config.paths import find_robot, has_robot_data, is_remote
from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.config.poses import resolve_poses, start_positions
from dex_isaac_mcp.config.robot import RobotConfig, read_config
from dex_isaac_mcp.config.roles import Roles, assign_roles
from dex_isaac_mcp.core.schema import Vec3
from dex_isaac_mcp.engines.base import GRAVITY, Setup
from dex_isaac_mcp.errors import BadArgumentError, BadFileError, NotFoundError, did_you_mean, install_hint, short_repr
from dex_isaac_mcp.models.assemble import with_floating_base
from dex_isaac_mcp.models.decomposition import decomposed
from dex_isaac_mcp.models.kinematics import close_loops, joint_loads, link_poses
from dex_isaac_mcp.models.load import load_model, locate_model
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.skeleton import skeleton
from dex_isaac_mcp.models.transforms import apply, transform
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.scene.start_overlaps import without_start_overlaps
from dex_isaac_mcp.settings import Settings

_OWN = ("damping", "friction", "armature")
_TOUCHING, _HIDDEN = 5e-4, 0.02  # metres


Locate = Callable[[str, Sequence[Path]], Path | str]


@dataclass(frozen=True)
class LoadedRobot:
    """`findings` are those of the configuration. The model has its own. `inertias` are by joint, at the start."""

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
    findings: list[Finding]

    @property
    def start(self) -> dict[str, float]:
        return dict(zip(self.roles.names, self.setup.start.tolist(), strict=True))


def search_folders(settings: Settings) -> list[Path]:
    return [Path.cwd(), settings.home]


def locate_robot(options: LoadOptions, settings: Settings, findings: list[Finding]) -> Path | str | None:
    """The robot JSON or the model that `robot` names; text where it is a remote model."""
    robot = options.robot or (None if options.usd else settings.robot or _default_robot(findings))
    return robot if not robot or is_remote(robot) else find_robot(robot, search_folders(settings))


@dataclass(frozen=True)
class RobotSource:
    """A robot as its files have it. In `options` the paths are resolved, so that a reload reads the same files."""

    options: LoadOptions
    config: RobotConfig
    config_path: Path | None
    model: RobotModel
    findings: list[Finding]


def read_source(options: LoadOptions, settings: Settings, locate: Locate | None = None) -> RobotSource:
    findings: list[Finding] = []
    locate = locate or partial(locate_model, cache=settings.cache)
    robot, folders = locate_robot(options, settings, findings), search_folders(settings)
    if isinstance(robot, Path) and robot.suffix.lower() == ".json":
        config_path, config = robot, read_config(robot)
        reference = options.usd or config.usd
        model_path = locate(reference, folders if options.usd else [robot.parent])
        options = replace(options, robot=str(robot), usd=options.usd and _kept(reference, model_path))
    else:
        model_path = locate(reference := options.usd or str(robot), folders)
        config_path, config = None, RobotConfig(usd=_kept(reference, model_path))
        options = replace(options, robot=None, usd=config.usd)
    model = load_model(model_path, settings.cache / "meshes", config.variants, config.xacro_args)
    return RobotSource(options, config, config_path, model, findings)


def load_robot(options: LoadOptions, settings: Settings, locate: Locate | None = None) -> LoadedRobot:
    return prepare_robot(read_source(options, settings, locate), settings)


def prepare_robot(source: RobotSource, settings: Settings) -> LoadedRobot:
    options, config, config_path, findings = source.options, source.config, source.config_path, list(source.findings)
    model = source.model if config.fix_root_link else with_floating_base(source.model)
    try:
        model = _as_configured(model, config)
        roles = assign_roles(config, model.movable, [model.joints_around(loop) for loop in model.loops], findings)
        poses = resolve_poses(config.poses, roles)
        start, gap = close_loops(model, start_positions(config.init_joint_pos, roles, findings), roles.passive)
        loads = joint_loads(model, start)
        inertias = {name: load.inertia for name, load in loads.items()}
        weights = {name: GRAVITY * abs(load.lift) for name, load in loads.items()}
        gains = spawn_gains([config.actuator, options.actuator], roles, inertias, findings, weights)
    except (BadArgumentError, NotFoundError) as error:
        hint = error.hint + " To load the model without this JSON, pass it as `robot`." * bool(options.usd)
        raise BadFileError(f"{config_path}: {error.message}", hint) from None
    if gap > _TOUCHING:
        message = f"A loop is {gap * 1000:.1f} mm open at the start, and will snap shut."
        around = (name for loop in model.loops for name in model.joints_around(loop))
        findings.append(warning("loop_open", around, message, "Check init_joint_pos."))
    if options.engine != "isaac":
        model = replace(model, links=decomposed(model.links, settings.cache / "meshes", findings))
    position = config.spawn_pos or (0.0, 0.0, _lift(model, start, config, findings) if options.ground else 0.0)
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
        fix = "sim_reload with self_collisions=true undoes that."
        findings.append(info("self_collisions_off", (), "Self-collisions are off, for any robot.", fix))
    name = config.name or Path(config_path or model.source).stem
    return LoadedRobot(options, name, config, config_path, position, setup, roles, gains, poses, inertias, findings)


def _kept(reference: str, found: Path | str) -> str:
    return reference if is_remote(reference) else str(found)


def _default_robot(findings: list[Finding]) -> str:
    if has_robot_data():
        return "franka"
    message = "The default robot, the Franka, needs the 'robots' extra, so the bundled arm is loaded instead."
    findings.append(info("default_robot", (), message, install_hint("robots")))
    return "arm"


def _as_configured(model: RobotModel, config: RobotConfig) -> RobotModel:
    names = [link.name for link in model.links]
    for pair in config.solver.filtered_pairs:
        for name in pair:
            if name not in names:
                hint = f"{did_you_mean(name, names)}Give the exact names of two links."
                raise NotFoundError(f"unknown link {short_repr(name)} in solver.filtered_pairs", hint)
    movable = Selector([joint.name for joint in model.movable])
    own: dict[str, dict[str, Any]] = {
        key: by_joint(getattr(config, f"joint_{key}"), movable, f"joint_{key}") for key in _OWN
    }
    joints = tuple(
        replace(joint, **{key: values[joint.name] for key, values in own.items() if joint.name in values})
        for joint in model.joints
    )
    return replace(model, joints=joints, filtered=model.filtered + config.solver.filtered_pairs)


def _lift(model: RobotModel, start: Mapping[str, float], config: RobotConfig, findings: list[Finding]) -> float:
    """How far to raise a robot that has no spawn_pos and would start in the floor.

    A floating one is stood on the floor. A fixed one is raised by its reach, or the floor would prop up its links.
    """
    poses, base = link_poses(model, start), model.links[0].name
    moving = [link for link in model.links if not config.fix_root_link or model.welded_to[link.name] != base]
    bones, clouds, is_in_floor = skeleton(model), [], False
    for link in moving:  # What only shows counts too, once enough of it would be hidden.
        for geom in link.colliders or link.visuals or bones.get(link.name, ()):
            clouds.append(cloud := apply(poses[link.name], geom.triangles().vertices))
            is_in_floor |= cloud[:, 2].min(initial=0) < -(_TOUCHING if link.colliders else _HIDDEN)
    if not is_in_floor:
        return 0.0
    points = np.concatenate(clouds)
    root = model.root_pose[:3, 3]
    needed = np.linalg.norm(points - root, axis=1).max() - root[2] if config.fix_root_link else -points[:, 2].min()
    lift = math.ceil(float(needed) * 100) / 100
    message = f"The robot would start in the floor, so it is raised by {lift:g} m."
    findings.append(info("raised", (), message, "Set spawn_pos to place it."))
    return lift
