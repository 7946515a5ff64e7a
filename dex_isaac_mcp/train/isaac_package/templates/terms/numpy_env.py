"""Runs terms that are written for numpy arrays. Whatever they read is copied from the env's device in each step."""

from collections.abc import Callable
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from isaaclab.utils.math import matrix_from_quat

from ..env import TaskEnv
from . import actions, ground, state

Function = Callable[..., Any]


def per_env(env: TaskEnv, func: Function, params: dict[str, Any]) -> torch.Tensor:
    """A reward, a termination or a metric."""
    values = torch.tensor(np.array(NumpyEnv(env).run(func, **params)), device=env.device)
    return values if values.dtype == torch.bool else values.float()


def observation(env: TaskEnv, func: Function, params: dict[str, Any], size: int) -> torch.Tensor:
    """An observation. Isaac Lab asks for its size before any event has fired, so the function is not called then."""
    if not env.is_loaded:
        return torch.zeros(env.num_envs, size, device=env.device)
    return per_env(env, func, params).float().reshape(env.num_envs, size)


def command(env: TaskEnv, env_ids: torch.Tensor, func: Function, params: dict[str, Any]) -> torch.Tensor:
    """A command."""
    return state.tensor(env, np.array(NumpyEnv(env).run(func, to_numpy(env_ids), **params)))


def event(env: TaskEnv, env_ids: torch.Tensor | slice | None, func: Function, params: dict[str, Any]) -> None:
    """An event. What it writes to `env.sim` for these envs goes into the simulation."""
    view, env_ids = NumpyEnv(env), state.indices(env, env_ids)
    view.run(func, to_numpy(env_ids), **params)
    if "sim" in vars(view):
        view.sim.write_back(env_ids)


def to_numpy(values: torch.Tensor) -> Any:
    """A copy of a tensor."""
    return (values.double() if values.is_floating_point() else values).cpu().numpy().copy()


def copied(read: Callable[[TaskEnv], torch.Tensor], is_writable: bool = True) -> Any:
    """An attribute that is copied from the env when it is first read."""

    def copy(view: Any) -> Any:
        values = to_numpy(read(view._env))
        values.flags.writeable = is_writable
        return values

    return cached_property(copy)


def by_joint(env: TaskEnv, values: torch.Tensor) -> torch.Tensor:
    """Put values by joint into the order of the robot's file, whichever order the simulator has."""
    return values[:, state.joint_ids(env, env.cfg.task.joint_names)]


