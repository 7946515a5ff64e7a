"""Writes a robot as URDF or MJCF, with its meshes in a folder beside the file."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dex_isaac_mcp.config.joints import Drive
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.mjcf.writer import mjcf_of
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.shapes import DEFAULT_FRICTION
from dex_isaac_mcp.models.urdf.writer import NO_LIMIT, urdf_of
from dex_isaac_mcp.models.xml_writing import write_obj
from dex_isaac_mcp.robot.files import check_writable
from dex_isaac_mcp.robot.tools import Exported, ExportFormat
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.scene.source import RobotSource


def model_with_gains(source: RobotSource, robot: LoadedRobot) -> RobotModel:
    """The robot as a model file is to have it: with its present gains, and where its own file had it."""
    gains, model = robot.gains, robot.setup.model
    drives = {
        name: Drive(gains.stiffness[name], gains.damping[name], gains.holding_limit(name), gains.top_speed(name))
        for name in robot.roles.names
    }
    return replace(
        model,
        joints=tuple(replace(joint, drive=drives.get(joint.name, joint.drive)) for joint in model.joints),
        root_pose=source.model.root_pose,
        floats=not robot.setup.fix_root_link,
        self_collisions=robot.setup.solver.self_collisions,
    )


def export_xml(
    source: RobotSource, robot: LoadedRobot, path: Path, file_format: ExportFormat, overwrite: bool
) -> Exported:
    """Write the format `urdf` or `mjcf`. Nothing is written if any of the files may not be."""
    model, setup = model_with_gains(source, robot), robot.setup
    folder = f"{path.stem}_meshes"
    if file_format == "urdf":
        made, lost = urdf_of(model, robot.name, folder), _lost_in_urdf(robot)
    else:
        made, lost = (
            mjcf_of(model, robot.name, folder, setup.dt, robot.start, setup.model.root_pose),
            _lost_in_mjcf(robot),
        )
    meshes = {path.parent / name: mesh for name, mesh in made.meshes.items()}
    for file in meshes:
        check_writable(file, source, overwrite)
    for file, mesh in meshes.items():
        with atomic_write(file) as partial:
            write_obj(mesh, partial)
    with atomic_write(path) as partial:
        partial.write_bytes(made.text())
    listed = [what for what, applies in (lost | _lost_in_both(robot)).items() if applies]
    warnings = [f"These are not carried over into the {file_format.upper()}: {'; '.join(listed)}."] if listed else []
    if file_format == "mjcf" and robot.roles.powered:
        warnings.append(
            "The gains go to MuJoCo's own position actuators. Unlike the drives here, those can ring on a light link "
            "once they saturate, so check them there."
        )
    files = [str(path.parent / folder)] if meshes else None
    return Exported(str(path), file_format, str(model.source), files=files, renamed=made.renamed, warnings=warnings)


def _lost_in_both(robot: LoadedRobot) -> dict[str, object]:
    """Each thing that neither format is given, with whether the robot has it."""
    model = robot.setup.model
    return {
        "couplings": robot.config.couplings,
        "named poses": robot.config.poses,
        f"the motors' {join_names(robot.gains.motor_parameters())}": robot.gains.motor_parameters(),
        f"the sensors {join_names((sensor.name for sensor in model.sensors), 4)}": model.sensors,
        "collision filters between single colliders": model.filtered_colliders,
    }


def _lost_in_mjcf(robot: LoadedRobot) -> dict[str, object]:
    return {"velocity limits": np.isfinite(list(robot.gains.velocity.values())).any()}


def _lost_in_urdf(robot: LoadedRobot) -> dict[str, object]:
    model, gains = robot.setup.model, robot.gains
    colliders = [geom for link in model.links for geom in link.colliders]
    is_half_open = any(not joint.limited and joint.type != "continuous" for joint in model.movable)
    has_no_limit = is_half_open or not np.isfinite([*gains.effort.values(), *gains.velocity.values()]).all()
    return {
        "the drives' stiffness and damping": robot.roles.powered,
        "the joints that close loops, so its linkages fall apart": model.loops,
        "tendons": model.tendons,
        "armature": any(joint.armature for joint in model.movable),
        "joint springs": any(joint.spring for joint in model.movable),
        "the constant bias of actuators": any(joint.bias for joint in model.movable),
        "gravity compensation": any(link.gravity_compensation for link in model.links),
        "the colliders' friction": any(geom.friction != DEFAULT_FRICTION for geom in colliders),
        "the pairs of links that must not collide": model.filtered,
        "capsules (they become meshes)": any(geom.kind == "capsule" for geom in colliders),
        f"the absence of a limit (it becomes {NO_LIMIT:g})": has_no_limit,
        "the free base": not robot.setup.fix_root_link,
        "the start pose": any(robot.start[joint.name] != joint.clamp(0.0) for joint in model.movable),
    }
