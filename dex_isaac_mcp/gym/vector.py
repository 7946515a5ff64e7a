"""A batch of envs, in this process or on a server, where it steps in one round trip."""

from functools import partial
from typing import Any

from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import short_repr
from dex_isaac_mcp.gym.actions import Step, checked, refuse_before_reset
from dex_isaac_mcp.gym.connection import ForeignServerError
from dex_isaac_mcp.gym.errors import BadSettingError, NotSupportedError
from dex_isaac_mcp.gym.making import make_env
from dex_isaac_mcp.gym.remote import Remote
from dex_isaac_mcp.gym.spaces import build
from dex_isaac_mcp.gym.target import LOCAL, find_target


class GymMCPVectorEnv(VectorEnv[Any, Any, Any]):
    """`num_envs` envs that step as Gymnasium's `SyncVectorEnv`. The other arguments are those of `GymMCPClient`."""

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
        target = find_target(mode, gym_server_url, gym_server_key, gym_server_timeout)
        self.num_envs, autoreset = checked_count(num_envs), AutoresetMode(autoreset_mode)
        self._step: Step = refuse_before_reset
        if target is None:
            makers = [partial(make_env, env_id, render_mode, kwargs)] * num_envs
            self._inner = envs = SyncVectorEnv(makers, autoreset_mode=autoreset)
            self.single_observation_space = envs.single_observation_space
            self.single_action_space, metadata = envs.single_action_space, envs.metadata
        else:
            order = {"env_id": env_id, "render_mode": render_mode, "kwargs": kwargs}
            try:
                self._inner = Remote(target, {**order, "num_envs": num_envs, "autoreset_mode": autoreset.value})
            except ForeignServerError as error:
                raise NotSupportedError(error.message, "Only `dex-isaac env serve` steps a batch.") from None
            facts = self._inner.facts
            self.single_observation_space = build(facts["observation_space"])
            self.single_action_space, metadata = build(facts["action_space"]), facts["metadata"]
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.metadata, self.render_mode = {**metadata, "autoreset_mode": autoreset}, render_mode

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        result = self._inner.reset(seed=seed, options=options and dict(options))
        self._step = checked(self._inner.step, self.single_action_space, (self.num_envs,))
        return result

    def step(self, actions: Any) -> Any:
        """All actions are checked before any env steps."""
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


def checked_count(num_envs: Any) -> int:
    if type(num_envs) is not int or not 1 <= num_envs <= limits.ENVS:
        raise BadSettingError(f"num_envs is {short_repr(num_envs)}", f"Give a whole number from 1 to {limits.ENVS:,}.")
    return num_envs
