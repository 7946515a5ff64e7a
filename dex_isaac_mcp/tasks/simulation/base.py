"""What a task's terms may ask of the physics, whichever simulator it is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from dex_isaac_mcp.errors import NotFoundError, UnsupportedError, choices_hint, short_repr
from dex_isaac_mcp.models.chains import Tip
from dex_isaac_mcp.models.transforms import Array, to_quaternion
from dex_isaac_mcp.tasks.scene import TaskScene
from dex_isaac_mcp.tasks.terrain import KINDS


class Simulation(ABC):
    """Some copies of a scene. Each array's first axis is the env.

    The state is laid out as in MuJoCo. Events write to the views of it below, and the env then calls `forward`. A pose
    is a position and a quaternion w, x, y, z. A velocity is the linear one in the world frame, and then the angular one
    in the body's own frame.

    Attributes:
        joint_names: The movable joints, in the model's order. Arrays by joint are in this order.
        dt: The seconds of one physics step.
        root_pose: (envs, 7). Writing to it has no effect if the base is fixed.
        root_vel: (envs, 6). Likewise.
        prop_pose: By the prop's name, (envs, 7).
        prop_vel: By the prop's name, (envs, 6).
        terrain_levels: (envs,). On rough ground, the level of the square on which each env's episodes start.
        terrain_kinds: (envs,). The kind of that square, as a place in `terrain.KINDS`.
    """

    def __init__(self, scene: TaskScene, num_envs: int, dt: float) -> None:
        self.scene = scene
        self.joint_names = joint_names = list(scene.robot.roles.names)
        self.dt = dt
        self.num_envs = num_envs
        free_bodies = len(scene.props) + (not scene.setup.fix_root_link)
        self.qpos = qpos = np.zeros((num_envs, len(joint_names) + 7 * free_bodies), order="F")
        self.qvel = qvel = np.zeros((num_envs, len(joint_names) + 6 * free_bodies), order="F")
        self.terrain_levels = np.zeros(self.num_envs, int)
        self.terrain_kinds = np.arange(self.num_envs) % len(KINDS)
        setup = scene.setup
        self.floats = not setup.fix_root_link
        root_pose = pose_numbers(setup.model.root_pose)
        self.root_pose = qpos[:, :7] if self.floats else np.tile(root_pose, (self.num_envs, 1))
        self.root_vel = qvel[:, :6] if self.floats else np.zeros((self.num_envs, 6))
        self.joint_pos = qpos[:, 7 * self.floats :][:, : len(joint_names)]
        self.joint_vel = qvel[:, 6 * self.floats :][:, : len(joint_names)]
        from_the_end = list(enumerate(scene.props, -len(scene.props)))
        self.prop_pose = {name: qpos[:, 7 * place :][:, :7] for place, name in from_the_end}
        self.prop_vel = {name: qvel[:, 6 * place :][:, :6] for place, name in from_the_end}
        self.root_pose[:] = root_pose
        self.joint_pos[:] = setup.start if scene.rest_positions is None else scene.rest_positions
        for name, prop in scene.props.items():
            self.prop_pose[name][:] = pose_numbers(prop.pose)
        self._first_qpos = qpos[0].copy()

    def reset(self, env_ids: Array) -> None:
        """Put these envs back as the scene starts."""
        self.qpos[env_ids], self.qvel[env_ids] = self._first_qpos, 0

    @abstractmethod
    def forward(self, env_ids: Array) -> None:
        """Take note of what was written to the state of these envs."""

    @abstractmethod
    def step(self, targets: Array, substeps: int) -> Array:
        """Step with these position targets by joint. Gives the envs that diverged, which stay where they were."""

    @abstractmethod
    def body_pose(self, name: str) -> tuple[Array, Array]:
        """The position (envs, 3) and the rotation (envs, 3, 3) of a link, a named frame or a prop, in the world."""

    def point_positions(self, points: Sequence[Tip]) -> Array:
        """Where some points that are fixed to links or props are in the world: (envs, points, 3)."""
        positions = np.empty((self.num_envs, len(points), 3), order="F")
        for index, point in enumerate(points):
            position, rotation = self.body_pose(point.link)
            positions[:, index] = position + np.einsum("eij,j->ei", rotation, point.offset)
        return positions

    @abstractmethod
    def efforts(self) -> Array:
        """What each joint's drive applied in the last physics step, in N·m or N."""

    @abstractmethod
    def contact_forces(self) -> Array:
        """The force on each of the scene's `contact_links` in the last physics step: (envs, links, 3), in the world."""

    @abstractmethod
    def sensor(self, name: str) -> dict[str, Array]:
        """What one of the robot's sensors read in the last physics step, with the keys that sim_observe gives."""

    @abstractmethod
    def encoder_readings(self, positions: Array) -> Array:
        """What the joints' controllers read at these positions."""

    @abstractmethod
    def set_gravity(self, env_ids: Array, gravity: Array) -> None:
        """Set these envs' gravity, in the world frame, in m/s²."""


def pose_numbers(pose: Array) -> Array:
    """Turn a 4x4 pose into a position and a quaternion."""
    return np.concatenate([pose[:3, 3], to_quaternion(pose)])


def unlisted_sensor(name: str, scene: TaskScene) -> NotFoundError | UnsupportedError:
    """The error for a sensor that a term reads but the task does not list, or that cannot be read."""
    sensors = {sensor.name: sensor for sensor in scene.setup.model.sensors}
    if name not in sensors:
        hint = f"{choices_hint(name, sensors, 'sensors')} The robot JSON's `sensors` adds others."
        return NotFoundError(f"the robot has no sensor {short_repr(name)}", hint)
    if sensors[name].kind == "camera":
        return UnsupportedError(f"the sensor {name!r} is a camera, which a task cannot read", "Use rays instead.")
    return NotFoundError(f"the task does not list the sensor {name!r}", "Add its name to the task's `sensors`.")
