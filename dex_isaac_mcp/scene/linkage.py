"""What else moves when a joint does."""

from dex_isaac_mcp.scene.rig import Rig


def coupled_joints(rig: Rig, name: str) -> set[str]:
    """The joint, and those that a mimic, a loop, a tendon or a coupling moves with it."""
    model = rig.setup.model
    groups = [{joint.name, joint.mimic.leader} for joint in model.movable if joint.mimic]
    groups += [set(model.joints_around(loop)) for loop in model.loops]
    groups += [set(tendon.coefficients) for tendon in model.tendons if tendon.acts]
    groups += [{each.leader, each.follower} for each in rig.couplings]
    tied = {name}
    while more := set().union(*(group for group in groups if group & tied)) - tied:
        tied |= more
    return tied


def downstream_bodies(rig: Rig, joints: set[str]) -> set[int]:
    """The bodies beyond any of these joints."""
    model, beyond = rig.setup.model, set()
    for joint in model.joints:
        if joint.name in joints or joint.parent in beyond:
            beyond.add(joint.child)
    return {body for body, link in enumerate(model.links) if link.name in beyond}
