"""Reads sensors. They are ideal, with no noise, bias or delay, and are written once for all engines."""

from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from dex_isaac_mcp.config.sensors import Sensor, SensorKind
from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError, join_names
from dex_isaac_mcp.models.model import Link, RobotModel, Waypoint, Wrap
from dex_isaac_mcp.models.rays import ray_distances
from dex_isaac_mcp.models.shapes import Mesh
from dex_isaac_mcp.models.transforms import Array, apply, checked_rotation, inverse, to_quaternion, transform
from dex_isaac_mcp.scene.bodies import Place, find_place
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.step import UP, Step

FORCE_KINDS = ("imu", "wrench", "contact")
"""The kinds whose reading depends on forces, which exist only in a step."""

_DEFAULT_RAYS = 32
DEFAULT_RANGE = 10.0  # Metres.


@dataclass(frozen=True, eq=False)
class Reading:
    """What a sensor reads. `reading["acc"]` is short for `reading.values["acc"]`.

    Attributes:
        values: An imu has `acc` (m/s²) and `gyro` (rad/s), and a wrench sensor `force` (N) and `torque` (N·m), in their
            own frames. A contact sensor has `force` in the world frame. Rays have `distances` (m), infinite where they
            meet nothing. A camera has its `pos` and `rot` in the world frame.
        touching: The names of what a contact sensor's links touch.
        warning: Why the values are not the whole truth, if they are not.
    """

    values: dict[str, Array]
    touching: list[str] = field(default_factory=list)
    warning: str = ""

    def __getitem__(self, quantity: str) -> Array:
        return self.values[quantity]


def sensor_place(rig: Rig, sensor: Sensor) -> Place:
    """Where a sensor is on its body."""
    body, in_body = find_place(rig, sensor.link)
    rotation = checked_rotation(sensor.rot, f"the rot of the sensor {sensor.name!r}")
    return Place(body, in_body @ transform(sensor.pos, rotation))


def rigid_group(rig: Rig, body: int) -> set[int]:
    """A body, and the links that fixed joints join to it."""
    model = rig.setup.model
    if body >= len(model.links):
        return {body}
    return {model.link_index[name] for name in model.rigid_group(model.links[body].name)}


def check_sensor(rig: Rig, sensor: Sensor) -> None:
    """Raise an error if the sensor could not give a true reading where it is."""
    body = sensor_place(rig, sensor).body
    model = rig.setup.model
    is_on_prop = body >= len(model.links)
    if sensor.kind == "wrench" and is_on_prop:
        message = f"the wrench sensor {sensor.name!r} is on a prop, which no joint holds"
        raise BadArgumentError(message, "Put it on a link of a robot, or use a sensor of kind contact.")
    if sensor.kind == "wrench" and (bypasses := _bypasses(model, model.subtree(model.links[body].name))):
        message = f"the wrench sensor {sensor.name!r} shares its load with a closed loop or a tendon ({bypasses})"
        raise UnsupportedError(message, "Put it on a link that carries the whole of that linkage.")
    if sensor.kind == "contact" and is_on_prop and "contact_pairs" not in rig.engine.capabilities:
        raise UnsupportedError("this engine does not report the contacts of props", "Put the sensor on a robot's link.")
    if sensor.kind == "contact" and not _feeling_bodies(rig, body):
        message = f"the contact sensor {sensor.name!r} would feel nothing, because {sensor.link} has no colliders"
        raise BadArgumentError(message, "Put it on a link that has one. robot_check says if meshes are missing.")


def read_sensor(step: Step, sensor: Sensor) -> Reading:
    """Read a sensor that `check_sensor` accepts. Only for the `FORCE_KINDS` must the step have been taken."""
    return _READERS[sensor.kind](step, sensor, sensor_place(step.rig, sensor))


def _read_imu(step: Step, sensor: Sensor, place: Place) -> Reading:
    pose = step.start.pose(place)
    acceleration = step.acceleration(place.body, pose[:3, 3]) + UP
    return Reading({"acc": acceleration @ pose[:3, :3], "gyro": step.start.spin(place.body) @ pose[:3, :3]})


def _read_wrench(step: Step, sensor: Sensor, place: Place) -> Reading:
    model = step.rig.setup.model
    pose = step.start.pose(place)
    beyond = {model.link_index[name] for name in model.subtree(model.links[place.body].name)}
    if "contact_friction" in step.rig.engine.capabilities or not step.contacts_on(beyond):
        load, warning = step.load_of(beyond, pose[:3, 3]), ""
    else:
        load, summed = _load_from_joints(step, place.body, beyond, pose[:3, 3])
        warning = _no_friction_warning(step, sensor) if step.contacts_on(summed) else _transient_warning(step, sensor)
    force, torque = load.reshape(2, 3) @ pose[:3, :3]
    return Reading({"force": force, "torque": torque}, warning=warning)


def _load_from_joints(step: Step, body: int, beyond: set[int], about: Array) -> tuple[Array, set[int]]:
    """Give the load of `beyond` from the wrenches in the joints, which unlike the engine's contacts include friction.

    The sensor cuts a rigid group in two. The load is found from the balance of one side, which is also returned. That
    is the near side if a joint carries it, because a tool is far more often touched than a wrist.
    """
    model = step.rig.setup.model
    group = rigid_group(step.rig, body)
    carrier = next((i for i, joint in enumerate(model.movable) if model.link_index[joint.child] in group), None)
    side = group & beyond if carrier is None else group - beyond
    load = step.load_of(side, about)
    for index, joint in enumerate(model.movable):
        if model.link_index[joint.parent] in side:
            load += step.joint_load(index, about)
    return (load if carrier is None else step.joint_load(carrier, about) - load), side


