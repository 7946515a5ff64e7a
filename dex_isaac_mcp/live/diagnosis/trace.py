"""A trace, as read from an .npz file."""

import zipfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.rounding import significant_or_none
from dex_isaac_mcp.errors import BadFileError, LimitError, NotFoundError, did_you_mean, join_names
from dex_isaac_mcp.media.drawable import Array

FORMAT_VERSION = 1

_NAMED_BY = {
    **dict.fromkeys(("joint_pos", "joint_vel", "joint_target", "torque", "clipped"), "joint_names"),
    **dict.fromkeys(("action", "action_noise"), "action_names"),
    **dict.fromkeys(("command", "command_error"), "command_names"),
    "foot_contact": "foot_names",
    "reward_terms": "reward_names",
}
_SINGLE = ("reset", "terminated", "tilt", "height")
_CONSTANT = {"effort_limit": "joint_names", "has_target": "joint_names", "action_limit": "action_names"}
_NUMBERS = ("version", "dt", "base_xy", *_NAMED_BY, *_SINGLE, *_CONSTANT)
_KEYS = (*_NUMBERS, "notes", *dict.fromkeys(_NAMED_BY.values()))
_MOST_BYTES = 100 * limits.TRACE_VALUES
_LAYOUT = "It needs dt, joint_names, and joint_pos as time by joint: see docs/guides/steering.md."


@dataclass(frozen=True)
class Trace:
    """A signal is time by column. `episodes` are the stretches between resets, which leave out the reset's step."""

    dt: float
    steps: int
    arrays: dict[str, Array]
    names: dict[str, list[str]]
    notes: list[str]

    def get(self, key: str) -> Array | None:
        return self.arrays.get(key)

    def columns(self, key: str) -> list[str]:
        return self.names[_NAMED_BY[key]]

    def episodes(self, values: Array) -> list[Array]:
        edges = [-1, *np.flatnonzero(self.arrays.get("reset", ())).tolist(), self.steps]
        return [values[before + 1 : after] for before, after in pairwise(edges) if after > before + 1]


def read_trace(path: Path) -> Trace:
    raw = _load(path)
    notes = [
        *_texts(raw.get("notes", [])),
        *(f"{key} is not read. {did_you_mean(key, _KEYS)}".strip() for key in raw if key not in _KEYS),
    ]
    if missing := [key for key in ("dt", "joint_pos") if key not in raw and (key == "dt" or "action" not in raw)]:
        raise BadFileError(f"{path} has no {missing[0]}, only {join_names(raw) or 'nothing'}", _LAYOUT)
    numbers = {key: _numbers(raw[key], key, path) for key in raw if key in _NUMBERS}
    if (numbers.pop("version", np.ones(1)) > FORMAT_VERSION).any():
        raise BadFileError(f"{path} is from a later release", "Upgrade dex-isaac-mcp.")
    if (dt := numbers.pop("dt")).size != 1 or not 1e-6 <= dt.item() <= 10:
        raise BadFileError(f"dt in {path} is {dt}", "Give one number of seconds, from 1e-06 to 10.")
    steps, names = len(np.atleast_1d(numbers.get("joint_pos", numbers.get("action")))), dict[str, list[str]]()  # type: ignore[arg-type]
    for key, label in _NAMED_BY.items():
        if key in numbers:
            values = numbers[key] = numbers[key][:, None] if numbers[key].ndim == 1 else numbers[key]
            if label not in names:
                names[label] = _names(raw, label, values, names, path)
            _require_shape(values, (steps, len(names[label])), key, path)
    for key in set(_SINGLE).intersection(numbers):
        _require_shape(numbers[key], (steps,), key, path)
    if "base_xy" in numbers:
        _require_shape(numbers["base_xy"], (steps, 2), "base_xy", path)
    if "terminated" in numbers:
        numbers["reset"] = np.logical_or(numbers["terminated"], numbers.get("reset", False)).astype(float)
    for key in set(_CONSTANT).intersection(numbers):
        count = len(names.get(_CONSTANT[key], ()))
        if count and numbers[key].size != 1 and numbers[key].shape != (steps, count):
            _require_shape(numbers[key], (count,), key, path)
    if steps < 4 or not all(names.values()):
        raise BadFileError(f"{path} has {steps} steps of {min(map(len, names.values()))} columns", "Record more.")
    return Trace(dt.item(), steps, numbers, names, notes)


def _load(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > _MOST_BYTES:
                raise LimitError(f"{path} holds over {_MOST_BYTES // 10**6} MB, which is the limit", "Cut it shorter.")
        with np.load(path) as saved:
            return {key.strip().lower(): saved[key] for key in saved}
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise NotFoundError(f"there is no trace file {path}", "Give an .npz file.") from None
    except Exception as error:
        if isinstance(error, LimitError | PermissionError):
            raise
        if "allow_pickle" in str(error):
            hint = "Loading those could run code. Save names as np.array(names, dtype=str)."
            raise BadFileError(f"{path} holds Python objects", hint) from None
        raise BadFileError(f"{path} is no .npz file, or is damaged", "Write it with numpy.savez.") from None


def _numbers(values: Any, key: str, path: Path) -> Array:
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "fiub":
        raise BadFileError(f"{key} in {path} is not made of real numbers", _LAYOUT)
    return values.astype(float)


def _texts(values: Any) -> list[str]:
    return [
        each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in np.ravel(values).tolist()
    ]


def _names(raw: dict[str, Any], label: str, values: Array, names: dict[str, list[str]], path: Path) -> list[str]:
    """Actions with no names of their own are the joints', where there are as many."""
    count = values.shape[-1] if values.ndim else 0
    if label in raw:
        return _texts(raw[label])
    if label != "action_names":
        raise BadFileError(f"{path} has no {label}", _LAYOUT)
    joints = names.get("joint_names", [])
    return joints if len(joints) == count and "action_noise" not in raw else [f"action_{i}" for i in range(count)]


def _require_shape(values: Array, shape: tuple[int, ...], key: str, path: Path) -> None:
    if values.shape != shape:
        hint = "Time comes first, and there is a column for each name; a trace is of one env."
        raise BadFileError(f"{key} in {path} has the shape {values.shape}, where {shape} is needed", hint)


def rms(values: Array) -> Array:
    return np.asarray(np.sqrt((values**2).mean(axis=0)))


def short(value: float) -> float | None:
    return significant_or_none(value, 3)
