"""Where two results of one test disagree."""

from collections.abc import Iterator, Mapping
from typing import Any

from dex_isaac_mcp.measure.tools.compare import Difference


def differences(
    test: str, here: Mapping[str, Any], there: Mapping[str, Any], tolerance: float, dt: float
) -> tuple[int, list[Difference]]:
    """How many figures were compared, and those that differ."""
    ours, theirs = (dict(_figures(test, result, dt)) for result in (here, there))
    found, keys = [], [key for each in (ours, theirs) for key, (value, _) in each.items() if value is not None]
    for key in dict.fromkeys(keys):
        (a, floor), (b, _) = ours.get(key, (None, 0)), theirs.get(key, (None, 0))
        are_numbers = all(type(value) in (int, float) for value in (a, b))
        allowed = max(floor, tolerance * min(abs(a), abs(b)) * (test != "range")) if are_numbers else 0
        if abs(a - b) > allowed if are_numbers else a != b:
            found.append(Difference(*key, [a, b]))
    return len(set(keys)), found


def _figures(test: str, result: Mapping[str, Any], dt: float) -> Iterator[tuple[tuple[str, str], tuple[Any, float]]]:
    """By subject and name: the value, and a difference that is too small to matter."""
    if test == "grasp":
        for figure, floor in {"held": 0, "pull": 0.1 * result["weight"], "grip_force": 0.1 * result["weight"]}.items():
            yield (result["prop"], figure), (result[figure], floor)
        return
    for row in result["joints"]:
        floors = {
            "step": {
                "rise_time": 2 * dt,
                "overshoot": 0.02,
                "settling_time": 2 * dt,
                "steady_error": 0.02 * abs(row.get("step", 0)),
            },
            "sine": {"bandwidth_hz": 0.0, "peak_gain": 0.0},
            "range": {"frac": 0.05},
        }
        yield from (((row["joint"], figure), (row[figure], floor)) for figure, floor in floors[test].items())
    for entry in result.get("blocked", ()):
        yield (entry["joint"], f"cause of the block towards {entry['target']:.3f}"), (entry["cause"], 0)
