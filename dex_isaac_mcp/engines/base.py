"""What an engine must do. Poses, couplings, trials and recording are written once, above this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.scene import Backdrop, Part, Scene
from dex_isaac_mcp.models.model import Link, RobotModel
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.robot.config import Solver
from dex_isaac_mcp.robot.gains import Gains

GRAVITY = 9.81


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


class Engine(Protocol):
    """Arrays by joint are in the order of `model.movable`. Bodies are the model's links, then the props."""

    name: str
    device: str
    warnings: list[str]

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

    def respawn(self) -> None:
        """Put the robot back as it was at spawn, at rest. Props stay, unless their state has diverged."""
        ...

    def snapshot(self) -> object:
        """All that decides the next step, except for gains. It holds until the props change."""
        ...

    def restore(self, snapshot: object) -> None: ...

    def set_props(self, props: Sequence[Prop]) -> None:
        """Make these the props. The robot, and props that were there, keep their state. All or nothing."""
        ...

    def scene(self) -> Scene: ...

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> tuple[Array, str]:
        """An RGB picture, and the name of the renderer that drew it."""
        ...


def parts_of(link: Link, body: int) -> list[Part]:
    meshes = [(geom.triangles(), geom.color) for geom in link.looks]
    return [Part(body, mesh.vertices.astype("f4"), mesh.faces, color) for mesh, color in meshes if len(mesh.faces)]
