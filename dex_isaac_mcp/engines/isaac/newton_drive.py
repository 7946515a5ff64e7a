"""What Newton's joint drive lacks, next to PhysX's, and the least that makes up for it."""

import numpy as np

from dex_isaac_mcp.models.transforms import Array

DISCLOSURE = (
    "Newton has no velocity limit, so that limits how fast a drive's target moves instead. Its saturated drive is "
    "explicit, so a joint with less inertia than dt * (damping + dt * stiffness) gets armature up to that, which "
    "slows hard moves{}. A smaller --dt lessens it."
)


def steadying_armature(stiffness: Array, damping: Array, inertia: Array, dt: float) -> Array:
    """Without it, a light joint that is blocked bounces for ever. It changes no position of rest."""
    return np.asarray(np.maximum(dt * (damping + dt * stiffness) - inertia, 0))


def slewed(target: Array, goal: Array, speed_limit: Array, dt: float) -> Array:
    return np.asarray(target + np.clip(goal - target, -speed_limit * dt, speed_limit * dt))
