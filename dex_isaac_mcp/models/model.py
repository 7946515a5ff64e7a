"""The neutral robot: a tree of links and joints, and the joints that close loops outside that tree."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np

from dex_isaac_mcp.config.findings import Finding
from dex_isaac_mcp.config.joints import JointSpec
from dex_isaac_mcp.models.shapes import Geom, Inertial, solid
from dex_isaac_mcp.models.transforms import Array, axis_angle_matrix, inverse, transform


@dataclass(frozen=True, eq=False)
class Link:
    """One that `is_virtual` is in no file: it stands between the axes of a joint that has several.

    `gravity_compensation` is the share of its weight that a force at its centre of mass cancels.
    """

    name: str
    inertial: Inertial = Inertial()
    visuals: tuple[Geom, ...] = ()
    colliders: tuple[Geom, ...] = ()
    is_virtual: bool = False
    gravity_compensation: float = 0.0

    @property
    def weighed_mass(self) -> float:
        """The mass that gravity pulls on."""
        return self.inertial.mass * (1 - self.gravity_compensation)

    @property
    def looks(self) -> tuple[Geom, ...]:
        return self.visuals or self.colliders


def cube(name: str, edge: float, mass: float, friction: float) -> Link:
    box = Geom("box", (edge / 2,) * 3, color=(0.93, 0.5, 0.16), friction=friction)
    return Link(name, solid((box,), 1.0).with_mass(mass), colliders=(box,))


@dataclass(frozen=True, kw_only=True, eq=False)
class Joint(JointSpec):
    """The child's pose is parent * `in_parent` * motion * inverse(`in_child`), with `axis` in the joint's frame.

    A `spring` pulls it towards `spring_rest`, and `bias` is a constant effort that its drive adds. In a USD file,
    `prim` is its path and the name of its drive there.
    """

    parent: str
    child: str
    in_parent: Array
    in_child: Array = field(default_factory=lambda: np.eye(4))
    axis: Array = field(default_factory=lambda: np.array([1.0, 0, 0]))
    armature: float = 0.0
    spring: float = 0.0
    spring_rest: float = 0.0
    bias: float = 0.0
    prim: tuple[str, str] | None = None

    def stepped_damping(self, dt: float) -> float:
        """A damper and a spring taken at the end of a step are those taken at its start, with this damping."""
        return self.damping + dt * self.spring

    def stepped_armature(self, dt: float) -> float:
        """The armature that goes with `stepped_damping`."""
        return self.armature + dt * self.stepped_damping(dt)

    def motion(self, position: float) -> Array:
        if self.kind == "revolute":
            return transform(rotation=axis_angle_matrix(self.axis, position))
        return transform(self.axis * position)


@dataclass(frozen=True, eq=False)
class Waypoint:
    """A point that a tendon passes through. With no `link` it is fixed in the world, in the spawned base's frame."""

    link: str | None
    position: Array


@dataclass(frozen=True, eq=False)
class Wrap:
    """A sphere or a cylinder that a tendon goes around, on the side of `side` if it has one. `link` is a waypoint's."""

    link: str | None
    geom: Geom
    side: Waypoint | None


@dataclass(frozen=True)
class Pulley:
    """Starts a new branch of a tendon, whose length counts 1 / `divisor`."""

    divisor: float


@dataclass(frozen=True, eq=False)
class Tendon:
    """Its spring is slack from `rest[0]` to `rest[1]`.

    The length of a fixed tendon is the sum of coefficient * position. That of a spatial one is the length of its
    `path`, and its coefficients are its moment arms in the pose that the file draws.
    """

    name: str
    coefficients: dict[str, float]
    lower: float = -np.inf
    upper: float = np.inf
    stiffness: float = 0.0
    damping: float = 0.0
    rest: tuple[float, float] = (0.0, 0.0)
    path: tuple[Waypoint | Wrap | Pulley, ...] = ()

    @property
    def acts(self) -> bool:
        return bool(self.stiffness or self.damping or np.isfinite([self.lower, self.upper]).any())


@dataclass(frozen=True, eq=False)
class Loop:
    """Holds a frame on one link to a frame on another. `axis` is X, Y or Z of those frames."""

    path: str
    kind: Literal["revolute", "spherical", "fixed"]
    links: tuple[str, str]
    bodies: tuple[str, str]
    frames: tuple[Array, Array]
    axis: str = "X"

    def pins(self, spacing: float = 0.02) -> tuple[Array, Array]:
        """Points on each link that coincide when the loop is closed: one leaves a ball, two a hinge, three a weld."""
        along = "XYZ".index(self.axis)
        offsets = np.zeros((3, 4))
        offsets[:, 3], offsets[1, along], offsets[2, (along - 1) % 3] = 1, spacing, spacing
        count = {"spherical": 1, "revolute": 2, "fixed": 3}[self.kind]
        first, second = ((offsets[:count] @ frame.T)[:, :3] for frame in self.frames)
        return first, second


