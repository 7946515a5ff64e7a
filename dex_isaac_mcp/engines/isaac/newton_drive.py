"""Makes up for what Newton's joint drive lacks, compared with PhysX's, with as little change as possible."""

import numpy as np

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.transforms import Array


def drive_warning(joints_with_armature: list[str]) -> str:
    """Tell the user about both workarounds, and which joints get armature with the present gains."""
    return (
        "Newton has no joint velocity limit, so the velocity limit only caps how fast a drive's target moves. "
        "At its effort limit, a drive can also make a light joint oscillate. To prevent that, a joint with less "
        "inertia than dt * (damping + dt * stiffness) gets armature up to that value, which slows hard moves. "
        f"The joints that get armature now are: {join_names(joints_with_armature, 4)}. A smaller --dt needs less."
    )


def steadying_armature(stiffness: Array, damping: Array, inertia: Array, dt: float) -> Array:
    """The armature to add to each joint, in kg·m² or kg.

    Without it, a light joint that is blocked bounces for ever. It does not change where a joint comes to rest.
    """
    return np.asarray(np.maximum(dt * (damping + dt * stiffness) - inertia, 0))


def slew_target(target: Array, goal: Array, speed_limit: Array, dt: float) -> Array:
    """Move each target towards its goal by no more than the speed limit allows in one step."""
    return np.asarray(target + np.clip(goal - target, -speed_limit * dt, speed_limit * dt))
