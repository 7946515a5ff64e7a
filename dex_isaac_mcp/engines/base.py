"""What an engine must do. Poses, couplings, trials and recording are written once, above this protocol.

All quantities are SI. The world frame has z up, and the floor is at z = 0. A pose is a 4x4 homogeneous transform.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np

from dex_isaac_mcp.config.gains import GAIN_NAMES, Gains
from dex_isaac_mcp.config.robot import Solver
from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Backdrop, Part, RenderScene
from dex_isaac_mcp.models.model import Link, Mount, RobotModel
from dex_isaac_mcp.models.skeleton import skeleton
from dex_isaac_mcp.models.transforms import Array

GRAVITY = 9.81  # m/s², along -z.
FLOOR = "the floor"  # The floor's name, where links and props are named.
HARMLESS_OVERLAP = 5e-4  # Metres. A resting contact overlaps by no more than this.
ABSURD_SPEED = 1e3  # No joint of a real robot comes near this, in rad/s or m/s.

Capability = Literal[
    "applied_efforts", "contact_pairs", "contact_friction", "joint_wrenches", "overlaps", "prop_forces"
]
"""What only some engines can do.

- `applied_efforts`: `Engine.drive_efforts` comes from the solver. Without it, they are computed from the drive's law.
  `scene.efforts` improves on that where there are `joint_wrenches`.
- `contact_pairs`: a `Contact` has its second body and its position.
- `contact_friction`: a contact's force includes friction. Without it, it is the normal force alone.
- `joint_wrenches`: the engine is also a `ReportsJointWrenches`.
- `overlaps`: `Engine.overlaps` finds them.
- `prop_forces`: `push_props` and `set_wrenches` work on props.
"""


class RobotSpan(NamedTuple):
    """One robot's share of a scene's model.

    Attributes:
        name: The name that it was added under. It is empty for the first robot.
        base: The name of its base link.
        links: The indices of its links in `model.links`. The first is the base.
        joints: The indices of its joints in `model.movable`.
        pose: Where its base starts, in the world frame.
        floats: Whether its base is free.
        self_collisions: Whether its links collide with each other.
    """

    name: str
    base: str
    links: range
    joints: range
    pose: Array
    floats: bool
    self_collisions: bool


@dataclass(frozen=True, eq=False)
class Setup:
    """All that is fixed when an engine is made. To change any of it, make a new engine.

    Attributes:
        model: The robots. Its `root_pose` is where the root link starts, in the world frame.
        start: Each movable joint's start position, in rad or m, in the order of `model.movable`.
        dt: The length of one physics step, in seconds.
        ground: Whether there is a floor.
        fix_root_link: Whether the first robot's base is fixed to the world. If not, it floats.
        solver: The solver's iterations, and which links collide with each other.
        device: Where physics runs: "cpu" or "cuda:N". None leaves the choice to the engine.
        renderer: What draws pictures on the embedded engines: "gl", "raster", or "auto" to choose between them.
        floor_friction: Replaces the floor's friction coefficient.
    """

    model: RobotModel
    start: Array
    dt: float
    ground: bool
    fix_root_link: bool
    solver: Solver
    device: str | None = None
    renderer: str = "auto"
    floor_friction: float | None = None

    @cached_property
    def robots(self) -> tuple[RobotSpan, ...]:
        """The robots in the model, in its order."""
        model = self.model
        placements = [("", model.root_pose, Mount(not self.fix_root_link, self.solver.self_collisions))]
        for joint in model.joints:
            if joint.mount:
                placements.append((joint.name.removesuffix("/"), model.root_pose @ joint.in_parent, joint.mount))
        robots = []
        links = joints = range(0)
        for base, (name, pose, mount) in zip(model.bases, placements, strict=True):
            own = model.subtree(base)
            links = range(links.stop, links.stop + len(own))
            joints = range(joints.stop, joints.stop + sum(joint.child in own for joint in model.movable))
            robots.append(RobotSpan(name, base, links, joints, pose, mount.floats, mount.self_collisions))
        return tuple(robots)

    def held_in_the_air(self) -> "Setup":
        """This setup with every base fixed where it starts, and no floor."""
        joints = [
            replace(joint, mount=joint.mount._replace(floats=False)) if joint.mount else joint
            for joint in self.model.joints
        ]
        return replace(self, model=replace(self.model, joints=tuple(joints)), fix_root_link=True, ground=False)

    def start_by_name(self) -> dict[str, float]:
        """Each movable joint's start position, in rad or m."""
        return dict(zip((joint.name for joint in self.model.movable), self.start.tolist(), strict=True))

    def with_friction(self, friction: float) -> "Setup":
        """This setup with one friction coefficient for the floor and every link, however an engine combines two."""
        links = [
            replace(link, colliders=tuple(replace(geom, friction=friction) for geom in link.colliders))
            for link in self.model.links
        ]
        return replace(self, model=replace(self.model, links=tuple(links)), floor_friction=friction)

    def with_stated_friction(self) -> "Setup":
        """For an engine that lacks an MJCF's soft contacts: their friction on the floor, if they are asked for.

        Each collider gets the coefficient that it has against the file's floor, and the floor gets the least of those.
        """
        floor = self.model.floor
        if not (floor and self.solver.soft_contacts) or self.floor_friction:
            return self
        links = [
            replace(link, colliders=tuple(replace(each, friction=each.friction_on(floor)) for each in link.colliders))
            for link in self.model.links
        ]
        frictions = [geom.friction for link in links for geom in link.colliders if geom.friction]
        return replace(self, model=replace(self.model, links=tuple(links)), floor_friction=min(frictions, default=None))

    def is_fixed(self, link: str) -> bool:
        """Whether a link is welded to the world."""
        return any(robot.base == self.model.welded_to[link] and not robot.floats for robot in self.robots)

    def robot_of(self, link: str) -> RobotSpan:
        """The robot that has this link."""
        return next(robot for robot in self.robots if self.model.link_index[link] in robot.links)

    def robot_named(self, name: str) -> RobotSpan:
        """Look up a robot of `robots`."""
        return next(robot for robot in self.robots if robot.name == name)


