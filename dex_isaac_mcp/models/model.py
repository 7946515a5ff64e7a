"""The neutral robot model: a tree of links and joints, and the joints that close loops outside that tree.

All units are SI, and poses are 4x4 matrices.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from dex_isaac_mcp.config.findings import RobotFinding
from dex_isaac_mcp.config.joints import JointSpec
from dex_isaac_mcp.config.sensors import Sensor
from dex_isaac_mcp.errors import not_found
from dex_isaac_mcp.models.shapes import Geom, Inertial, Surface, solid_inertial
from dex_isaac_mcp.models.transforms import Array, axis_angle_matrix, inverse, transform


@dataclass(frozen=True, eq=False)
class Link:
    """A rigid body, with its mass and its shapes in its own frame.

    Attributes:
        is_virtual: Whether it is in no file, and only stands between the axes of a joint that has several.
        gravity_compensation: The share of its weight that a force at its centre of mass cancels.
        payload_on: If it stands for a payload, the name of the frame that carries it. Users cannot name such a link.
    """

    name: str
    inertial: Inertial = Inertial()
    visuals: tuple[Geom, ...] = ()
    colliders: tuple[Geom, ...] = ()
    is_virtual: bool = False
    gravity_compensation: float = 0.0
    payload_on: str = ""

    @property
    def weighed_mass(self) -> float:
        """The mass that gravity pulls on."""
        return self.inertial.mass * (1 - self.gravity_compensation)

    @property
    def looks(self) -> tuple[Geom, ...]:
        """The shapes to draw: the visuals, or the colliders if there are none."""
        return self.visuals or self.colliders


def cube(name: str, edge: float, mass: float, friction: float) -> Link:
    """Return a solid orange cube, with an edge in metres and a mass in kg."""
    box = Geom("box", (edge / 2,) * 3, color=(0.93, 0.5, 0.16), friction=friction)
    return Link(name, solid_inertial((box,), 1.0).with_mass(mass), colliders=(box,))


class Frame(NamedTuple):
    """A named place on a link that is no link itself, such as an MJCF site. `pose` is in the link's frame."""

    link: str
    pose: Array


class Mount(NamedTuple):
    """Marks the joint that places another robot of a scene. The robots' bases are not joined to each other.

    Attributes:
        floats: Whether that robot's base is free. If not, it is fixed to the world.
        self_collisions: Whether its links collide with each other.
    """

    floats: bool
    self_collisions: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Joint(JointSpec):
    """A joint with one axis or none, and its place in the tree.

    The child's pose is the parent's pose @ `in_parent` @ `motion(position)` @ inverse(`in_child`).

    Attributes:
        in_parent: The joint's frame in the parent link.
        in_child: The joint's frame in the child link.
        axis: A unit vector in the joint's frame.
        armature: The rotor inertia that it adds, in kg·m² or kg.
        spring: The stiffness of a spring that pulls the joint towards `spring_rest`.
        bias: A constant effort that its drive adds, in N·m or N.
        prim: For a USD file, the joint's prim path and the name of its drive there.
        mount: Set on a fixed joint that only says where another robot starts. Its name is that robot's prefix.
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
    mount: Mount | None = None

    def stepped_damping(self, dt: float) -> float:
        """Return the damping that makes the joint's own damper and spring implicit over a step of `dt` seconds.

        Evaluating them at the end of a step equals evaluating them at its start with this damping and
        `stepped_armature`.
        """
        return self.damping + dt * self.spring

    def stepped_armature(self, dt: float) -> float:
        """Return the armature that goes with `stepped_damping`."""
        return self.armature + dt * self.stepped_damping(dt)

    def motion(self, position: float) -> Array:
        """Return the transform by which the joint moves its child at this position."""
        if self.kind == "revolute":
            return transform(rotation=axis_angle_matrix(self.axis, position))
        return transform(self.axis * position)


@dataclass(frozen=True, eq=False)
class Waypoint:
    """A point that a tendon passes through, in the frame of `link`.

    With no `link`, it is fixed in the world, and is given in the frame of the base as it is spawned.
    """

    link: str | None
    position: Array


@dataclass(frozen=True, eq=False)
class Wrap:
    """A sphere or a cylinder that a tendon goes around, on the side of `side` if that is given.

    `link` means what it does for a `Waypoint`.
    """

    link: str | None
    geom: Geom
    side: Waypoint | None


@dataclass(frozen=True)
class Pulley:
    """Starts a new branch of a tendon, whose length is divided by `divisor`."""

    divisor: float


@dataclass(frozen=True, eq=False)
class Tendon:
    """A length that depends on several joints, and may have limits, a spring and a damper.

    Attributes:
        coefficients: The length of a fixed tendon is the sum of coefficient * position. For a spatial tendon, these are
            its moment arms in the pose of the file.
        rest: The spring is slack between these two lengths.
        path: The route of a spatial tendon, which gives its length. A fixed tendon has none.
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
        """Whether it can exert any force by itself, through a spring, a damper or a limit."""
        return bool(self.stiffness or self.damping or np.isfinite([self.lower, self.upper]).any())


