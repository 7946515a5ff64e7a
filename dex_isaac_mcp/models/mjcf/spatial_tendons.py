"""Reads the path of a spatial tendon, and computes its moment arms."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import mujoco
import numpy as np

from dex_isaac_mcp.models.mjcf.bodies import pose_of
from dex_isaac_mcp.models.mjcf.geoms import read_shape
from dex_isaac_mcp.models.model import Pulley, Waypoint, Wrap
from dex_isaac_mcp.models.transforms import Array, apply, inverse

TendonPath = tuple[Waypoint | Wrap | Pulley, ...]

_DIFFERENCE_STEP = 1e-6  # rad or m
_MIN_MOMENT_ARM = 1e-7


def is_spatial(model: Any, tendon: int) -> bool:
    """Return whether a tendon follows a path through space, and is not a fixed sum of joint positions."""
    return bool(model.wrap_type[model.tendon_adr[tendon]] != mujoco.mjtWrap.mjWRAP_JOINT)


def read_path(model: Any, tendon: int, links: Mapping[int, str]) -> TendonPath | None:
    """Return a spatial tendon's path, or None if it touches a body that is not the robot's.

    Args:
        links: The names of the robot's bodies by id, with the base first.
    """
    world_in_base = inverse(pose_of(model, next(iter(links))))

    def place(body: int) -> tuple[str | None, Array]:
        return (None, world_in_base) if body == 0 else (links[body], np.eye(4))

    def waypoint(site: int) -> Waypoint:
        link, frame = place(model.site_bodyid[site])
        return Waypoint(link, apply(frame, model.site_pos[site]))

    def step(wrap: int) -> Waypoint | Wrap | Pulley:
        kind = model.wrap_type[wrap]
        target = model.wrap_objid[wrap]
        parameter = model.wrap_prm[wrap]  # A pulley's divisor, or the id of a wrapping shape's side site.
        if kind == mujoco.mjtWrap.mjWRAP_PULLEY:
            return Pulley(float(parameter))
        if kind == mujoco.mjtWrap.mjWRAP_SITE:
            return waypoint(target)
        link, frame = place(model.geom_bodyid[target])
        geom = read_shape(model, target)
        assert geom  # MuJoCo wraps only spheres and cylinders.
        return Wrap(link, replace(geom, pose=frame @ geom.pose), waypoint(round(parameter)) if parameter >= 0 else None)

    try:
        return tuple(step(model.tendon_adr[tendon] + number) for number in range(model.tendon_num[tendon]))
    except KeyError:
        return None


def moment_arms(model: Any, joints: Mapping[int, str]) -> list[dict[str, float]]:
    """For each tendon, return the slope of its length along each joint that changes it, in the reference pose.

    Args:
        joints: The joints' names, by the index of their degree of freedom.
    """
    data = mujoco.MjData(model)

    def lengths(dof: int, shift: float) -> Array:
        data.qpos[:] = model.qpos0
        mujoco.mj_integratePos(model, data.qpos, np.eye(1, model.nv, dof)[0], shift)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_tendon(model, data)
        return np.array(data.ten_length)

    slopes = {
        name: (lengths(dof, _DIFFERENCE_STEP) - lengths(dof, -_DIFFERENCE_STEP)) / (2 * _DIFFERENCE_STEP)
        for dof, name in joints.items()
    }
    return [
        {name: float(slope[tendon]) for name, slope in slopes.items() if abs(slope[tendon]) > _MIN_MOMENT_ARM}
        for tendon in range(model.ntendon)
    ]
