"""The protocol of an adapter for one version of Isaac Lab, and the parts that both adapters share."""

from collections.abc import Mapping, Sequence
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
class StagedArticulation:
    """The USD file of one robot, and what an adapter must know to load it.

    Attributes:
        name: The name of the prim at which it is spawned.
        joints: The prim name of each movable joint, with a position well inside its limits.
        links_under: The path, within the robot, of the prim that has all its bodies as children, if there is one.
    """

    name: str
    file: Path
    joints: dict[str, float]
    links_under: str | None


@dataclass(frozen=True)
class StagedScene:
    """The robots and the floor.

    Attributes:
        robots: The arrays of `Lab` have the joints of the first, then those of the second, and so on.
        dt: The length of one physics step, in seconds.
    """

    robots: tuple[StagedArticulation, ...]
    floor: Path | None
    dt: float


class PrimContact(NamedTuple):
    """A `Contact` whose bodies are given as prim paths: of the collider if that is known, and else of its body."""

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
    """What `IsaacEngine` needs of one version of Isaac Lab. Arrays are by joint, over all the robots, in SI.

    A robot is given as its index in `StagedScene.robots`.

    Attributes:
        name: The version in words, for messages.
        device: Where physics runs.
        is_kit: Whether this is Kit with PhysX. If not, it is Newton.
    """

    name: str
    device: str
    is_kit: bool

    def build(self, world: StagedScene, props: Sequence[StagedProp]) -> None:
        """Load this scene with these props. Kit loads one scene, of one robot. Later calls change only its props."""
        ...

    def write_properties(self, joints: JointProperties) -> None:
        """Set the drives' gains and the joints' own properties."""
        ...

    def write_joints(self, positions: Array, speeds: Array) -> None:
        """Set the joints' positions and velocities."""
        ...

    def write_root(self, robot: int, root: BodyState) -> None:
        """Set the state of a floating base."""
        ...

    def write_prop(self, prop: StagedProp, body: BodyState) -> None:
        """Set the state of a prop."""
        ...

    def write_commands(self, velocities: Array, efforts: Array) -> None:
        """Set the velocity targets, and the efforts that act besides the drives', until the next call."""
        ...

    def push_links(self, robot: int, wrenches: Mapping[str, Array]) -> None:
        """Push on rigid bodies, by prim name, in the next step only.

        A wrench is a force at the body's centre of mass and a torque, both along the body's own axes.
        """
        ...

    def push_prop(self, prop: StagedProp, wrench: Array) -> None:
        """Push on a dynamic prop in the same way."""
        ...

    def step(self, targets: Array) -> None:
        """Take one physics step with these position targets."""
        ...

    def read_joints(self) -> tuple[Array, Array]:
        """Read the joints' positions and velocities."""
        ...

    def read_root(self, robot: int) -> BodyState:
        """Read the state of a floating base."""
        ...

    def read_root_centre(self, robot: int) -> Array:
        """Read where a floating base has its centre of mass, in its own frame, in metres."""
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


def articulation_config(robot: StagedArticulation, prim_path: str, report_contacts: bool = False) -> Any:
    """Make a robot's `ArticulationCfg`, which is the same in both versions.

    Its gains only make each joint a position drive. The real ones are written afterwards.
    """
    from isaaclab.actuators import ImplicitActuatorCfg
    from isaaclab.assets import ArticulationCfg
    from isaaclab.sim import UsdFileCfg

    return ArticulationCfg(
        prim_path=prim_path,
        spawn=UsdFileCfg(usd_path=str(robot.file), activate_contact_sensors=report_contacts),
        init_state=ArticulationCfg.InitialStateCfg(joint_pos=robot.joints),
        actuators={"all": ImplicitActuatorCfg(joint_names_expr=[".*"], stiffness=1.0, damping=1.0)},
    )


class JointOrder:
    """Converts between our arrays, which are for all robots, and Isaac Lab's for one robot.

    Those are float32 tensors of one row, in its own order of joints.
    """

    def __init__(self, world: StagedScene, robot: int, lab_names: Sequence[str], device: str) -> None:
        names = list(world.robots[robot].joints)
        if sorted(lab_names) != sorted(names):
            raise ValueError(f"Isaac Lab finds the joints {list(lab_names)}, but the file has {names}")
        first = sum(len(earlier.joints) for earlier in world.robots[:robot])
        self._from_lab = [list(lab_names).index(name) for name in names]
        self._to_lab = first + np.argsort(self._from_lab)
        self._device = device

    def write(self, values: Array) -> Any:
        """Turn an array for all robots into a tensor of this robot's joints, in Isaac Lab's order."""
        return to_row(values[self._to_lab], self._device)

    def read(self, tensor: Any) -> Array:
        """Turn a tensor in Isaac Lab's order into an array of this robot's joints, in ours."""
        return from_row(tensor)[self._from_lab]


def to_row(values: Array, device: str) -> Any:
    """Turn an array into a tensor of one row."""
    import torch

    return torch.tensor(np.asarray(values)[None], dtype=torch.float32, device=device)


def from_row(tensor: Any) -> Array:
    """Turn the first row of a tensor into an array."""
    return np.array(tensor[0].tolist(), float)


def wrench_rows(wrenches: Mapping[str, Array], bodies: Sequence[str], device: str) -> tuple[Any, Any]:
    """Turn wrenches by name into the forces and the torques on all these bodies, each a tensor of (1, bodies, 3)."""
    table = np.zeros((len(bodies), 6))
    for name, wrench in wrenches.items():
        table[bodies.index(name)] = wrench
    return to_row(table[:, :3].copy(), device), to_row(table[:, 3:].copy(), device)
