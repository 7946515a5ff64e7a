"""Values that urdfdom or MuJoCo lets pass, and that no robot can have. Each is replaced, and is a finding."""

from dataclasses import replace

from dex_isaac_mcp.config.findings import Finding, error, warning
from dex_isaac_mcp.errors import did_you_mean, join_names
from dex_isaac_mcp.models.model import Joint, Link, RobotModel
from dex_isaac_mcp.models.shapes import Inertial

_NEVER_NEGATIVE = ("damping", "friction", "armature", "spring")


def repaired(draft: RobotModel, findings: list[Finding]) -> RobotModel:
    """The model with its limits in order, no negative mass or damping, and a movable leader for every mimic."""
    joints = _with_ordered_limits(draft.joints, findings)
    joints = _without_negative_values(joints, findings)
    joints = _with_real_leaders(joints, findings)
    return replace(draft, links=_without_negative_masses(draft.links, findings), joints=joints)


def _with_ordered_limits(joints: tuple[Joint, ...], findings: list[Finding]) -> tuple[Joint, ...]:
    if names := [joint.name for joint in joints if joint.lower > joint.upper]:
        message = f"The lower limit is above the upper limit, so the two are exchanged: {join_names(names, 4)}."
        findings.append(error("limits_reversed", names, message, "Correct them: other simulators lock or free it."))
    return tuple(replace(j, lower=j.upper, upper=j.lower) if j.lower > j.upper else j for j in joints)


def _without_negative_values(joints: tuple[Joint, ...], findings: list[Finding]) -> tuple[Joint, ...]:
    negative = {joint.name: [key for key in _NEVER_NEGATIVE if getattr(joint, key) < 0] for joint in joints}
    if names := [name for name, keys in negative.items() if keys]:
        told = join_names((f"the {' and '.join(negative[name])} of {name}" for name in names), 4)
        findings.append(error("negative_value", names, f"Negative values are read as 0: {told}.", "Correct them."))
    return tuple(replace(joint, **dict.fromkeys(negative[joint.name], 0.0)) for joint in joints)  # type: ignore[arg-type]


def _without_negative_masses(links: tuple[Link, ...], findings: list[Finding]) -> tuple[Link, ...]:
    if names := [link.name for link in links if link.inertial.mass < 0]:
        message = f"Negative masses are read as no mass, on {join_names(names, 4)}."
        findings.append(error("negative_value", names, message, "Correct them."))
    return tuple(replace(link, inertial=Inertial()) if link.inertial.mass < 0 else link for link in links)


def _with_real_leaders(joints: tuple[Joint, ...], findings: list[Finding]) -> tuple[Joint, ...]:
    kinds = {joint.name: joint.kind for joint in joints}
    mended, held = [], []
    for joint in joints:
        mimic = joint.mimic
        if mimic and kinds.get(mimic.leader) == "fixed":
            held.append(joint.name)
            joint = replace(joint, mimic=None, lower=mimic.offset, upper=mimic.offset)
        elif mimic and (mimic.leader not in kinds or mimic.leader == joint.name):
            message = f"{joint.name} mimics {mimic.leader!r}, which is no other joint, so it moves by itself."
            fix = f"{did_you_mean(mimic.leader, set(kinds) - {joint.name})}Name its leader."
            findings.append(error("mimic_unknown", [joint.name], message, fix))
            joint = replace(joint, mimic=None)
        mended.append(joint)
    if held:
        message = f"Joints that mimic a fixed joint are held at their offsets: {join_names(held, 4)}."
        findings.append(warning("mimic_fixed", held, message, "To let them move, make the leader movable."))
    return tuple(mended)
