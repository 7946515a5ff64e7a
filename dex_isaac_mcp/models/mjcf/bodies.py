"""A compiled body as a link, and which bodies may not collide."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from dex_isaac_mcp.models.mjcf.compiling import NO_MASS, Compiled
from dex_isaac_mcp.models.mjcf.geoms import is_drawn, read_geom
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.shapes import Inertial
from dex_isaac_mcp.models.transforms import Array, from_quaternion, transform


def read_link(compiled: Compiled, body: int, name: str) -> Link:
    model, visuals, colliders = compiled.model, [], []
    paired = {*model.pair_geom1, *model.pair_geom2}
    for index in geoms_of(model, body):
        if geom := read_geom(model, index):
            visuals += [geom] * is_drawn(model, index)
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
