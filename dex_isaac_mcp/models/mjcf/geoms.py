"""Reads the geoms of a compiled MuJoCo model."""

from dataclasses import replace
from typing import Any

import mujoco

from dex_isaac_mcp.models.shapes import GREY, Geom, Mesh, Surface
from dex_isaac_mcp.models.transforms import from_quaternion, transform

_HIDDEN_GROUP = 3  # MuJoCo's viewer shows the groups below it.


def read_geom(model: Any, index: int) -> Geom | None:
    """Read a geom with its colour and friction. Return None for a plane or a height field."""
    geom = read_shape(model, index)
    if not geom:
        return None
    red, green, blue, _ = _rgba(model, index)
    is_white = (red, green, blue) == (1, 1, 1)  # Usually only the base colour of a texture.
    has_no_color = _has_default_color(model, index) and model.geom_matid[index] < 0
    color = GREY if is_white or has_no_color else (red, green, blue)
    friction = float(model.geom_friction[index, 0]) if model.geom_condim[index] > 1 else 0.0
    return replace(geom, color=color, friction=friction, surface=_read_surface(model, index))


def read_floor(model: Any) -> Surface:
    """Read the contact settings of the file's plane, or give MuJoCo's defaults if it has none."""
    planes = (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE).nonzero()[0]
    return _read_surface(model, planes[0]) if len(planes) else Surface()


def _read_surface(model: Any, index: int) -> Surface:
    return Surface(
        condim=int(model.geom_condim[index]),
        friction=tuple(model.geom_friction[index].tolist()),
        priority=int(model.geom_priority[index]),
        solref=tuple(model.geom_solref[index].tolist()),
        solimp=tuple(model.geom_solimp[index].tolist()),
    )


def is_drawn(model: Any, index: int) -> bool:
    """Return whether MuJoCo's viewer shows a geom by default."""
    return bool(model.geom_group[index] < _HIDDEN_GROUP and _rgba(model, index)[3])


def _has_default_color(model: Any, index: int) -> bool:
    return bool((model.geom_rgba[index] == (0.5, 0.5, 0.5, 1)).all())


def _rgba(model: Any, index: int) -> list[float]:
    material = model.geom_matid[index]
    is_material = material >= 0 and _has_default_color(model, index)
    return list((model.mat_rgba[material] if is_material else model.geom_rgba[index]).tolist())


def read_shape(model: Any, index: int) -> Geom | None:
    """Read only a geom's shape and pose. Return None for a plane or a height field."""
    kind = mujoco.mjtGeom(model.geom_type[index]).name.removeprefix("mjGEOM_")
    x, y, z = model.geom_size[index].tolist()
    pose = transform(model.geom_pos[index], from_quaternion(model.geom_quat[index]))
    match kind:
        case "BOX":
            return Geom("box", (x, y, z), pose)
        case "SPHERE":
            return Geom("sphere", (x,), pose)
        case "CAPSULE" | "CYLINDER":
            return Geom("capsule" if kind == "CAPSULE" else "cylinder", (x, y), pose)
        case "ELLIPSOID":
            vertices, faces = Geom("sphere", (1.0,)).triangles()
            return Geom("mesh", (), pose, Mesh(vertices * (x, y, z), faces))
        case "MESH" | "SDF" if model.geom_dataid[index] >= 0:
            mesh = model.geom_dataid[index]
            vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
            faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
            return Geom("mesh", (), pose, Mesh(vertices.copy(), faces.copy()), is_concave=kind == "SDF")
    return None
