"""Runs a task's terms over a simulation. It does the work of Isaac Lab's `ManagerBasedRLEnv` and its managers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from dex_isaac_mcp.config.policy import Interval
from dex_isaac_mcp.control.state import RobotState
from dex_isaac_mcp.models.chains import Tip
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.policy_interface import ActionInterface, ObservationInterface, control_period
from dex_isaac_mcp.tasks.robot_data import RobotData
from dex_isaac_mcp.tasks.simulation.base import Simulation
from dex_isaac_mcp.tasks.terms import EventTerm

_NO_POSES = np.zeros((0, 4, 4))


class TaskEnv:
    """All the envs of a task. Each term is given this, and each array's first axis is the env.

    A step applies the actions, runs the physics, and computes the terminations, the rewards and the metrics. It then
    draws the commands and fires the events that are due, resets the envs that ended, and computes the observations.
    Rewards and terminations are called once in a step. An observation or a metric may be called again.

    Args:
        is_randomized: Whether the observations get their noise, and the events that randomise fire.
        is_evaluating: Whether the episodes are those that a policy is scored on. A step then resets no env.

    Attributes:
        config: The task. `config.env` has its settings.
        scene: What was worked out from the robot.
        sim: The physics. Events write to its state.
        robot: The robot's present state.
        rng: The source of all randomness.
        step_dt: The seconds of one step.
        episode_length_buf: (envs,). The steps so far in each episode.
        max_episode_length: The steps after which an episode times out.
        commands: Each command term's present values, as (envs, numbers).
        action: (envs, actions). The policy's last output, clipped.
        prev_action: The one before.
        joint_pos_target: (envs, joints).
        body_pose: (envs, 4, 4). The pose of the scene's `body`, if it has one. Likewise `tool_pose`.
        last_body_pose: That pose a step ago.
        terminated: (envs,). Whether the last step ended the episode before its time. For `time_outs`, at its time.
        reports_last_observations: Whether `step` gives the last observation of a failed episode. PPO needs it only
            after a time-out, so its trainer saves the time.
        extras: A place for terms to keep their own arrays. A reset does not touch it.
        reward_parts: Each term's part of the last reward.
        observations: What the policy acts on next.
        privileged: What the critic judges next, which is all the observations without noise.
        privileged_space: The space of those. With no privileged terms it is None, and the critic sees as the policy.
    """

    body_pose: Array

    def __init__(
        self,
        config: TaskConfig,
        sim: Simulation,
        *,
        is_randomized: bool = False,
        is_evaluating: bool = False,
    ) -> None:
        self.config, self.sim, self.scene, self.num_envs = config, sim, sim.scene, sim.num_envs
        self.is_randomized, self.is_evaluating = is_randomized, is_evaluating
        self.rng = np.random.default_rng(0)
        self.step_dt = control_period(config, self.scene)
        self._substeps = round(self.step_dt / sim.dt)
        self.max_episode_length = max(1, round(config.env.episode_seconds / self.step_dt))
        self.actions = ActionInterface(self)
        self.reports_last_observations = True
        self.extras: dict[str, Any] = {}
        self.commands: dict[str, Array] = {}
        self.reward_parts: dict[str, Array] = {}
        self._all = np.arange(self.num_envs)
        self._default_pos = self.scene.setup.start
        self._couplings = [
            (sim.joint_names.index(each.follower), sim.joint_names.index(each.leader), each.ratio)
            for each in self.scene.robot.roles.couplings
        ]
        self.episode_length_buf, self._skipped_steps = np.zeros((2, self.num_envs), int)
        self.terminated, self.time_outs, self.diverged = np.zeros((3, self.num_envs), bool)
        self.action, self.prev_action, self.filtered_action = (self._zeros(self.actions.joint_ids) for _ in range(3))
        self.joint_pos_target = self._zeros(sim.joint_names)
        self._sums: dict[str, Array] = {}
        self._seconds_left: dict[tuple[str, str], Array] = {}
        self._read_state()
        self._begin_all_episodes()
        self.observer = ObservationInterface(self)
        self._observe()
        self.single_action_space = spaces.Box(-self.actions.clip, self.actions.clip, self.action.shape[1:])
        self.single_observation_space = spaces.Box(-np.inf, np.inf, self.observations.shape[1:])
        self.privileged_space = None
        if config.privileged_observations:
            self.privileged_space = spaces.Box(-np.inf, np.inf, self.privileged.shape[1:])

    @property
    def command(self) -> Array:
        """The values of the command that the policy follows. It is all zeros if there is none."""
        for name, term in self.config.commands.items():
            if term.kind:
                return self.commands[name]
        return np.zeros((self.num_envs, 3))

    @property
    def time(self) -> Array:
        """(envs,). The seconds so far in each episode."""
        return self.episode_length_buf * self.step_dt

    def call(self, kind: str, name: str, term: Any, *args: Any) -> Any:
        """Compute a term. `kind` and `name` are for a subclass that checks it."""
        return term.func(self, *args, **term.params)

    def is_enabled(self, event: EventTerm) -> bool:
        """Whether an event fires in this env. One that randomises does so only in a randomised env."""
        return self.is_randomized or not event.randomizes

    def set(self, key: str, value: Any) -> None:
        """Change one of the task's settings, as an override would."""
        self.config.set(key, value)
        self.actions.refresh()
        self.observer.refresh()

    def reset(self, seeds: Sequence[int] | None = None) -> None:
        """Begin a new episode in every env. With seeds, the startup events fire again too."""
        if seeds is None:
            self._reset(self._all)
        else:
            self.rng = np.random.default_rng(list(seeds))
            self._begin_all_episodes()
        self.terminated, self.time_outs, self.diverged = np.zeros((3, self.num_envs), bool)
        if self.config.staggers_episodes and not self.is_evaluating:
            self._skipped_steps[:] = self.rng.integers(self.max_episode_length, size=self.num_envs)
            self.episode_length_buf[:] = self._skipped_steps
        self._observe()

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Step all envs. Gives the observations that were reached before any reset, the rewards, and the two flags.

        In the info, `privileged` goes with those observations. `ended` has the figures of the episodes that ended, as
        `summary` gives them, and `ended_ids` has their envs.
        """
        self._apply(actions)
        self._fire("step", self._all)
        self.diverged = self.sim.step(self.joint_pos_target, self._substeps)
        self.episode_length_buf += 1
        last_body_pose = self.body_pose
        self._read_state()
        self.last_body_pose = last_body_pose
        self._judge_terminations()
        rewards = self._compute_rewards()
        for name, metric in self.config.metrics.items():
            if metric.reduce == "mean":
                self._add_to_sum(name, self.metric(name))

        terminated, time_outs = self.terminated.copy(), self.time_outs.copy()
        ended = np.flatnonzero(terminated | time_outs)
        counted = ended[self._skipped_steps[ended] == 0]
        info: dict[str, Any] = {"ended": self.summary(counted) if len(counted) else {}, "ended_ids": counted}
        self._advance_timers()
        reached = None
        if len(ended) and not self.is_evaluating:
            if self.reports_last_observations or time_outs.any():
                reached = self.observer.compute(self._state())
            self._reset(ended)
        self._observe(reached, ended)
        info["privileged"] = self.privileged if reached is None else reached
        return info["privileged"][:, : self.observer.policy_size], rewards, terminated, time_outs, info

    def summary(self, env_ids: Array) -> dict[str, Array]:
        """The figures of these envs' episodes so far: the metrics, and each reward term's sum as `reward/TERM`."""
        lengths = self.episode_length_buf[env_ids]
        figures = {"diverged": self.diverged[env_ids].astype(float)}
        for name, metric in self.config.metrics.items():
            figures[name] = (self.episode_mean(name) if metric.reduce == "mean" else self.metric(name))[env_ids]
        if "success" in figures:
            figures = {"success": figures.pop("success") * (1 - figures["diverged"]), **figures}
        sums = {f"reward/{name}": self._sum(f"reward/{name}")[env_ids] for name in self.config.rewards}
        return {"return": sum(sums.values(), np.zeros(len(env_ids))), "length": lengths, **figures, **sums}

    def observed_terms(self) -> dict[str, Array]:
        """What the policy would observe now, by term and without noise."""
        values = np.split(self.observer.compute(self._state()), np.cumsum(self.observer.sizes), axis=1)
        return dict(zip(self.observer.all_terms, values[:-1], strict=False))  # The rest are privileged.

    def metric(self, name: str) -> Array:
        """(envs,). A metric's value in this step."""
        return np.asarray(self.call("metric", name, self.config.metrics[name]), float)

    def episode_mean(self, metric: str) -> Array:
        """(envs,). The mean so far of a metric that is reduced to its mean."""
        return np.asarray(self._sum(metric) / np.maximum(self.episode_length_buf - self._skipped_steps, 1))

    def read_robot(self) -> RobotData:
        """The robot's state afresh, for an event that has changed it and called `sim.forward`."""
        return RobotData(self.sim, self._default_pos)

    def close(self) -> None:
        """There is nothing to release. A live session ends when this is called."""

    def _zeros(self, columns: Sequence[Any] | Array) -> Array:
        return np.zeros((self.num_envs, len(columns)), order="F")

    def _sum(self, name: str) -> Array:
        if name not in self._sums:
            self._sums[name] = np.zeros(self.num_envs)
        return self._sums[name]

    def _add_to_sum(self, name: str, values: Array) -> None:
        total = self._sum(name)
        total += values

    def _apply(self, actions: Array) -> None:
        action = self.actions.rule.apply(np.array(actions, float, order="F"), self._last_state)
        self.prev_action, self.action, self.filtered_action = self.action, action.clipped, action.filtered
        self.joint_pos_target[:, self.actions.joint_ids] = action.targets
        self._apply_couplings()

    def _apply_couplings(self) -> None:
        for follower, leader, ratio in self._couplings:
            self.joint_pos_target[:, follower] = ratio * self.joint_pos_target[:, leader]

    def _judge_terminations(self) -> None:
        self.terminated, self.time_outs = self.diverged.copy(), np.zeros(self.num_envs, bool)
        for name, term in self.config.terminations.items():
            flags = self.time_outs if term.time_out else self.terminated
            flags |= self.call("termination", name, term)
        self.time_outs &= ~self.terminated

    def _compute_rewards(self) -> Array:
        """A step in which the physics diverged earns nothing."""
        total = np.zeros(self.num_envs)
        seconds = self.step_dt * ~self.diverged if self.diverged.any() else self.step_dt
        self.reward_parts = {}
        for name, term in self.config.rewards.items():
            if term.weight:
                part = self.reward_parts[name] = self.call("reward", name, term) * (term.weight * seconds)
                self._add_to_sum(f"reward/{name}", part)
                total += part
        return total

    def _begin_all_episodes(self) -> None:
        self._fire("startup", self._all)
        self._reset(self._all)

    def _reset(self, env_ids: Array) -> None:
        self._fire("curriculum", env_ids)
        self.sim.reset(env_ids)
        for values in (
            self.episode_length_buf,
            self.action,
            self.prev_action,
            self.filtered_action,
            self._skipped_steps,
        ):
            values[env_ids] = 0
        for values in self._sums.values():
            values[env_ids] = 0
        self.joint_pos_target[env_ids] = self._default_pos
        self._apply_couplings()
        self._fire("reset", env_ids)
        self.sim.forward(env_ids)
        last_body_pose = self.last_body_pose
        self._read_state()
        if self.scene.body:
            self.last_body_pose = last_body_pose.copy()
            self.last_body_pose[env_ids] = self.body_pose[env_ids]
        for name in self.config.commands:
            self._draw_command(name, env_ids)
        for name, event in self.config.events.items():
            if event.mode == "interval":
                self._set_timer("event", name, event.interval_range_s, env_ids)

    def _fire(self, mode: str, env_ids: Array) -> None:
        for name, event in self.config.events.items():
            if event.mode == mode and self.is_enabled(event):
                self.call("event", name, event, env_ids)

    def _draw_command(self, name: str, env_ids: Array) -> None:
        term = self.config.commands[name]
        values = self.call("command", name, term, env_ids)
        if name not in self.commands:
            self.commands[name] = self._zeros(values[0])
        self.commands[name][env_ids] = values
        self._set_timer("command", name, term.resampling_time_range, env_ids)

    def _set_timer(self, kind: str, name: str, seconds: Interval | None, env_ids: Array) -> None:
        if seconds:
            if (kind, name) not in self._seconds_left:
                self._seconds_left[kind, name] = np.zeros(self.num_envs)
            self._seconds_left[kind, name][env_ids] = self.rng.uniform(*seconds, len(env_ids))

    def _advance_timers(self) -> None:
        for (kind, name), seconds in self._seconds_left.items():
            seconds -= self.step_dt
            due = np.flatnonzero(seconds <= 0)
            if len(due) and kind == "command":
                self._draw_command(name, due)
            elif len(due):
                event = self.config.events[name]
                self._set_timer(kind, name, event.interval_range_s, due)
                if self.is_enabled(event):
                    self.call("event", name, event, due)
                    self.sim.forward(due)
                    self.robot = self.read_robot()

    def _read_state(self) -> None:
        self.robot = self.read_robot()
        self.body_pose = self.last_body_pose = self._pose_of(self.scene.body)
        self.tool_pose = self._pose_of(self.scene.tool)

    def _pose_of(self, point: Tip | None) -> Array:
        return (
            _poses(self.sim.point_positions([point])[:, 0], self.sim.body_pose(point.link)[1]) if point else _NO_POSES
        )

    def _state(self) -> RobotState:
        robot = self.robot
        return RobotState(
            time=self.time,
            joint_pos=self.sim.encoder_readings(robot.joint_pos),
            joint_vel=robot.joint_vel,
            joint_target=self.joint_pos_target,
            base_pose=_poses(robot.root_pos_w, robot.root_rot_w),
            base_lin_vel=robot.root_lin_vel_b,
            base_ang_vel=robot.root_ang_vel_b,
            gravity=robot.projected_gravity_b,
            command=self.command,
            last_action=self.action,
            filtered_action=self.filtered_action,
            body_pose=self.body_pose,
            last_body_pose=self.last_body_pose,
            tool_pose=self.tool_pose,
            ground=self.scene.terrain.height_at if self.scene.terrain else None,
        )

    def _observe(self, reached: Array | None = None, were_reset: Array | None = None) -> None:
        """The other envs keep what they had reached: a term that remembers would give them something else now."""
        self._last_state = self._state()
        self.privileged = fresh = self.observer.compute(self._last_state)
        if reached is not None:
            self.privileged = reached.copy()
            self.privileged[were_reset] = fresh[were_reset]
        self.observations = self.observer.for_policy(self.privileged)


def _poses(positions: Array, rotations: Array) -> Array:
    poses = np.zeros((len(positions), 4, 4), order="F")
    poses[:, :3, :3], poses[:, :3, 3], poses[:, 3, 3] = rotations, positions, 1
    return poses
