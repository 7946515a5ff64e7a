"""What else moves when a joint does."""

from dex_isaac_mcp.scene.rig import Rig


def coupled_joints(rig: Rig, name: str) -> set[str]:
    """Find the joints that move with this one through a mimic, a loop, a tendon or a coupling, and include it."""
    model = rig.setup.model
    groups = [{joint.name, joint.mimic.leader} for joint in model.movable if joint.mimic]
    groups += [set(model.joints_around(loop)) for loop in model.loops]
    groups += [set(tendon.coefficients) for tendon in model.tendons if tendon.acts]
    groups += [{coupling.leader, coupling.follower} for coupling in rig.couplings]
    coupled = {name}
    while True:
        grown = coupled.union(*(group for group in groups if group & coupled))
        if grown == coupled:
            return coupled
        coupled = grown


def downstream_bodies(rig: Rig, joints: set[str]) -> set[int]:
    """Find the body indices of the links that any of these joints carries, down to the tips of the tree."""
    model = rig.setup.model
    beyond: set[str] = set()
    for joint in model.joints:
        if joint.name in joints or joint.parent in beyond:
            beyond.add(joint.child)
    return {body for body, link in enumerate(model.links) if link.name in beyond}