@dataclass(frozen=True, eq=False)
class Loop:
    """A joint that closes a kinematic loop, by holding a frame on one link to a frame on another.

    Attributes:
        path: Its prim path in a USD file, or else its name.
        bodies: The prim paths of the two links in a USD file, or else their names.
        frames: The joint's frame in each of the two links.
        axis: X, Y or Z of those frames.
    """

    path: str
    kind: Literal["revolute", "spherical", "fixed"]
    links: tuple[str, str]
    bodies: tuple[str, str]
    frames: tuple[Array, Array]
    axis: str = "X"

    def pins(self, spacing: float = 0.02) -> tuple[Array, Array]:
        """Return points on each link that coincide when the loop is closed.

        One point makes a ball joint, two make a hinge, and three a weld. They are `spacing` metres apart.
        """
        along = "XYZ".index(self.axis)
        offsets = np.zeros((3, 4))
        offsets[:, 3] = 1
        offsets[1, along] = spacing
        offsets[2, (along - 1) % 3] = spacing
        count = {"spherical": 1, "revolute": 2, "fixed": 3}[self.kind]
        first, second = ((offsets[:count] @ frame.T)[:, :3] for frame in self.frames)
        return first, second


@dataclass(frozen=True, eq=False)
class RobotModel:
    """A whole robot, whatever format it was read from. Z is up.

    The model of a scene holds further robots after the first, each behind a joint that has a `mount`.

    Attributes:
        source: The model file, or text if it is a URL.
        links: In depth-first order, with the base first.
        joints: In the same order: `joints[i]` carries `links[i + 1]`.
        root_pose: The base's pose in the world.
        filtered: The pairs of links that must not collide.
        roots: The prim paths of a USD's articulation roots, or else the base's name.
        findings: Every repair, and whatever is in the file but is not simulated.
        files: All the files that were read.
        variants: The USD variants that were selected.
        stated_mass: The total mass before any link was given one, in kg.
        floats: Whether the file lets the base float. The robot JSON decides; this is only a suggestion for it.
        self_collisions: Whether the file lets links collide with each other, also as a suggestion.
        home: The file's own start pose, also as a suggestion.
        filtered_colliders: The pairs of colliders, by name, that must not collide although their links do.
        overlapping: Those pairs of `filtered` that are in it only because they overlap at the start.
        frames: The named frames that are not links.
        sensors: Those that the file or the robot JSON declares.
        edited_because: Why the file alone no longer describes this model, such as "it carries a payload".
        floor: The contact settings of the floor, if the file is an MJCF.
        actuator_order: The joints in the order of an MJCF's actuators, which is often that of the maker's SDK.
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
    findings: tuple[RobotFinding, ...] = ()
    files: tuple[Path, ...] = ()
    variants: dict[str, str] = field(default_factory=dict)
    stated_mass: float = 0.0
    floats: bool = False
    self_collisions: bool = True
    home: dict[str, float] = field(default_factory=dict)
    filtered_colliders: tuple[tuple[str, str], ...] = ()
    overlapping: tuple[tuple[str, str], ...] = ()
    frames: dict[str, Frame] = field(default_factory=dict)
    sensors: tuple[Sensor, ...] = ()
    edited_because: str = ""
    floor: Surface | None = None
    actuator_order: tuple[str, ...] = ()

    @cached_property
    def frame_names(self) -> dict[str, None]:
        """The names of the links and the other frames, as an ordered set."""
        links = [link.name for link in self.links if not (link.is_virtual or link.payload_on)]
        return dict.fromkeys([*links, *self.frames])

    @cached_property
    def link_index(self) -> dict[str, int]:
        """Each link's place in `links`, which is also its index in an engine."""
        return {link.name: index for index, link in enumerate(self.links)}

    def find_frame(self, name: str) -> Frame:
        """Look up a link or another named frame. Raises `NotFoundError`."""
        if name not in self.frame_names:
            raise not_found("link", name, self.frame_names, most=16)
        return self.frames.get(name) or Frame(name, np.eye(4))

    @cached_property
    def bases(self) -> tuple[str, ...]:
        """The base link of each robot."""
        return (self.links[0].name, *(joint.child for joint in self.joints if joint.mount))

    def subtree(self, link: str) -> set[str]:
        """Return a link and all the links that it carries."""
        carried = {link}
        for joint in self.joints:
            if joint.parent in carried and not joint.mount:
                carried.add(joint.child)
        return carried

    @property
    def warnings(self) -> tuple[str, ...]:
        """Each finding as text."""
        return tuple(map(str, self.findings))

    @property
    def missing(self) -> tuple[str, ...]:
        """The warnings about files that do not exist."""
        return tuple(str(finding) for finding in self.findings if finding.code.startswith("missing_"))

    @cached_property
    def movable(self) -> tuple[Joint, ...]:
        """The joints that are not fixed."""
        return tuple(joint for joint in self.joints if joint.kind != "fixed")

    @property
    def num_colliders(self) -> int:
        """The number of collision shapes."""
        return sum(len(link.colliders) for link in self.links)

    @cached_property
    def welded_to(self) -> dict[str, str]:
        """For each link, the first link of the rigid group that fixed joints make it part of."""
        heads = {self.links[0].name: self.links[0].name}
        for joint in self.joints:
            heads[joint.child] = heads[joint.parent] if joint.kind == "fixed" and not joint.mount else joint.child
        return heads

    def rigid_group(self, link: str) -> list[str]:
        """Return a link and all that fixed joints weld to it, in the model's order."""
        heads = self.welded_to
        return [name for name, head in heads.items() if head == heads[link]]

    def merged_links(self) -> dict[str, Link]:
        """Return each rigid group as one link, with the name and the frame of the group's first link."""
        base = self.links[0]
        merged = {base.name: base}
        in_head = {base.name: np.eye(4)}
        for joint, link in zip(self.joints, self.links[1:], strict=True):
            if joint.kind != "fixed" or joint.mount:
                merged[link.name] = link
                in_head[link.name] = np.eye(4)
                continue
            pose = in_head[joint.parent] @ joint.in_parent @ inverse(joint.in_child)
            in_head[link.name] = pose
            head = merged[self.welded_to[link.name]]
            visuals = [replace(geom, pose=pose @ geom.pose) for geom in link.looks]
            colliders = [replace(geom, pose=pose @ geom.pose) for geom in link.colliders]
            inertial = head.inertial.joined(link.inertial.moved(pose))
            weighed_share = (head.weighed_mass + link.weighed_mass) / inertial.mass if inertial.mass else 1.0
            merged[head.name] = Link(
                head.name,
                inertial,
                (*head.looks, *visuals),
                (*head.colliders, *colliders),
                gravity_compensation=round(1 - weighed_share, 9),
            )
        return merged

    def exempt_pairs(self) -> list[tuple[str, str]]:
        """Return the pairs of links that must not collide, and that a solver would not leave out by itself.

        These are the filtered pairs, and the links that are jointed to a fixed base or across a loop joint.
        """
        heads = self.welded_to
        members: dict[str, list[str]] = {head: [] for head in heads.values()}
        for link in self.links:
            if link.colliders:
                members[heads[link.name]].append(link.name)
        jointed = [(heads[joint.parent], joint.child) for joint in self.movable if heads[joint.parent] in self.bases]
        jointed += [loop.links for loop in self.loops]
        pairs = [pair for first, second in jointed for pair in product(members[heads[first]], members[heads[second]])]
        return sorted({(min(pair), max(pair)) for pair in (*pairs, *self.filtered) if pair[0] != pair[1]})

    def partly_filtered(self) -> dict[tuple[str, str], list[tuple[Geom, Geom]]]:
        """For each pair of links that collide with only some of their colliders, return the colliders that do."""
        if not self.filtered_colliders:
            return {}
        filtered = set(map(frozenset, self.filtered_colliders))
        owners = {geom.name: link for link in self.links for geom in link.colliders if geom.name}
        exempt = set(self.exempt_pairs())
        heads = self.welded_to
        jointed = {frozenset((heads[joint.parent], joint.child)) for joint in self.movable}
        colliding = {}
        for pair in self.filtered_colliders:
            if pair[0] not in owners or pair[1] not in owners:
                continue
            first, second = sorted((owners[name] for name in pair), key=lambda link: link.name)
            links = first.name, second.name
            groups = frozenset((heads[first.name], heads[second.name]))
            if links not in colliding and links not in exempt and len(groups) == 2 and groups not in jointed:
                candidates = product(first.colliders, second.colliders)
                colliding[links] = [(a, b) for a, b in candidates if frozenset((a.name, b.name)) not in filtered]
        return colliding

    @cached_property
    def carrier(self) -> dict[str, Joint]:
        """For each link but the root, the joint that it hangs from."""
        return {joint.child: joint for joint in self.joints}

    @cached_property
    def virtual(self) -> frozenset[str]:
        """The names of the virtual links."""
        return frozenset(link.name for link in self.links if link.is_virtual)

    def real_parent(self, joint: Joint) -> str:
        """Return the nearest link above a joint that is not virtual."""
        while joint.parent in self.virtual:
            joint = self.carrier[joint.parent]
        return joint.parent

    @cached_property
    def in_loops(self) -> frozenset[str]:
        """The names of the movable joints that any loop passes through."""
        return frozenset(name for loop in self.loops for name in self.joints_around(loop))

    def joints_around(self, loop: Loop) -> list[str]:
        """Return the movable joints of the tree that a loop passes through."""
        carrier = self.carrier
        on_one_side: set[str] = set()
        for link in loop.links:
            while link in carrier:
                on_one_side ^= {carrier[link].name}
                link = carrier[link].parent
        return [joint.name for joint in self.movable if joint.name in on_one_side]
