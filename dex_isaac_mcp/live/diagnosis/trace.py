"""Reads and checks a trace, which is an .npz file of one env's signals. docs/reference/formats.md lists its keys."""

import zipfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.rounding import significant_or_none
from dex_isaac_mcp.errors import BadFileError, LimitError, NotFoundError, did_you_mean, join_names
from dex_isaac_mcp.models.transforms import Array

FORMAT_VERSION = 1
FEWEST_TRACE_STEPS = 4

# The signals with the shape (steps, columns), each with the key that names its columns.
_NAMED_BY = {
    **dict.fromkeys(("joint_pos", "joint_vel", "joint_target", "torque", "clipped"), "joint_names"),
    **dict.fromkeys(("action", "action_noise"), "action_names"),
    **dict.fromkeys(("command", "command_error"), "command_names"),
    "foot_contact": "foot_names",
    "reward_terms": "reward_names",
}
_ONE_PER_STEP = ("reset", "terminated", "tilt", "height")
_ONE_PER_COLUMN = {"effort_limit": "joint_names", "has_target": "joint_names", "action_limit": "action_names"}
_NUMERIC_KEYS = ("version", "dt", "base_xy", *_NAMED_BY, *_ONE_PER_STEP, *_ONE_PER_COLUMN)
_KNOWN_KEYS = (*_NUMERIC_KEYS, "notes", *dict.fromkeys(_NAMED_BY.values()))
_MOST_BYTES = 100 * limits.TRACE_VALUES
_LAYOUT_HINT = (
    "A trace needs dt, joint_names, and joint_pos with the shape (steps, joints). See docs/reference/formats.md."
)


@dataclass(frozen=True)
class MotionTrace:
    """The signals of one env over time.

    Attributes:
        dt: The seconds between two steps.
        arrays: The signals by key, as floats. Time is the first axis.
        names: The names of the columns, by keys such as `joint_names`.
    """

    dt: float
    steps: int
    arrays: dict[str, Array]
    names: dict[str, list[str]]
    notes: list[str]

    @property
    def seconds(self) -> float:
        return self.steps * self.dt

    def get(self, key: str) -> Array | None:
        """A signal, or None if the trace lacks it."""
        return self.arrays.get(key)

    def columns(self, key: str) -> list[str]:
        """The names of a signal's columns."""
        return self.names[_NAMED_BY[key]]

    def names_where(self, key: str, mask: Array) -> list[str]:
        """The names of those columns of a signal for which the mask is true."""
        return [name for name, is_chosen in zip(self.columns(key), mask, strict=True) if is_chosen]

    def joint_or_action_names(self) -> list[str]:
        """The subjects of a finding about the whole robot."""
        return self.names.get("joint_names") or self.columns("action")

    def reset_steps(self) -> list[int]:
        """The steps at which an episode ended."""
        return [int(step) for step in np.flatnonzero(self.arrays.get("reset", ()))]

    def episodes(self, values: Array) -> list[Array]:
        """Split values into the stretches between resets, leaving out the step of each reset."""
        edges = [-1, *self.reset_steps(), self.steps]
        return [values[before + 1 : after] for before, after in pairwise(edges) if after > before + 1]


def read_trace(path: Path) -> MotionTrace:
    """Read a trace file, and raise if its keys or shapes are wrong."""
    return checked_trace(_load(path), path)


