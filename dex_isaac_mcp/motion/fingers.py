"""Closes fingers on a prop, and follows the prop in the hand. A rehearsal and the real pick both use this."""

from collections.abc import Mapping

import numpy as np

from dex_isaac_mcp.models.transforms import Array, apply, inverse
from dex_isaac_mcp.motion.execution import Executor
from dex_isaac_mcp.scene.moves import by_name
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.sim.holding import Support, last_contacts, prop_body, support_of

_OPEN_SECONDS = 0.5
_CLOSE_SECONDS = 0.8
_SETTLE_SECONDS = 0.5
_FIRM_GRIP = 25.0  # The fingers stop closing once friction could carry this many times the weight.
_LEAST_GRIP = 20.0  # But not below this force, in N, which a jolt of the arm could undo.
_ENOUGH_GRIP = 6.0  # They press harder than their closed targets make them until it could carry this many times.
_HARDER = 1.5  # Each such round adds this many times the force so far.
_MOST_ROUNDS = 4
_PROP_AT_REST = 2e-4  # How far a point of a prop at rest may stray while it is watched, in m.


def open_fingers(executor: Executor, opened: Mapping[str, float]) -> None:
    """Bring the fingers to these targets, and wait for them."""
    rig = executor.rig
    if any(abs(rig.targets[rig.index[name]] - target) > 1e-9 for name, target in opened.items()):
        executor.ramp(opened, _OPEN_SECONDS)
    executor.wait_for_joints(opened, 2 * _SETTLE_SECONDS)


def close_fingers(executor: Executor, closed: Mapping[str, float], prop: str) -> Support:
    """Close until the grip is firm, or until the drives can give no more. Gives what then presses on the prop.

    Soft drives may press too little at their closed targets. Those are then moved further, even beyond the joints'
    limits, which is how a position drive is asked for a force.
    """
    rig = executor.rig
    friction = max(friction_of(rig, prop), 0.01)

    def is_firm() -> bool:
        support = last_support(rig, prop)
        return support.grip > max(_FIRM_GRIP * support.weight / friction, _LEAST_GRIP)

    # The first touch is a blow, which is not yet a grip. So the fingers go on if the force does not last.
    for _ in range(_MOST_ROUNDS):
        executor.ramp(closed, _CLOSE_SECONDS, is_firm)
        executor.wait_for_joints(closed, _SETTLE_SECONDS)
        if is_firm() or all(rig.targets[rig.index[name]] == target for name, target in closed.items()):
            break
    support = last_support(rig, prop)
    for _ in range(_MOST_ROUNDS):
        if len(support.links) < 2 or friction * support.grip > _ENOUGH_GRIP * support.weight:
            break
        positions, targets = by_name(rig, rig.positions()), by_name(rig, rig.targets)
        if any(
            rig.gains.stiffness[name] * abs(targets[name] - positions[name]) >= rig.gains.holding_limit(name)
            for name in closed
        ):
            break
        executor.ramp(
            {name: targets[name] + _HARDER * (targets[name] - positions[name]) for name in closed}, _CLOSE_SECONDS / 4
        )
        executor.wait_for_joints(closed, _SETTLE_SECONDS)
        support = last_support(rig, prop)
    return support


def friction_of(rig: Rig, prop: str) -> float:
    """A prop's coefficient of friction."""
    return min(geom.friction for geom in rig.props[prop].link.colliders)


def last_support(rig: Rig, prop: str) -> Support:
    """What pressed on a prop in the step that was just taken."""
    return support_of(rig, prop, last_contacts(rig, {prop_body(rig, prop)}))


def prop_pose(rig: Rig, prop: str) -> Array:
    """Where a prop is now, in the world frame."""
    return np.asarray(rig.engine.body_poses()[prop_body(rig, prop)])


def prop_centre(rig: Rig, prop: str) -> Array:
    """Where a prop's centre of mass is now, in the world frame."""
    return apply(prop_pose(rig, prop), rig.props[prop].link.inertial.centre)


def centre_in_palm(rig: Rig, prop: str, palm: str) -> Array:
    """Where a prop's centre of mass is now, in the palm's frame."""
    return apply(inverse(rig.engine.body_poses()[rig.setup.model.link_index[palm]]), prop_centre(rig, prop))


def wait_for_prop(executor: Executor, prop: str, seconds: float) -> bool:
    """Step until a prop rests, or for at most this long. Returns whether it rests."""
    return executor.wait_for(lambda: prop_centre(executor.rig, prop), _PROP_AT_REST, seconds)
