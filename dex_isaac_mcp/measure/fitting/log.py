"""Reads a robot's log: it works out what each column holds, and converts the numbers to SI."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from dex_isaac_mcp.config.joints import JointSpec
from dex_isaac_mcp.errors import BadFileError, join_names, short_repr
from dex_isaac_mcp.measure.fitting.table import CsvTable, read_table
from dex_isaac_mcp.measure.trace import CSV_VERSION, CSV_VERSION_COLUMN
from dex_isaac_mcp.models.transforms import Array

_TIME_WORDS = {"time", "t", "timestamp", "stamp", "elapsed", "seconds", "secs", "sec"}
_COMMAND_WORDS = {
    *("cmd", "command", "commanded", "target", "des", "desired"),
    *("ref", "reference", "setpoint", "goal", "set"),
}
_MEASURED_WORDS = {"meas", "measured", "actual", "act", "real", "feedback", "fb", "state", "encoder", "enc"}
_POSITION_WORDS = {"pos", "position", "positions", "q", "qpos", "angle", "joint", "point"}
_DEGREE = math.pi / 180
_FACTORS_TO_SI = {
    "s": {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 1e-3, "msec": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9},
    "rad": {"rad": 1, "radians": 1, "mrad": 1e-3, "deg": _DEGREE, "degrees": _DEGREE, "°": _DEGREE},
    "m": {"m": 1, "cm": 1e-2, "mm": 1e-3},
}
_UNIT_WORDS = {unit for factors in _FACTORS_TO_SI.values() for unit in factors}
_FEWEST_ROWS = 30
_LONGEST_MEAN_GAP_SECONDS = 0.25
_LONGEST_GAP_SECONDS = 1.0
_CLOCK_PERIODS = (3_600, 86_400)  # mm:ss starts again each hour, and a time of day at midnight.
_COARSE_CLOCK_SECONDS = 0.05
_LIMIT_TOLERANCE = 0.25  # The fraction of its range by which a joint may seem to pass its limits.


class TimeSeries(NamedTuple):
    """One joint's positions in rad or m, with their times in seconds."""

    times: Array
    values: Array


class RobotLog(NamedTuple):
    """A log, by joint. Its times count from the earliest row, and a command holds until the next one."""

    commanded: dict[str, TimeSeries]
    measured: dict[str, TimeSeries]
    rows: int
    seconds: float
    warnings: Sequence[str] = ()


class _ColumnRole(NamedTuple):
    kind: Literal["time", "commanded", "measured"]
    joint: str = ""


_TIME = _ColumnRole("time")


def read_log(path: Path, joints: Sequence[JointSpec], default_joint: str | None) -> RobotLog:
    """Read a CSV log of these joints, or a CSV trace from `sim_trace`.

    Args:
        default_joint: The joint that position columns belong to if their titles name no joint.
    """
    example = default_joint or joints[0].name
    hint = f"Name the columns as in: time,{example}_cmd,{example}_pos. "
    hint += f"The joints are: {join_names((joint.name for joint in joints), 24)}."
    if not default_joint:
        hint += " If the columns name no joint, say in `joints` which one joint they belong to."

    def has_needed_columns(titles: Sequence[str]) -> bool:
        roles = {_column_role(title, joints, default_joint) for title in titles}
        return _TIME in roles and any(
            _ColumnRole("measured", joint.name) in roles and _ColumnRole("commanded", joint.name) in roles
            for joint in joints
        )

    # A newer trace may name its other columns differently, so the version column alone marks a header too.
    table = read_table(path, lambda titles: CSV_VERSION_COLUMN in titles or has_needed_columns(titles), hint)
    _check_trace_version(table)
    columns = _columns_by_role(table, joints, default_joint)
    if not has_needed_columns(table.header):
        if CSV_VERSION_COLUMN in table.header:
            raise BadFileError(f"the trace {path} has no target and position of a driven joint of this robot", hint)
        raise BadFileError(f"{path}: the row under the header has unknown units: {short_repr(table.header)}", hint)
    times = _read_times(table, columns[_TIME])

    def read_all(kind: Literal["commanded", "measured"]) -> dict[str, TimeSeries]:
        return {
            joint.name: _read_series(table, columns[_ColumnRole(kind, joint.name)], times, joint)
            for joint in joints
            if _ColumnRole(kind, joint.name) in columns
        }

    return RobotLog(read_all("commanded"), read_all("measured"), len(times), float(np.nanmax(times)), table.warnings)


