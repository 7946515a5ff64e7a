"""What mjlab and Gymnasium's MuJoCo envs need from a compiled model: a scene to draw, and effort limits."""

from collections.abc import Callable, Iterator
from typing import Any

import mujoco
import numpy as np

from dex_isaac_mcp.live.envs.scene_parts import NEAR_METRES, geom_part, nearby_parts, poses_from_origin
from dex_isaac_mcp.media.drawable import Part, RenderScene
from dex_isaac_mcp.models.mjcf.geoms import is_drawn, read_geom
from dex_isaac_mcp.models.shapes import Mesh, grid_mesh
from dex_isaac_mcp.models.transforms import Array, apply, from_quaternion, transform


class MujocoScene:
    """One env of a MuJoCo model, to be drawn. Bodies that cannot move count as part of the world.

    Args:
        bodies: Gives the present positions and rotation matrices of all bodies.
        origin: The env's origin in the world, in metres.
    """

    def __init__(self, model: Any, bodies: Callable[[], tuple[Array, Array]], origin: Array) -> None:
        self._model = model
        self._bodies = bodies
        self._moving = np.flatnonzero(model.body_weldid | (model.body_mocapid[model.body_rootid] >= 0)).tolist()
        planes = np.flatnonzero(model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE)
        positions = bodies()[0]
        floor = positions[model.geom_bodyid[planes[0]], 2] + model.geom_pos[planes[0], 2] if len(planes) else origin[2]
        self._origin = np.array([*origin[:2], floor])
        self._scene = RenderScene(tuple(self._parts()), bool(len(planes)))

    def view(self) -> tuple[RenderScene, Array]:
        """The scene, and the present poses of its bodies."""
        positions, rotations = self._bodies()
        poses = [transform(positions[body], rotations[body].reshape(3, 3)) for body in self._moving]
        return self._scene, poses_from_origin(poses, self._origin)

    def _parts(self) -> Iterator[Part]:
        model = self._model
        positions, rotations = self._bodies()
        robot_position = positions[self._moving[-1]]
        for index, body in enumerate(model.geom_bodyid.tolist()):
            if not is_drawn(model, index):
                continue
            if body in self._moving:
                if geom := read_geom(model, index):
                    yield geom_part(self._moving.index(body), geom)
                continue
            pose = transform(positions[body], rotations[body].reshape(3, 3))
            distance = np.linalg.norm((apply(pose, model.geom_pos[index]) - robot_position)[:2])
            if distance > model.geom_rbound[index] + NEAR_METRES:
                continue
            if geom := read_geom(model, index):
                vertices, faces = geom.triangles()
                yield from nearby_parts(Mesh(apply(pose, vertices), faces), robot_position, geom.color)
            elif model.geom_type[index] == mujoco.mjtGeom.mjGEOM_HFIELD:
                pose = pose @ transform(model.geom_pos[index], from_quaternion(model.geom_quat[index]))
                vertices, faces = _height_field(model, model.geom_dataid[index])
                yield from nearby_parts(Mesh(apply(pose, vertices), faces), robot_position)


def floating_base(model: Any) -> int | None:
    """The first body's index if it can fall: its joint is free or, as in a planar model, an undriven vertical slide."""
    for joint in np.flatnonzero(model.jnt_bodyid == 1):
        is_free = model.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_FREE)
        is_slide = model.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_SLIDE)
        if is_free or (is_slide and model.jnt_axis[joint, 2] > 0.99 and joint not in model.actuator_trnid[:, 0]):
            return 1
    return None


def effort_limits(model: Any) -> Array:
    """The effort limit of each joint. It is infinite if there is none, or if the two directions differ."""
    limits = np.zeros(model.njnt)
    for index in np.flatnonzero(model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT):
        bounds = []
        if model.actuator_forcelimited[index]:
            bounds.append(model.actuator_forcerange[index])
        if model.actuator_ctrllimited[index] and model.actuator_biastype[index] == mujoco.mjtBias.mjBIAS_NONE:
            bounds.append(model.actuator_ctrlrange[index] * abs(model.actuator_gainprm[index, 0]))
        most = min((high for low, high in bounds if low == -high), default=np.inf)
        limits[model.actuator_trnid[index, 0]] += most * abs(model.actuator_gear[index, 0])
    limits[limits == 0] = np.inf
    return np.where(model.jnt_actfrclimited, np.minimum(limits, model.jnt_actfrcrange[:, 1]), limits)


def _height_field(model: Any, field: int) -> Mesh:
    rows, columns = model.hfield_nrow[field], model.hfield_ncol[field]
    x, y, top, _ = model.hfield_size[field]
    heights = model.hfield_data[model.hfield_adr[field] :][: rows * columns] * top
    return grid_mesh(np.linspace(-x, x, columns), np.linspace(-y, y, rows), heights.reshape(rows, columns))
