"""Reads a URDF's joints, and the rotor inertias that its transmissions give them."""

import math
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Literal
from xml.etree.ElementTree import Element

import numpy as np

from dex_isaac_mcp.config.findings import RobotFinding, error, info, not_simulated, warning
from dex_isaac_mcp.config.joints import Drive, Mimic
from dex_isaac_mcp.errors import UnsupportedError, choices_hint, join_names, short_repr
from dex_isaac_mcp.models import compound
from dex_isaac_mcp.models.model import Joint
from dex_isaac_mcp.models.transforms import Array, with_x_along
from dex_isaac_mcp.models.urdf.elements import ElementReader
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


def read_joint(path: Path, element: Element, links: Collection[str], findings: list[RobotFinding]) -> list[Joint]:
    """Read a <joint>, as one joint for each of its axes. `links` are the names of the file's links."""
    reader = ElementReader(path, element)
    name = reader.name
    kind = element.get("type", "").lower()
    known_kinds = [*_KINDS, *_SEVERAL_AXES]
    if kind not in known_kinds:
        message = f"{path}: the joint {name} has the unknown type {short_repr(kind)}"
        raise UnsupportedError(message, choices_hint(kind, known_kinds, "joint types"))
    parent = _link_name(reader, element, "parent", links)
    child = _link_name(reader, element, "child", links)
    joint = Joint(
        name=name, kind=_KINDS.get(kind, "fixed"), parent=parent, child=child, in_parent=reader.origin(element)
    )
    if kind == "fixed":
        return [joint]
    dynamics = element.find("dynamics")
    joint = replace(joint, damping=reader.number(dynamics, "damping"), friction=reader.number(dynamics, "friction"))
    if kind in _SEVERAL_AXES:
        if unused := [f"<{tag}>" for tag in ("limit", "mimic") if element.find(tag) is not None]:
            findings.append(not_simulated(f"the {' and '.join(unused)} of the {kind} joint {name}", [name]))
        normal = _axis(reader, element, findings) if kind == "planar" else np.eye(3)[0]
        return _split_axes(joint, kind, normal)
    limit = element.find("limit")
    if kind != "continuous" and limit is None:
        message = (
            f"The {kind} joint {name} has no <limit>, so it has no limits here, as in MuJoCo. ROS would refuse it."
        )
        findings.append(warning("limits_missing", [name], message, "Add a <limit> with `lower` and `upper`."))
    elif kind != "continuous":
        joint = replace(joint, lower=reader.number(limit, "lower"), upper=reader.number(limit, "upper"))
    mimic = element.find("mimic")
    if mimic is not None:
        multiplier = reader.number(mimic, "multiplier", "1")
        joint = replace(joint, mimic=Mimic(mimic.get("joint", ""), multiplier, reader.number(mimic, "offset")))
    drive = Drive(effort=_drive_limit(reader, limit, "effort"), velocity=_drive_limit(reader, limit, "velocity"))
    return [replace(joint, axis=_axis(reader, element, findings), drive=drive)]


def _drive_limit(reader: ElementReader, limit: Element | None, attribute: str) -> float | None:
    if limit is None or attribute not in limit.attrib:
        return None
    return max(0, reader.number(limit, attribute))  # Exporters write -1 for a limit that they do not know.


def with_rotors(joints: list[Joint], robot: Element, findings: list[RobotFinding]) -> list[Joint]:
    """Give each joint the inertia of its motor's rotor, times the square of the gear ratio, as armature."""
    armatures = {}
    unread = []
    for transmission in robot.iterfind("transmission"):
        names = [element.get("name", "") for element in transmission.iterfind("joint")]
        rotor = _transmission_value(transmission, _ROTOR_TAGS, 0.0)
        ratio = _transmission_value(transmission, _RATIO_TAGS, 1.0)
        if rotor > 0 and len(names) == 1 and math.isfinite(rotor * ratio * ratio):
            armatures[names[0]] = rotor * ratio * ratio
        elif rotor:
            unread += names
    if unread:
        feature = (
            f"the rotor inertia of {join_names(unread, 4)}, whose transmission has several joints or an unusable number"
        )
        findings.append(not_simulated(feature, unread, "Give each joint's share as joint_armature in the robot JSON."))
    geared = [joint.name for joint in joints if joint.name in armatures and joint.kind != "fixed"]
    if geared:
        amounts = join_names((f"{name} {armatures[name]:.3g}" for name in geared), 4)
        message = (
            "Each transmission's rotor inertia, times its gear ratio squared, is read as the joint's armature: "
            f"{amounts}."
        )
        findings.append(info("rotor_inertia", geared, message, "To replace it, set joint_armature in the robot JSON."))
    return [replace(joint, armature=armatures[joint.name]) if joint.name in geared else joint for joint in joints]


def _transmission_value(transmission: Element, tags: tuple[str, ...], default: float) -> float:
    """Return the number in the first of these tags that is there, as its text or its `value`. NaN if it is none."""
    found = (element for tag in tags for element in transmission.iter() if local_name(element.tag) == tag)
    element = next(found, None)
    if element is None:
        return default
    try:
        return float(element.get("value") or element.text or default)
    except ValueError:
        return math.nan


def _split_axes(joint: Joint, kind: str, normal: Array) -> list[Joint]:
    name = joint.name
    if kind == "planar":
        slides = {f"{name}_trans{number}": axis for number, axis in enumerate(with_x_along(normal).T[1:], 1)}
        turns = {f"{name}_rot": normal}
    else:
        slides = {f"{name}_trans{letter}": axis for letter, axis in compound.AXES.items() if kind == "floating"}
        turns = {f"{name}_rot{letter}": axis for letter, axis in compound.AXES.items()}
    return [
        *(replace(joint, name=axis_name, kind="prismatic", axis=axis) for axis_name, axis in slides.items()),
        *(replace(joint, name=axis_name, kind="revolute", axis=axis) for axis_name, axis in turns.items()),
    ]


def _axis(reader: ElementReader, joint: Element, findings: list[RobotFinding]) -> Array:
    axis = np.array(reader.numbers(joint.find("axis"), "xyz", "1 0 0", 3))
    if length := np.linalg.norm(axis):
        return np.asarray(axis / length)
    message = f"The joint {reader.name} has an axis of length 0, so URDF's default axis, X, is used."
    findings.append(error("axis_zero", [reader.name], message, "Give its <axis> a direction, as in xyz='0 0 1'."))
    return np.array([1.0, 0, 0])


def _link_name(reader: ElementReader, joint: Element, tag: str, links: Collection[str]) -> str:
    element = joint.find(tag)
    name = "" if element is None else element.get("link", "")
    if name not in links:
        raise reader.bad_file(f"has the unknown {tag} link {short_repr(name)}", choices_hint(name, links, "links"))
    return name