@dataclass(frozen=True, eq=False)
class Prop:
    """A rigid body beside the robot. Props are compared by identity.

    Attributes:
        link: Its name, mass and shapes.
        pose: Where it is spawned, in the world frame.
        dynamic: Whether physics moves it. If not, it stays at `pose`.
    """

    link: Link
    pose: Array
    dynamic: bool


@dataclass(frozen=True, eq=False)
class Contact:
    """One body pressing on another.

    Attributes:
        first: The index of the body that `force` acts on.
        second: The index of the other body. None from an engine that knows only each link's total force.
        force: In the world frame, in N.
        position: The contact point in the world frame, in metres. None from such an engine too.
    """

    first: int
    second: int | None
    force: Array
    position: Array | None


class FreeBody(NamedTuple):
    """The state of a floating base or a dynamic prop, in the world frame.

    Attributes:
        linear: The velocity of the origin of `pose`, which need not be the centre of mass, in m/s.
        angular: In rad/s.
    """

    pose: Array
    linear: Array = np.zeros(3)
    angular: Array = np.zeros(3)


@dataclass(frozen=True, eq=False)
class EngineState:
    """Where everything is, and how fast it moves. Unlike a snapshot, it means the same to every engine.

    Attributes:
        positions: By joint, in rad or m.
        velocities: By joint, in rad/s or m/s.
        bases: Each floating base, by the name of its link.
        props: Each dynamic prop.
    """

    positions: Array
    velocities: Array
    bases: Mapping[str, FreeBody]
    props: Mapping[Prop, FreeBody]


