"""What an engine must do. Poses, couplings, trials and recording are written once, above this protocol.

All quantities are SI. The world frame has z up, and the floor is at z = 0. A pose is a 4x4 homogeneous transform.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dex_isaac_mcp.config.gains import GAIN_NAMES, Gains
from dex_isaac_mcp.config.robot import Solver
from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Backdrop, Part, RenderScene
from dex_isaac_mcp.models.model import Link, RobotModel
from dex_isaac_mcp.models.skeleton import skeleton
from dex_isaac_mcp.models.transforms import Array

GRAVITY = 9.81  # m/s², along -z.
FLOOR = "the floor"  # The floor's name, where links and props are named.
HARMLESS_OVERLAP = 5e-4  # Metres. A resting contact overlaps by no more than this.
ABSURD_SPEED = 1e3  # No joint of a real robot comes near this, in rad/s or m/s.


@dataclass(frozen=True, eq=False)
class Setup:
    """All that is fixed when an engine is made. To change any of it, make a new engine.

    Attributes:
        model: The robot. Its `root_pose` is where the root link starts, in the world frame.
        start: Each movable joint's start position, in rad or m, in the order of `model.movable`.
        dt: The length of one physics step, in seconds.
        ground: Whether there is a floor.
        fix_root_link: Whether the root link is fixed to the world. If not, the base floats.
        solver: The solver's iterations, and which links collide with each other.
        device: Where physics runs: "cpu" or "cuda:N". None leaves the choice to the engine.
        renderer: What draws pictures on the embedded engines: "gl", "raster", or "auto" to choose between them.
    """

    model: RobotModel
    start: Array
    dt: float
    ground: bool
    fix_root_link: bool
    solver: Solver
    device: str | None = None
    renderer: str = "auto"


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


class Engine(Protocol):
    """A physics simulator with one robot and its props. `Rig` is the way to drive one.

    An array "by joint" is in the order of `model.movable`, in rad for a revolute joint and in m for a prismatic one.
    Bodies are numbered: first the model's links, and then the props. The floor is body -1.

    Attributes:
        name: The name that users choose it by, such as "mujoco".
        device: Where its physics runs: "cpu" or "cuda:N".
        warnings: Sentences that say where what is simulated differs from the model's file.
        forks: Whether it goes on working in a forked process, so that trials can run in parallel.
        spring_at: When in a step a drive's spring reads the position, from 0 (the start) to 1 (the end). It is needed
            to work out a drive's effort from positions.
    """

    name: str
    device: str
    warnings: list[str]
    forks: bool
    spring_at: float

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

    def push_props(self, acceleration: Array) -> None:
        """Give every dynamic prop this acceleration on top of gravity, until the next call: world frame, in m/s²."""
        ...

    def respawn(self) -> None:
        """Put the robot back as it started, at rest. Props stay where they are, unless their state has diverged."""
        ...

    def snapshot(self) -> object:
        """Capture all that decides the next step, except for the gains and `push_props`.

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

    def overlaps(self) -> dict[tuple[int, int], float]:
        """How deep pairs of bodies overlap now, in metres, the lower index first. Empty if the engine cannot tell."""
        ...

    def scene(self) -> RenderScene:
        """The meshes to draw for the bodies. It is the same object until the props change."""
        ...

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> tuple[Array, str]:
        """Draw the scene at (width, height). Gives the RGB bytes as (height, width, 3), and the renderer's name."""
        ...


def render_scene_of(setup: Setup, props: Sequence[Prop]) -> RenderScene:
    """Collect the meshes of the links and the props. A link that has no shapes is drawn as a stick figure."""
    links = [*setup.model.links, *(prop.link for prop in props)]
    bones = skeleton(setup.model)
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
        speeds = np.abs(np.diff(positions, axis=0, prepend=[before])) / setup.dt
    is_sane = speeds < ABSURD_SPEED  # False for NaN too.
    if not is_sane.all():
        step, index = np.argwhere(~is_sane)[0]
        joint = setup.model.movable[index]
        raise divergence_error(f"{joint.name} reached {speeds[step, index]:.3g} {joint.unit}/s")


def gain_arrays(gains: Gains) -> list[Array]:
    """Give the stiffness, the damping, the effort limit and the velocity limit, each as an array by joint."""
    return [np.array(list(getattr(gains, name).values())) for name in GAIN_NAMES]
