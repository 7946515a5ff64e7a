"""`GymMCPClient`: one env, in this process or on a server."""

from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from dex_isaac_mcp.gym.actions import StepFunction, refuse_before_reset, with_action_check
from dex_isaac_mcp.gym.connection import ForeignServerError
from dex_isaac_mcp.gym.errors import NotSupportedError
from dex_isaac_mcp.gym.factory import make_env, reward_range_of
from dex_isaac_mcp.gym.remote import RemoteEnv
from dex_isaac_mcp.gym.server_config import LOCAL, ServerConfig, resolve_server
from dex_isaac_mcp.gym.spaces import build_space

if TYPE_CHECKING:
    from dex_isaac_mcp.gym.compat.env import CompatEnv


class GymMCPClient(gymnasium.Env[Any, Any]):
    """A Gymnasium env that runs here (`mode="local"`) or on the server at `gym_server_url` (`mode="remote"`).

    Args:
        env_id: A Gymnasium id, or `MODULE:ID` for an id that a module registers when it is imported.
        mode: "local" or "remote". The default is GYM_MODE, or else local.
        gym_server_url: The server's URL. The default is GYM_SERVER_URL.
        gym_server_key: The server's key. The default is GYM_API_KEY.
        gym_server_timeout: Seconds to wait for each answer. The default is GYM_SERVER_TIMEOUT, or else 30.
        kwargs: Passed to `gymnasium.make`. A server accepts only those that it allows.
    """

    _refuses_new_attributes = False  # True for a remote env, once it is made.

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
        server = resolve_server(mode, gym_server_url, gym_server_key, gym_server_timeout)
        self.env_id = env_id
        self.mode = "remote" if server else "local"
        self.gym_server_url = server.url if server else None
        self._step: StepFunction = refuse_before_reset
        self._inner: Any
        self._local: gymnasium.Env[Any, Any] | None = None
        if server is None:
            self._inner = self._local = env = make_env(env_id, render_mode, kwargs)
            self.observation_space = env.observation_space
            self.action_space = env.action_space
            self.metadata = env.metadata
            self.render_mode = env.render_mode
            # Libraries use a spec to make a second env, which an exclusive env would refuse.
            self.spec = None if env.metadata.get("exclusive") else env.spec
            self.reward_range = reward_range_of(env)
            return
        self._inner = _connect(server, env_id, render_mode, kwargs)
        description = self._inner.description
        self.observation_space = build_space(description["observation_space"])
        self.action_space = build_space(description["action_space"])
        self.metadata = description["metadata"]
        self.render_mode = description.get("render_mode", render_mode)
        self.reward_range = tuple(description["reward_range"])
        self.spec = None
        if description["spec"]:
            self.spec = _remote_spec(description["spec"], server, env_id, {**kwargs, "render_mode": render_mode})
        self._refuses_new_attributes = True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        result: tuple[Any, dict[str, Any]] = self._inner.reset(seed=seed, options=options)
        if self._step is refuse_before_reset:
            self._step = with_action_check(self._inner.step, self.action_space)
        return result

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        return self._step(action)  # type: ignore[no-any-return]

    def render(self) -> Any:
        return self._inner.render()

    def close(self) -> None:
        self._inner.close()

    @property
    def unwrapped(self) -> gymnasium.Env[Any, Any]:
        """The innermost env in local mode, and this client in remote mode."""
        return self._local.unwrapped if self._local else self

    @property
    def np_random(self) -> np.random.Generator:
        """The env's generator. In remote mode it is a local one with the same seed, which the env does not use."""
        return self._local.np_random if self._local else super().np_random

    @np_random.setter
    def np_random(self, value: np.random.Generator) -> None:
        self._np_random = value
        self._np_random_seed = -1
        if self._local:
            self._local.np_random = value

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        if self._local and name not in vars(self):
            return self._local.set_wrapper_attr(name, value, force=force)
        self._check_can_set(name)
        return super().set_wrapper_attr(name, value, force=force)

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            self._check_can_set(name)
            super().__setattr__(name, value)

        def __getattr__(self, name: str) -> Any:
            if self._local_has(name):
                return self._local.get_wrapper_attr(name)
            message = f"{type(self).__name__} has no attribute {name!r}."
            if vars(self).get("mode") == "remote":
                message += " A remote env's own attributes stay on its server."
            raise AttributeError(message)

    def _check_can_set(self, name: str) -> None:
        if self._refuses_new_attributes and not (name.startswith("_") or hasattr(self, name)):
            hint = "Pass it as a keyword argument or in reset's options, or keep it on a wrapper."
            raise NotSupportedError(f"setting {name!r} would not reach the remote env", hint)

    def _local_has(self, name: str) -> bool:
        return not name.startswith("_") and self._local is not None and self._local.has_wrapper_attr(name)

    def __repr__(self) -> str:
        return f"GymMCPClient(env_id={self.env_id!r}, mode={self.mode!r})"

    __str__ = __repr__


def _connect(
    server: ServerConfig, env_id: str, render_mode: str | None, kwargs: dict[str, Any]
) -> "RemoteEnv | CompatEnv":
    """Make the env with our own protocol, or else use the server as a gym-mcp-server."""
    if not server.url.endswith("/mcp"):
        try:
            return RemoteEnv(server, {"env_id": env_id, "render_mode": render_mode, "kwargs": kwargs})
        except ForeignServerError:
            pass
    from dex_isaac_mcp.gym.compat.env import CompatEnv  # This imports the MCP SDK, which takes a second.

    return CompatEnv(server, env_id, render_mode, kwargs)


def _remote_spec(spec_fields: dict[str, Any], server: ServerConfig, env_id: str, kwargs: dict[str, Any]) -> EnvSpec:
    """Build a spec that makes another env on the same server. Only a closure has the key, so no log can show it."""

    def make(render_mode: str | None = None, **overrides: Any) -> GymMCPClient:
        same_server = {
            "gym_server_url": server.url,
            "gym_server_key": server.key or "",
            "gym_server_timeout": server.timeout,
        }
        return GymMCPClient(env_id, "remote", render_mode, **{**same_server, **overrides})

    return EnvSpec(entry_point=make, kwargs=kwargs, **spec_fields)
