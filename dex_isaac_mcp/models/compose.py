"""Makes one model out of several: a part attached to a link, a payload, or another robot beside the first.

Each function returns a new model, and changes none that it is given.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.sensors import Payload
from dex_isaac_mcp.errors import BadArgumentError, LimitError, join_names
from dex_isaac_mcp.models.model import Frame, Joint, Link, Mount, RobotModel, Tendon, Waypoint, Wrap
from dex_isaac_mcp.models.sensors import unused_name
from dex_isaac_mcp.models.shapes import Inertial
from dex_isaac_mcp.models.transforms import Array, inverse, transform

_PAYLOAD_RADIUS = 1e-3  # Metres. A point has no inertia, which engines refuse, so a payload is a ball of this size.


def with_prefix(model: RobotModel, prefix: str) -> RobotModel:
    """Put `prefix` before the name of every link, joint, frame, sensor, tendon and named collider."""

    def pairs(names: Sequence[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
        return tuple((prefix + first, prefix + second) for first, second in names)

    links = []
    for link in model.links:
        colliders = tuple(replace(geom, name=geom.name and prefix + geom.name) for geom in link.colliders)
        payload_on = link.payload_on and prefix + link.payload_on
        links.append(replace(link, name=prefix + link.name, colliders=colliders, payload_on=payload_on))
    joints = [
        replace(
            joint,
            name=prefix + joint.name,
            parent=prefix + joint.parent,
            child=prefix + joint.child,
            mimic=joint.mimic and replace(joint.mimic, leader=prefix + joint.mimic.leader),
            prim=None,
        )
        for joint in model.joints
    ]
    loops = [
        replace(loop, path=prefix + loop.path, links=pairs([loop.links])[0], bodies=pairs([loop.links])[0])
        for loop in model.loops
    ]
    findings = [
        replace(finding, subjects=tuple(prefix + subject for subject in finding.subjects)) for finding in model.findings
    ]
    return replace(
        model,
        links=tuple(links),
        joints=tuple(joints),
        loops=tuple(loops),
        tendons=tuple(_prefixed_tendon(tendon, prefix, model.links[0].name) for tendon in model.tendons),
        frames={prefix + name: Frame(prefix + frame.link, frame.pose) for name, frame in model.frames.items()},
        sensors=tuple(
            replace(sensor, name=prefix + sensor.name, link=prefix + sensor.link) for sensor in model.sensors
        ),
        filtered=pairs(model.filtered),
        filtered_colliders=pairs(model.filtered_colliders),
        overlapping=pairs(model.overlapping),
        home={prefix + name: position for name, position in model.home.items()},
        findings=tuple(findings),
    )


def attach(parent: RobotModel, child: RobotModel, frame: str, pose: Array) -> RobotModel:
    """Weld the base of `child` to a link, or another named frame, of `parent`.

    Args:
        child: None of its names may be in `parent`. `with_prefix` sees to that.
        pose: The pose of the child's base link in that frame.
    """
    place = parent.find_frame(frame)
    base = child.links[0].name
    weld = Joint(name=f"{base}_mount", kind="fixed", parent=place.link, child=base, in_parent=place.pose @ pose)
    return replace(_joined(parent, child, weld), edited_because="another model is attached to it")


def add_robot(scene: RobotModel, robot: RobotModel, name: str, mount: Mount) -> RobotModel:
    """Put another robot into the model, at its own `root_pose`. Its names get the prefix `NAME/`."""
    robot = with_prefix(robot, f"{name}/")
    placement = Joint(
        name=f"{name}/",
        kind="fixed",
        parent=scene.links[0].name,
        child=robot.links[0].name,
        in_parent=inverse(scene.root_pose) @ robot.root_pose,
        mount=mount,
    )
    findings = tuple(replace(finding, message=f"{name}: {finding.message}") for finding in robot.findings)
    return _joined(scene, replace(robot, findings=findings), placement)


def one_robot(scene: RobotModel, base: str) -> RobotModel:
    """Give the tree of the robot that has this base link, to study its structure. It is not placed in the world."""
    own = scene.subtree(base)
    links = tuple(link for link in scene.links if link.name in own)
    return RobotModel(scene.name, scene.source, links, tuple(scene.carrier[link.name] for link in links[1:]))


def with_payload(model: RobotModel, payload: Payload) -> RobotModel:
    """Give the model with this payload in place of any that the same frame carried. A mass of 0 only removes that one.

    A payload is a link of its own, so the carrying link's gravity compensation does not cover it.
    """
    place = model.find_frame(payload.link)
    old = [link.name for link in model.links if link.payload_on == payload.link]
    model = replace(
        model,
        links=tuple(link for link in model.links if link.name not in old),
        joints=tuple(joint for joint in model.joints if joint.child not in old),
    )
    if not payload.mass:
        return model
    inertia = 0.4 * payload.mass * _PAYLOAD_RADIUS**2 * np.eye(3)
    taken = {*model.link_index, *model.frames, *(joint.name for joint in model.joints)}
    name = unused_name(taken, f"{payload.link}_payload")
    link = Link(name, Inertial(payload.mass, np.zeros(3), inertia), payload_on=payload.link)
    load = RobotModel(name, model.source, (link,), ())
    weld = Joint(name=name, kind="fixed", parent=place.link, child=name, in_parent=place.pose @ transform(payload.com))
    return replace(_joined(model, load, weld), edited_because=model.edited_because or "it carries a payload")


def _joined(parent: RobotModel, child: RobotModel, joint: Joint) -> RobotModel:
    """Hang `child` from `parent` by a fixed joint. The links stay in depth-first order, and each robot's together."""
    _check_names(parent, child, joint)
    count = len(parent.movable) + len(child.movable)
    if count > limits.JOINTS:
        message = f"together they would have {count:,} joints, which is over the limit of {limits.JOINTS:,}"
        raise LimitError(message, "Use fewer or smaller robots.")
    end = len(parent.links) if joint.mount else _end_of_subtree(parent, joint.parent)
    return replace(
        parent,
        links=(*parent.links[:end], *child.links, *parent.links[end:]),
        joints=(*parent.joints[: end - 1], joint, *child.joints, *parent.joints[end - 1 :]),
        loops=parent.loops + child.loops,
        tendons=parent.tendons + child.tendons,
        frames=parent.frames | child.frames,
        sensors=parent.sensors + child.sensors,
        filtered=parent.filtered + child.filtered,
        filtered_colliders=parent.filtered_colliders + child.filtered_colliders,
        overlapping=parent.overlapping + child.overlapping,
        home=parent.home | child.home,
        findings=parent.findings + child.findings,
        files=tuple(dict.fromkeys(parent.files + child.files)),
        stated_mass=parent.stated_mass + child.stated_mass,
    )


