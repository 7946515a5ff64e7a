"""The worker of `robot_export`, which saves a robot with its gains as a robot JSON, a model or an Isaac Lab module."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dex_isaac_mcp.config.gains import GAIN_NAMES
from dex_isaac_mcp.config.robot import config_text
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.engines.isaac.actuator_configs import actuator_warnings
from dex_isaac_mcp.engines.isaac.export import write_articulation_config
from dex_isaac_mcp.engines.isaac.staging import kit_findings
from dex_isaac_mcp.errors import BadArgumentError, join_names
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.model_files import is_usd
from dex_isaac_mcp.models.transforms import transform
from dex_isaac_mcp.models.usd.layer import write_layer
from dex_isaac_mcp.models.usd.writer import body_names, identifiers, unwritten_sensors, write_robot
from dex_isaac_mcp.robot.files import (
    check_writable,
    choose_output_path,
    read_robot,
    reference_to,
    relocate_config,
)
from dex_isaac_mcp.robot.host import ExportRequest
from dex_isaac_mcp.robot.model_export import export_xml, model_with_gains
from dex_isaac_mcp.robot.tools import Export, Exported, ExportFormat
from dex_isaac_mcp.scene.clearance import pose_clear_of_floor
from dex_isaac_mcp.scene.load import LoadedRobot, prepare_robot
from dex_isaac_mcp.scene.source import RobotSource
from dex_isaac_mcp.settings import DEFAULT_DT, Settings

MODEL_SUFFIXES: dict[ExportFormat, tuple[str, ...]] = {
    "usd": (".usdc", ".usd", ".usda"),
    "urdf": (".urdf",),
    "mjcf": (".xml", ".mjcf"),
}
_SUFFIXES: dict[ExportFormat, tuple[str, ...]] = {
    "json": (".json",),
    **MODEL_SUFFIXES,
    "isaaclab_2.3": (".py",),
    "isaaclab_3.0": (".py",),
}


def export(request: ExportRequest) -> Exported:
    """Write the robot in the format that was asked for."""
    command = request.command
    settings = Settings.from_env()
    file_format = _choose_format(command)
    source = read_robot(command, request.daemon_robot, settings)
    # Preparing it for Isaac skips the convex decomposition of its colliders, which only URDF and MJCF need.
    engine = "mujoco" if file_format in ("urdf", "mjcf") else "isaac"
    robot = prepare_robot(replace(source, options=replace(source.options, engine=engine)), settings)
    is_layer = file_format == "usd" and _fits_in_layer(robot)
    suffix = ".usda" if is_layer else _SUFFIXES[file_format][0]
    path = choose_output_path(command, source, settings.home / "exports", robot.name, suffix)
    overwrite = command.overwrite or not command.path
    if file_format == "json":
        return _export_json(source, robot, path)
    if is_layer:
        return _export_usd_layer(robot, path)
    if file_format in MODEL_SUFFIXES:
        return write_model(source, robot, path, file_format, overwrite)
    return _export_isaac_lab(source, robot, path, file_format, overwrite)


def write_model(
    source: RobotSource, robot: LoadedRobot, path: Path, file_format: ExportFormat, overwrite: bool
) -> Exported:
    """Write the whole robot as a model file. `overwrite` says whether meshes beside it may be replaced."""
    if file_format == "usd":
        return _export_converted_usd(source, robot, path)
    written = export_xml(source, robot, path, file_format, overwrite)
    return replace(written, warnings=[*(written.warnings or ()), *_warn_of_payloads(robot), *_warn_of_findings(robot)])


def _choose_format(command: Export) -> ExportFormat:
    if not command.path:
        return command.format or "json"
    suffix = Path(command.path).suffix.lower()
    fitting = [file_format for file_format, suffixes in _SUFFIXES.items() if suffix in suffixes]
    if command.format and command.format in fitting:
        return command.format
    if command.format:
        message = f"the suffix {suffix!r} of `path` does not fit the format {command.format}"
    elif len(fitting) == 1:
        return fitting[0]
    else:
        message = f"the suffix {suffix!r} of `path` does not say which format to write"
    hint = (
        "Use .json for the format json, .urdf for urdf, .xml for mjcf, and .usda, .usd or .usdc for usd. With .py, "
        "also set `format` to isaaclab_2.3 or isaaclab_3.0."
    )
    raise BadArgumentError(message, hint)


def _fits_in_layer(robot: LoadedRobot) -> bool:
    """Whether a layer over the model file can hold the robot. A layer adds no attachment and no payload."""
    model = robot.setup.model
    return is_usd(model.source) and not model.edited_because


def _export_json(source: RobotSource, robot: LoadedRobot, path: Path) -> Exported:
    config = replace(robot.config, name=robot.name, actuator=robot.gains.as_actuator(robot.roles))
    with atomic_write(path) as partial:
        partial.write_text(config_text(relocate_config(source, config, path.parent)), encoding="utf-8")
    return Exported(str(path), "json", str(source.model.source), warnings=_warn_of_step(robot))


def _export_usd_layer(robot: LoadedRobot, path: Path) -> Exported:
    """Write a layer that sets the drives of a USD model."""
    model = robot.setup.model
    with atomic_write(path) as partial:
        skipped = write_layer(model, robot.gains, partial, reference_to(Path(model.source), path.parent))
        warnings = []
        if skipped:
            warnings.append(f"USD has no drive for a spherical joint, so these get no gains: {join_names(skipped)}.")
        warnings += map(str, kit_findings(model))
    warnings += _warn_of_losses(robot, "the USD layer", is_copy=False)
    warnings += _warn_of_json_keys(robot)
    return Exported(str(path), "usd", str(model.source), warnings=warnings)


def _export_converted_usd(source: RobotSource, robot: LoadedRobot, path: Path) -> Exported:
    """Write the whole robot as USD, with its attachments and payloads."""
    model = model_with_gains(source, robot)
    with atomic_write(path) as partial:
        write_robot(model, partial, robot.setup.fix_root_link, keep_frames=True)
    warnings = _warn_of_losses(robot, "USD", is_copy=True)
    if is_usd(model.source):
        warnings.append(
            f"This is a copy of the robot and not a layer over its USD, because {model.edited_because}. The copy has "
            "plain colours in place of materials."
        )
    warnings += _warn_of_findings(robot)
    warnings += _warn_of_json_keys(robot)
    renamed = _changed_names(body_names(model, keep_frames=True) | identifiers(robot.roles.names))
    return Exported(str(path), "usd", str(model.source), renamed=renamed, warnings=warnings)


def _export_isaac_lab(
    source: RobotSource, robot: LoadedRobot, path: Path, file_format: ExportFormat, overwrite: bool
) -> Exported:
    """Write a module with an ArticulationCfg, and a folder beside it with the USD that it spawns."""
    folder = path.with_name(f"{path.stem}_usd")
    for name in ("robot.usda", "model.usdc"):
        check_writable(folder / name, source, overwrite)
    is_lab_3 = file_format == "isaaclab_3.0"
    with atomic_write(path) as partial:
        names, files = write_articulation_config(robot.name, robot.setup, robot.gains, is_lab_3, partial, folder)
    return Exported(
        str(path),
        file_format,
        str(source.model.source),
        files=[str(file) for file in files],
        renamed=_changed_names(names),
        warnings=[
            *_warn_of_losses(robot, "an ArticulationCfg", is_copy=True, holds_motors=True),
            *actuator_warnings(robot.setup, robot.gains),
            *_warn_of_step(robot),
        ],
    )


def losses_in_copy(model: RobotModel) -> list[str]:
    """Name what a model has, and a USD that is written from it lacks."""
    lost = ["tendons"] if model.tendons else []
    if any(joint.bias for joint in model.movable):
        lost.append("the constant bias of actuators")
    if any(link.gravity_compensation not in (0, 1) for link in model.merged_links().values()):
        lost.append("partial gravity compensation (PhysX has only all or none)")
    return lost


def _warn_of_losses(robot: LoadedRobot, target: str, is_copy: bool, holds_motors: bool = False) -> list[str]:
    """Warn of what the format cannot hold. `is_copy` is false for a layer, which keeps all that the model has."""
    model = robot.setup.model
    lost = [] if holds_motors else [f"actuator.{parameter}" for parameter in robot.gains.motor_parameters()]
    if robot.config.couplings:
        lost.append("couplings")
    if is_copy:
        lost += losses_in_copy(model)
    else:
        if robot.config.solver.filtered_pairs:
            lost.append("solver.filtered_pairs")
        if model.overlapping:
            lost.append("the collision filter for links that overlap at the start")
    if sensors := unwritten_sensors(model) if is_copy else [sensor.name for sensor in robot.config.sensors]:
        lost.append(f"the sensors {join_names(sensors, 4)}")
    warnings = [f"These are not carried over into {target}: {join_names(lost, 16)}."] if lost else []
    return warnings + _warn_of_payloads(robot)


def _warn_of_payloads(robot: LoadedRobot) -> list[str]:
    carriers = [payload.link for payload in robot.config.payloads if payload.mass]
    return (
        [f"The payload on {join_names(carriers)} is now part of the robot's own mass and inertia."] if carriers else []
    )


def _warn_of_findings(robot: LoadedRobot) -> list[str]:
    """What was repaired or left out when the model was read is so in a copy too."""
    findings = [finding for finding in robot.setup.model.findings if finding.severity != "info"]
    return [f"This also applies to the exported file: {finding.message}" for finding in findings]


def _warn_of_json_keys(robot: LoadedRobot) -> list[str]:
    """Warn of the robot JSON's keys that an exported USD still needs.

    Loaded by itself, a USD has a fixed base that is not turned, starts nearest to 0 unless it is an arm in the floor,
    has every joint driven that no other joint moves, and has any gain of 0 replaced by an estimate.
    """
    model = robot.setup.model
    independent = [joint for joint in model.movable if not joint.mimic and joint.name not in model.in_loops]
    unplaced = replace(model, root_pose=transform(np.negative(robot.position)) @ model.root_pose)
    is_needed = {
        "passive_joints": any(joint.name in robot.roles.passive for joint in independent),
        "init_joint_pos": any(robot.start[joint.name] != joint.clamp(0.0) for joint in independent),
        "fix_root_link": not robot.setup.fix_root_link,
        "spawn_pos": not robot.config.spawn_pos and bool(pose_clear_of_floor(unplaced, robot.start)),
        "spawn_rot": robot.config.spawn_rot is not None and any(robot.config.spawn_rot[1:]),
        "actuator": any(not getattr(robot.gains, gain)[name] for gain in GAIN_NAMES for name in robot.roles.powered),
    }
    keys = [key for key in is_needed if is_needed[key]]
    if not keys:
        return []
    return [
        "Loaded here by itself, the USD will differ from this robot. To match, load it with a robot JSON that sets "
        f"these keys as they are now: {join_names(keys)}."
    ]


def _warn_of_step(robot: LoadedRobot) -> list[str]:
    dt = robot.setup.dt
    if dt == DEFAULT_DT:
        return []
    return [f"The gains were tuned at a step of {dt:g} s, which the file does not record. Use the same physics step."]


def _changed_names(usd_names: dict[str, str]) -> dict[str, str]:
    return {name: usd_name for name, usd_name in usd_names.items() if name != usd_name}
