"""The tools that add objects beside the robot, and report what touches what."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Color, Quat, Vec3, arg, out

Shape = Literal["cuboid", "sphere", "cylinder", "capsule", "cone", "usd"]

_LENGTH = {"low": 1e-4, "high": 1000}


@frozen
class PropPose:
    name: str = out("The prop's name.")
    path: str = out("Its name in the form of a prim path: /World/Props/NAME.")
    pos: list[float | None] = out("Its position in the world frame, in m.")
    rot: list[float | None] = out("Its orientation in the world frame, as a quaternion w, x, y, z.")


@frozen
class SpawnedProp(PropPose):
    shape: Shape
    static: bool
    kinematic: bool
    warnings: list[str] | None = out("What the prop overlaps, and any problems with its USD file.", optional=True)


@frozen
class SpawnObject(Command, tool="sim_spawn_object", result=SpawnedProp, effect="write"):
    """Add a prop: a rigid object such as a table, an obstacle or something to grasp. It falls and can be pushed, unless
    it is `static` or `kinematic`. Z is up, and a cylinder, capsule or cone stands along its own z axis. Give only the
    size arguments that belong to the `shape`. Returns the prop's pose, and on mujoco and physx warns if it overlaps
    something.
    """

    name: str = arg("A name that no other prop has, made of letters, digits, _ and -.", most=64, pattern=r"\w[\w-]*")
    shape: Shape = arg("The prop's shape. `usd` reads it from the file that the `usd` argument names.", "cuboid")
    pos: Vec3 = arg(
        "The position of the shape's centre, or of a USD file's origin, in the world frame, in m.",
        (0.5, 0, 0.5),
        low=-limits.METRES,
        high=limits.METRES,
    )
    size: Vec3 | None = arg("A cuboid's full edge lengths [x, y, z], in m. If omitted, each is 0.05.", None, **_LENGTH)
    radius: float | None = arg(
        "The radius of a sphere, cylinder, capsule or cone, in m. If omitted, it is 0.025.", None, **_LENGTH
    )
    height: float | None = arg(
        "The height of a cylinder, a cone, or a capsule without its two caps, in m. If omitted, it is 0.1.",
        None,
        **_LENGTH,
    )
    mass: float = arg("The prop's mass, in kg.", 0.1, low=1e-6, high=1e6)
    static: bool = arg("Whether the prop is fixed in place, as a table or a wall is.", False)
    kinematic: bool = arg(
        "Whether the prop is a body that nothing can push. It stays in place as a static prop does, so set only one of "
        "the two.",
        False,
    )
    color: Color | None = arg(
        "The colour as [red, green, blue], each from 0 to 1. If omitted, a moving prop is orange, a fixed one is tan, "
        "and a USD file keeps its own colours.",
        None,
        low=0,
        high=1,
    )
    friction: float = arg("The friction coefficient of the prop's surface.", 0.8, low=0, high=100)
    rot: Quat = arg(
        "The orientation in the world frame, as a quaternion [w, x, y, z].", (1, 0, 0, 0), low=-1000, high=1000
    )
    usd: str | None = arg("For the shape `usd`, the USD file. All of it becomes one rigid body.", None, is_path=True)
    scale: float | Vec3 | None = arg(
        "For the shape `usd`, a scale factor: one number, or [x, y, z]. If omitted, it is 1.", None, **_LENGTH
    )


@frozen
class Objects:
    objects: list[PropPose] = out("Every prop, in the order in which they were added.")


@frozen
class ListObjects(Command, tool="sim_list_objects", result=Objects, effect="read"):
    """List every prop with its present position and orientation. Use it to see whether a prop fell, slid or was
    lifted.
    """


@frozen
class RemovedProp:
    removed: str = out("The name of the prop that was removed.")


@frozen
class RemoveObject(Command, tool="sim_remove_object", result=RemovedProp, effect="destroy"):
    """Remove one prop from the scene. The robot and the other props stay as they are."""

    name: str = arg("The name of the prop, from sim_list_objects.", most=64)


@frozen
class ContactReport:
    """Two bodies that press on each other."""

    links: list[str] = out("The two bodies: links, props or 'the floor'. Isaac on Kit names only the first.")
    force: list[float | None] = out("The total force on the first body, in the world frame, in N.")
    pos: list[float | None] | None = out(
        "The mean of the contact points, weighted by force, in the world frame, in m. Null on Kit."
    )


@frozen
class Contacts:
    contacts: list[ContactReport] = out("One entry for each pair of bodies, the strongest force first.")


@frozen
class GetContacts(Command, tool="sim_get_contacts", result=Contacts, effect="read"):
    """List the links and props that press on each other or on the floor now. Returns the force and the contact point
    of each pair. Use it to find what blocks a joint, or to check a grasp.
    """
