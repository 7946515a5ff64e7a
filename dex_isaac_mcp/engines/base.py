"""What an engine must do. Poses, couplings, trials and recording are written once, above this."""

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

GRAVITY = 9.81
FLOOR = "the floor"  # Its name, beside those of links and props.
HARMLESS_OVERLAP = 5e-4  # Metres: no more than a resting contact has.
ABSURD_SPEED = 1e3  # No joint of a real robot comes near this, in rad/s or m/s.


@dataclass(frozen=True, eq=False)
class Setup:
    """All that is fixed at spawn. `model.root_pose` is where the root goes; `start` is by movable joint."""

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
    """One rigid body. One that is not `dynamic` stays at `pose`."""

    link: Link
    pose: Array
    dynamic: bool


@dataclass(frozen=True, eq=False)
class Contact:
    """`force` acts on the `first` body, in the world. An engine that knows only each link's total gives None."""

    first: int
    second: int | None
    force: Array
    position: Array | None


class Engine(Protocol):
    """Arrays by joint are in the order of `model.movable`. Bodies are the model's links, then the props.

    The floor is body -1. `warnings` say where what is simulated differs from the model's file. An engine that
    `forks` goes on working in a forked process. `spring_at` is when in a step, from 0 to 1, a drive's spring sees
    the position.
    """

    name: str
    device: str
    warnings: list[str]
    forks: bool
    spring_at: float

    def advance(self, targets: Array) -> Array:
        """Take one step for each row of position targets, and return the positions after each.

        Raises `DivergedError`, and leaves the state as it found it to be.
        """
        ...

    def joint_state(self) -> tuple[Array, Array]:
        """Positions and speeds."""
        ...

    def body_poses(self) -> Array:
        """(bodies, 4, 4), in the world."""
        ...

    def set_gains(self, gains: Gains) -> None: ...

    def push_props(self, acceleration: Array) -> None:
        """Give every moving prop this acceleration besides gravity's, until told otherwise."""
        ...

    def respawn(self) -> None:
        """Put the robot back as it was at spawn, at rest. Props stay, unless their state has diverged."""
        ...

    def snapshot(self) -> object:
        """All that decides the next step, except for gains and a push.

        It fits any engine of this kind that has the same joints, the same kind of base and the same moving props.
        """
        ...

    def restore(self, snapshot: object) -> None: ...

    def set_props(self, props: Sequence[Prop]) -> None:
        """Make these the props. The robot, and props that were there, keep their state. All or nothing."""
        ...

    def contacts(self) -> list[Contact]:
        """Those of the step that was just taken."""
        ...

    def overlaps(self) -> dict[tuple[int, int], float]:
        """How deep pairs of bodies are in each other, where the engine can tell."""
        ...

    def scene(self) -> RenderScene: ...

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> tuple[Array, str]:
        """An RGB picture, and the name of the renderer that drew it."""
        ...


def render_scene_of(setup: Setup, props: Sequence[Prop]) -> RenderScene:
    links = [*setup.model.links, *(prop.link for prop in props)]
    bones = skeleton(setup.model)
    looks = [link.looks or bones.get(link.name, ()) for link in links]
    meshes = [(body, geom.triangles(), geom.color) for body, geoms in enumerate(looks) for geom in geoms]
    parts = (
        Part(body, mesh.vertices.astype("f4"), mesh.faces, color) for body, mesh, color in meshes if len(mesh.faces)
    )
    return RenderScene(tuple(parts), setup.ground)


def diverged(how: str) -> DivergedError:
    advice = "sim_reset recovers. Then lower the stiffness or the effort, raise the damping, or clear what overlaps."
    return DivergedError(f"physics diverged: {how}", advice)


def check_joint_speeds(setup: Setup, before: Array, positions: Array) -> None:
    """Solvers object only to NaN or to 1e10, long after their numbers have stopped meaning anything."""
    with np.errstate(all="ignore"):
        speeds = np.abs(np.diff(positions, axis=0, prepend=[before])) / setup.dt
    if not (sane := speeds < ABSURD_SPEED).all():
        step, index = np.argwhere(~sane)[0]
        joint = setup.model.movable[index]
        raise diverged(f"{joint.name} reached {speeds[step, index]:.3g} {joint.unit}/s")


def gain_arrays(gains: Gains) -> list[Array]:
    """Stiffness, damping, effort and velocity, each by movable joint."""
    return [np.array(list(getattr(gains, name).values())) for name in GAIN_NAMES]
