"""Primitive shapes and meshes, their triangles, and the mass that they enclose. Lengths are in metres."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from dex_isaac_mcp.models.transforms import Array, apply, transform

GREY = (0.72, 0.73, 0.76)
DEFAULT_FRICTION = 0.5  # That of PhysX's default material.
DEFAULT_DENSITY = 1000.0  # kg/m³

_SEGMENTS = 48  # The sides of a circle, when a primitive is turned into triangles.


class Mesh(NamedTuple):
    """A triangle mesh: `vertices` is (n, 3), and `faces` holds three indices into it for each triangle."""

    vertices: Array
    faces: Array


def grid_mesh(x: Array, y: Array, heights: Array) -> Mesh:
    """Return the surface of a height field, whose `heights` are (y, x). Its cells are split as MuJoCo splits them."""
    rows, columns = heights.shape
    first = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
    faces = np.concatenate([first + np.array([0, 1, columns + 1]), first + np.array([0, columns + 1, columns])])
    return Mesh(np.column_stack([each.ravel() for each in (*np.meshgrid(x, y), heights)]), faces)


class Surface(NamedTuple):
    """How a shape of an MJCF file makes contact, in MuJoCo's own terms and with its defaults.

    Only `solver.soft_contacts` makes use of it.
    """

    condim: int = 3
    friction: tuple[float, ...] = (1.0, 0.005, 0.0001)
    priority: int = 0
    solref: tuple[float, ...] = (0.02, 1.0)
    solimp: tuple[float, ...] = (0.9, 0.95, 0.001, 0.5, 2.0)


@dataclass(frozen=True, eq=False)
class Geom:
    """A visual or collision shape of a link.

    Attributes:
        size: Half the edges of a box; (radius,) for a sphere; (radius, half height) along z for a cylinder or a
            capsule. A capsule's caps come on top of that height.
        pose: The shape's place in its link's frame.
        is_concave: Whether a mesh collides as its `hulls`. Otherwise it collides as one convex hull.
        hulls: The vertices of each convex part, once a concave mesh has been decomposed.
        name: A collider's name, unique in its robot. It is needed only where a collision filter refers to it.
        surface: Its contact settings, if it comes from an MJCF file.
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
    surface: Surface | None = None

    @property
    def is_solid(self) -> bool:
        """Whether it encloses any space, and so can collide."""
        if self.mesh is None:
            return min(self.size) > 0
        if len(self.mesh.vertices) < 4:
            return False
        spread = np.linalg.eigvalsh(np.cov(self.mesh.vertices.T))
        return bool(spread[0] > 1e-12 * spread[2] > 0)

    def friction_on(self, other: Surface) -> float:
        """The sliding friction of its contacts with another surface, by MuJoCo's rules."""
        if not self.surface:
            return self.friction
        priority = max(self.surface.priority, other.priority)
        deciding = [surface for surface in (self.surface, other) if surface.priority == priority]
        return max(each.friction[0] for each in deciding) if max(each.condim for each in deciding) > 1 else 0.0

    def triangles(self) -> Mesh:
        """Return the shape's surface, in the link's frame."""
        vertices, faces = self.mesh or _primitive_mesh(self.kind, self.size)
        return Mesh(apply(self.pose, vertices), faces)


class Inertial(NamedTuple):
    """A body's mass in kg, its centre of mass, and its inertia tensor in kg·m².

    The tensor is about the centre of mass, along the axes of the frame that `centre` is in.
    """

    mass: float = 0.0
    centre: Array = np.zeros(3)
    inertia: Array = np.zeros((3, 3))

    def moved(self, pose: Array) -> "Inertial":
        """Return these properties in another frame. `pose` is the pose of the present frame in that one."""
        return Inertial(self.mass, apply(pose, self.centre), pose[:3, :3] @ self.inertia @ pose[:3, :3].T)

    def inertia_about(self, point: Array) -> Array:
        """Return the inertia tensor about another point, by the parallel axis theorem."""
        arm = self.centre - point
        return np.asarray(self.inertia + self.mass * (arm @ arm * np.eye(3) - np.outer(arm, arm)))

    def joined(self, other: "Inertial") -> "Inertial":
        """Return the properties of this body and another, welded together. Both must be in the same frame."""
        mass = self.mass + other.mass
        centre = (self.mass * self.centre + other.mass * other.centre) / mass if mass else self.centre
        return Inertial(mass, centre, self.inertia_about(centre) + other.inertia_about(centre))

    def principal(self) -> tuple[Array, Array]:
        """Return the principal moments, the least first, and the rotation whose columns are their axes."""
        moments, axes = np.linalg.eigh(self.inertia)
        # Rounding can put a flat plate's largest moment just over the sum of the others, which MuJoCo refuses.
        moments[2] = min(moments[2], (moments[0] + moments[1]) * (1 - 1e-9))
        return moments, axes * np.linalg.det(axes)

    def with_mass(self, mass: float) -> "Inertial":
        """Return the same distribution, scaled to another total mass."""
        return Inertial(mass, self.centre, self.inertia * mass / self.mass)


