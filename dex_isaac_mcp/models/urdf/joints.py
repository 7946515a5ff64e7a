"""A URDF's joints, and the rotors that its transmissions give them."""

import math
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Literal
from xml.etree.ElementTree import Element

import numpy as np

from dex_isaac_mcp.config.findings import Finding, error, info, not_simulated, warning
from dex_isaac_mcp.config.joints import Drive, Mimic
from dex_isaac_mcp.errors import UnsupportedError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.models import compound
from dex_isaac_mcp.models.model import Joint
from dex_isaac_mcp.models.transforms import Array, with_x_along
from dex_isaac_mcp.models.urdf.values import Values
from dex_isaac_mcp.models.xml_files import local_name

_KINDS: dict[str, Literal["revolute", "prismatic", "fixed"]] = {
    "revolute": "revolute",
    "continuous": "revolute",
    "prismatic": "prismatic",
    "fixed": "fixed",
}
_SEVERAL_AXES = ("floating", "planar", "spherical")
_ROTOR_TAGS = ("motorInertia", "rotor_inertia")  # ROS's, and Drake's.
_RATIO_TAGS = ("gear_ratio", "mechanicalReduction")


def read_joint(path: Path, element: Element, links: Collection[str], findings: list[Finding]) -> list[Joint]:
    """One joint for each axis of a <joint>."""
    values, kind = Values(path, element), element.get("type", "").lower()
    name = values.name
    if kind not in (known := [*_KINDS, *_SEVERAL_AXES]):
        hint = f"{did_you_mean(kind, known)}Use {join_names(known)}."
        raise UnsupportedError(f"{path}: the joint {name} is of type {short_repr(kind)}, which is not read", hint)
    parent, child = (_end(values, element, tag, links) for tag in ("parent", "child"))
    joint = Joint(
        name=name, kind=_KINDS.get(kind, "fixed"), parent=parent, child=child, in_parent=values.origin(element)
    )
    if kind == "fixed":
        return [joint]
    dynamics = element.find("dynamics")
    joint = replace(joint, damping=values.number(dynamics, "damping"), friction=values.number(dynamics, "friction"))
    if kind in _SEVERAL_AXES:
        if unused := [tag for tag in ("limit", "mimic") if element.find(tag) is not None]:
            findings.append(not_simulated(f"the {' and '.join(unused)} of the {kind} joint {name}", [name]))
        return _split(joint, kind, _axis(values, element, findings) if kind == "planar" else np.eye(3)[0])
    limit, mimic = element.find("limit"), element.find("mimic")
    if kind != "continuous" and limit is None:
        message = f"The {kind} joint {name} has no <limit>, so it moves without end, as in MuJoCo. ROS refuses it."
        findings.append(warning("limits_missing", [name], message, "Give it limits."))
    elif kind != "continuous":
        joint = replace(joint, lower=values.number(limit, "lower"), upper=values.number(limit, "upper"))
    if mimic is not None:
        terms = values.number(mimic, "multiplier", "1"), values.number(mimic, "offset")
        joint = replace(joint, mimic=Mimic(mimic.get("joint", ""), *terms))
    # Exporters write -1 for a limit that they do not know.
    effort, velocity = (
        None if limit is None or key not in limit.attrib else max(0, values.number(limit, key))
        for key in ("effort", "velocity")
    )
    return [replace(joint, axis=_axis(values, element, findings), drive=Drive(effort=effort, velocity=velocity))]


def with_rotors(joints: list[Joint], robot: Element, findings: list[Finding]) -> list[Joint]:
    """Give each joint the inertia of its motor's rotor, times the square of the gear ratio, as armature."""
    armatures, unread = {}, []
    for transmission in robot.iterfind("transmission"):
        names = [each.get("name", "") for each in transmission.iterfind("joint")]
        rotor, ratio = _stated(transmission, _ROTOR_TAGS, 0.0), _stated(transmission, _RATIO_TAGS, 1.0)
        if rotor > 0 and len(names) == 1 and math.isfinite(rotor * ratio * ratio):
            armatures[names[0]] = rotor * ratio * ratio
        elif rotor:
            unread += names
    if unread:
        what = f"the rotor inertia of a transmission that has several joints, or no number, on {join_names(unread, 4)}"
        findings.append(not_simulated(what, unread, "Give each joint's share as joint_armature in the robot JSON."))
    if geared := [joint.name for joint in joints if joint.name in armatures and joint.kind != "fixed"]:
        told = join_names((f"{name} {armatures[name]:.3g}" for name in geared), 4)
        message = f"Rotor inertias, times the gear ratio squared, are read as armature: {told}."
        findings.append(info("rotor_inertia", geared, message, "joint_armature in the robot JSON replaces them."))
    return [replace(joint, armature=armatures[joint.name]) if joint.name in geared else joint for joint in joints]


def _stated(transmission: Element, tags: tuple[str, ...], default: float) -> float:
    """The number in the first of these tags that is there, as its text or its `value`. NaN if it is no number."""
    found = (each for tag in tags for each in transmission.iter() if local_name(each.tag) == tag)
    if (element := next(found, None)) is None:
        return default
    try:
        return float(element.get("value") or element.text or default)
    except ValueError:
        return math.nan


def _split(joint: Joint, kind: str, normal: Array) -> list[Joint]:
    name = joint.name
    if kind == "planar":
        slides = {f"{name}_trans{number}": axis for number, axis in enumerate(with_x_along(normal).T[1:], 1)}
        turns = {f"{name}_rot": normal}
    else:
        slides = {f"{name}_trans{x}": axis for x, axis in compound.AXES.items() if kind == "floating"}
        turns = {f"{name}_rot{x}": axis for x, axis in compound.AXES.items()}
    return [
        *(replace(joint, name=each, kind="prismatic", axis=axis) for each, axis in slides.items()),
        *(replace(joint, name=each, kind="revolute", axis=axis) for each, axis in turns.items()),
    ]


def _axis(values: Values, joint: Element, findings: list[Finding]) -> Array:
    axis = np.array(values.numbers(joint.find("axis"), "xyz", "1 0 0", 3))
    if length := np.linalg.norm(axis):
        return np.asarray(axis / length)
    message = f"The joint {values.name} has an axis of length 0, and is given URDF's default, X."
    findings.append(error("axis_zero", [values.name], message, "Give it a direction."))
    return np.array([1.0, 0, 0])


def _end(values: Values, joint: Element, tag: str, links: Collection[str]) -> str:
    end = joint.find(tag)
    name = "" if end is None else end.get("link", "")
    if name not in links:
        raise values.fault(
            f"has the unknown {tag} link {short_repr(name)}", f"{did_you_mean(name, links)}Name a <link>."
        )
    return name