def _check_trace_version(table: CsvTable) -> None:
    """Refuse a trace in a newer format. A user's log, or a trace from before the format had a version, passes."""
    if CSV_VERSION_COLUMN not in table.header:
        return
    versions = table.numbers(table.header.index(CSV_VERSION_COLUMN))
    if (versions > CSV_VERSION).any():
        raise BadFileError(
            f"{table.path} is a trace of format version {np.nanmax(versions):g}, and this release reads only up to "
            f"version {CSV_VERSION}",
            "Upgrade dex-isaac-mcp, or record the trace again with this release.",
        )


def _columns_by_role(table: CsvTable, joints: Sequence[JointSpec], default_joint: str | None) -> dict[_ColumnRole, int]:
    """The index of each column that is understood. Of several time columns, the first is used."""
    columns: dict[_ColumnRole, int] = {}
    for index, title in enumerate(table.header):
        role = _column_role(title, joints, default_joint)
        if role is None:
            continue
        if role not in columns:
            columns[role] = index
        elif role != _TIME:
            titles = f"{short_repr(table.header[columns[role]])} and {short_repr(title)}"
            message = f"{table.path}: the columns {titles} are both the {role.kind} position of {role.joint}"
            raise BadFileError(message, "Remove or rename one of them.")
    return columns


