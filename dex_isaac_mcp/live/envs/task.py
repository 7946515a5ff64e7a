"""The adapter for our own tasks. Their knobs have the same names as their overrides."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.live.curriculum import LEVEL_KNOB
from dex_isaac_mcp.live.envs.base import EnvAdapter, Ground, Probe
from dex_isaac_mcp.live.envs.gymnasium import try_term
from dex_isaac_mcp.live.knobs import (
    NEXT_RESET,
    NEXT_STEP,
    TAKES_EFFECT,
    Knob,
    attribute_knob,
    to_knob_value,
)
from dex_isaac_mcp.media.clip import Frame
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.tasks import terrain
from dex_isaac_mcp.tasks.added_rewards import AddedTerm
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.gym_vector import logged_figures
from dex_isaac_mcp.tasks.pictures import TaskCamera
from dex_isaac_mcp.tasks.robot_env import RobotEnv
from dex_isaac_mcp.tasks.simulation.engine import EngineSimulation
from dex_isaac_mcp.tasks.terms import RewardTerm

_NOT_RANDOMIZED = "never: env.randomize is false"
_VELOCITIES = ("vx", "vy", "yaw_rate")


class TaskAdapter(EnvAdapter):
    """Steers a `TaskEnv`."""

    name = "builtin"
    env: TaskEnv

    def __init__(self, env: TaskEnv) -> None:
        super().__init__(env, env.num_envs, env.step_dt)
        self._added: dict[str, AddedTerm] = {}
        if not env.scene.terrain:
            self.absent["terrains"] = "Only Velocity has them, with env.terrain=rough."

    def outcome(self, result: Any) -> tuple[Any, Any, Any, Mapping[str, Any] | None]:
        _, rewards, terminated, truncated, info = result
        figures = logged_figures(info["ended"])
        return rewards, terminated, truncated, {name: values[~np.isnan(values)] for name, values in figures.items()}

    def knobs(self) -> Iterator[Knob]:
        env = self.env
        randomizing = (
            *(f"event.{name}." for name, term in env.config.events.items() if term.randomizes),
            "observation.",
        )
        for key, setting in env.config.settings().items():
            if setting.read_at and to_knob_value(setting.value) is not None:
                is_off = key.startswith(randomizing) and not env.is_randomized
                when = _NOT_RANDOMIZED if is_off else TAKES_EFFECT[setting.read_at]
                yield Knob(key, setting.read, partial(env.set, key), when, setting.low, setting.high, is_real=True)
        if env.scene.terrain:
            env.extras.setdefault(terrain.MAX_LEVEL, -1)
            yield attribute_knob(env.extras, terrain.MAX_LEVEL, LEVEL_KNOB, NEXT_RESET, low=-1, high=terrain.LEVELS - 1)

    def probe(self, index: int) -> Probe:
        env = self.env
        names, robot = env.sim.joint_names, env.scene.robot
        terms = list(env.config.rewards)
        labels: dict[str, Any] = {
            "joint_names": names,
            "has_target": [name not in robot.roles.passive for name in names],
            "effort_limit": [robot.gains.effort[name] for name in names],
            "action_names": list(env.actions.joint_names),
            "action_limit": env.actions.clip,
            "reward_names": terms,
        }
        signals: dict[str, Callable[[], Any]] = {
            "joint_pos": lambda: env.robot.joint_pos[index],
            "joint_vel": lambda: env.robot.joint_vel[index],
            "joint_target": lambda: env.joint_pos_target[index],
            "torque": lambda: env.robot.applied_torque[index],
            "reward_terms": lambda: [np.mean(env.reward_parts.get(name, 0)) for name in terms],
        }
        if errors := env.config.goal_errors:
            labels["command_names"] = list(errors)
            signals["command_error"] = lambda: [env.metric(name)[index] for name in errors]
        if env.sim.floats:
            signals["tilt"] = lambda: np.arccos(np.clip(-env.robot.projected_gravity_b[index, 2], -1, 1))
            signals["height"] = lambda: env.robot.root_height[index]
            signals["base_xy"] = lambda: env.robot.root_pos_w[index, :2]
        if env.scene.legs:
            labels |= {"foot_names": list(env.scene.contact_links), "command_names": list(_VELOCITIES)}
            signals["foot_contact"] = lambda: env.robot.in_contact[index]
            signals["command"] = lambda: env.command[index]
            signals["command_error"] = lambda: env.command[index] - self._velocity(index)
        return Probe(labels, signals)

    def camera(self, index: int) -> Callable[[], Frame]:
        return partial(self._camera.view, index)

    def ground(self) -> Ground:
        sim = self.env.sim
        return Ground(sim.terrain_levels.tolist(), [terrain.KINDS[kind] for kind in sim.terrain_kinds])

    def longest_episode(self) -> int:
        return self.env.max_episode_length

    def add_reward(self, term: AddedTerm) -> Knob:
        """The function may take all the envs at once, or one `RobotEnv`."""
        takes_one_env = cache(lambda _: self._takes_one_env(term))  # A rollback may give the term another function.
        takes_one_env(term.function)

        def compute(env: TaskEnv) -> Array:
            if takes_one_env(term.function):
                return np.array([term.value(single, 0.0) for single in self._single_envs], float)
            return np.asarray(term.value(env, np.zeros(env.num_envs)))

        self._added[term.name] = term
        self.env.config.rewards[term.name] = added = RewardTerm(compute, 0.0)
        return attribute_knob(added, "weight", f"reward.{term.name}.weight", NEXT_STEP)

    @cached_property
    def _camera(self) -> TaskCamera:
        return TaskCamera(self.env)

    @cached_property
    def _single_envs(self) -> list[RobotEnv]:
        stand_in = cache(partial(EngineSimulation, self.env.scene))
        singles = [RobotEnv(self.env, index, stand_in) for index in range(self.num_envs)]
        for single in singles:
            single.added = self._added
        return singles

    def _takes_one_env(self, term: AddedTerm) -> bool:
        """Try the function in both ways, and raise if neither works."""
        try:
            try_term(term, self.env, self.num_envs, is_batched=True)
        except BadFileError as for_all:
            try:
                try_term(term, self._single_envs[0])
            except BadFileError as for_one:
                if "'TaskEnv' object has no attribute" in for_all.message:
                    raise for_all if "'RobotEnv' object has no attribute" in for_one.message else for_one from None
                raise for_all from None
            return True
        return False

    def _velocity(self, index: int) -> Array:
        robot = self.env.robot
        return np.append(robot.root_lin_vel_b[index, :2], robot.root_ang_vel_b[index, 2])