def _end_of_subtree(model: RobotModel, link: str) -> int:
    """The index just after the last link that this one carries."""
    carried = model.subtree(link)
    return 1 + max(index for index, other in enumerate(model.links) if other.name in carried)


def _check_names(parent: RobotModel, child: RobotModel, joint: Joint) -> None:
    names = {
        "links or frames": (parent.frame_names, child.frame_names),
        "joints": ([old.name for old in parent.joints], [new.name for new in (joint, *child.joints)]),
        "sensors": ([old.name for old in parent.sensors], [new.name for new in child.sensors]),
    }
    for kind, (taken, wanted) in names.items():
        if clashes := sorted(set(taken) & set(wanted)):
            message = f"two {kind} would have the same name: {join_names(clashes, 4)}"
            raise BadArgumentError(message, "Choose another prefix or name for what you add.")


def _prefixed_tendon(tendon: Tendon, prefix: str, base: str) -> Tendon:
    """Rename a tendon. A point of its path that was fixed in the world goes with the robot's base."""

    def waypoint(point: Waypoint) -> Waypoint:
        return replace(point, link=prefix + (point.link or base))

    path = []
    for step in tendon.path:
        if isinstance(step, Waypoint):
            step = waypoint(step)
        elif isinstance(step, Wrap):
            step = replace(step, link=prefix + (step.link or base), side=step.side and waypoint(step.side))
        path.append(step)
    coefficients = {prefix + name: value for name, value in tendon.coefficients.items()}
    return replace(tendon, name=prefix + tendon.name, coefficients=coefficients, path=tuple(path))
