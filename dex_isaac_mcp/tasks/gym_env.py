"""Wraps any Gymnasium env in the form that the built-in trainer takes."""

import math
from collections import Counter
from numbers import Real
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from dex_isaac_mcp.errors import BadArgumentError, DependencyMissingError, UnsupportedError
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.tasks.config import TaskConfig

_LONGEST_EPISODE = 10_000  # For an env that has no time limit of its own.


def make_gym_env(config: TaskConfig, render: bool) -> gymnasium.Env[Array, Any]:
    """Make the env of a Gymnasium id. With `render`, it can give pictures."""
    options = {**config.env, "render_mode": "rgb_array"} if render else config.env
    try:
        env = gymnasium.make(config.task, **options)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise DependencyMissingError(
            f"{config.task} cannot be made: {error}", "Install the missing package, then try again."
        ) from None
    except (gymnasium.error.Error, TypeError, ValueError) as error:
        if render and "render_mode" in str(error).partition(" was raised from")[0]:
            raise UnsupportedError(
                f"{config.task} cannot render pictures", "You can still score a policy with train_eval."
            ) from None
        hint = "Check the overrides: each env.KEY=value is passed to gymnasium.make as a keyword argument."
        raise BadArgumentError(f"{config.task} cannot be made: {error}", hint) from None
    if not (env.spec and env.spec.max_episode_steps):
        env = gymnasium.wrappers.TimeLimit(env, _LONGEST_EPISODE)
    return _FlatEnv(env, config.action.ema_alpha)


def numeric_info(env: gymnasium.Env[Any, Any]) -> dict[str, Any]:
    """The numbers in a Gymnasium env's own `info` from its last step. A robot task has none."""
    return getattr(env, "numbers", {})


class _FlatEnv(gymnasium.Wrapper[Array, Any, Any, Any]):
    """Makes the observations one vector, and the actions a vector from -1 to 1, or choices that count from 0.

    As in the robot tasks, the `info` of an episode's last step has the sum of each reward term as `reward/TERM`. If the
    env reports its `x_position`, that `info` also has the `distance` travelled.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], ema_alpha: float) -> None:
        super().__init__(env)
        self._alpha = ema_alpha
        inner = env.action_space
        if not env.observation_space.is_np_flattenable:
            raise UnsupportedError(
                f"the observation space {env.observation_space} has no fixed size",
                "Wrap the env so that it has one, or use your own training script.",
            )
        self.observation_space = spaces.Box(-np.inf, np.inf, (spaces.flatdim(env.observation_space),))
        if isinstance(inner, spaces.Box):
            self.action_space = spaces.Box(-1, 1, (math.prod(inner.shape),))
        elif ema_alpha != 1:
            raise BadArgumentError("discrete actions cannot be filtered", "Leave out action.ema_alpha.")
        elif isinstance(inner, spaces.Discrete):
            self.action_space = spaces.MultiDiscrete([inner.n])
        elif isinstance(inner, spaces.MultiDiscrete | spaces.MultiBinary):
            self.action_space = spaces.MultiDiscrete(np.ravel(getattr(inner, "nvec", np.full(inner.shape, 2))))
        else:
            hint = "Wrap the env to act in a Box, Discrete, MultiDiscrete or MultiBinary, or use your own script."
            raise UnsupportedError(f"the built-in trainer does not support the action space {inner}", hint)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._filtered: Any = 0.0
        self._sums = Counter[str]()
        self._start_x = info.get("x_position", 0.0)
        return self._flatten(observation), info

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(self._env_action(action))
        self.numbers = {name: value for name, value in info.items() if isinstance(value, Real)}
        success = info.get("is_success", info.get("success"))
        metrics = {} if success is None else {"success": float(success)}
        self._sums.update({name: value for name, value in self.numbers.items() if name.startswith("reward_")})
        if terminated or truncated:
            metrics |= {name.replace("_", "/", 1): float(total) for name, total in self._sums.items()}
            if "x_position" in self.numbers:
                metrics["distance"] = float(info["x_position"] - self._start_x)
        return self._flatten(observation), float(reward), bool(terminated), bool(truncated), metrics

    def action_rule(self) -> tuple[Array, Array, Array, Array]:
        """The `scale`, `offset`, `low` and `high` with which the env's own action is clip(scale * ours + offset)."""
        inner: Any = self.env.action_space
        ones = np.ones(math.prod(inner.shape))
        if not isinstance(inner, spaces.Box):
            return ones, ones * np.ravel(getattr(inner, "start", 0)), -np.inf * ones, np.inf * ones
        low, high = inner.low.ravel(), inner.high.ravel()
        return ((high - low) / 2, (high + low) / 2, low, high) if inner.is_bounded() else (ones, 0 * ones, low, high)

    def _flatten(self, observation: Any) -> Array:
        return np.asarray(spaces.flatten(self.env.observation_space, observation), np.float32)

    def _env_action(self, action: Array) -> Any:
        inner: Any = self.env.action_space
        if not isinstance(inner, spaces.Box):
            return (action.reshape(inner.shape) + getattr(inner, "start", 0)).astype(inner.dtype)[()]
        scaled = self._filtered = self._filtered + self._alpha * (action.reshape(inner.shape) - self._filtered)
        if inner.is_bounded():
            scaled = inner.low + (scaled + 1) / 2 * (inner.high - inner.low)
        return np.clip(scaled, inner.low, inner.high).astype(inner.dtype)