def _read_contact(step: Step, sensor: Sensor, place: Place) -> Reading:
    contacts = step.contacts_on(_feeling_bodies(step.rig, place.body))
    names = step.rig.body_names()
    lacks_friction = contacts and "contact_friction" not in step.rig.engine.capabilities
    return Reading(
        {"force": sum((contact.force for contact in contacts), np.zeros(3))},
        list(dict.fromkeys(names[contact.second] for contact in contacts if contact.second is not None)),
        _no_friction_warning(step, sensor) if lacks_friction else "",
    )


def _read_rays(step: Step, sensor: Sensor, place: Place) -> Reading:
    bodies = step.start
    pose = bodies.pose(place)
    directions = ray_directions(sensor)
    reach = sensor.max_range or DEFAULT_RANGE
    distances = np.full(len(directions), np.inf)
    if step.rig.setup.ground and pose[2, 3] > 0:
        descents = -directions @ pose[2, :3]
        np.divide(pose[2, 3], descents, out=distances, where=descents > 0)
    own = rigid_group(step.rig, place.body)
    for body, in_sensor in enumerate(inverse(pose) @ bodies.poses):
        for mesh, middle, radius in () if body in own else _surfaces(bodies.links[body]):
            centre = apply(in_sensor, middle)
            along = np.clip(directions @ centre, 0, reach)
            may_hit = np.linalg.norm(centre - along[:, None] * directions, axis=1) <= radius
            if may_hit.any():
                found = ray_distances(Mesh(apply(in_sensor, mesh.vertices), mesh.faces), directions[may_hit])
                distances[may_hit] = np.minimum(distances[may_hit], found)
    return Reading({"distances": np.where(distances <= reach, distances, np.inf)})


def _read_camera(step: Step, sensor: Sensor, place: Place) -> Reading:
    pose = step.start.pose(place)
    return Reading({"pos": pose[:3, 3], "rot": to_quaternion(pose)})


_READERS: dict[SensorKind, Callable[[Step, Sensor, Place], Reading]] = {
    "imu": _read_imu,
    "wrench": _read_wrench,
    "contact": _read_contact,
    "rays": _read_rays,
    "camera": _read_camera,
}


def _no_friction_warning(step: Step, sensor: Sensor) -> str:
    return f"The reading of {sensor.name} lacks friction: {step.rig.engine.name} reports only contacts' normal forces."


def _transient_warning(step: Step, sensor: Sensor) -> str:
    return (
        f"Something touches the links beyond {sensor.name}, so its reading comes from the joint forces of "
        f"{step.rig.engine.name}. Those are right at rest, but can be far off for some steps after a sudden change."
    )


def _bypasses(model: RobotModel, links: set[str]) -> str:
    """Name the loops and the tendons that join these links to the rest, or give "" if there are none."""
    ends: dict[str, list[str | None]] = {loop.path: list(loop.links) for loop in model.loops}
    for tendon in model.tendons:
        if tendon.acts:
            ends[tendon.name] = [step.link for step in tendon.path if isinstance(step, Waypoint | Wrap)]
    crossing = [name for name, touched in ends.items() if len({link in links for link in touched}) == 2]
    return join_names(crossing, 3) if crossing else ""


def _feeling_bodies(rig: Rig, body: int) -> set[int]:
    """The bodies whose contacts a sensor on this body feels.

    They are the link and those that are welded on beyond it. If those have no colliders, as a fingertip's frame may
    not, they are its whole rigid group.
    """
    model = rig.setup.model
    if body >= len(model.links):
        return {body}
    solid = {index for index in rigid_group(rig, body) if model.links[index].colliders}
    beyond = model.subtree(model.links[body].name)
    return {index for index in solid if model.links[index].name in beyond} or solid


def ray_directions(sensor: Sensor) -> Array:
    """Unit vectors in the sensor's frame. A fan is as in a ROS LaserScan: about z, with its middle along x."""
    if sensor.directions:
        directions = np.array(sensor.directions)
        return np.asarray(directions / np.linalg.norm(directions, axis=1, keepdims=True))
    count = sensor.count or _DEFAULT_RAYS
    fov = sensor.fov or 2 * np.pi
    is_full_circle = fov > 2 * np.pi - 1e-3  # Its last ray would then be its first again.
    angles = np.linspace(-fov / 2, fov / 2, count, endpoint=not is_full_circle) if count > 1 else np.zeros(1)
    return np.column_stack([np.cos(angles), np.sin(angles), np.zeros(count)])


_known_surfaces: WeakKeyDictionary[Link, list[tuple[Mesh, Array, float]]] = WeakKeyDictionary()


def _surfaces(link: Link) -> list[tuple[Mesh, Array, float]]:
    """What rays meet on a link: each mesh, with the centre and the radius of a sphere around it."""
    if link not in _known_surfaces:
        meshes = [geom.triangles() for geom in link.colliders or link.visuals]
        _known_surfaces[link] = [
            (mesh, mesh.vertices.mean(axis=0), float(np.linalg.norm(np.ptp(mesh.vertices, axis=0))))
            for mesh in meshes
            if len(mesh.faces)
        ]
    return _known_surfaces[link]
