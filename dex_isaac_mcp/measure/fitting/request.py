"""Turns the arguments of a fit into its logs, its joints and their known values, and refuses what cannot be fitted."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import get_args

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.gains import DRIVE_PARAMETERS, values_by_joint
from dex_isaac_mcp.config.robot import GainValue
from dex_isaac_mcp.errors import BadArgumentError, BadFileError, LimitError, join_names, not_found
from dex_isaac_mcp.measure.fitting.log import RobotLog, TimeSeries, read_log
from dex_isaac_mcp.measure.fitting.parameters import SIGNED, Values
from dex_isaac_mcp.measure.fitting.replay import FINEST_STEP
from dex_isaac_mcp.measure.tools.identify import Identify, Parameter
from dex_isaac_mcp.measure.wording import sentence_listing
from dex_isaac_mcp.scene.moves import USUAL_STEP, select_joints
from dex_isaac_mcp.scene.rig import Rig

_LEAST_COMMAND_CHANGE = 0.01  # As a fraction of the usual step. A command that changes less does not move its joint.
_MOST_MEASUREMENTS = 100_000  # Of one joint in one log.
_FEWEST_MEASUREMENTS = 24


def read_logs(rig: Rig, command: Identify, paths: Sequence[Path]) -> list[RobotLog]:
    """Read these logs. Together they must be short enough to replay."""
    wanted = select_joints(rig, command.joints)
    joints = [rig.joint(name) for name in rig.roles.driven]
    logs = [read_log(path, joints, wanted[0] if len(wanted) == 1 else None) for path in paths]
    if sum(log.seconds for log in logs) / FINEST_STEP * len(rig.index) > limits.TRACE_VALUES:
        named = join_names(map(str, paths), 4)
        message = f"replaying {named} would go over the limit of {limits.TRACE_VALUES:,} joint positions"
        raise LimitError(message, "Give shorter logs, or fewer.")
    return [log._replace(measured={name: _thinned(each) for name, each in log.measured.items()}) for log in logs]


def _thinned(series: TimeSeries) -> TimeSeries:
    """Evenly chosen measurements, if there are too many. A fit's memory grows with their number."""
    stride = math.ceil(len(series.times) / _MOST_MEASUREMENTS)
    return TimeSeries(series.times[::stride], series.values[::stride])


def complete_joints(log: RobotLog) -> list[str]:
    """The joints for which a log has both a command and a measurement."""
    return [name for name in log.commanded if name in log.measured]


def moved_joints(rig: Rig, command: Identify, log: RobotLog, path: Path) -> list[str]:
    """The wanted joints that the fitted part of a log moves. If there are none, the log is refused."""
    fitted_until = (1 - command.held_out) * log.seconds

    def is_moved(name: str) -> bool:
        commanded, measured = log.commanded[name], log.measured[name]
        if (measured.times <= fitted_until).sum() < _FEWEST_MEASUREMENTS or measured.times[-1] <= fitted_until:
            return False
        fitted_commands = np.append(commanded.values[commanded.times <= fitted_until], commanded.values[0])
        return bool(np.ptp(fitted_commands) > _LEAST_COMMAND_CHANGE * USUAL_STEP[rig.joint(name).unit])

    names = [name for name in select_joints(rig, command.joints) if name in complete_joints(log) and is_moved(name)]
    if not names:
        message = f"{path}: no measured joint is commanded to move in its first {fitted_until:.3g} s, which are fitted"
        raise BadFileError(message, "Record a log with steps or a chirp, such as the motion of `write_commands`.")
    return names


def check_columns(rig: Rig, command: Identify, logs: Sequence[RobotLog]) -> None:
    """Refuse a joint that was named, and that no log has."""
    complete = list(dict.fromkeys(name for log in logs for name in complete_joints(log)))
    if command.joints and (absent := [name for name in select_joints(rig, command.joints) if name not in complete]):
        message = f"the log lacks a commanded or a measured column for {join_names(absent)}"
        raise BadFileError(message, f"It has both columns for these joints: {join_names(complete)}.")


def coverage_warnings(rig: Rig, command: Identify, logs: Sequence[RobotLog], fitted: Sequence[str]) -> list[str]:
    """Say which joints are not fitted, and what is assumed of those that the logs do not show."""
    model = rig.setup.model
    complete = {name for log in logs for name in complete_joints(log)}
    warnings = sentence_listing(
        "These joints were not fitted, because the log does not move them or has too few measurements of them",
        (name for name in select_joints(rig, command.joints) if name in complete and name not in fitted),
    )
    warnings += sentence_listing(
        "These joints are not measured in the log, so they were taken to follow their commands exactly",
        (name for log in logs for name in log.commanded if name not in log.measured),
    )
    warnings += sentence_listing(
        "These joints are not in the log, so they were taken to stay where they are now",
        (name for log in logs for name in rig.roles.driven if name not in log.commanded | log.measured),
    )
    warnings += sentence_listing(
        "These joints are in a closed loop, whose ratios were taken to stay as they are at the start of the log",
        (name for name in fitted if name in model.in_loops),
    )
    elastic = (tendon for tendon in model.tendons if tendon.stiffness or tendon.damping)
    warnings += sentence_listing(
        "The springs and dampers of tendons act on these joints, and the fit leaves them out",
        (name for tendon in elastic for name in tendon.coefficients if name in fitted),
    )
    return [*warnings, *dict.fromkeys(warning for log in logs for warning in log.warnings)]


def present_values(rig: Rig, name: str) -> Values:
    """A joint's values in the simulator."""
    joint = rig.setup.model.movable[rig.index[name]]
    values = {
        parameter: rig.gains.value(parameter, name) if parameter in DRIVE_PARAMETERS else 0.0
        for parameter in get_args(Parameter)
    }
    return values | {"friction": joint.friction, "armature": joint.armature, "joint_damping": joint.damping}


def known_values(rig: Rig, command: Identify) -> dict[str, Values]:
    """The values of `known`, for each driven joint."""
    known: dict[str, Values] = {name: {} for name in rig.roles.driven}
    for parameter, given in (command.known or {}).items():
        if parameter not in get_args(Parameter):
            raise not_found("parameter", parameter, get_args(Parameter), most=20)
        by_pattern: GainValue = {**given} if isinstance(given, Mapping) else given
        for name, value in values_by_joint(by_pattern, rig.roles.for_positions(), f"known.{parameter}").items():
            if (value < 0 and parameter not in SIGNED) or (parameter == "stiffness" and not value):
                hint = f"Give a stiffness above 0. Of the others, only {' and '.join(SIGNED)} may be negative."
                raise BadArgumentError(f"known.{parameter} cannot be {value:g}", hint)
            known[name][parameter] = value
    return known


def like_groups(rig: Rig, command: Identify, names: Sequence[str], known: Mapping[str, Values]) -> list[list[str]]:
    """Put the joints into the groups that `like` gives. Any other joint is a group by itself."""
    groups: list[list[str]] = []
    for pattern in command.like:
        group = [name for name in rig.roles.for_positions().select(pattern, "like") if name in names]
        if twice := [name for name in group if any(name in other for other in groups)]:
            raise BadArgumentError(f"two entries of `like` match {twice[0]}", "Make each joint match at most one.")
        if len({(rig.joint(name).kind, frozenset(known[name])) for name in group}) > 1:
            message = (
                f"the joints that {pattern!r} matches are not all of one kind, or not all in the same keys of `known`"
            )
            raise BadArgumentError(message, "Give such joints separate entries of `like`.")
        if group:
            groups.append(group)
    return groups + [[name] for name in names if not any(name in group for group in groups)]