def as_matrices(pose: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
    """A position and a rotation for each env, as (envs, 4, 4)."""
    position, rotation = pose
    matrices = torch.eye(4, device=position.device).repeat(len(position), 1, 1)
    matrices[:, :3, :3], matrices[:, :3, 3] = rotation, position
    return matrices


class NumpyRobot:
    """The robot's state. Linear velocities are those of the base's origin, and quaternions have w first."""

    joint_pos = copied(lambda env: by_joint(env, env.scene["robot"].data.joint_pos.torch))
    joint_vel = copied(lambda env: by_joint(env, env.scene["robot"].data.joint_vel.torch))
    applied_torque = copied(lambda env: by_joint(env, env.scene["robot"].actuators.applied_effort.torch))
    default_joint_pos = copied(lambda env: by_joint(env, env.scene["robot"].data.default_joint_pos.torch)[0])
    root_pos_w = copied(state.base_position)
    root_quat_w = copied(lambda env: state.to_wxyz(env.scene["robot"].data.root_link_quat_w.torch))
    root_rot_w = copied(state.base_rotation)
    root_height = copied(state.base_height)
    root_lin_vel_w = copied(lambda env: state.origin_velocity(env.scene["robot"]))
    root_lin_vel_b = copied(state.base_velocity)
    root_ang_vel_b = copied(lambda env: env.scene["robot"].data.root_com_ang_vel_b.torch)
    projected_gravity_b = copied(lambda env: -state.base_rotation(env)[:, 2])
    feet_pos_w = copied(state.feet_positions)
    feet_height = copied(lambda env: ground.height_above(env, state.feet_positions(env)))
    contact_forces_w = copied(state.contact_forces)
    in_contact = copied(state.in_contact)

    def __init__(self, env: TaskEnv) -> None:
        self._env = env
        self.joint_names = list(env.cfg.task.file_joint_names)

    def body_pos_w(self, name: str) -> Any:
        """The origin of a link, a named frame or a prop."""
        return to_numpy(state.frame_pose(self._env, self._env.cfg.task.frames[name])[0])

    def body_rot_w(self, name: str) -> Any:
        """Its rotation matrix."""
        return to_numpy(state.frame_pose(self._env, self._env.cfg.task.frames[name])[1])


class NumpySim:
    """The state that an event may change.

    A pose is a position and a quaternion with w first. A velocity is the linear one in the world's frame, and then the
    angular one in the body's own.
    """

    def __init__(self, env: TaskEnv) -> None:
        self._env = env
        self.num_envs, self.joint_names = env.num_envs, list(env.cfg.task.file_joint_names)
        joints = NumpyRobot(env)
        self.joint_pos, self.joint_vel = joints.joint_pos, joints.joint_vel
        self.root_pose, self.root_vel = self._read_root("robot")
        self.prop_pose, self.prop_vel = {}, {}
        for name in env.scene.rigid_objects:
            self.prop_pose[name], self.prop_vel[name] = self._read_root(name)

    def write_back(self, env_ids: torch.Tensor) -> None:
        """Give the simulation the state of these envs."""
        env, robot = self._env, self._env.scene["robot"]
        order = [env.cfg.task.joint_names.index(name) for name in robot.joint_names]
        position, velocity = (state.tensor(env, rows[:, order])[env_ids] for rows in (self.joint_pos, self.joint_vel))
        robot.write_joint_state_to_sim_index(position=position, velocity=velocity, env_ids=env_ids)
        if not robot.is_fixed_base:
            self._write_root("robot", self.root_pose, self.root_vel, env_ids)
        for name, pose in self.prop_pose.items():
            self._write_root(name, pose, self.prop_vel[name], env_ids)

    def _read_root(self, name: str) -> tuple[Any, Any]:
        asset = self._env.scene[name]
        position = asset.data.root_link_pos_w.torch - self._env.scene.env_origins
        pose = torch.cat([position, state.to_wxyz(asset.data.root_link_quat_w.torch)], dim=1)
        velocity = torch.cat([state.origin_velocity(asset), asset.data.root_com_ang_vel_b.torch], dim=1)
        return to_numpy(pose), to_numpy(velocity)

    def _write_root(self, name: str, poses: Any, velocities: Any, env_ids: torch.Tensor) -> None:
        env, asset = self._env, self._env.scene[name]
        pose, velocity = state.tensor(env, poses)[env_ids], state.tensor(env, velocities)[env_ids]
        pose = torch.cat([pose[:, :3] + env.scene.env_origins[env_ids], state.from_wxyz(pose[:, 3:])], dim=1)
        velocity[:, 3:] = (matrix_from_quat(pose[:, 3:]) @ velocity[:, 3:, None])[..., 0]
        asset.write_root_link_pose_to_sim_index(root_pose=pose, env_ids=env_ids)
        asset.write_root_link_velocity_to_sim_index(root_velocity=velocity, env_ids=env_ids)


class NumpyActions:
    """The joints that the policy moves, in its order, with the ranges in which they work."""

    def __init__(self, env: TaskEnv) -> None:
        self.joint_ids = np.array([env.cfg.task.joint_names.index(name) for name in env.cfg.task.joint_ranges])
        self.joint_names = tuple(env.cfg.task.file_joint_names[index] for index in self.joint_ids)
        self.ranges = np.array(list(env.cfg.task.joint_ranges.values())).T
        self.spans = to_numpy(state.joint_spans(env))
        self.clip = env.cfg.task.action_clip


class NumpyEnv:
    """The env at one moment, as a term for numpy arrays sees it. Positions are from each env's origin."""

    episode_length_buf = copied(lambda env: env.episode_length_buf, is_writable=False)
    time = copied(state.elapsed)
    action = copied(lambda env: env.action_manager.action, is_writable=False)
    prev_action = copied(lambda env: env.action_manager.prev_action, is_writable=False)
    joint_pos_target = copied(lambda env: by_joint(env, actions.joint_targets(env)), is_writable=False)
    terminated = copied(lambda env: env.termination_manager.terminated, is_writable=False)
    time_outs = copied(state.timed_out, is_writable=False)
    body_pose = copied(lambda env: as_matrices(state.body_pose(env)))
    last_body_pose = copied(lambda env: as_matrices(state.last_body_pose(env)))
    tool_pose = copied(lambda env: as_matrices(state.tool_pose(env)))

    def __init__(self, env: TaskEnv) -> None:
        self._env = env
        self.num_envs, self.step_dt, self.max_episode_length = env.num_envs, env.step_dt, env.max_episode_length
        self.is_evaluating = env.cfg.task.is_evaluating
        self.config = SimpleNamespace(env=env.cfg.task)
        self.robot = NumpyRobot(env)
        if "rng" not in env.memory:
            env.memory.update(rng=np.random.default_rng(env.cfg.seed), extras={})
        self.rng, self.extras = env.memory["rng"], env.memory["extras"]

    def run(self, func: Function, /, *args: Any, **params: Any) -> Any:
        """Call a term. Whatever it has written to the commands goes into the env."""
        result = func(self, *args, **params)
        for name, values in vars(self).get("commands", {}).items():
            self._env.command_manager.get_command(name)[:] = state.tensor(self._env, values)
        return result

    @property
    def command(self) -> Any:
        """The command that the policy follows."""
        name = self._env.cfg.task.command_name
        return self.commands[name] if name else np.zeros((self.num_envs, 3))

    @cached_property
    def commands(self) -> dict[str, Any]:
        """Each command term's values."""
        manager = self._env.command_manager
        return {name: to_numpy(manager.get_command(name)) for name in manager.active_terms}

    @cached_property
    def actions(self) -> NumpyActions:
        """The joints that the policy moves."""
        return NumpyActions(self._env)

    @cached_property
    def sim(self) -> NumpySim:
        """The state that an event may change."""
        return NumpySim(self._env)