class Engine(Protocol):
    """A physics simulator with the robots of one model, and props. `Rig` is the way to drive one.

    An array "by joint" is in the order of `model.movable`, in rad for a revolute joint and in m for a prismatic one.
    Bodies are numbered: first the model's links, and then the props. The floor is body -1.

    Attributes:
        name: The name that users choose it by, such as "mujoco".
        device: Where its physics runs: "cpu" or "cuda:N".
        warnings: Sentences that say where what is simulated differs from the model's file.
        forks: Whether it goes on working in a forked process, so that trials can run in parallel.
        spring_at: When in a step a drive's spring reads the position, from 0 (the start) to 1 (the end). It is needed
            to work out a drive's effort from positions.
        capabilities: What it can do beyond what every engine must.
    """

    name: str
    device: str
    warnings: list[str]
    forks: bool
    spring_at: float
    capabilities: frozenset[Capability]

    def advance(self, targets: Array) -> Array:
        """Take one step for each row of position targets, and return the positions after each. Both are (steps,
        joints).

        If physics blows up, this raises `DivergedError`, and leaves the broken state in place.
        """
        ...

    def joint_state(self) -> tuple[Array, Array]:
        """The positions (rad or m) and the velocities (rad/s or m/s), each by joint."""
        ...

    def body_poses(self) -> Array:
        """The pose of each link and prop in the world frame: (bodies, 4, 4), in metres."""
        ...

    def set_gains(self, gains: Gains) -> None:
        """Set every drive's stiffness, damping, effort limit and velocity limit. Call it before the first step."""
        ...

    def set_commands(self, velocities: Array, efforts: Array) -> None:
        """Set each drive's velocity target and feed-forward effort, by joint, until the next call. Both start at 0.

        A drive's effort is stiffness * (target - position) + damping * (velocity target - velocity) + feed-forward,
        within its effort limit. With no stiffness it is a velocity drive, and with no damping either, a motor.
        """
        ...

    def set_wrenches(self, wrenches: Mapping[int, Array]) -> None:
        """Push on these bodies, and on no others, in every step until the next call.

        Args:
            wrenches: By body index, a force (N) and a torque (N·m) as six numbers, in the world frame. The force acts
                at that body's own centre of mass.
        """
        ...

    def drive_efforts(self) -> Array:
        """The effort that each drive applied in the step that was just taken, by joint, in N·m or N."""
        ...

    def read_state(self) -> EngineState:
        """The state of every joint, floating base and dynamic prop."""
        ...

    def write_state(self, state: EngineState) -> None:
        """Set the state, without a step. A base or a prop that `state` leaves out stays as it is."""
        ...

    def push_props(self, acceleration: Array) -> None:
        """Give every dynamic prop this acceleration on top of gravity, until the next call: world frame, in m/s²."""
        ...

    def respawn(self) -> None:
        """Put the robots back as they started, at rest. Props stay where they are, unless their state has diverged."""
        ...

    def snapshot(self) -> object:
        """Capture all that decides the next step, except for the gains, the commands and what pushes on bodies.

        A snapshot fits any engine of this kind that has the same joints, the same kind of base and the same dynamic
        props.
        """
        ...

    def restore(self, snapshot: object) -> None:
        """Return to a state that `snapshot` captured."""
        ...

    def set_props(self, props: Sequence[Prop]) -> None:
        """Make these the only props. The robot and the remaining props keep their state. A failure changes nothing."""
        ...

    def contacts(self) -> list[Contact]:
        """The contacts of the step that was just taken. A pair of bodies can have several."""
        ...

    def overlaps(self, body: int | None = None) -> dict[tuple[int, int], float]:
        """How deep pairs of bodies overlap now, in metres, the lower index first. Empty if the engine cannot tell.

        Args:
            body: If given, only the pairs that it is in.
        """
        ...

    def scene(self) -> RenderScene:
        """The meshes to draw for the bodies. It is the same object until the props change."""
        ...

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> tuple[Array, str]:
        """Draw the scene at (width, height). Gives the RGB bytes as (height, width, 3), and the renderer's name."""
        ...


class ReportsJointWrenches(Protocol):
    """An engine whose contacts lack friction offers this, so that a wrench sensor still feels a gripped object."""

    def joint_wrenches(self) -> Array:
        """What each movable joint passed from its parent to its child in the step that was just taken.

        It is (joints, 6): a force (N) and a torque (N·m) in the world frame, about the origin of the child link.
        """
        ...


def render_scene_of(setup: Setup, props: Sequence[Prop]) -> RenderScene:
    """Collect the meshes of the links and the props. A link that has no shapes is drawn as a stick figure."""
    links = [*setup.model.links, *(prop.link for prop in props)]
    bones = skeleton(setup.model, is_only_drawn=True)
    parts = []
    for body, link in enumerate(links):
        for geom in link.looks or bones.get(link.name, ()):
            mesh = geom.triangles()
            if len(mesh.faces):
                parts.append(Part(body, mesh.vertices.astype("f4"), mesh.faces, geom.color))
    return RenderScene(tuple(parts), setup.ground)


def divergence_error(how: str) -> DivergedError:
    """Make the error for a simulation that has blown up. `how` completes "physics diverged: "."""
    hint = (
        "Call sim_reset to recover. Then lower the stiffness or the effort limit, raise the damping, or move apart any "
        "bodies that overlap."
    )
    return DivergedError(f"physics diverged: {how}", hint)


def check_joint_speeds(setup: Setup, before: Array, positions: Array) -> None:
    """Raise `DivergedError` if a joint moved absurdly fast in any step.

    Solvers object only to NaN or to 1e10, long after their numbers have stopped meaning anything.

    Args:
        before: The positions by joint before the first step.
        positions: (steps, joints). The positions after each step.
    """
    with np.errstate(all="ignore"):
        speeds = np.abs(positions - np.concatenate([before[None], positions[:-1]])) / setup.dt
    is_sane = speeds < ABSURD_SPEED  # False for NaN too.
    if not is_sane.all():
        step, index = np.argwhere(~is_sane)[0]
        joint = setup.model.movable[index]
        raise divergence_error(f"{joint.name} reached {speeds[step, index]:.3g} {joint.unit}/s")


def gain_arrays(gains: Gains) -> list[Array]:
    """Give the stiffness, the damping, the effort limit and the velocity limit, each as an array by joint."""
    return [np.array(list(getattr(gains, name).values())) for name in GAIN_NAMES]
