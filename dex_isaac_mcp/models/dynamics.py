"""The rigid-body dynamics of a model whose bases are fixed, for many poses at once.

It is written in numpy, and not left to MuJoCo, because it runs beside Isaac too. Any leading axes of an argument are
kept. A twist is six numbers in the world frame: the velocity of the body's point that is at the world's origin, and its
angular velocity. A momentum is the linear one, and the angular one about that origin.
"""

from weakref import WeakKeyDictionary

import numpy as np

from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.transforms import Array, inverse


class Dynamics:
    """A model's tree and masses as arrays. Get one from `dynamics_of`. Joints are in the order of `model.movable`.

    Attributes:
        children: The index of each joint's child link.
        moves: (links, joints). It is 1 where the joint moves the link, and otherwise 0.
        weighed_masses: The mass of each link that gravity pulls on, in kg.
    """

    def __init__(self, model: RobotModel) -> None:
        links, movable = model.links, model.movable
        self.children = [model.link_index[joint.child] for joint in movable]
        self.weighed_masses = np.array([link.weighed_mass for link in links])
        self._root_pose = model.root_pose
        self._joints = [(model.link_index[joint.parent], joint) for joint in model.joints]
        self._frames = np.array([joint.in_child for joint in movable]).reshape(-1, 4, 4)
        self._axes = np.array([joint.axis for joint in movable]).reshape(-1, 3, 1)
        self._is_revolute = np.array([joint.kind == "revolute" for joint in movable]).reshape(-1, 1)
        self._armatures = np.array([joint.armature for joint in movable])
        self._masses = np.array([link.inertial.mass for link in links])
        self._centres = np.array([[*link.inertial.centre, 1] for link in links])[:, :, None]
        self._inertias = np.array([link.inertial.inertia for link in links])
        self.moves = np.zeros((len(links), len(movable)))
        self.moves[self.children, range(len(movable))] = 1
        for child, (parent, joint) in enumerate(self._joints, 1):
            if not joint.mount:
                self.moves[child] += self.moves[parent]

    def link_poses(self, positions: Array) -> Array:
        """From positions (..., joints) in rad or m to the links' poses in the world: (..., links, 4, 4)."""
        poses = np.empty((len(self.moves), *positions.shape[:-1], 4, 4))
        poses[0] = self._root_pose
        columns = iter(np.moveaxis(positions, -1, 0))
        for child, (parent, joint) in enumerate(self._joints, 1):
            motion = np.eye(4)
            if joint.kind != "fixed":
                position = next(columns)[..., None, None]
                generator = np.zeros((4, 4))
                if joint.kind == "revolute":  # Rodrigues' formula.
                    generator[:3, :3] = np.cross(np.eye(3), joint.axis)
                    motion = motion + np.sin(position) * generator + (1 - np.cos(position)) * (generator @ generator)
                else:
                    generator[:3, 3] = joint.axis
                    motion = motion + position * generator
            poses[child] = poses[parent] @ (joint.in_parent @ motion @ inverse(joint.in_child))
        return np.moveaxis(poses, 0, -3)

    def joint_twists(self, poses: Array) -> Array:
        """The twist that each joint adds at a velocity of 1: (..., joints, 6)."""
        frames = poses[..., self.children, :, :] @ self._frames
        axes = (frames[..., :3, :3] @ self._axes)[..., 0]
        turning = np.concatenate([np.cross(frames[..., :3, 3], axes), axes], axis=-1)
        return np.where(self._is_revolute, turning, np.concatenate([axes, np.zeros_like(axes)], axis=-1))

    def jacobian(self, poses: Array, link: int, offset: Array) -> Array:
        """How fast each joint moves the point that is at `offset` in a link's frame: (..., joints, 3)."""
        twists = self.joint_twists(poses)
        point = poses[..., link, None, :3, :] @ np.append(offset, 1)
        return np.asarray((twists[..., :3] + np.cross(twists[..., 3:], point)) * self.moves[link, :, None])

    def lifts(self, poses: Array, masses: Array | None = None) -> Array:
        """The slope of mass times position along each joint: (..., joints, 3).

        Its part that points up, times gravity, is the effort that holds the joint.

        Args:
            masses: By link, in place of `weighed_masses`.
        """
        masses = self.weighed_masses if masses is None else masses
        twists = self.joint_twists(poses)
        moments = self.moves.T @ (masses[:, None] * self._world_centres(poses))
        return np.asarray((masses @ self.moves)[:, None] * twists[..., :3] + np.cross(twists[..., 3:], moments))

    def mass_matrix(self, poses: Array) -> Array:
        """The joint-space inertia, with the armatures: (..., joints, joints)."""
        twists = self.joint_twists(poses)
        inertias = self._spatial_inertias(poses)
        carried = (self.moves.T @ inertias.reshape(*inertias.shape[:-2], 36)).reshape(*twists.shape, 6)
        momenta = (carried @ twists[..., None])[..., 0]
        # In depth-first order, a joint comes before those that it carries.
        upper = twists @ momenta.swapaxes(-1, -2) * self.moves[self.children].T
        return np.asarray(upper + np.triu(upper, 1).swapaxes(-1, -2) + np.diag(self._armatures))

    def inertial_efforts(self, poses: Array, velocities: Array, dt: float) -> Array:
        """The efforts that a motion takes without gravity: (samples, joints). Its samples are `dt` seconds apart."""
        twists = self.joint_twists(poses)
        link_twists = self.moves @ (twists * velocities[..., None])
        momenta = (self._spatial_inertias(poses) @ link_twists[..., None])[..., 0]
        wrenches = self.moves.T @ np.gradient(momenta, dt, axis=0)
        return np.asarray((twists * wrenches).sum(axis=-1) + self._armatures * np.gradient(velocities, dt, axis=0))

    def _world_centres(self, poses: Array) -> Array:
        return np.asarray(poses[..., : len(self._centres), :3, :] @ self._centres)[..., 0]

    def _spatial_inertias(self, poses: Array) -> Array:
        """For each link, the 6x6 matrix from its twist to its momentum."""
        rotations = poses[..., : len(self._centres), :3, :3]
        arms = np.cross(np.eye(3), self._world_centres(poses)[..., None, :])  # As matrices of the cross product.
        masses = self._masses[:, None, None]
        about_origin = rotations @ self._inertias @ rotations.swapaxes(-1, -2) - masses * arms @ arms
        translation = np.broadcast_to(masses * np.eye(3), arms.shape)
        return np.block([[translation, -masses * arms], [masses * arms, about_origin]])


_by_model: WeakKeyDictionary[RobotModel, Dynamics] = WeakKeyDictionary()


def dynamics_of(model: RobotModel) -> Dynamics:
    """Give a model's `Dynamics`, which is made only once."""
    if model not in _by_model:
        _by_model[model] = Dynamics(model)
    return _by_model[model]


def free_inertias(mass_matrix: Array) -> Array:
    """The least inertia that each joint can feel, which is with all the others free: (..., joints)."""
    least = 1e-12 * np.eye(mass_matrix.shape[-1])
    return np.asarray(1 / np.diagonal(np.linalg.inv(mass_matrix + least), axis1=-2, axis2=-1))
