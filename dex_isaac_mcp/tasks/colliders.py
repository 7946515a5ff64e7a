"""The simple shapes that collide in training. Most of a physics step goes into contacts, and meshes cost the most."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.models.legs import Leg
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.shapes import Geom
from dex_isaac_mcp.models.transforms import Array, apply, inverse, transform

# These are fractions of the leg's length.
_SOLE_THICKNESS = 0.005
_LEAST_FLAT_SOLE = 0.1  # A shorter underside is taken for a point.
_CORNER_RADIUS = 0.01
_LARGEST_BALL = 0.08
_MOST_KEPT = 4
_DIAGONALS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
_ROUND = 0.12  # A mesh is a capsule if its surface is within this share of the radius of one, on average.


def sole_colliders(model: RobotModel, leg: Leg, poses: Mapping[str, Array], leg_length: float) -> tuple[Geom, ...]:
    """The shapes on which a foot stands in these poses, in the frame of `leg.foot`.

    Up to four spheres and capsules stay as they are. Any other flat sole becomes a small sphere at each corner, and any
    other foot one sphere.
    """
    pose = poses[leg.foot]
    colliders = model.merged_links()[leg.foot].colliders
    clouds = [apply(pose, geom.triangles().vertices) for geom in colliders]
    floor = min(cloud[:, 2].min() for cloud in clouds)
    level = floor + _SOLE_THICKNESS * leg_length
    lowest = [(geom, cloud) for geom, cloud in zip(colliders, clouds, strict=True) if cloud[:, 2].min() <= level]
    if len(lowest) <= _MOST_KEPT and all(geom.kind in ("sphere", "capsule") for geom, _ in lowest):
        return tuple(geom for geom, _ in lowest)
    points = np.concatenate([cloud for _, cloud in lowest])
    underside = points[points[:, 2] <= level, :2]
    middle, extent = (underside.min(axis=0) + underside.max(axis=0)) / 2, np.ptp(underside, axis=0)
    if extent.max() > _LEAST_FLAT_SOLE * leg_length:
        radius = _CORNER_RADIUS * leg_length
        reach = (underside - middle) / np.maximum(extent, 1e-9) @ _DIAGONALS.T
        centres = underside[np.unique(reach.argmax(axis=0))]
    else:
        radius = min(float(np.median(np.ptp(points, axis=0))) / 2, _LARGEST_BALL * leg_length)
        centres = middle[None]
    friction = max(geom.friction for geom, _ in lowest)
    places = [apply(inverse(pose), np.append(centre, floor + radius)) for centre in centres]
    return tuple(Geom("sphere", (radius,), transform(place), friction=friction) for place in places)


def primitive_colliders(model: RobotModel, links: Iterable[str]) -> dict[str, tuple[Geom, ...]]:
    """These links' colliders, with each mesh replaced by a capsule if it is as round as one, and otherwise a box."""
    wanted = set(links)
    return {
        link.name: tuple(primitive for geom in link.colliders for primitive in _as_primitives(geom))
        for link in model.links
        if link.name in wanted
    }


def _as_primitives(geom: Geom) -> list[Geom]:
    if geom.mesh is None:
        return [geom]
    return [_fitted(geom, vertices) for vertices in geom.hulls or [geom.mesh.vertices]]


def _fitted(geom: Geom, vertices: Array) -> Geom:
    from trimesh.bounds import oriented_bounds  # Imported here, because it is slow and few tasks need it.

    to_box, edges = oriented_bounds(vertices)  # type: ignore[no-untyped-call]
    points = apply(to_box, vertices)  # The longest edge is along z.
    radius = float(edges[:2].mean()) / 2
    half_length = max(float(edges[2]) / 2 - radius, 1e-3 * radius)
    from_axis = np.linalg.norm(points - np.outer(points[:, 2].clip(-half_length, half_length), [0, 0, 1]), axis=1)
    fitted = replace(geom, mesh=None, hulls=(), is_concave=False, pose=geom.pose @ inverse(to_box))
    if np.abs(from_axis - radius).mean() < _ROUND * radius:
        return replace(fitted, kind="capsule", size=(radius, half_length))
    return replace(fitted, kind="box", size=tuple((edges / 2).tolist()))
