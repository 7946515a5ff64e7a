"""Rotations over arrays of any number of envs. Quaternions are w, x, y, z.

SciPy has these, but a daemon starts without it, and one call of it takes longer than a policy's whole step.
"""

import numpy as np

from dex_isaac_mcp.models.transforms import Array, to_quaternion

# Multiplying by a quaternion from the left, and from the right, is a signed shuffle of the other's numbers.
_SHUFFLE = np.array([[0, 1, 2, 3], [1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0]])
_FROM_LEFT = np.eye(4)[:, _SHUFFLE] * [[1, -1, -1, -1], [1, 1, -1, 1], [1, 1, 1, -1], [1, -1, 1, 1]]
_FROM_RIGHT = np.eye(4)[:, _SHUFFLE] * [[1, -1, -1, -1], [1, 1, 1, -1], [1, -1, 1, 1], [1, 1, -1, 1]]
# So q v q* is linear in the 16 products of q's numbers: this is the matrix from those to the rotation's 9 entries.
_FROM_PRODUCTS = np.einsum("aik,bjk->ijab", _FROM_LEFT, _FROM_RIGHT)[1:, 1:].reshape(9, 16)


def matrices_of(quaternions: Array) -> Array:
    """Turn (..., 4) into (..., 3, 3)."""
    columns = quaternions.reshape(-1, 4).T
    products = (columns[:, None] * columns).reshape(16, -1)
    return np.asarray(_FROM_PRODUCTS @ products / products[::5].sum(axis=0)).T.reshape(*quaternions.shape[:-1], 3, 3)


def turned_about_z(quaternions: Array, angles: Array) -> Array:
    """Turn each of (envs, 4) about the world's z by its angle, in rad."""
    half = angles[:, None] / 2
    return np.asarray(np.cos(half) * quaternions + np.sin(half) * quaternions @ _FROM_LEFT[3].T)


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
