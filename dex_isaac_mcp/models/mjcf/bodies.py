"""A compiled body as a link, and what may not collide."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np

from dex_isaac_mcp.models.mjcf.compiling import NO_MASS, Compiled
from dex_isaac_mcp.models.mjcf.geoms import is_drawn, read_geom
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.shapes import Inertial
from dex_isaac_mcp.models.transforms import Array, from_quaternion, transform

Pairs = tuple[tuple[str, str], ...]


def read_link(compiled: Compiled, body: int, name: str) -> Link:
    model, visuals, colliders = compiled.model, [], []
    for index in geoms_of(model, body):
        if geom := read_geom(model, index):
            geom = replace(geom, name=_collider_name(index))
            if is_drawn(model, index):
                visuals.append(geom)
            if _is_collider(model, index):
                colliders.append(geom)
    axes, mass = from_quaternion(model.body_iquat[body]), float(model.body_mass[body])
    inertia = compiled.inertias.get(body, axes @ np.diag(model.body_inertia[body]) @ axes.T)
    inertial = Inertial(mass, model.body_ipos[body].copy(), inertia) if mass > 100 * NO_MASS else Inertial()
    return Link(name, inertial, tuple(visuals), tuple(colliders), gravity_compensation=float(model.body_gravcomp[body]))


def pose_of(model: Any, body: int) -> Array:
    return transform(model.body_pos[body], from_quaternion(model.body_quat[body]))


def geoms_of(model: Any, body: int) -> range:
    return range(model.body_geomadr[body], model.body_geomadr[body] + model.body_geomnum[body])


def collision_filters(model: Any, names: Mapping[int, str]) -> tuple[Pairs, Pairs]:
    """The pairs of links that never collide; and, of the other links, the pairs of colliders that never do.

    Two geoms collide if a <pair> says so, or if their masks match and no <exclude> has their bodies.
    """
    paired = {frozenset(pair) for pair in zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True)}
    excluded = {frozenset((int(each) >> 16, int(each) & 0xFFFF)) for each in model.exclude_signature}
    kinds, affinities = model.geom_contype.tolist(), model.geom_conaffinity.tolist()
    colliders = {body: [geom for geom in geoms_of(model, body) if _is_collider(model, geom)] for body in names}
    masks = {(kinds[geom], affinities[geom]) for geoms in colliders.values() for geom in geoms}
    if not excluded and all(kind & affinity for (kind, _), (_, affinity) in product(masks, repeat=2)):
        return (), ()
    links, partly = [], []
    for first, second in combinations((body for body in names if colliders[body]), 2):
        is_excluded = frozenset((first, second)) in excluded
        apart = [
            (_collider_name(a), _collider_name(b))
            for a, b in product(colliders[first], colliders[second])
            if (is_excluded or not (kinds[a] & affinities[b] or kinds[b] & affinities[a]))
            and frozenset((a, b)) not in paired
        ]
        if len(apart) == len(colliders[first]) * len(colliders[second]):
            links.append((names[first], names[second]))
        else:
            partly += apart
    return tuple(links), tuple(partly)


def _is_collider(model: Any, geom: int) -> bool:
    is_paired = geom in model.pair_geom1 or geom in model.pair_geom2
    return bool(model.geom_contype[geom] or model.geom_conaffinity[geom] or is_paired)


def _collider_name(geom: int) -> str:
    return f"geom{geom}"
