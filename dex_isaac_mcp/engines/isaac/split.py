"""Cuts the model of a scene into its robots, because Isaac Lab takes each articulation from a file of its own."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from dex_isaac_mcp.engines.base import RobotSpan, Setup
from dex_isaac_mcp.models.model import RobotModel, Tendon, Waypoint, Wrap


def robot_alone(setup: Setup, robot: RobotSpan) -> Setup:
    """Give the setup of a scene that has only this robot, in its place. Its names keep their prefix."""
    if len(setup.robots) == 1:
        return setup
    scene = setup.model
    links = scene.links[robot.links.start : robot.links.stop]
    joints = scene.joints[robot.links.start : robot.links.stop - 1]
    link_names = {link.name for link in links}
    joint_names = {joint.name for joint in joints}
    collider_names = {geom.name for link in links for geom in link.colliders}
    model = replace(
        scene,
        links=links,
        joints=joints,
        root_pose=robot.pose,
        loops=tuple(loop for loop in scene.loops if loop.links[0] in link_names),
        tendons=tuple(tendon for tendon in scene.tendons if _is_within(tendon, link_names, joint_names)),
        filtered=_pairs_within(scene.filtered, link_names),
        filtered_colliders=_pairs_within(scene.filtered_colliders, collider_names),
        overlapping=_pairs_within(scene.overlapping, link_names),
        frames={name: frame for name, frame in scene.frames.items() if frame.link in link_names},
        home={name: position for name, position in scene.home.items() if name in joint_names},
        findings=tuple(finding for finding in scene.findings if _subject_of(finding.message, setup) == robot.name),
        edited_because="it was added to a scene" if robot.name else _why_first_is_edited(scene, link_names),
    )
    model = replace(model, sensors=tuple(sensor for sensor in scene.sensors if sensor.link in model.frame_names))
    solver = replace(
        setup.solver,
        self_collisions=robot.self_collisions,
        filtered_pairs=_pairs_within(setup.solver.filtered_pairs, link_names),
    )
    start = setup.start[robot.joints.start : robot.joints.stop]
    return replace(setup, model=model, start=start, fix_root_link=not robot.floats, solver=solver)


def _pairs_within(pairs: Sequence[tuple[str, str]], names: Collection[str]) -> tuple[tuple[str, str], ...]:
    return tuple((first, second) for first, second in pairs if first in names and second in names)


def _is_within(tendon: Tendon, links: Collection[str], joints: Collection[str]) -> bool:
    passes = (step.link for step in tendon.path if isinstance(step, Waypoint | Wrap))
    return any(name in joints for name in tendon.coefficients) or any(link in links for link in passes)


def _subject_of(message: str, setup: Setup) -> str:
    """The name of the robot that a finding is about. `add_robot` puts it at the start of the message."""
    return next((robot.name for robot in setup.robots[1:] if message.startswith(f"{robot.name}: ")), "")


def _why_first_is_edited(scene: RobotModel, links: Collection[str]) -> str:
    """A payload marks the whole scene as edited, but the first robot's file still holds if another robot carries it."""
    has_payload = any(link.payload_on for link in scene.links if link.name in links)
    return "" if "payload" in scene.edited_because and not has_payload else scene.edited_because
