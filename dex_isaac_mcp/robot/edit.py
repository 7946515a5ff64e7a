"""The worker of `robot_edit`, which writes a copy of a model with some values changed."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dex_isaac_mcp.config.edits import JointEdit
from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.core.rounding import significant_or_none
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.models.edits import joint_values, link_values, with_edits
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.model_files import is_usd
from dex_isaac_mcp.robot.check import all_findings
from dex_isaac_mcp.robot.export import MODEL_SUFFIXES, write_model
from dex_isaac_mcp.robot.files import choose_output_path, read_robot
from dex_isaac_mcp.robot.host import EditRequest
from dex_isaac_mcp.robot.model_export import model_with_gains
from dex_isaac_mcp.robot.tools import Change, Edited, ExportFormat
from dex_isaac_mcp.scene.load import LoadedRobot, load_robot, prepare_robot
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.settings import Settings


def edit(request: EditRequest) -> Edited:
    """Apply the edits, write the model, and check the file that was written."""
    command = request.command
    settings = Settings.from_env()
    source = read_robot(command, request.daemon_robot, settings)
    model = source.model
    file_format = _choose_format(command.path, model)
    links = Selector([link.name for link in model.links if not link.is_virtual], noun="link").assign(
        command.links, "links"
    )
    joints = Selector([joint.name for joint in model.movable]).assign(command.joints, "joints")
    before = prepare_robot(source, settings)
    edited = replace(source, model=with_edits(model, links, joints))
    after = _with_joint_edits(prepare_robot(edited, settings), joints)
    suffix = MODEL_SUFFIXES[file_format][0]
    path = choose_output_path(command, source, settings.home / "exports", f"{before.name}_edited", suffix)
    written = write_model(edited, after, path, file_format, command.overwrite or not command.path)
    old, new = (_faults(robot) for robot in (before, load_robot(LoadOptions(robot=str(path)), settings)))
    return Edited(
        **vars(written),
        changes=list(_changes(model_with_gains(source, before), model_with_gains(edited, after))),
        resolved=[code for code in old if code not in new],
        remaining=list(new.values()),
    )


def _choose_format(path: str | None, model: RobotModel) -> ExportFormat:
    if not path:
        is_mjcf = Path(model.source).suffix.lower() in MODEL_SUFFIXES["mjcf"]
        return "usd" if is_usd(model.source) else "mjcf" if is_mjcf or model.loops or model.tendons else "urdf"
    suffix = Path(path).suffix.lower()
    for file_format, suffixes in MODEL_SUFFIXES.items():
        if suffix in suffixes:
            return file_format
    message = f"the suffix {suffix!r} of `path` is not that of a model file"
    raise BadArgumentError(message, "Use .urdf, .xml for MJCF, or .usda, .usd or .usdc.")


def _with_joint_edits(robot: LoadedRobot, joints: Mapping[str, JointEdit]) -> LoadedRobot:
    """Apply the joints' edits once more, because the robot JSON may have replaced some of those values."""
    limits = {
        gain: {name: getattr(edit, gain) for name, edit in joints.items() if getattr(edit, gain)}
        for gain in ("effort", "velocity")
    }
    setup = replace(robot.setup, model=with_edits(robot.setup.model, {}, joints))
    return replace(robot, setup=setup, gains=robot.gains.with_values(**limits))


def _changes(before: RobotModel, after: RobotModel) -> Iterator[Change]:
    pairs = [(old.name, link_values(old), link_values(new)) for old, new in zip(before.links, after.links, strict=True)]
    pairs += [
        (old.name, joint_values(old), joint_values(new)) for old, new in zip(before.movable, after.movable, strict=True)
    ]
    for name, old_values, new_values in pairs:
        for key in old_values:
            if (old := _rounded(old_values[key])) != (new := _rounded(new_values[key])):
                yield Change(name, key, old, new)


def _rounded(value: Any) -> float | list[float | None] | None:
    if np.ndim(value):
        scale = np.abs(value).max() or 1.0  # Next to the largest entry, rounding errors are nothing.
        return [significant_or_none(number, 6) if abs(number) > 1e-12 * scale else 0.0 for number in map(float, value)]
    return significant_or_none(float(value), 6)


def _faults(robot: LoadedRobot) -> dict[str, str]:
    """The message of each error and warning, by its code."""
    return {each.code: f"{each.code}: {each.message}" for each in all_findings(robot) if each.severity != "info"}
