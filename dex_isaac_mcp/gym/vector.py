"""`GymMCPVectorEnv`: a batch of envs, in this process or on a server, where it steps in one round trip."""

from functools import partial
from typing import Any

from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import short_repr
from dex_isaac_mcp.gym.actions import StepFunction, refuse_before_reset, with_action_check
from dex_isaac_mcp.gym.connection import ForeignServerError
from dex_isaac_mcp.gym.errors import BadSettingError, NotSupportedError
from dex_isaac_mcp.gym.factory import make_env
from dex_isaac_mcp.gym.remote import RemoteEnv
from dex_isaac_mcp.gym.server_config import LOCAL, resolve_server
from dex_isaac_mcp.gym.spaces import build_space


class GymMCPVectorEnv(VectorEnv[Any, Any, Any]):
    """Steps `num_envs` envs as Gymnasium's `SyncVectorEnv` does. The other arguments are those of `GymMCPClient`."""

    _inner: Any = None

    def __init__(
        self,
        env_id: str,
        num_envs: int,
        mode: str | None = LOCAL,
        render_mode: str | None = None,
        gym_server_url: str | None = None,
        gym_server_key: str | None = None,
        *,
        gym_server_timeout: float | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **kwargs: Any,
    ) -> None:
        server = resolve_server(mode, gym_server_url, gym_server_key, gym_server_timeout)
        self.num_envs = check_num_envs(num_envs)
        autoreset = AutoresetMode(autoreset_mode)
        self._step: StepFunction = refuse_before_reset
        if server is None:
            make_one = partial(make_env, env_id, render_mode, kwargs)
            self._inner = envs = SyncVectorEnv([make_one] * num_envs, autoreset_mode=autoreset)
            self.single_observation_space = envs.single_observation_space
            self.single_action_space = envs.single_action_space
            metadata = envs.metadata
        else:
            make_request = {
                "env_id": env_id,
                "render_mode": render_mode,
                "kwargs": kwargs,
                "num_envs": num_envs,
                "autoreset_mode": autoreset.value,
            }
            try:
                self._inner = RemoteEnv(server, make_request)
            except ForeignServerError as error:
                raise NotSupportedError(error.message, "Only `dex-isaac env serve` can step a batch.") from None
            description = self._inner.description
            self.single_observation_space = build_space(description["observation_space"])
            self.single_action_space = build_space(description["action_space"])
            metadata = description["metadata"]
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.metadata = {**metadata, "autoreset_mode": autoreset}
        self.render_mode = render_mode

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        result = self._inner.reset(seed=seed, options=options and dict(options))
        self._step = with_action_check(self._inner.step, self.single_action_space, (self.num_envs,))
        return result

    def step(self, actions: Any) -> Any:
        """Step every env. All the actions are checked before any env steps."""
        return self._step(actions)

    def render(self) -> Any:
        return self._inner.render()

    def close_extras(self, **kwargs: Any) -> None:
        if self._inner:
            self._inner.close()

    def __enter__(self) -> "GymMCPVectorEnv":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def check_num_envs(num_envs: Any) -> int:
    """Return `num_envs`, or raise `BadSettingError` if it is not a valid batch size."""
    if type(num_envs) is not int or not 1 <= num_envs <= limits.ENVS:
        hint = f"Give a whole number from 1 to {limits.ENVS:,}."
        raise BadSettingError(f"num_envs cannot be {short_repr(num_envs)}", hint)
    return num_envs
