"""Turns the fix of a finding into a call of `robot_edit`, where the right values follow from the model."""

import math
from typing import Any

from dex_isaac_mcp.config.findings import RobotFinding
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.engines.base import GRAVITY
from dex_isaac_mcp.models.checks import holding_efforts
from dex_isaac_mcp.scene.load import LoadedRobot

# These faults are repaired whenever the file is read, so that a plain copy is free of them.
_REPAIRED_AT_LOAD = ("impossible_inertia", "limits_reversed", "negative_value", "flat_collider")
_LINK_EDITS: dict[str, dict[str, Any]] = {
    "inertia_too_large": {"inertia": "shapes"},
    "inertia_too_small": {"inertia": "shapes"},
    "centre_outside": {"com": "shapes"},
    "shape_too_large": {"mesh_scale": 0.001},
}
_LIMIT_FACTORS = {"limits_in_radians": 180 / math.pi, "limits_in_degrees": math.pi / 180}
_SPARE_EFFORT = 1.5


def edit_for(finding: RobotFinding, robot: LoadedRobot) -> dict[str, Any] | None:
    """The `links` and `joints` with which robot_edit mends a finding, or None if it takes a person's knowledge."""
    model, code = robot.setup.model, finding.code
    links = [link for link in model.links if link.name in finding.subjects]
    joints = [joint for joint in model.movable if joint.name in finding.subjects]
    if code == "zero_mass":  # The guesses are spelt out, so that the real masses can be put in their place.
        return {"links": {link.name: {"mass": significant(link.inertial.mass, 3)} for link in links}}
    if code in _REPAIRED_AT_LOAD:
        return {}
    if code == "shape_too_large" and not all(any(geom.mesh for geom in link.looks) for link in links):
        return None
    if code in _LINK_EDITS:
        return {"links": {link.name: _LINK_EDITS[code] for link in links}}
    if factor := _LIMIT_FACTORS.get(code):
        limits = {joint.name: {"lower": joint.lower, "upper": joint.upper} for joint in joints}
        return {
            "joints": {
                name: {side: significant(factor * value, 7) for side, value in sides.items()}
                for name, sides in limits.items()
            }
        }
    if code == "effort_low":
        needed = holding_efforts(model, robot.start, GRAVITY)
        return {
            "joints": {joint.name: {"effort": significant(_SPARE_EFFORT * needed[joint.name], 3)} for joint in joints}
        }
    return None
