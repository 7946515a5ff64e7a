"""Geometry: primitives and meshes, their triangles, and the mass that they enclose."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from dex_isaac_mcp.models.transforms import Array, apply

GREY = (0.72, 0.73, 0.76)
DEFAULT_FRICTION = 0.5  # PhysX's default material

_SEGMENTS = 48


class Mesh(NamedTuple):
    vertices: Array
    faces: Array


@dataclass(frozen=True, eq=False)
class Geom:
    """A shape, at `pose` in its link. A mesh collides as its convex hull; one that `is_concave`, as its `hulls`.

    `size` is half edges for a box, (radius,) for a sphere, and (radius, half height) along z for a cylinder or a
    capsule, whose caps come on top of that. A collider has a `name`, unique in its robot, where a filter needs one.
    """

    kind: Literal["box", "sphere", "cylinder", "capsule", "mesh"]
    size: tuple[float, ...] = ()
    pose: Array = field(default_factory=lambda: np.eye(4))
    mesh: Mesh | None = None
    color: tuple[float, float, float] = GREY
    friction: float = DEFAULT_FRICTION
    is_concave: bool = False
    hulls: tuple[Array, ...] = ()
    name: str = ""

    @property
    def is_solid(self) -> bool:
        """Whether it encloses any space, and so can collide."""
        if self.mesh is None:
            return min(self.size) > 0
        if len(self.mesh.vertices) < 4:
            return False
        spread = np.linalg.eigvalsh(np.cov(self.mesh.vertices.T))
        return bool(spread[0] > 1e-12 * spread[2] > 0)

    def triangles(self) -> Mesh:
        """Its surface, in the link's frame."""
        vertices, faces = self.mesh or _primitive(self.kind, self.size)
        return Mesh(apply(self.pose, vertices), faces)


class Inertial(NamedTuple):
    """`inertia` is about the centre of mass, along the axes of the frame that `centre` is in."""

    mass: float = 0.0
    centre: Array = np.zeros(3)
    inertia: Array = np.zeros((3, 3))

    def moved(self, pose: Array) -> "Inertial":
        return Inertial(self.mass, apply(pose, self.centre), pose[:3, :3] @ self.inertia @ pose[:3, :3].T)

    def about(self, point: Array) -> Array:
        arm = self.centre - point
        return np.asarray(self.inertia + self.mass * (arm @ arm * np.eye(3) - np.outer(arm, arm)))

    def joined(self, other: "Inertial") -> "Inertial":
        mass = self.mass + other.mass
        centre = (self.mass * self.centre + other.mass * other.centre) / mass if mass else self.centre
        return Inertial(mass, centre, self.about(centre) + other.about(centre))

    def with_mass(self, mass: float) -> "Inertial":
        return Inertial(mass, self.centre, self.inertia * mass / self.mass)


def solid(geoms: tuple[Geom, ...], density: float) -> Inertial:
    """The mass properties of these shapes, each filled evenly."""
    total = Inertial()
    for geom in geoms:
        if geom.is_solid:
            filled = _filled_mesh(geom.mesh) if geom.mesh else _filled_primitive(geom.kind, geom.size)
            total = total.joined(filled.with_mass(filled.mass * density).moved(geom.pose))
    return total


def cone(radius: float, height: float) -> Mesh:
    """Along z, with its origin halfway up."""
    return _lathe([(0, -height / 2), (radius, -height / 2), (0, height / 2)])


def _filled_primitive(kind: str, size: tuple[float, ...]) -> Inertial:
    if kind == "box":
        squares, volume = np.square(size), 8 * float(np.prod(size))
        return Inertial(volume, inertia=np.diag(volume * (squares.sum() - squares) / 3))
    radius, half = (*size, 0.0)[:2]
    tube = 2 * np.pi * radius**2 * half
    ball = 0.0 if kind == "cylinder" else 4 / 3 * np.pi * radius**3
    along = (tube / 2 + 0.4 * ball) * radius**2
    across = tube * (radius**2 / 4 + half**2 / 3) + ball * (0.4 * radius**2 + half**2 + 0.75 * half * radius)
    return Inertial(tube + ball, inertia=np.diag([across, across, along]))


def _filled_mesh(mesh: Mesh) -> Inertial:
    """Sums a tetrahedron per face. An open or tangled mesh has no true volume, so there each counts as positive."""
    origin = mesh.vertices.mean(axis=0, dtype=float)
    corners = mesh.vertices[mesh.faces] - origin
    volumes = np.linalg.det(corners) / 6
    sums = corners.sum(axis=1)
    moments = np.einsum("fci,fcj->fij", corners, corners) + np.einsum("fi,fj->fij", sums, sums)
    for weights in (volumes * np.sign(volumes.sum()), np.abs(volumes)):
        volume = max(float(weights.sum()), 1e-30)
        centre = weights @ sums / (4 * volume)
        spread = np.tensordot(weights, moments, 1) / 20 - volume * np.outer(centre, centre)
        if np.linalg.eigvalsh(spread)[0] > 0:
            break
    return Inertial(volume, origin + centre, np.trace(spread) * np.eye(3) - spread)


def _primitive(kind: str, size: tuple[float, ...]) -> Mesh:
    if kind == "box":
        corners = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)]) * size
        quads = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)])
        return Mesh(corners, np.concatenate([quads[:, [0, 1, 2]], quads[:, [0, 2, 3]]]))
    radius, half = (*size, 0.0)[:2]
    if kind == "cylinder":
        return _lathe([(0, -half), (radius, -half), (radius, half), (0, half)])
    cap = [(radius * np.cos(a), half + radius * np.sin(a)) for a in np.linspace(0, np.pi / 2, _SEGMENTS // 4 + 1)]
    return _lathe([(r, -z) for r, z in reversed(cap)] + cap[half == 0 :])


def _lathe(profile: list[tuple[float, float]]) -> Mesh:
    """Turn (radius, z) points about z. The first and the last are on the axis."""
    angles = np.linspace(0, 2 * np.pi, _SEGMENTS, endpoint=False)
    rings = [np.column_stack([r * np.cos(angles), r * np.sin(angles), np.full(_SEGMENTS, z)]) for r, z in profile[1:-1]]
    vertices = np.concatenate([[(0, 0, profile[0][1])], *rings, [(0, 0, profile[-1][1])]])
    grid = np.arange(len(profile) * _SEGMENTS).reshape(-1, _SEGMENTS) - _SEGMENTS + 1
    grid = grid.clip(0, len(vertices) - 1)
    turned = np.roll(grid, -1, axis=1)
    lower = np.stack([grid[1:-1], turned[1:-1], turned[2:]], axis=-1)
    upper = np.stack([grid[:-2], turned[1:-1], grid[1:-1]], axis=-1)
    return Mesh(vertices, np.concatenate([lower, upper]).reshape(-1, 3))
