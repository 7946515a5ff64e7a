"""One env, in this process or on a server."""

from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from dex_isaac_mcp.gym.actions import Step, checked, refuse_before_reset
from dex_isaac_mcp.gym.compat.env import ForeignEnv
from dex_isaac_mcp.gym.connection import ForeignServerError
from dex_isaac_mcp.gym.errors import NotSupportedError
from dex_isaac_mcp.gym.making import make_env, reward_range_of
from dex_isaac_mcp.gym.remote import Remote
from dex_isaac_mcp.gym.spaces import build
from dex_isaac_mcp.gym.target import LOCAL, Target, find_target


class GymMCPClient(gymnasium.Env[Any, Any]):
    """A Gymnasium env that runs here (`mode="local"`) or on the server at `gym_server_url` (`mode="remote"`).

    What is not passed comes from GYM_MODE, GYM_SERVER_URL, GYM_API_KEY and GYM_SERVER_TIMEOUT (30 seconds a call).
    `kwargs` go to `gymnasium.make`, and a server takes only those that it allows.
    """

    _is_sealed = False

    def __init__(
        self,
        env_id: str,
        mode: str | None = LOCAL,
        render_mode: str | None = None,
        gym_server_url: str | None = None,
        gym_server_key: str | None = None,
        *,
        gym_server_timeout: float | None = None,
        **kwargs: Any,
    ) -> None:
        target = find_target(mode, gym_server_url, gym_server_key, gym_server_timeout)
        self.env_id, self.mode, self.gym_server_url = env_id, "remote" if target else "local", target and target.url
        self._step: Step = refuse_before_reset
        self._inner: Any
        self._local: gymnasium.Env[Any, Any] | None = None
        if target is None:
            self._inner = self._local = env = make_env(env_id, render_mode, kwargs)
            self.observation_space, self.action_space = env.observation_space, env.action_space
            self.metadata, self.render_mode = env.metadata, env.render_mode
            self.spec = None if env.metadata.get("exclusive") else env.spec  # With a spec, callers make a second one.
            self.reward_range = reward_range_of(env)
            return
        self._inner = _connect(target, env_id, render_mode, kwargs)
        facts = self._inner.facts
        self.observation_space, self.action_space = build(facts["observation_space"]), build(facts["action_space"])
        self.metadata, self.render_mode = facts["metadata"], facts.get("render_mode", render_mode)
        self.reward_range = tuple(facts["reward_range"])
        self.spec = facts["spec"] and _spec(facts["spec"], target, env_id, {**kwargs, "render_mode": render_mode})
        self._is_sealed = True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        result: tuple[Any, dict[str, Any]] = self._inner.reset(seed=seed, options=options)
        if self._step is refuse_before_reset:
            self._step = checked(self._inner.step, self.action_space)
        return result

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        return self._step(action)  # type: ignore[no-any-return]

    def render(self) -> Any:
        return self._inner.render()

    def close(self) -> None:
        self._inner.close()

    @property
    def unwrapped(self) -> gymnasium.Env[Any, Any]:
        """The env itself where it is local."""
        return self._local.unwrapped if self._local else self

    @property
    def np_random(self) -> np.random.Generator:
        """Of a remote env, one that is seeded alike, and that the env does not draw from."""
        return self._local.np_random if self._local else super().np_random

    @np_random.setter
    def np_random(self, value: np.random.Generator) -> None:
        self._np_random, self._np_random_seed = value, -1
        if self._local:
            self._local.np_random = value

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        if self._local and name not in vars(self):
            return self._local.set_wrapper_attr(name, value, force=force)
        self._require_own(name)
        return super().set_wrapper_attr(name, value, force=force)

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            self._require_own(name)
            super().__setattr__(name, value)

        def __getattr__(self, name: str) -> Any:
            if self._local_has(name):
                return self._local.get_wrapper_attr(name)
            where = " A remote env's own attributes stay on its server." * (vars(self).get("mode") == "remote")
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.{where}")

    def _require_own(self, name: str) -> None:
        if self._is_sealed and not (name.startswith("_") or hasattr(self, name)):
            hint = "Pass it as a keyword argument or in reset's options, or keep it on a wrapper."
            raise NotSupportedError(f"setting {name!r} would not reach the remote env", hint)

    def _local_has(self, name: str) -> bool:
        return not name.startswith("_") and self._local is not None and self._local.has_wrapper_attr(name)

    def __repr__(self) -> str:
        return f"GymMCPClient(env_id={self.env_id!r}, mode={self.mode!r})"

    __str__ = __repr__


def _connect(target: Target, env_id: str, render_mode: str | None, kwargs: dict[str, Any]) -> Remote | ForeignEnv:
    if not target.url.endswith("/mcp"):
        try:
            return Remote(target, {"env_id": env_id, "render_mode": render_mode, "kwargs": kwargs})
        except ForeignServerError:
            pass
    return ForeignEnv(target, env_id, render_mode, kwargs)


def _spec(told: dict[str, Any], target: Target, env_id: str, kwargs: dict[str, Any]) -> EnvSpec:
    """Its `make` gives another env on the same server. The key is in the closure alone, so no log of a spec has it."""

    def make(render_mode: str | None = None, **more: Any) -> GymMCPClient:
        where = {"gym_server_url": target.url, "gym_server_key": target.key or "", "gym_server_timeout": target.timeout}
        return GymMCPClient(env_id, "remote", render_mode, **{**where, **more})

    return EnvSpec(entry_point=make, kwargs=kwargs, **told)
