"""Reads the sensors that a URDF declares for Gazebo, in <gazebo reference="..."><sensor>."""

import math
from collections.abc import Collection, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from dex_isaac_mcp.models.model import Joint
from dex_isaac_mcp.models.sensors import IDEAL_LENS, IN_GAZEBO_CAMERA, DeclaredSensors
from dex_isaac_mcp.models.transforms import Array, from_roll_pitch_yaw, transform

_CAMERAS = ("camera", "depth", "depth_camera", "rgbd_camera", "rgbd")
_SCANNERS = ("ray", "gpu_ray", "lidar", "gpu_lidar")


def read_sensors(robot: Element, links: Collection[str], joints: Sequence[Joint]) -> DeclaredSensors:
    """Read the sensors on these links, and the force and torque sensors on these joints."""
    declared = DeclaredSensors()
    children = {joint.name: joint.child for joint in joints}
    for gazebo in robot.iterfind("gazebo[@reference]"):
        for sensor in gazebo.iterfind("sensor"):
            reference, kind = gazebo.get("reference", ""), sensor.get("type", "")
            name = sensor.get("name") or f"{reference}_{kind}"
            link = children.get(reference, "") if kind == "force_torque" else reference
            if link not in links:
                declared.skip(name, "not on a link")
                continue
            try:
                _add_sensor(declared, name, kind, link, sensor)
            except (ValueError, ArithmeticError):
                declared.reject(name, "a number in it is missing, malformed or out of range")
    return declared


def _add_sensor(declared: DeclaredSensors, name: str, kind: str, link: str, sensor: Element) -> None:
    pose = _pose(sensor)
    noises = (float(deviation.text or 0) for deviation in sensor.iterfind(".//noise/stddev"))
    differences: tuple[str, ...] = ("there is no noise",) if any(noises) else ()
    if kind in ("imu", "contact"):
        declared.add(name, "imu" if kind == "imu" else "contact", link, pose, differences)
    elif kind == "force_torque":
        frame = sensor.findtext("force_torque/frame", "child").strip()
        direction = sensor.findtext("force_torque/measure_direction", "child_to_parent").strip()
        if frame == "parent" or direction != "child_to_parent":
            differences += ("the reading is the child's load on the parent, in the child's frame",)
        declared.add(name, "wrench", link, pose, differences)
    elif kind in _CAMERAS:
        # The defaults are SDFormat's.
        half_width = math.tan(_number(sensor, "camera/horizontal_fov", 1.047) / 2)
        aspect = _number(sensor, "camera/image/width", 320) / _number(sensor, "camera/image/height", 240)
        if any(float(term.text or 0) for term in sensor.iterfind("camera/distortion/*") if term.tag != "center"):
            differences += (IDEAL_LENS,)
        declared.add(name, "camera", link, pose @ IN_GAZEBO_CAMERA, differences, fov=2 * math.atan(half_width / aspect))
    elif kind in _SCANNERS:
        if _number(sensor, "*/scan/vertical/samples", 1) > 1:
            differences += ("only the horizontal plane is scanned",)
        low, high = (_number(sensor, f"*/scan/horizontal/{end}_angle", 0) for end in ("min", "max"))
        middle = transform(rotation=from_roll_pitch_yaw(0, 0, (low + high) / 2))
        count = _number(sensor, "*/scan/horizontal/samples", 640) if high > low else 1
        fan = {"count": count, "fov": min(high - low, math.tau) if count > 1 else None}
        declared.add(
            name, "rays", link, pose @ middle, differences, max_range=_number(sensor, "*/range/max", 10), **fan
        )
    else:
        declared.skip(name, kind or "no type")


def _number(sensor: Element, path: str, default: float) -> float:
    return float(sensor.findtext(path) or default)


def _pose(sensor: Element) -> Array:
    """Read a sensor's <pose>, which is a position and then roll, pitch and yaw."""
    x, y, z, *angles = map(float, (sensor.findtext("pose") or "").split() or "000000")
    if len(angles) != 3:
        raise ValueError("a pose has six numbers")
    is_in_degrees = sensor.find("pose[@degrees='true']") is not None
    return transform((x, y, z), from_roll_pitch_yaw(*(np.radians(angles) if is_in_degrees else angles)))
