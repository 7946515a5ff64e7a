"""What the engine needs of one version of Isaac Lab."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Backdrop
from dex_isaac_mcp.models.transforms import Array

AT_REST = np.zeros(6)


@dataclass(frozen=True, eq=False)
class Body:
    """A position and a w, x, y, z quaternion; and the linear and angular speed of the centre of mass."""

    pose: Array
    speed: Array


@dataclass(frozen=True)
class StagedProp:
    """`name` is a prim name that no other prop of this process has had."""

    name: str
    file: Path
    pose: tuple[float, ...]
    dynamic: bool


@dataclass(frozen=True)
class World:
    """`joints` are prim names, each with a position well inside its limits. Arrays by joint follow that order.

    `links_under` is the path, inside the robot, of the prim that has all its bodies as children, if one does.
    """

    robot: Path
    joints: dict[str, float]
    links_under: str | None
    floor: Path | None
    dt: float


class Touch(NamedTuple):
    """A `Contact`, between prim paths."""

    first: str
    second: str | None
    force: Array
    position: Array | None


class JointProperties(NamedTuple):
    """By joint, in SI. The first four are the drive's, and the rest the joint's own."""

    stiffness: Array
    damping: Array
    effort: Array
    velocity: Array
    armature: Array
    friction: Array
    viscous_friction: Array


class Lab(Protocol):
    name: str
    device: str
    is_kit: bool

    def build(self, world: World, props: Sequence[StagedProp]) -> None:
        """Make this the scene. Kit can do that only once for a world, and after it only changes the props."""
        ...

    def write_properties(self, joints: JointProperties) -> None: ...

    def write_joints(self, positions: Array, speeds: Array) -> None: ...

    def write_root(self, root: Body) -> None: ...

    def write_prop(self, prop: StagedProp, body: Body) -> None: ...

    def step(self, targets: Array) -> None: ...

    def read_joints(self) -> tuple[Array, Array]: ...

    def read_root(self) -> Body: ...

    def read_prop(self, prop: StagedProp) -> Body: ...

    def read_contacts(self) -> list[Touch]: ...

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> Array | None:
        """None where the shared rasteriser is to draw."""
        ...


def articulation_config(world: World, prim_path: str, report_contacts: bool = False) -> Any:
    """The same in both versions. The gains here only make each joint a position drive; the real ones follow."""
    from isaaclab.actuators import ImplicitActuatorCfg
    from isaaclab.assets import ArticulationCfg
    from isaaclab.sim import UsdFileCfg

    return ArticulationCfg(
        prim_path=prim_path,
        spawn=UsdFileCfg(usd_path=str(world.robot), activate_contact_sensors=report_contacts),
        init_state=ArticulationCfg.InitialStateCfg(joint_pos=world.joints),
        actuators={"all": ImplicitActuatorCfg(joint_names_expr=[".*"], stiffness=1.0, damping=1.0)},
    )


class JointOrder:
    """Isaac Lab lists joints in an order of its own, as float32 rows of one environment."""

    def __init__(self, world: World, theirs: Sequence[str], device: str) -> None:
        if sorted(theirs) != sorted(world.joints):
            raise ValueError(f"it finds the joints {list(theirs)}, where the file has {list(world.joints)}")
        self._ours = [list(theirs).index(name) for name in world.joints]
        self._theirs, self._device = np.argsort(self._ours), device

    def row(self, values: Array) -> Any:
        import torch

        return torch.tensor(np.asarray(values)[None], dtype=torch.float32, device=self._device)

    def write(self, values: Array) -> Any:
        return self.row(values[self._theirs])

    def read(self, tensor: Any) -> Array:
        return from_row(tensor)[self._ours]


def from_row(tensor: Any) -> Array:
    return np.array(tensor[0].tolist(), float)
