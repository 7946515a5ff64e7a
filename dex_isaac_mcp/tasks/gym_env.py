"""Any Gymnasium id, in the form that the built-in trainer takes."""

import math
from collections import Counter
from numbers import Real
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from dex_isaac_mcp.errors import BadArgumentError, DependencyMissingError, UnsupportedError
from dex_isaac_mcp.media.drawable import Array
from dex_isaac_mcp.tasks.config import TaskConfig

_LONGEST_EPISODE = 10_000  # For an env that has no time limit of its own.


def make_gym_env(config: TaskConfig, drawn: bool) -> gymnasium.Env[Array, Any]:
    options = config.env | ({"render_mode": "rgb_array"} if drawn else {})
    try:
        env = gymnasium.make(config.task, **options)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise DependencyMissingError(
            f"{config.task} cannot be made: {error}", "Install that, then start again."
        ) from None
    except (gymnasium.error.Error, TypeError, ValueError) as error:
        if drawn and "render_mode" in str(error).partition(" was raised from")[0]:
            raise UnsupportedError(f"{config.task} draws no pictures", "train_eval can still score it.") from None
        hint = "Each env.KEY=value is a keyword argument of gymnasium.make."
        raise BadArgumentError(f"{config.task} cannot be made: {error}", hint) from None
    if not (env.spec and env.spec.max_episode_steps):
        env = gymnasium.wrappers.TimeLimit(env, _LONGEST_EPISODE)
    return _Plain(env, config.action.ema_alpha)


class _Plain(gymnasium.Wrapper[Array, Any, Any, Any]):
    """Observations become one vector. Actions become a vector from -1 to 1, or choices that count from 0.

    `numbers` are those of the last step's own info. As in the robot tasks, the `info` of an episode's last step has
    the sum of each reward term as `reward/TERM`; and where the env tells its `x_position`, the `distance` gone.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], ema_alpha: float) -> None:
        super().__init__(env)
        self._alpha, inner = ema_alpha, env.action_space
        if not env.observation_space.is_np_flattenable:
            raise UnsupportedError(
                f"{env.observation_space} has no fixed size", "Wrap the env, or use your own script."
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
            hint = "It takes Box, Discrete, MultiDiscrete and MultiBinary. Wrap the env, or use your own script."
            raise UnsupportedError(f"the built-in trainer cannot act in {inner}", hint)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._filtered: Any = 0.0
        self._sums, self._began_at = Counter[str](), info.get("x_position", 0.0)
        return self._flat(observation), info

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(self._native(action))
        self.numbers = {name: value for name, value in info.items() if isinstance(value, Real)}
        success = info.get("is_success", info.get("success"))
        kept = {} if success is None else {"success": float(success)}
        self._sums.update({name: value for name, value in self.numbers.items() if name.startswith("reward_")})
        if terminated or truncated:
            kept |= {name.replace("_", "/", 1): float(total) for name, total in self._sums.items()}
            kept |= {"distance": float(info["x_position"] - self._began_at)} if "x_position" in self.numbers else {}
        return self._flat(observation), float(reward), bool(terminated), bool(truncated), kept

    def _flat(self, observation: Any) -> Array:
        return np.asarray(spaces.flatten(self.env.observation_space, observation), np.float32)

    def _native(self, action: Array) -> Any:
        inner: Any = self.env.action_space
        if not isinstance(inner, spaces.Box):
            return (action.reshape(inner.shape) + getattr(inner, "start", 0)).astype(inner.dtype)[()]
        self._filtered = unit = self._filtered + self._alpha * (action.reshape(inner.shape) - self._filtered)
        if inner.is_bounded():
            unit = inner.low + (unit + 1) / 2 * (inner.high - inner.low)
        return np.clip(unit, inner.low, inner.high).astype(inner.dtype)
