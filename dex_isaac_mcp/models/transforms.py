"""Rigid transforms as 4x4 matrices that act on column vectors. Quaternions are w, x, y, z."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dex_isaac_mcp.errors import BadArgumentError

Array = NDArray[Any]


def transform(position: ArrayLike = (0, 0, 0), rotation: ArrayLike | None = None) -> Array:
    """Return the transform with this position and this 3x3 rotation."""
    matrix = np.eye(4)
    matrix[:3, 3] = position
    if rotation is not None:
        matrix[:3, :3] = rotation
    return matrix


def inverse(matrix: Array) -> Array:
    """Return the inverse of a rigid transform."""
    rotation = matrix[:3, :3].T
    return transform(-rotation @ matrix[:3, 3], rotation)


def apply(matrix: Array, points: Array) -> Array:
    """Transform one point, or an array of points with one in each row."""
    return np.asarray(points @ matrix[:3, :3].T + matrix[:3, 3])


def axis_angle_matrix(axis: ArrayLike, angle: float) -> Array:
    """Return the 3x3 rotation by `angle`, in radians, about a unit axis."""
    return from_quaternion([np.cos(angle / 2), *(np.sin(angle / 2) * np.asarray(axis))])


def from_quaternion(quaternion: ArrayLike) -> Array:
    """Return the 3x3 rotation of a quaternion, which need not have unit length."""
    values = np.asarray(quaternion, float)
    w, x, y, z = (values / np.linalg.norm(values)).tolist()
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
            [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
            [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
        ]
    )


def from_roll_pitch_yaw(roll: float, pitch: float, yaw: float) -> Array:
    """Return the 3x3 rotation by these angles in radians, about the fixed x, y and z axes in turn, as in URDF."""
    about_z = axis_angle_matrix((0, 0, 1), yaw)
    about_y = axis_angle_matrix((0, 1, 0), pitch)
    about_x = axis_angle_matrix((1, 0, 0), roll)
    return np.asarray(about_z @ about_y @ about_x)


def checked_rotation(quaternion: ArrayLike, where: str) -> Array:
    """Return the 3x3 rotation of a user's quaternion. `where` names the argument or the key, for the error."""
    values = np.asarray(quaternion, float)
    largest = np.abs(values).max()
    if largest < 1e-9:
        message = f"{where} is zero, which is not a valid quaternion"
        raise BadArgumentError(message, "For no rotation, give [1, 0, 0, 0].")
    return from_quaternion(values / largest)


def to_quaternion(matrix: Array) -> Array:
    """Return the unit quaternion, with w >= 0, of a rotation or a transform."""
    (a, b, c), (d, e, f), (g, h, i) = matrix[:3, :3].tolist()
    # Each row is the quaternion times one of its own components. The longest row is the best conditioned.
    rows = np.array(
        [
            [1 + a + e + i, h - f, c - g, d - b],
            [h - f, 1 + a - e - i, b + d, c + g],
            [c - g, b + d, 1 - a + e - i, f + h],
            [d - b, c + g, f + h, 1 - a - e + i],
        ]
    )
    row = rows[np.argmax(rows.diagonal())]
    return np.asarray(row / np.copysign(np.linalg.norm(row), row[0]))


def rotation_vector(rotation: Array) -> Array:
    """Return a rotation's axis times its angle in radians."""
    quaternion = to_quaternion(rotation)
    half_angle = np.arctan2(np.linalg.norm(quaternion[1:]), quaternion[0])
    return np.asarray(2 * quaternion[1:] / np.sinc(half_angle / np.pi))


def rotation_between(first: Array, second: Array) -> Array:
    """Return the smallest 3x3 rotation that takes one unit vector to another."""
    if first @ second < -1 + 1e-12:
        return axis_angle_matrix(with_x_along(first)[:, 1], np.pi)
    return from_quaternion([1 + first @ second, *np.cross(first, second)])


def normalized(vector: Array) -> Array:
    """Return the unit vector along a vector. A zero vector stays as it is."""
    return np.asarray(vector / (np.linalg.norm(vector) or 1.0))


def split_scale(matrix: Array) -> tuple[Array, Array]:
    """Split a matrix into a rigid transform and a scale along its axes. A mirror becomes a negative scale along x."""
    scale = np.linalg.norm(matrix[:3, :3], axis=0)
    if np.linalg.det(matrix[:3, :3]) < 0:
        scale[0] *= -1
    left, _, right = np.linalg.svd(matrix[:3, :3] * np.where(scale < 0, -1, 1))
    return transform(matrix[:3, 3], left @ right), scale


def with_x_along(axis: Array) -> Array:
    """Return a 3x3 rotation that takes the X axis to this unit vector."""
    y = np.cross(axis, np.eye(3)[np.argmin(np.abs(axis))])
    y /= np.linalg.norm(y)
    return np.column_stack([axis, y, np.cross(axis, y)])
