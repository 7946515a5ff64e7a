"""Props and contacts."""

from dataclasses import replace

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.findings import Finding
from dex_isaac_mcp.engines.base import Prop
from dex_isaac_mcp.errors import BadArgumentError, LimitError
from dex_isaac_mcp.models.decomposition import decomposed
from dex_isaac_mcp.models.load import load_object
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.shapes import Geom, cone, solid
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
    Removed,
    RemoveObject,
    Spawned,
    SpawnObject,
)
from dex_isaac_mcp.sim.workbench import Workbench

_ROUND = ("radius", "height")
_TAKES = {
    "cuboid": ("size",),
    "sphere": ("radius",),
    "cylinder": _ROUND,
    "capsule": _ROUND,
    "cone": _ROUND,
    "usd": ("usd", "scale"),
}
_MOVING_COLOR, _FIXED_COLOR = (0.93, 0.5, 0.16), (0.72, 0.6, 0.45)


def spawn_object(command: SpawnObject, bench: Workbench, progress: Progress) -> Spawned:
    _check(command, bench)
    dynamic = not (command.static or command.kinematic)
    link, warnings = _body(command, bench)
    color = command.color or (None if command.shape == "usd" else _MOVING_COLOR if dynamic else _FIXED_COLOR)
    link = Link(
        command.name,
        solid(link.colliders, 1.0).with_mass(command.mass),
        tuple(replace(geom, color=color or geom.color) for geom in link.looks),
        tuple(replace(geom, friction=command.friction) for geom in link.colliders),
    )
    prop = Prop(link, transform(command.pos, from_quaternion(command.rot)), dynamic)
    bench.rig.set_props({**bench.rig.props, command.name: prop})
    bench.spawned[prop] = command
    if pairs := bench.rig.overlapping(last_prop=True):
        warnings.append(f"It overlaps, and the next step will push them apart: {pairs}.")
    pose = vars(_poses(bench)[-1])
    return Spawned(**pose, shape=command.shape, static=command.static, kinematic=command.kinematic, warnings=warnings)


def _check(command: SpawnObject, bench: Workbench) -> None:
    bench.rig.require_sane()
    if command.name in bench.rig.props:
        raise BadArgumentError(f"a prop is already named {command.name!r}", "Choose another name, or remove that one.")
    if len(bench.rig.props) >= limits.PROPS:
        raise LimitError(f"the limit of {limits.PROPS} props is reached", "Remove one with sim_remove_object.")
    if command.static and command.kinematic:
        raise BadArgumentError("a prop cannot be both static and kinematic", "Set one of them.")
    if np.linalg.norm(command.rot) < 1e-9:
        raise BadArgumentError("rot is zero, which is no rotation at all", "Upright is [1, 0, 0, 0].")
    takes = _TAKES[command.shape]
    for name in ("size", "radius", "height", "usd", "scale"):
        if getattr(command, name) is not None and name not in takes:
            hint = f"It takes {' and '.join(takes)}. Leave out {name}, or change `shape`."
            raise BadArgumentError(f"{name} means nothing for the shape {command.shape}", hint)
    if command.shape == "usd" and not command.usd:
        raise BadArgumentError("the shape usd needs a file", "Give its path as `usd`.")


def _body(command: SpawnObject, bench: Workbench) -> tuple[Link, list[str]]:
    radius, height = command.radius or 0.025, command.height or 0.1
    match command.shape:
        case "usd":
            x, y, z = np.broadcast_to(command.scale or 1.0, 3).tolist()
            link, warnings = load_object(bench.locate(command.usd or ""), (x, y, z))
            findings: list[Finding] = []
            if bench.rig.engine.name != "isaac":
                (link,) = decomposed([link], bench.settings.cache / "meshes", findings)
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
    bench.rig.require_sane()
    return Objects(_poses(bench))


def remove_object(command: RemoveObject, bench: Workbench, progress: Progress) -> Removed:
    bench.rig.prop(command.name)
    bench.rig.set_props({name: prop for name, prop in bench.rig.props.items() if name != command.name})
    return Removed(command.name)


def get_contacts(command: GetContacts, bench: Workbench, progress: Progress) -> Contacts:
    return Contacts(summed_contacts(bench.rig, progress))


def _poses(bench: Workbench) -> list[PropPose]:
    poses = bench.rig.engine.body_poses()[len(bench.rig.setup.model.links) :]
    return [
        PropPose(name, f"/World/Props/{name}", round_measurements(pose[:3, 3]), round_measurements(to_quaternion(pose)))
        for name, pose in zip(bench.rig.props, poses, strict=True)
    ]
