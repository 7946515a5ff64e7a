"""The state of a free body as PhysX keeps it, and its conversion to and from the engine protocol's."""

from typing import Any, NamedTuple

import numpy as np

from dex_isaac_mcp.engines.base import ABSURD_SPEED, GRAVITY, FreeBody
from dex_isaac_mcp.engines.physx.build import as_pose
from dex_isaac_mcp.models.transforms import Array, from_quaternion, rotation_vector, transform

_ROUNDING = 4 * float(np.finfo(np.float32).eps)  # The relative error of a pose in PhysX.


class BodyState(NamedTuple):
    """A base or a prop, in the world frame.

    Attributes:
        pose: The SAPIEN pose of its origin.
        linear: The solver's velocity of its centre of mass, in m/s. A `FreeBody` has that of the origin.
        angular: The solver's angular velocity, in rad/s.
        pose_before: Its pose before the last step. None if it has been placed since.
    """

    pose: Any
    linear: Array = np.zeros(3)
    angular: Array = np.zeros(3)
    pose_before: Any = None

    def is_sane(self, seconds: float) -> bool:
        """Whether it is no faster than a body can be that has been falling for this long."""
        speeds = np.abs([*self.linear, *self.angular])
        return bool(np.isfinite(self.pose.p).all() and (speeds < ABSURD_SPEED + GRAVITY * seconds).all())

    def as_free_body(self, body: Any, dt: float) -> FreeBody:
        """Convert the state of this PhysX link or prop.

        The solver's velocity is not 0 for a body that drives hold still. So it is used only where it explains the
        body's travel in the last step, as it does in free flight. Otherwise that travel gives the velocity.
        """
        pose = _as_matrix(self.pose)
        to_centre = _origin_to_centre(body, pose)
        linear, angular = self.linear.astype(float), self.angular.astype(float)
        if self.pose_before is not None:
            before = _as_matrix(self.pose_before)
            travel = pose[:3, 3] + to_centre - before[:3, 3] - _origin_to_centre(body, before)
            if np.abs(travel - linear * dt).max() > _ROUNDING * max(1.0, np.abs(pose[:3, 3]).max()):
                linear = travel / dt
            turn = rotation_vector(pose[:3, :3] @ before[:3, :3].T)
            is_measurable = np.linalg.norm(angular) * dt < np.pi / 2  # Poses cannot show whole turns.
            if is_measurable and np.abs(turn - angular * dt).max() > _ROUNDING:
                angular = turn / dt
        return FreeBody(pose, linear - np.cross(angular, to_centre), angular)

    def changed_to(self, new: FreeBody | None, body: Any, dt: float) -> "BodyState":
        """Convert a new state for this PhysX link or prop. With none, or the same one, the solver's state is kept."""
        if new is None or all(map(np.array_equal, new, self.as_free_body(body, dt))):
            return self
        linear = new.linear + np.cross(new.angular, _origin_to_centre(body, new.pose))
        return BodyState(as_pose(new.pose), linear, new.angular)


def _as_matrix(pose: Any) -> Array:
    return transform(pose.p, from_quaternion(pose.q.astype(float)))


def _origin_to_centre(body: Any, pose: Array) -> Array:
    """The vector from a body's origin to its centre of mass, in the world frame."""
    return np.asarray(pose[:3, :3] @ body.cmass_local_pose.p)
