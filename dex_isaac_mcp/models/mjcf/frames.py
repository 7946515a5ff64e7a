"""Reads an MJCF model's named sites as frames, and its sensors and cameras."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from dex_isaac_mcp.config.sensors import SensorKind
from dex_isaac_mcp.models.model import Frame
from dex_isaac_mcp.models.sensors import IDEAL_LENS, IN_OPENGL_CAMERA, DeclaredSensors, unused_name
from dex_isaac_mcp.models.transforms import from_quaternion, transform

_KINDS: dict[str, SensorKind] = {
    "accelerometer": "imu",
    "gyro": "imu",
    "force": "wrench",
    "torque": "wrench",
    "touch": "contact",
    "rangefinder": "rays",
}
_DIFFERENCES = {
    "wrench": "the sign is that of the load on the sensor, which is the opposite of MuJoCo's",
    "contact": "the whole link feels contacts, and the reading is a force vector",
}
_RANGEFINDER_METRES = 1000.0  # MuJoCo's has no limit, unless it has a cutoff.


def read_frames(model: Any, links: Mapping[int, str]) -> dict[str, Frame]:
    """Return the named sites of the robot. One that has a link's name is called `NAME_site`.

    Args:
        links: The name of each of the robot's bodies, by id.
    """
    taken = {*links.values(), *(model.site(site).name for site in range(model.nsite))}
    frames = {}
    for site in range(model.nsite):
        name = model.site(site).name
        if name and model.site_bodyid[site] in links:
            frames[unused_name(taken, f"{name}_site") if name in links.values() else name] = _place(model, site, links)
    return frames


def read_sensors(model: Any, links: Mapping[int, str]) -> DeclaredSensors:
    """Read the sensors and the cameras.

    An accelerometer and a gyro on one site become one imu, and a force and a torque sensor one wrench sensor. Such a
    pair is named after its site.
    """
    declared = DeclaredSensors()
    by_site: dict[tuple[int, SensorKind], list[int]] = defaultdict(list)
    for sensor in range(model.nsensor):
        tag = mujoco.mjtSensor(model.sensor_type[sensor]).name.removeprefix("mjSENS_").lower()
        site = int(model.sensor_objid[sensor])
        name = model.sensor(sensor).name or f"sensor{sensor}"
        if tag not in _KINDS or model.sensor_objtype[sensor] != mujoco.mjtObj.mjOBJ_SITE:
            declared.skip(name, tag)
        elif model.site_bodyid[site] not in links:
            declared.skip(name, "not on a link")
        else:
            by_site[site, _KINDS[tag]].append(sensor)
    for (site, kind), sensors in by_site.items():
        own_name = model.sensor(sensors[0]).name if len(sensors) == 1 else ""
        differences = [_DIFFERENCES[kind]] if kind in _DIFFERENCES else []
        cutoff = float(model.sensor_cutoff[sensors].max())
        settings = {"directions": [[0, 0, 1]], "max_range": cutoff or _RANGEFINDER_METRES} if kind == "rays" else {}
        if model.sensor_noise[sensors].any() or (cutoff and kind != "rays"):
            differences.append("there is no noise and no cutoff")
        link, pose = _place(model, site, links)
        declared.add(own_name or model.site(site).name, kind, link, pose, tuple(differences), **settings)
    for camera in range(model.ncam):
        _add_camera(declared, model, camera, links)
    return declared


def _add_camera(declared: DeclaredSensors, model: Any, camera: int, links: Mapping[int, str]) -> None:
    """Add a camera that is fixed to a link. One in the world, or one that tracks a body, only serves a viewer."""
    body = int(model.cam_bodyid[camera])
    if not body or body not in links or model.cam_mode[camera] != mujoco.mjtCamLight.mjCAMLIGHT_FIXED:
        return
    name = model.camera(camera).name or f"camera{camera}"
    if model.cam_projection[camera] != mujoco.mjtProjection.mjPROJ_PERSPECTIVE:
        declared.skip(name, "orthographic")
        return
    pose = transform(model.cam_pos[camera], from_quaternion(model.cam_quat[camera])) @ IN_OPENGL_CAMERA
    focal_lengths, offset = model.cam_intrinsic[camera].reshape(2, 2)
    is_ideal = not model.cam_sensorsize[camera].any() or (np.isclose(*focal_lengths) and not offset.any())
    fov = math.radians(model.cam_fovy[camera])
    declared.add(name, "camera", links[body], pose, () if is_ideal else (IDEAL_LENS,), fov=fov)


def _place(model: Any, site: int, links: Mapping[int, str]) -> Frame:
    pose = transform(model.site_pos[site], from_quaternion(model.site_quat[site]))
    return Frame(links[int(model.site_bodyid[site])], pose)
