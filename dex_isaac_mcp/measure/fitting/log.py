"""Which column of a log is what, and the log in SI."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.joints import JointSpec
from dex_isaac_mcp.errors import BadFileError, join_names, short_repr
from dex_isaac_mcp.measure.fitting.table import Table, read_table
from dex_isaac_mcp.models.transforms import Array

_TIME = {"time", "t", "timestamp", "stamp", "elapsed", "seconds", "secs", "sec"}
_COMMAND = {"cmd", "command", "commanded", "target", "des", "desired", "ref", "reference", "setpoint", "goal", "set"}
_MEASURED = {"meas", "measured", "actual", "act", "real", "feedback", "fb", "state", "encoder", "enc"}
_POSITION = {"pos", "position", "positions", "q", "qpos", "angle", "joint", "point"}
_UNITS = {
    "s": {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 1e-3, "msec": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9},
    "rad": {"rad": 1, "radians": 1, "mrad": 1e-3, **dict.fromkeys(("deg", "degrees", "°"), math.pi / 180)},
    "m": {"m": 1, "cm": 1e-2, "mm": 1e-3},
}
_ANY_UNIT = {unit for units in _UNITS.values() for unit in units}
_FEWEST_ROWS = 30
_SLOWEST_SECONDS = 0.25  # between rows
_CLOCK_PERIODS = (3_600, 86_400)  # mm:ss starts again each hour, and a time of day at midnight.
_COARSE_SECONDS = 0.05
_LONGEST_GAP = 1.0
_OUTSIDE = 0.25  # The part of its range by which a joint may seem to pass its limits.


class Series(NamedTuple):
    times: Array
    values: Array


class Log(NamedTuple):
    """Times are from the first row. A command holds until the next one."""

    commanded: dict[str, Series]
    measured: dict[str, Series]
    rows: int
    seconds: float
    warnings: Sequence[str] = ()


def read_log(path: Path, joints: Sequence[JointSpec], only: str | None) -> Log:
    """Columns that name no joint are taken to be of the `only` one."""
    example = only or joints[0].name
    hint = f"Name the columns as in: time,{example}_cmd,{example}_pos. "
    hint += f"The joints are: {join_names((joint.name for joint in joints), 24)}."
    hint += " For columns that name no joint, give one joint in `joints`." * (not only)

    def is_header(cells: Sequence[str]) -> bool:
        roles = [_role(cell, joints, only) for cell in cells]
        return ("time", "") in roles and any(
            ("measured", j.name) in roles and ("commanded", j.name) in roles for j in joints
        )

    table = read_table(path, is_header, hint)
    columns: dict[tuple[str, str], int] = {}
    for index, title in enumerate(table.header):
        if (role := _role(title, joints, only)) and columns.setdefault(role, index) != index and role[0] != "time":
            both = f"{short_repr(table.header[columns[role]])} and {short_repr(title)}"
            message = f"{path}: the columns {both} are both the {role[0]} position of {role[1]}"
            raise BadFileError(message, "Remove or rename one of them.")
    if not is_header(table.header):
        raise BadFileError(f"{path}: the units under the header are not known: {short_repr(table.header)}", hint)
    times = _times(table, columns["time", ""])
    commanded, measured = (
        {j.name: _series(table, columns[role, j.name], times, j) for j in joints if (role, j.name) in columns}
        for role in ("commanded", "measured")
    )
    return Log(commanded, measured, len(times), float(np.nanmax(times)), table.warnings)


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])", " ", text).replace("\ufffd", "°")
    return re.findall(r"[^\W\d_]+|\d+|°", spaced.casefold())


def _role(title: str, joints: Sequence[JointSpec], only: str | None) -> tuple[str, str] | None:
    """What is left of a title without the joint's name must say a position, and nothing else."""
    words = _words(title)
    if _TIME.intersection(words) and (_TIME | _ANY_UNIT | {"sim", "in"}).issuperset(words):
        return "time", ""
    names = {joint.name: _words(joint.name) for joint in joints}
    for name, own in [*sorted(names.items(), key=lambda item: -len(item[1])), *([(only, [])] if only else [])]:
        for start in range(len(words) - len(own) + 1):
            rest = set(words[:start] + words[start + len(own) :]) - _ANY_UNIT - {"in"}
            if words[start : start + len(own)] == own and (rest or own) and rest <= _COMMAND | _MEASURED | _POSITION:
                return "commanded" if rest & _COMMAND else "measured", name
    return None