def solid_inertial(geoms: tuple[Geom, ...], density: float) -> Inertial:
    """Return the mass properties of these shapes, each filled evenly at `density`, in kg/m³."""
    total = Inertial()
    for geom in geoms:
        if geom.is_solid:
            filled = _filled_mesh(geom.mesh) if geom.mesh else _filled_primitive(geom.kind, geom.size)
            total = total.joined(filled.with_mass(filled.mass * density).moved(geom.pose))
    return total


def collider_points(geoms: Iterable[Geom]) -> Array:
    """Return the vertices of the surfaces of these shapes, in their link's frame."""
    return np.concatenate([geom.triangles().vertices for geom in geoms])


def cone(radius: float, height: float) -> Mesh:
    """Return a cone along z, with its origin halfway up."""
    return _lathe([(0, -height / 2), (radius, -height / 2), (0, height / 2)])


def open_box(size: tuple[float, float, float]) -> tuple[Geom, ...]:
    """Return the bottom and the four walls of a bin with these outer edges, about the middle of its outline.

    Each is 1 cm thick, or a tenth of the shortest edge if that is less.
    """
    x, y, z = (edge / 2 for edge in size)
    half = min(0.01, min(size) / 10) / 2
    bottom = Geom("box", (x, y, half), transform((0, 0, half - z)))
    ends = (Geom("box", (half, y, z - half), transform((side * (x - half), 0, half))) for side in (-1, 1))
    sides = (Geom("box", (x - 2 * half, half, z - half), transform((0, side * (y - half), half))) for side in (-1, 1))
    return bottom, *ends, *sides


def _filled_primitive(kind: str, size: tuple[float, ...]) -> Inertial:
    if kind == "box":
        squares = np.square(size)
        volume = 8 * float(np.prod(size))
        return Inertial(volume, inertia=np.diag(volume * (squares.sum() - squares) / 3))
    radius, half = _radius_and_half_height(size)
    tube = 2 * np.pi * radius**2 * half
    ball = 0.0 if kind == "cylinder" else 4 / 3 * np.pi * radius**3
    along = (tube / 2 + 0.4 * ball) * radius**2
    across = tube * (radius**2 / 4 + half**2 / 3) + ball * (0.4 * radius**2 + half**2 + 0.75 * half * radius)
    return Inertial(tube + ball, inertia=np.diag([across, across, along]))


def _filled_mesh(mesh: Mesh) -> Inertial:
    """Sum one tetrahedron for each face. An open or tangled mesh has no true volume, so each then counts
    as positive.
    """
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


def _primitive_mesh(kind: str, size: tuple[float, ...]) -> Mesh:
    if kind == "box":
        corners = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)]) * size
        quads = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)])
        return Mesh(corners, np.concatenate([quads[:, [0, 1, 2]], quads[:, [0, 2, 3]]]))
    radius, half = _radius_and_half_height(size)
    if kind == "cylinder":
        return _lathe([(0, -half), (radius, -half), (radius, half), (0, half)])
    cap = [(radius * np.cos(a), half + radius * np.sin(a)) for a in np.linspace(0, np.pi / 2, _SEGMENTS // 4 + 1)]
    lower_cap = [(r, -z) for r, z in reversed(cap)]
    upper_cap = cap[1:] if half == 0 else cap  # The two halves of a sphere share their equator.
    return _lathe(lower_cap + upper_cap)


def _radius_and_half_height(size: tuple[float, ...]) -> tuple[float, float]:
    """A sphere is a capsule of no height."""
    return size[0], (size[1] if len(size) > 1 else 0.0)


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