@dataclass(frozen=True, eq=False)
class RobotModel:
    """`links` and `joints` are in depth-first order: `joints[i]` carries `links[i + 1]`. Z is up.

    `filtered` are pairs of links that must not collide, and `filtered_colliders` pairs of colliders, by name, that
    must not though their links do. `overlapping` are those of `filtered` that are there only because they overlap at
    the start. `findings` disclose each repair, and whatever was read but is not simulated. `source` is text where it
    is a URL, and `files` are all the files that were read. `stated_mass` is the total before any repair. `floats`,
    `self_collisions` and `home` are what the file suggests for the robot JSON, which decides.
    """

    name: str
    source: Path | str
    links: tuple[Link, ...]
    joints: tuple[Joint, ...]
    root_pose: Array = field(default_factory=lambda: np.eye(4))
    loops: tuple[Loop, ...] = ()
    filtered: tuple[tuple[str, str], ...] = ()
    roots: tuple[str, ...] = ()
    tendons: tuple[Tendon, ...] = ()
    findings: tuple[Finding, ...] = ()
    files: tuple[Path, ...] = ()
    variants: dict[str, str] = field(default_factory=dict)
    stated_mass: float = 0.0
    floats: bool = False
    self_collisions: bool = True
    home: dict[str, float] = field(default_factory=dict)
    filtered_colliders: tuple[tuple[str, str], ...] = ()
    overlapping: tuple[tuple[str, str], ...] = ()

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(map(str, self.findings))

    @property
    def missing(self) -> tuple[str, ...]:
        """The warnings about files that do not exist."""
        return tuple(str(finding) for finding in self.findings if finding.code.startswith("missing_"))

    @cached_property
    def movable(self) -> tuple[Joint, ...]:
        return tuple(joint for joint in self.joints if joint.kind != "fixed")

    @property
    def num_colliders(self) -> int:
        return sum(len(link.colliders) for link in self.links)

    @cached_property
    def welded_to(self) -> dict[str, str]:
        """For each link, the first link of the rigid group that fixed joints make it part of."""
        heads = {self.links[0].name: self.links[0].name}
        for joint in self.joints:
            heads[joint.child] = heads[joint.parent] if joint.kind == "fixed" else joint.child
        return heads

    def merged_links(self) -> dict[str, Link]:
        """Each rigid group as one link, in the frame of its first."""
        merged, in_head = {self.links[0].name: self.links[0]}, {self.links[0].name: np.eye(4)}
        for joint, link in zip(self.joints, self.links[1:], strict=True):
            if joint.kind != "fixed":
                merged[link.name], in_head[link.name] = link, np.eye(4)
                continue
            pose = in_head[link.name] = in_head[joint.parent] @ joint.in_parent @ inverse(joint.in_child)
            head = merged[self.welded_to[link.name]]
            looks, colliders = (
                [replace(g, pose=pose @ g.pose) for g in geoms] for geoms in (link.looks, link.colliders)
            )
            inertial = head.inertial.joined(link.inertial.moved(pose))
            weighed = (head.weighed_mass + link.weighed_mass) / inertial.mass if inertial.mass else 1.0
            merged[head.name] = Link(
                head.name,
                inertial,
                (*head.looks, *looks),
                (*head.colliders, *colliders),
                gravity_compensation=round(1 - weighed, 9),
            )
        return merged

    def exempt_pairs(self) -> list[tuple[str, str]]:
        """Pairs that must not collide, which a solver would not leave out by itself.

        Those are the filtered ones, and jointed links at a fixed base or across a loop joint.
        """
        heads = self.welded_to
        members: dict[str, list[str]] = {head: [] for head in heads.values()}
        for link in self.links:
            members[heads[link.name]] += [link.name] * bool(link.colliders)
        base = self.links[0].name
        jointed = [(base, joint.child) for joint in self.movable if heads[joint.parent] == base]
        jointed += [loop.links for loop in self.loops]
        pairs = [(a, b) for first, second in jointed for a in members[heads[first]] for b in members[heads[second]]]
        return sorted({(min(pair), max(pair)) for pair in (*pairs, *self.filtered) if pair[0] != pair[1]})

    def partly_filtered(self) -> dict[tuple[str, str], list[tuple[Geom, Geom]]]:
        """For each two links that collide with only some of their colliders, the pairs of colliders that do."""
        apart = set(map(frozenset, self.filtered_colliders))
        owners = {geom.name: link for link in self.links for geom in link.colliders if geom.name}
        exempt, heads = set(self.exempt_pairs()) if apart else set(), self.welded_to
        jointed = {frozenset((heads[joint.parent], joint.child)) for joint in self.movable}
        found = {}
        for pair in self.filtered_colliders:
            if pair[0] in owners and pair[1] in owners:
                first, second = sorted((owners[name] for name in pair), key=lambda link: link.name)
                links, groups = (first.name, second.name), frozenset((heads[first.name], heads[second.name]))
                if links not in found and links not in exempt and len(groups) == 2 and groups not in jointed:
                    every = product(first.colliders, second.colliders)
                    found[links] = [(a, b) for a, b in every if frozenset((a.name, b.name)) not in apart]
        return found

    @cached_property
    def carrier(self) -> dict[str, Joint]:
        """For each link but the root, the joint that it hangs from."""
        return {joint.child: joint for joint in self.joints}

    @cached_property
    def virtual(self) -> frozenset[str]:
        return frozenset(link.name for link in self.links if link.is_virtual)

    def real_parent(self, joint: Joint) -> str:
        """The nearest link above a joint that is in the file."""
        while joint.parent in self.virtual:
            joint = self.carrier[joint.parent]
        return joint.parent

    @cached_property
    def in_loops(self) -> frozenset[str]:
        return frozenset(name for loop in self.loops for name in self.joints_around(loop))

    def joints_around(self, loop: Loop) -> list[str]:
        """The movable joints of the tree that a loop passes through."""
        carrier = self.carrier
        on_one_side: set[str] = set()
        for link in loop.links:
            while link in carrier:
                on_one_side ^= {carrier[link].name}
                link = carrier[link].parent
        return [joint.name for joint in self.movable if joint.name in on_one_side]
