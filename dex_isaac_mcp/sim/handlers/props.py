"""The handlers of the tools that add, list and remove props, and report contacts."""

from dataclasses import replace

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.findings import RobotFinding
from dex_isaac_mcp.engines.base import Prop
from dex_isaac_mcp.errors import BadArgumentError, LimitError
from dex_isaac_mcp.models.decomposition import decompose_colliders
from dex_isaac_mcp.models.load import load_object
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.shapes import Geom, cone, solid_inertial
from dex_isaac_mcp.models.transforms import from_quaternion, to_quaternion, transform
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.stats import round_measurements
from dex_isaac_mcp.sim.contacts import summed_contacts
from dex_isaac_mcp.sim.tools.props import (
    Contacts,
    GetContacts,
    ListObjects,
    Objects,
    PropPose,
    RemovedProp,
    RemoveObject,
    SpawnedProp,
    SpawnObject,
)
from dex_isaac_mcp.sim.workbench import Workbench

_SHAPE_ARGUMENTS = {
    "cuboid": ("size",),
    "sphere": ("radius",),
    "cylinder": ("radius", "height"),
    "capsule": ("radius", "height"),
    "cone": ("radius", "height"),
    "usd": ("usd", "scale"),
}
_MOVING_COLOR = (0.93, 0.5, 0.16)
_FIXED_COLOR = (0.72, 0.6, 0.45)


def spawn_object(command: SpawnObject, bench: Workbench, progress: Progress) -> SpawnedProp:
    """Add a prop, and warn if it overlaps another body."""
    _check_spawn(command, bench)
    dynamic = not (command.static or command.kinematic)
    link, warnings = _make_link(command, bench)
    color = command.color
    if color is None and command.shape != "usd":  # A USD file has colours of its own.
        color = _MOVING_COLOR if dynamic else _FIXED_COLOR
    link = Link(
        command.name,
        solid_inertial(link.colliders, 1.0).with_mass(command.mass),
        tuple(replace(geom, color=color or geom.color) for geom in link.looks),
        tuple(replace(geom, friction=command.friction) for geom in link.colliders),
    )
    prop = Prop(link, transform(command.pos, from_quaternion(command.rot)), dynamic)
    bench.rig.set_props({**bench.rig.props, command.name: prop})
    bench.spawned[prop.link] = command
    if pairs := bench.rig.describe_overlaps(last_prop=True):
        warnings.append(f"The new prop overlaps other bodies, and the next step will push them apart: {pairs}.")
    pose = vars(_prop_poses(bench)[-1])
    return SpawnedProp(
        **pose, shape=command.shape, static=command.static, kinematic=command.kinematic, warnings=warnings
    )


def _check_spawn(command: SpawnObject, bench: Workbench) -> None:
    bench.rig.raise_if_diverged()
    if command.name in bench.rig.props:
        raise BadArgumentError(
            f"a prop is already named {command.name!r}",
            "Choose another name, or remove that prop with sim_remove_object.",
        )
    if len(bench.rig.props) >= limits.PROPS:
        raise LimitError(f"the limit of {limits.PROPS} props is reached", "Remove one with sim_remove_object.")
    if command.static and command.kinematic:
        raise BadArgumentError(
            "a prop cannot be both static and kinematic", "Set only one of them. Both keep the prop in place."
        )
    if np.linalg.norm(command.rot) < 1e-9:
        raise BadArgumentError("rot is zero, which is not a valid quaternion", "For no rotation, give [1, 0, 0, 0].")
    accepted = _SHAPE_ARGUMENTS[command.shape]
    for name in ("size", "radius", "height", "usd", "scale"):
        if getattr(command, name) is not None and name not in accepted:
            hint = f"That shape takes {' and '.join(accepted)}. Leave out {name}, or change `shape`."
            raise BadArgumentError(f"{name} does not apply to the shape {command.shape}", hint)
    if command.shape == "usd" and not command.usd:
        raise BadArgumentError("the shape usd needs a file", "Give its path as `usd`.")


def _make_link(command: SpawnObject, bench: Workbench) -> tuple[Link, list[str]]:
    """Make the prop's geometry, without its mass, colour or friction. Also gives the warnings about its file."""
    radius = command.radius or 0.025
    height = command.height or 0.1
    match command.shape:
        case "usd":
            x, y, z = np.broadcast_to(command.scale or 1.0, 3).tolist()
            link, warnings = load_object(bench.locate(command.usd or ""), (x, y, z))
            findings: list[RobotFinding] = []
            if bench.rig.engine.name != "isaac":
                (link,) = decompose_colliders([link], bench.settings.cache / "meshes", findings)
            return link, [*warnings, *map(str, findings)]
        case "cuboid":
            geom = Geom("box", tuple(edge / 2 for edge in command.size or (0.05,) * 3))
        case "sphere":
            geom = Geom("sphere", (radius,))
        case "cone":
            geom = Geom("mesh", mesh=cone(radius, height))
        case kind:
            geom = Geom(kind, (radius, height / 2))
    if not geom.is_solid:
        raise BadArgumentError("the cone is too thin to simulate", "Bring its radius and height closer together.")
    return Link(command.name, colliders=(geom,)), []


def list_objects(command: ListObjects, bench: Workbench, progress: Progress) -> Objects:
    """Report where each prop is now."""
    bench.rig.raise_if_diverged()
    return Objects(_prop_poses(bench))


def remove_object(command: RemoveObject, bench: Workbench, progress: Progress) -> RemovedProp:
    """Remove one prop, or one robot that was added."""
    if command.name not in bench.rig.props and command.name in (*bench.scene.contents.robots, bench.robot.name):
        bench.scene.remove_robot(command.name)
        return RemovedProp(command.name)
    bench.rig.prop(command.name)  # Raises if there is no such prop.
    bench.rig.set_props({name: prop for name, prop in bench.rig.props.items() if name != command.name})
    return RemovedProp(command.name)


def get_contacts(command: GetContacts, bench: Workbench, progress: Progress) -> Contacts:
    """Report which bodies press on each other."""
    return Contacts(summed_contacts(bench.rig, progress))


def _prop_poses(bench: Workbench) -> list[PropPose]:
    poses = bench.rig.engine.body_poses()[len(bench.rig.setup.model.links) :]
    return [
        PropPose(name, f"/World/Props/{name}", round_measurements(pose[:3, 3]), round_measurements(to_quaternion(pose)))
        for name, pose in zip(bench.rig.props, poses, strict=True)
    ]