def checked_trace(raw: dict[str, Any], path: Path) -> MotionTrace:
    """Check the arrays of the trace file at `path`."""
    notes = _to_texts(raw.get("notes", []))
    for key in raw:
        if key not in _KNOWN_KEYS:
            notes.append(f"The unknown key {key} was ignored. {did_you_mean(key, _KNOWN_KEYS)}".strip())
    main_signal = "action" if "action" in raw and "joint_pos" not in raw else "joint_pos"
    for key in ("dt", main_signal):
        if key not in raw:
            raise BadFileError(f"{path} has no {key}; its keys are: {join_names(raw)}", _LAYOUT_HINT)
    arrays = {key: _to_floats(raw[key], key, path) for key in raw if key in _NUMERIC_KEYS}
    if (arrays.pop("version", np.ones(1)) > FORMAT_VERSION).any():
        raise BadFileError(f"{path} is from a later release", "Upgrade dex-isaac-mcp.")
    dt = arrays.pop("dt")
    if dt.size != 1 or not 1e-6 <= dt.item() <= 10:
        raise BadFileError(f"dt in {path} is {dt}", "It must be one number of seconds, from 1e-06 to 10.")

    steps = len(np.atleast_1d(arrays[main_signal]))
    names: dict[str, list[str]] = {}
    for key, names_key in _NAMED_BY.items():
        if key in arrays:
            if arrays[key].ndim == 1:
                arrays[key] = arrays[key][:, None]
            if names_key not in names:
                names[names_key] = _column_names(raw, names_key, arrays[key], names.get("joint_names", []), path)
            _require_shape(arrays[key], (steps, len(names[names_key])), key, path)
    _check_other_shapes(arrays, steps, names, path)
    if "terminated" in arrays:
        arrays["reset"] = np.logical_or(arrays["terminated"], arrays.get("reset", False)).astype(float)
    if steps < FEWEST_TRACE_STEPS or not all(names.values()):
        message = f"{path} has only {steps} steps of {min(map(len, names.values()))} columns"
        raise BadFileError(message, f"Record at least {FEWEST_TRACE_STEPS} steps, and one column for each signal.")
    return MotionTrace(dt.item(), steps, arrays, names, notes)


def rms(values: Array) -> Array:
    """The root mean square of each column."""
    return np.asarray(np.sqrt((values**2).mean(axis=0)))


def round_figure(value: float) -> float | None:
    """Round a figure for the report. NaN and infinity become None."""
    return significant_or_none(value, 3)


def _load(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MOST_BYTES:
                message = f"{path} holds over {_MOST_BYTES // 10**6} MB, which is the limit"
                raise LimitError(message, "Save a shorter part of the trace.")
        with np.load(path) as saved:
            return {key.strip().lower(): saved[key] for key in saved}
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise NotFoundError(f"there is no trace file {path}", "Give the path of an .npz file.") from None
    except (LimitError, PermissionError):
        raise
    except Exception as error:
        if "allow_pickle" in str(error):
            hint = "Loading those could run code. Save names as np.array(names, dtype=str)."
            raise BadFileError(f"{path} holds Python objects", hint) from None
        raise BadFileError(f"{path} is not an .npz file, or is damaged", "Write it with numpy.savez.") from None


def _to_floats(values: Any, key: str, path: Path) -> Array:
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "fiub":
        raise BadFileError(f"{key} in {path} is not made of real numbers", _LAYOUT_HINT)
    return values.astype(float)


def _to_texts(values: Any) -> list[str]:
    items = np.ravel(values).tolist()
    return [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items]


def _column_names(raw: dict[str, Any], names_key: str, signal: Array, joints: list[str], path: Path) -> list[str]:
    """Read a signal's column names. Unnamed actions take the joints' names if there are as many, or else numbers."""
    if names_key in raw:
        return _to_texts(raw[names_key])
    if names_key != "action_names":
        raise BadFileError(f"{path} has no {names_key}", _LAYOUT_HINT)
    count = signal.shape[-1] if signal.ndim else 0
    if len(joints) == count and "action_noise" not in raw:
        return joints
    return [f"action_{column}" for column in range(count)]


def _check_other_shapes(arrays: dict[str, Array], steps: int, names: dict[str, list[str]], path: Path) -> None:
    """Check the arrays whose columns have no names of their own."""
    for key in _ONE_PER_STEP:
        if key in arrays:
            _require_shape(arrays[key], (steps,), key, path)
    if "base_xy" in arrays:
        _require_shape(arrays["base_xy"], (steps, 2), "base_xy", path)
    for key, names_key in _ONE_PER_COLUMN.items():  # These may also be one number, or vary with time.
        count = len(names.get(names_key, ()))
        if key in arrays and count and arrays[key].size != 1 and arrays[key].shape != (steps, count):
            _require_shape(arrays[key], (count,), key, path)


def _require_shape(values: Array, shape: tuple[int, ...], key: str, path: Path) -> None:
    if values.shape != shape:
        hint = "Time must be the first axis, with one column for each name. A trace holds a single env."
        raise BadFileError(f"{key} in {path} has the shape {values.shape}, but {shape} is needed", hint)
