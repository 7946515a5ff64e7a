"""A compiled body as a link, and which bodies may not collide."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import mujoco
import numpy as np

from dex_isaac_mcp.models.mjcf.compiling import NO_MASS, Compiled
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.shapes import GREY, Geom, Inertial, Mesh
from dex_isaac_mcp.models.transforms import Array, from_quaternion, transform

_HIDDEN_GROUP = 3  # MuJoCo's viewer shows the groups below it.


def read_link(compiled: Compiled, body: int, name: str) -> Link:
    model, visuals, colliders = compiled.model, [], []
    paired = {*model.pair_geom1, *model.pair_geom2}
    for index in geoms_of(model, body):
        if geom := _geom(model, index):
            material = model.geom_matid[index]
            is_default = (model.geom_rgba[index] == (0.5, 0.5, 0.5, 1)).all()
            red, green, blue, alpha = (
                model.mat_rgba[material] if material >= 0 and is_default else model.geom_rgba[index]
            ).tolist()
            is_plain = (red, green, blue) == (1, 1, 1) or (is_default and material < 0)  # White is a texture's base.
            friction = float(model.geom_friction[index, 0]) * (model.geom_condim[index] > 1)
            geom = replace(geom, color=GREY if is_plain else (red, green, blue), friction=friction)
            visuals += [geom] * bool(model.geom_group[index] < _HIDDEN_GROUP and alpha)
            colliders += [geom] * bool(model.geom_contype[index] or model.geom_conaffinity[index] or index in paired)
    axes, mass = from_quaternion(model.body_iquat[body]), float(model.body_mass[body])
    inertia = compiled.inertias.get(body, axes @ np.diag(model.body_inertia[body]) @ axes.T)
    inertial = Inertial(mass, model.body_ipos[body].copy(), inertia) if mass > 100 * NO_MASS else Inertial()
    return Link(name, inertial, tuple(visuals), tuple(colliders))


def pose_of(model: Any, body: int) -> Array:
    return transform(model.body_pos[body], from_quaternion(model.body_quat[body]))


def geoms_of(model: Any, body: int) -> range:
    return range(model.body_geomadr[body], model.body_geomadr[body] + model.body_geomnum[body])


def filtered_pairs(model: Any, names: Mapping[int, str]) -> Iterator[tuple[str, str]]:
    """Those that are excluded, and those whose contype and conaffinity never match."""
    masks = {}
    for body in names:
        bits = [
            np.bitwise_or.reduce(each[geoms_of(model, body)], initial=0)
            for each in (model.geom_contype, model.geom_conaffinity)
        ]
        masks[body] = int(bits[0]), int(bits[1])
    paired = {
        frozenset(model.geom_bodyid[[a, b]].tolist()) for a, b in zip(model.pair_geom1, model.pair_geom2, strict=True)
    }
    excluded = {frozenset((int(each) >> 16, int(each) & 0xFFFF)) for each in model.exclude_signature}
    solid = [body for body in names if any(masks[body]) or any(body in pair for pair in paired)]
    for first, second in combinations(solid, 2):
        matches = masks[first][0] & masks[second][1] or masks[first][1] & masks[second][0]
        if (
            (excluded or not matches)
            and (pair := frozenset((first, second))) not in paired
            and (pair in excluded or not matches)
        ):
            yield names[first], names[second]


def _geom(model: Any, index: int) -> Geom | None:
    """None for a plane or a height field."""
    kind = mujoco.mjtGeom(model.geom_type[index]).name.removeprefix("mjGEOM_")
    (x, y, z), pose = (
        model.geom_size[index].tolist(),
        transform(model.geom_pos[index], from_quaternion(model.geom_quat[index])),
    )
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
        case "MESH" | "SDF" if (mesh := model.geom_dataid[index]) >= 0:
            vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
            faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
            return Geom("mesh", (), pose, Mesh(vertices.copy(), faces.copy()), is_concave=kind == "SDF")
    return None