def _in_si(table: Table, column: int, base: str, name: str = "") -> Array:
    title = table.header[column]
    words, units = _words(title), _UNITS[base]
    for word in _words(name):
        words = [*words[: words.index(word)], *words[words.index(word) + 1 :]] if word in words else words
    named = [word for word in words if word in _ANY_UNIT]
    if named and named[-1] not in units:
        raise BadFileError(
            f"{table.path}: {short_repr(title)} is in {named[-1]}, where {base} is needed", "Correct the unit."
        )
    return table.numbers(column) * (units[named[-1]] if named else 1)


def _times(table: Table, column: int) -> Array:
    times = _in_si(table, column, "s")
    known = np.flatnonzero(np.isfinite(times))
    if len(known) < _FEWEST_ROWS:
        message = f"{table.path} has {len(known)} rows with a time, and at least {_FEWEST_ROWS} are needed"
        raise BadFileError(message, "Log some seconds of motion, at 50 Hz or more.")
    for period in _CLOCK_PERIODS:
        if 0 <= times[known].min() < _LONGEST_GAP and period - _LONGEST_GAP < times[known].max() < period:
            times[known] = np.unwrap(times[known], period=period)
    gaps = np.diff(times[known]) * np.sign(times[known[-1]] - times[known[0]])  # The newest row may come first.
    if not 0 < (usual := float(gaps.mean())) <= _SLOWEST_SECONDS:
        hint = "If the times are not in seconds, say so in the header, as in 'time (ms)'."
        raise BadFileError(f"{table.path}: its rows are {usual:g} s apart", hint)
    for fault, is_faulty in (
        ("goes back", gaps < -2 * usual),
        (f"jumps by over {_LONGEST_GAP:g} s", gaps > _LONGEST_GAP),
    ):
        if is_faulty.any():
            line = table.lines[known[np.argmax(is_faulty) + 1]]
            raise BadFileError(f"{table.path}, line {line}: the time {fault}", "Give one unbroken recording, in order.")
    return np.asarray(times - times[known].min())


def _series(table: Table, column: int, times: Array, joint: JointSpec) -> Series:
    values, title = _in_si(table, column, joint.unit, joint.name), short_repr(table.header[column])
    known = np.flatnonzero(np.isfinite(values + times))
    known = known[np.argsort(times[known], kind="stable")]
    if not len(known):
        raise BadFileError(f"{table.path}: the column {title} has no numbers", "Remove it, or fill it.")
    gaps = np.diff(times[known])
    if gaps.any() and np.mean(gaps == 0) > 0.5 and (tick := gaps[gaps > 0].min()) >= _COARSE_SECONDS:
        message = f"{table.path}: the times move in steps of {tick:.3g} s, so most rows of {title} share theirs"
        raise BadFileError(message, "Save the times with milliseconds. A spreadsheet keeps only the digits it shows.")
    beyond = np.maximum(joint.lower - values[known], values[known] - joint.upper)
    if beyond.max() > _OUTSIDE * min(joint.upper - joint.lower, math.tau):
        row, other = known[np.argmax(beyond)], "deg" if joint.unit == "rad" else "mm"
        message = f"{table.path}, line {table.lines[row]}: {title} is {values[row]:g} {joint.unit}, "
        hint = f"If the column is in another unit, put that in its name, as '({other})'."
        raise BadFileError(
            f"{message}far outside {joint.name}'s limits of {joint.lower:.4g} to {joint.upper:.4g}", hint
        )
    return Series(times[known], values[known])
