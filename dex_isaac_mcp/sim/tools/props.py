"""Objects beside the robot, and what touches what."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Color, Quat, Vec3, arg, out

Shape = Literal["cuboid", "sphere", "cylinder", "capsule", "cone", "usd"]

_LENGTH = {"low": 1e-4, "high": 1000}


@frozen
class PropPose:
    name: str
    path: str
    pos: list[float | None]
    rot: list[float | None]


@frozen
class Spawned(PropPose):
    shape: Shape
    static: bool
    kinematic: bool
    warnings: list[str] | None = out(optional=True)


@frozen
class SpawnObject(Command, tool="sim_spawn_object", result=Spawned, effect="write"):
    """Add a prop. Metres; z is up, and is the axis of a round shape."""

    name: str = arg("Letters, digits, _ and -.", most=64, pattern=r"\w[\w-]*")
    shape: Shape = arg("Its kind.", "cuboid")
    pos: Vec3 = arg("Centre.", (0.5, 0, 0.5), low=-limits.METRES, high=limits.METRES)
    size: Vec3 | None = arg("Cuboid's full edges (0.05).", None, **_LENGTH)
    radius: float | None = arg("Round shapes (0.025).", None, **_LENGTH)
    height: float | None = arg("Without a capsule's caps (0.1).", None, **_LENGTH)
    mass: float = arg("kg.", 0.1, low=1e-6, high=1e6)
    static: bool = arg("Fixed, as a table.", False)
    kinematic: bool = arg("A body that nothing can push.", False)
    color: Color | None = arg("RGB.", None, low=0, high=1)
    friction: float = arg("Coefficient.", 0.8, low=0, high=100)
    rot: Quat = arg("Quaternion w,x,y,z.", (1, 0, 0, 0), low=-1000, high=1000)
    usd: str | None = arg("File, for shape usd.", None, is_path=True)
    scale: float | Vec3 | None = arg("For shape usd.", None, **_LENGTH)


@frozen
class Objects:
    objects: list[PropPose]


@frozen
class ListObjects(Command, tool="sim_list_objects", result=Objects, effect="read"):
    """Every prop, and where it is now."""


@frozen
class Removed:
    removed: str


@frozen
class RemoveObject(Command, tool="sim_remove_object", result=Removed, effect="destroy"):
    """Remove a prop."""

    name: str = arg("From sim_list_objects.", most=64)


@frozen
class Touching:
    links: list[str] = out("Links, props or 'the floor'. Kit names only the first.")
    force: list[float | None] = out("On the first, in N, in the world.")
    pos: list[float | None] | None = out("The contact points' mean, weighted by force.")


@frozen
class Contacts:
    contacts: list[Touching] = out("The strongest first.")


@frozen
class GetContacts(Command, tool="sim_get_contacts", result=Contacts, effect="read"):
    """Which links, props and floor press on each other now, where, and how hard."""