def _words(text: str) -> list[str]:
    """The words and numbers of a title, in lower case. A character that could not be decoded is taken for °."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])", " ", text).replace("\ufffd", "°")
    return re.findall(r"[^\W\d_]+|\d+|°", spaced.casefold())


def _column_role(title: str, joints: Sequence[JointSpec], default_joint: str | None) -> _ColumnRole | None:
    """What a column holds. It is a joint's position if, apart from the joint's name, its title says only that."""
    words = _words(title)
    if _TIME_WORDS.intersection(words) and (_TIME_WORDS | _UNIT_WORDS | {"sim", "in"}).issuperset(words):
        return _TIME
    candidates = [(joint.name, _words(joint.name)) for joint in joints]
    candidates.sort(key=lambda candidate: -len(candidate[1]))  # A longer name may contain a shorter one.
    if default_joint:
        candidates.append((default_joint, []))
    for name, name_words in candidates:
        for start in range(len(words) - len(name_words) + 1):
            end = start + len(name_words)
            if words[start:end] != name_words:
                continue
            other_words = set(words[:start] + words[end:]) - _UNIT_WORDS - {"in"}
            if (other_words or name_words) and other_words <= _COMMAND_WORDS | _MEASURED_WORDS | _POSITION_WORDS:
                return _ColumnRole("commanded" if other_words & _COMMAND_WORDS else "measured", name)
    return None


def _read_in_si(table: CsvTable, column: int, si_unit: str, joint_name: str = "") -> Array:
    """A column's numbers, converted from the last unit that its title names. A joint's name is not taken for a unit."""
    title = table.header[column]
    words = _words(title)
    for word in _words(joint_name):
        if word in words:
            words.remove(word)
    named_units = [word for word in words if word in _UNIT_WORDS]
    unit = named_units[-1] if named_units else si_unit
    if unit not in _FACTORS_TO_SI[si_unit]:
        message = f"{table.path}: the column {short_repr(title)} is in {unit}, which cannot be converted to {si_unit}"
        raise BadFileError(message, "Correct the unit in the header.")
    return table.numbers(column) * _FACTORS_TO_SI[si_unit][unit]


def _read_times(table: CsvTable, column: int) -> Array:
    """Each row's time in seconds from the earliest row, or NaN where the cell is empty."""
    times = _read_in_si(table, column, "s")
    timed_rows = np.flatnonzero(np.isfinite(times))
    if len(timed_rows) < _FEWEST_ROWS:
        message = f"{table.path} has {len(timed_rows)} rows with a time, and at least {_FEWEST_ROWS} are needed"
        raise BadFileError(message, "Record several seconds of motion, at 50 Hz or more.")
    for period in _CLOCK_PERIODS:
        earliest, latest = times[timed_rows].min(), times[timed_rows].max()
        if 0 <= earliest < _LONGEST_GAP_SECONDS and period - _LONGEST_GAP_SECONDS < latest < period:
            times[timed_rows] = np.unwrap(times[timed_rows], period=period)
    order = np.sign(times[timed_rows[-1]] - times[timed_rows[0]])  # The newest row may come first.
    gaps = np.diff(times[timed_rows]) * order
    mean_gap = float(gaps.mean())
    if not 0 < mean_gap <= _LONGEST_MEAN_GAP_SECONDS:
        message = (
            f"{table.path}: the rows are {mean_gap:g} s apart on average, and a fit needs more than 0 and at most "
        )
        message += f"{_LONGEST_MEAN_GAP_SECONDS:g} s"
        raise BadFileError(message, "If the times are not in seconds, say so in the header, as in 'time (ms)'.")
    faults = {
        "goes backwards": gaps < -2 * mean_gap,
        f"jumps by more than {_LONGEST_GAP_SECONDS:g} s": gaps > _LONGEST_GAP_SECONDS,
    }
    for fault, is_faulty in faults.items():
        if is_faulty.any():
            line = table.line_numbers[timed_rows[np.argmax(is_faulty) + 1]]
            raise BadFileError(f"{table.path}, line {line}: the time {fault}", "Give one unbroken recording, in order.")
    return np.asarray(times - times[timed_rows].min())


def _read_series(table: CsvTable, column: int, times: Array, joint: JointSpec) -> TimeSeries:
    """The rows of a position column that have both a time and a value, in the order of time."""
    title = short_repr(table.header[column])
    values = _read_in_si(table, column, joint.unit, joint.name)
    rows = np.flatnonzero(np.isfinite(values + times))
    rows = rows[np.argsort(times[rows], kind="stable")]
    if not len(rows):
        raise BadFileError(f"{table.path}: the column {title} has no numbers", "Remove the column, or fill it in.")
    gaps = np.diff(times[rows])
    if gaps.any() and np.mean(gaps == 0) > 0.5:
        resolution = gaps[gaps > 0].min()
        if resolution >= _COARSE_CLOCK_SECONDS:
            raise BadFileError(
                f"{table.path}: the times are rounded to {resolution:.3g} s, so most rows of {title} have the same "
                "time as another row",
                "Save the times with milliseconds. A spreadsheet program saves only the digits that it shows.",
            )
    past_limits = np.maximum(joint.lower - values[rows], values[rows] - joint.upper)
    if past_limits.max() > _LIMIT_TOLERANCE * min(joint.upper - joint.lower, math.tau):
        row = rows[np.argmax(past_limits)]
        likely_unit = "deg" if joint.unit == "rad" else "mm"
        raise BadFileError(
            f"{table.path}, line {table.line_numbers[row]}: {title} is {values[row]:g} {joint.unit}, far outside "
            f"{joint.name}'s limits of {joint.lower:.4g} to {joint.upper:.4g}",
            f"If the column is in another unit, add that unit to its title, as in '({likely_unit})'.",
        )
    return TimeSeries(times[rows], values[rows])
