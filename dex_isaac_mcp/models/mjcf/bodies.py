"""Reads a compiled MuJoCo body as a link, and finds which links and colliders must not collide."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np

from dex_isaac_mcp.models.mjcf.compiling import NO_MASS, CompiledMjcf
from dex_isaac_mcp.models.mjcf.geoms import is_drawn, read_geom
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.shapes import Inertial
from dex_isaac_mcp.models.transforms import Array, from_quaternion, transform

Pairs = tuple[tuple[str, str], ...]


def read_link(compiled: CompiledMjcf, body: int, name: str) -> Link:
    """Read the body with the id `body` as a link called `name`."""
    model = compiled.model
    visuals, colliders = [], []
    for index in geoms_of(model, body):
        if geom := read_geom(model, index):
            geom = replace(geom, name=_collider_name(index))
            if is_drawn(model, index):
                visuals.append(geom)
            if _is_collider(model, index):
                colliders.append(geom)
    axes = from_quaternion(model.body_iquat[body])
    mass = float(model.body_mass[body])
    inertia = compiled.inertias.get(body, axes @ np.diag(model.body_inertia[body]) @ axes.T)
    inertial = Inertial(mass, model.body_ipos[body].copy(), inertia) if mass > 100 * NO_MASS else Inertial()
    return Link(name, inertial, tuple(visuals), tuple(colliders), gravity_compensation=float(model.body_gravcomp[body]))


def pose_of(model: Any, body: int) -> Array:
    """Return a body's pose in its parent."""
    return transform(model.body_pos[body], from_quaternion(model.body_quat[body]))


def geoms_of(model: Any, body: int) -> range:
    """Return the ids of a body's geoms."""
    return range(model.body_geomadr[body], model.body_geomadr[body] + model.body_geomnum[body])


def collision_filters(model: Any, names: Mapping[int, str]) -> tuple[Pairs, Pairs]:
    """Return the pairs of links that never collide, and for the other links the pairs of colliders that never do.

    Two geoms collide if a <pair> says so, or if their masks match and no <exclude> names their bodies.

    Args:
        names: The name of each of the robot's bodies, by id.
    """
    paired = {frozenset(pair) for pair in zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True)}
    excluded = {frozenset((int(signature) >> 16, int(signature) & 0xFFFF)) for signature in model.exclude_signature}
    contypes, affinities = model.geom_contype.tolist(), model.geom_conaffinity.tolist()
    colliders = {body: [geom for geom in geoms_of(model, body) if _is_collider(model, geom)] for body in names}
    masks = {(contypes[geom], affinities[geom]) for geoms in colliders.values() for geom in geoms}
    if not excluded and all(contype & affinity for (contype, _), (_, affinity) in product(masks, repeat=2)):
        return (), ()
    link_pairs, collider_pairs = [], []
    for first, second in combinations((body for body in names if colliders[body]), 2):
        is_excluded = frozenset((first, second)) in excluded
        filtered = [
            (_collider_name(a), _collider_name(b))
            for a, b in product(colliders[first], colliders[second])
            if (is_excluded or not (contypes[a] & affinities[b] or contypes[b] & affinities[a]))
            and frozenset((a, b)) not in paired
        ]
        if len(filtered) == len(colliders[first]) * len(colliders[second]):
            link_pairs.append((names[first], names[second]))
        else:
            collider_pairs += filtered
    return tuple(link_pairs), tuple(collider_pairs)


def _is_collider(model: Any, geom: int) -> bool:
    is_paired = geom in model.pair_geom1 or geom in model.pair_geom2
    return bool(model.geom_contype[geom] or model.geom_conaffinity[geom] or is_paired)


def _collider_name(geom: int) -> str:
    return f"geom{geom}"
