"""The handlers of the tools that add, list and remove props, and report contacts."""

from dex_isaac_mcp.models.transforms import Array, to_quaternion
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.props import spawn_prop
from dex_isaac_mcp.scene.stats import round_measurements
from dex_isaac_mcp.sim.contacts import KnownContacts, summed_contacts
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


def spawn_object(command: SpawnObject, bench: Workbench, progress: Progress) -> SpawnedProp:
    """Add a prop, and warn if it overlaps another body."""
    warnings = spawn_prop(bench.scene, command, bench.locate, bench.settings.cache)
    prop = bench.rig.props[command.name]
    bench.spawned[prop.link] = command
    pose = vars(_prop_pose(command.name, prop.pose))
    return SpawnedProp(
        **pose, shape=command.shape, static=command.static, kinematic=command.kinematic, warnings=warnings
    )


def list_objects(command: ListObjects, bench: Workbench, progress: Progress) -> Objects:
    """Report where each prop is now."""
    bench.rig.raise_if_diverged()
    poses = bench.rig.engine.body_poses()[len(bench.rig.setup.model.links) :]
    return Objects([_prop_pose(name, pose) for name, pose in zip(bench.rig.props, poses, strict=True)])


def remove_object(command: RemoveObject, bench: Workbench, progress: Progress) -> RemovedProp:
    """Remove one prop, sensor or added robot."""
    bench.scene.remove(command.name)
    return RemovedProp(command.name)


def get_contacts(command: GetContacts, bench: Workbench, progress: Progress) -> Contacts:
    """Report which bodies press on each other."""
    contacts = summed_contacts(bench.rig, progress)
    bench.state_of(KnownContacts).remember(bench.rig, contacts)
    return Contacts(contacts)


def _prop_pose(name: str, pose: Array) -> PropPose:
    return PropPose(
        name, f"/World/Props/{name}", round_measurements(pose[:3, 3]), round_measurements(to_quaternion(pose))
    )
