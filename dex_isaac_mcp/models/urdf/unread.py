"""Reports whatever a URDF holds beyond what is read, unless it has no effect on the physics."""

from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from dex_isaac_mcp.config.findings import RobotFinding, not_read, not_simulated
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.xml_files import local_name

# By tag: the attributes, and the tags inside it, that are read.
_READ = {
    "robot": "link joint transmission gazebo mujoco",
    "link": "inertial collision",
    "inertial": "origin mass inertia",
    "origin": "xyz rpy quat_xyzw",
    "mass": "value",
    "inertia": "ixx ixy ixz iyy iyz izz",
    "collision": "origin geometry",
    "geometry": "box sphere cylinder capsule mesh",
    "box": "size",
    "sphere": "radius",
    "cylinder": "radius length",
    "capsule": "radius length",
    "mesh": "filename scale",
    "joint": "origin parent child axis limit dynamics mimic",
    "parent": "link",
    "child": "link",
    "axis": "xyz",
    "limit": "lower upper effort velocity",
    "dynamics": "damping friction",
    "mimic": "joint multiplier offset",
    "transmission": "joint actuator mechanicalReduction",
    "actuator": "mechanicalReduction motorInertia gear_ratio rotor_inertia",
    "gear_ratio": "value",
    "rotor_inertia": "value",
    "gazebo": "reference",
    "mujoco": "compiler",
    "compiler": "meshdir assetdir strippath",
}
_IRRELEVANT = {
    *("name", "type", "version", "visual", "material", "verbose", "sensor", "calibration", "hardwareInterface"),
    *("ros2_control", "schemaLocation", "noNamespaceSchemaLocation", "discardvisual", "texturedir"),
}


def unread_parts(robot: Element) -> Iterator[RobotFinding]:
    """Yield warnings for whatever closes a loop or adds a spring, and one `not_read` finding for all the rest."""
    loop_joints = robot.findall("gazebo/joint") + [child for child in robot if local_name(child.tag) == "loop_joint"]
    if names := list(dict.fromkeys(joint.get("name", "unnamed") for joint in loop_joints)):
        fix = "Any loop that they close stays open. Use a <mimic> instead, or describe the robot in USD or MJCF."
        yield not_simulated(f"joints outside the URDF tree ({join_names(names, 4)})", names, fix)
    with_springs = [
        element.get("reference", "")
        for element in robot.iterfind("gazebo[@reference][springStiffness]")
        if element.findtext("springStiffness", "").strip(" \n\t0.")
    ]
    if with_springs:
        yield not_simulated(f"Gazebo's springStiffness on {join_names(with_springs, 4)}", with_springs)
    by_tag: dict[str, dict[str, None]] = defaultdict(dict)
    for tag, name in _unread(robot):
        by_tag[tag][name] = None
    if by_tag:
        yield not_read(f"<{tag}> ({join_names(names, 16)})" for tag, names in by_tag.items())


def _unread(element: Element) -> Iterator[tuple[str, str]]:
    """Yield each attribute and tag that is not read, as (the tag that holds it, its name)."""
    tag = local_name(element.tag)
    read = _READ.get(tag, "").split()
    for name in map(local_name, element.attrib):
        if name not in read and name not in _IRRELEVANT:
            yield tag, name
    for child in element:
        name = local_name(child.tag)
        # Another tool's tag is not URDF's tag of the same name.
        if name in read and (name == child.tag or tag in ("geometry", "actuator")):
            yield from _unread(child)
        elif name not in _IRRELEVANT:
            yield tag, name
