"""The protocol of an adapter for one version of Isaac Lab, and the parts that both adapters share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Backdrop
from dex_isaac_mcp.models.transforms import Array

AT_REST = np.zeros(6)  # The `speed` of a body that does not move.


@dataclass(frozen=True, eq=False)
class BodyState:
    """A rigid body's state in the world frame.

    Attributes:
        pose: Its position in metres, followed by its orientation as a quaternion w, x, y, z.
        speed: The linear velocity of its centre of mass in m/s, followed by its angular velocity in rad/s.
    """

    pose: Array
    speed: Array


@dataclass(frozen=True)
class StagedProp:
    """A prop that has been written to a USD file.

    Attributes:
        name: A prim name that no other prop of this process has had.
        pose: Where it is spawned, in the form of `BodyState.pose`.
    """

    name: str
    file: Path
    pose: tuple[float, ...]
    dynamic: bool


@dataclass(frozen=True)
class StagedScene:
    """The USD files of the robot and the floor, and what an adapter must know to load them.

    Attributes:
        joints: The prim name of each movable joint, with a position well inside its limits. The arrays of `Lab` follow
            this order.
        links_under: The path, within the robot, of the prim that has all its bodies as children, if there is one.
        dt: The length of one physics step, in seconds.
    """

    robot: Path
    joints: dict[str, float]
    links_under: str | None
    floor: Path | None
    dt: float


class PrimContact(NamedTuple):
    """A `Contact` whose bodies are given as prim paths."""

    first: str
    second: str | None
    force: Array
    position: Array | None


class JointProperties(NamedTuple):
    """Arrays by joint, in SI units. The first four belong to the drive, and the rest to the joint itself."""

    stiffness: Array
    damping: Array
    effort: Array
    velocity: Array
    armature: Array
    friction: Array
    viscous_friction: Array


class Lab(Protocol):
    """What `IsaacEngine` needs of one version of Isaac Lab. Arrays are in the order of `StagedScene.joints`, in SI.

    Attributes:
        name: The version in words, for messages.
        device: Where physics runs.
        is_kit: Whether this is Kit with PhysX. If not, it is Newton.
    """

    name: str
    device: str
    is_kit: bool

    def build(self, world: StagedScene, props: Sequence[StagedProp]) -> None:
        """Load this scene with these props. Kit can load only one scene, and later calls change only its props."""
        ...

    def write_properties(self, joints: JointProperties) -> None:
        """Set the drives' gains and the joints' own properties."""
        ...

    def write_joints(self, positions: Array, speeds: Array) -> None:
        """Set the joints' positions and velocities."""
        ...

    def write_root(self, root: BodyState) -> None:
        """Set the state of a floating base."""
        ...

    def write_prop(self, prop: StagedProp, body: BodyState) -> None:
        """Set the state of a prop."""
        ...

    def step(self, targets: Array) -> None:
        """Take one physics step with these position targets."""
        ...

    def read_joints(self) -> tuple[Array, Array]:
        """Read the joints' positions and velocities."""
        ...

    def read_root(self) -> BodyState:
        """Read the state of the root link."""
        ...

    def read_prop(self, prop: StagedProp) -> BodyState:
        """Read the state of a dynamic prop."""
        ...

    def read_contacts(self) -> list[PrimContact]:
        """Read the contacts of the last step."""
        ...

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> Array | None:
        """Draw the scene as RGB, or give None to leave that to the rasteriser."""
        ...


def articulation_config(world: StagedScene, prim_path: str, report_contacts: bool = False) -> Any:
    """Make the robot's `ArticulationCfg`, which is the same in both versions.

    Its gains only make each joint a position drive. The real ones are written afterwards.
    """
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
    """Converts between our arrays and Isaac Lab's, which are float32 tensors of one row in its own order of joints."""

    def __init__(self, world: StagedScene, lab_names: Sequence[str], device: str) -> None:
        if sorted(lab_names) != sorted(world.joints):
            raise ValueError(f"Isaac Lab finds the joints {list(lab_names)}, but the file has {list(world.joints)}")
        self._from_lab = [list(lab_names).index(name) for name in world.joints]
        self._to_lab = np.argsort(self._from_lab)
        self._device = device

    def row(self, values: Array) -> Any:
        """Turn an array into a tensor of one row, without reordering it."""
        import torch

        return torch.tensor(np.asarray(values)[None], dtype=torch.float32, device=self._device)

    def write(self, values: Array) -> Any:
        """Turn an array in our order of joints into a tensor in Isaac Lab's."""
        return self.row(values[self._to_lab])

    def read(self, tensor: Any) -> Array:
        """Turn a tensor in Isaac Lab's order of joints into an array in ours."""
        return from_row(tensor)[self._from_lab]


def from_row(tensor: Any) -> Array:
    """Turn the first row of a tensor into an array."""
    return np.array(tensor[0].tolist(), float)
