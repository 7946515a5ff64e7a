"""The tools that add objects beside the robot, and report what touches what."""

from dex_isaac_mcp.config.props import PropConfig, Shape
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out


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
class SpawnObject(Command, PropConfig, tool="sim_spawn_object", result=SpawnedProp, effect="write"):
    """Add a prop: a rigid object such as a table, an obstacle or something to grasp. It falls and can be pushed, unless
    it is `static` or `kinematic`. Z is up, and a cylinder, capsule or cone stands along its own z axis. Give only the
    size arguments that belong to the `shape`. Returns the prop's pose, and on mujoco and physx warns if it overlaps
    something.
    """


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
    removed: str = out("The name of what was removed.")


@frozen
class RemoveObject(Command, tool="sim_remove_object", result=RemovedProp, effect="destroy"):
    """Remove a prop, a sensor, or a robot that sim_add_robot added. The rest of the scene stays as it is."""

    name: str = arg("The name of the prop, the sensor or the robot.", most=300)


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
