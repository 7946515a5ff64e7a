"""Aims a measurement at one robot of a scene. The others hold their targets, and count as obstacles."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dex_isaac_mcp.scene.scene import FIRST, Scene


@contextmanager
def aimed_at(scene: Scene, robot: str | None, joints: Sequence[str] | str | None = None) -> Iterator[str]:
    """Within the block, the scene's rig drives only one robot. Gives that robot's key in `scene.contents.robots`.

    Args:
        robot: The name that a user gave. With none, it is the earliest robot that has one of `joints`.
        joints: The joints that a user chose, as names or patterns. With none, and no `robot`, it is the first robot.
    """
    name = scene.find_robot(robot) if robot or not joints else _robot_of(scene, joints)
    rig = scene.rig
    if len(rig.setup.robots) == 1:
        yield name
        return
    all_roles = rig.roles
    own = {all_roles.joints[index].name for index in rig.setup.robot_named(name).joints}
    rig.use_roles(all_roles.limited_to(name, own))
    try:
        yield name
    finally:
        rig.use_roles(all_roles)


def _robot_of(scene: Scene, patterns: Sequence[str] | str) -> str:
    rig = scene.rig
    if len(rig.setup.robots) == 1:
        return FIRST
    first_pattern = patterns if isinstance(patterns, str) else patterns[0]
    joint = rig.index[rig.roles.for_gains().select(first_pattern, "joints")[0]]
    return next(robot.name for robot in rig.setup.robots if joint in robot.joints)
