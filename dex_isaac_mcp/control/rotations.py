"""Rotations over arrays of any number of envs. Quaternions are w, x, y, z.

SciPy has these, but a daemon starts without it, and one call of it takes longer than a policy's whole step.
"""

import numpy as np

from dex_isaac_mcp.models.transforms import Array, from_quaternion, to_quaternion


def matrices_of(quaternions: Array) -> Array:
    """Turn (..., 4) into (..., 3, 3)."""
    return np.apply_along_axis(from_quaternion, -1, quaternions)


def quaternions_of(poses: Array) -> Array:
    """Turn (..., 4, 4) into (..., 4). Of the two quaternions of each rotation, it gives the one with w of 0 or more."""
    quaternions = np.array([to_quaternion(pose) for pose in poses.reshape(-1, 4, 4)]).reshape(*poses.shape[:-2], 4)
    return np.where(quaternions[..., :1] < 0, -quaternions, quaternions)


def turn_between(start: Array, end: Array) -> Array:
    """The rotation that takes one orientation to another, in their common frame. Either may be a pose."""
    return np.asarray(end[..., :3, :3] @ np.swapaxes(start[..., :3, :3], -1, -2))


def sine_axis(rotations: Array) -> Array:
    """Each rotation's axis, times the sine of its angle."""
    return np.asarray((rotations - np.swapaxes(rotations, -1, -2))[..., [2, 0, 1], [1, 2, 0]] / 2)


def angle_of(rotations: Array) -> Array:
    """Each rotation's angle, in rad."""
    return np.asarray(np.arccos(((np.trace(rotations, axis1=-2, axis2=-1) - 1) / 2).clip(-1, 1)))
