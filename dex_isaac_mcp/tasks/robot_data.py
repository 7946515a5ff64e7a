"""The robot's state in all envs, as terms read it. The names are Isaac Lab's."""

from functools import cached_property

import numpy as np

from dex_isaac_mcp.control.rotations import matrices_of
from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.tasks.simulation.base import Simulation

_TOUCHING = 1e-3  # N


class RobotData:
    """One moment, in SI units. `_w` is the world frame, and `_b` the base's. Do not write to the arrays.

    Each is worked out when it is first read. They are stored with the envs next to each other in memory, because numpy
    is several times as fast along 512 envs as along 3 coordinates.

    Attributes:
        joint_names: The movable joints, in the order of the arrays by joint.
        default_joint_pos: (joints,). The default pose.
    """

    def __init__(self, sim: Simulation, default_joint_pos: Array) -> None:
        self._sim = sim
        self.joint_names = sim.joint_names
        self.default_joint_pos = default_joint_pos

    @cached_property
    def joint_pos(self) -> Array:
        """(envs, joints)."""
        return self._sim.joint_pos.copy("F")

    @cached_property
    def joint_vel(self) -> Array:
        """(envs, joints)."""
        return self._sim.joint_vel.copy("F")

    @cached_property
    def applied_torque(self) -> Array:
        """(envs, joints). The drives' efforts in the last physics step."""
        return self._sim.efforts()

    @cached_property
    def root_pos_w(self) -> Array:
        """(envs, 3). The base's origin."""
        return self._sim.root_pose[:, :3].copy("F")

    @cached_property
    def root_quat_w(self) -> Array:
        """(envs, 4), as w, x, y, z."""
        return self._sim.root_pose[:, 3:].copy("F")

    @cached_property
    def root_rot_w(self) -> Array:
        """(envs, 3, 3). The base's rotation matrix."""
        return matrices_of(self.root_quat_w)

    @cached_property
    def root_lin_vel_w(self) -> Array:
        """(envs, 3). The velocity of the base's origin."""
        return self._sim.root_vel[:, :3].copy("F")

    @cached_property
    def root_lin_vel_b(self) -> Array:
        """(envs, 3). That velocity forwards, to the left and up."""
        return np.asarray(np.einsum("eij,ei->ej", self.root_rot_w, self.root_lin_vel_w))

    @cached_property
    def root_ang_vel_b(self) -> Array:
        """(envs, 3)."""
        return self._sim.root_vel[:, 3:].copy("F")

    @cached_property
    def projected_gravity_b(self) -> Array:
        """(envs, 3). The direction of gravity. Upright, it is (0, 0, -1)."""
        return -self.root_rot_w[:, 2]

    @cached_property
    def root_height(self) -> Array:
        """(envs,). The height of the base's origin above the ground under it."""
        return self._heights(self.root_pos_w[:, None])[:, 0]

    @cached_property
    def feet_pos_w(self) -> Array:
        """(envs, feet, 3). The middle of each foot's underside."""
        legs = self._sim.scene.legs
        if not legs:
            raise UnsupportedError("the robot of this task has no feet", "Begin with velocity_task() for one that has.")
        return self._sim.point_positions(legs.soles)

    @cached_property
    def feet_height(self) -> Array:
        """(envs, feet). The height of those points above the ground under them."""
        return self._heights(self.feet_pos_w)

    @cached_property
    def contact_forces_w(self) -> Array:
        """(envs, links, 3). The force on each foot, or on each finger of a gripper."""
        return np.asfortranarray(self._sim.contact_forces())

    @cached_property
    def in_contact(self) -> Array:
        """(envs, links). Whether anything presses on each of those."""
        return np.asarray(np.abs(self.contact_forces_w).sum(axis=2) > _TOUCHING)

    def body_pos_w(self, name: str) -> Array:
        """(envs, 3). The origin of a link, a named frame or a prop."""
        return self._sim.body_pose(name)[0].copy()

    def body_rot_w(self, name: str) -> Array:
        """(envs, 3, 3). Its rotation matrix."""
        return self._sim.body_pose(name)[1].copy()

    def _heights(self, points: Array) -> Array:
        if not self._sim.scene.terrain:
            return points[..., 2]
        return np.asarray(points[..., 2] - self._sim.scene.terrain.height_at(points[..., 0], points[..., 1]))
