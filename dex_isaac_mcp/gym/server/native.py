"""A worker's side of our own protocol."""

from typing import Any

from dex_isaac_mcp.gym import codec
from dex_isaac_mcp.gym.client import GymMCPClient
from dex_isaac_mcp.gym.errors import BadSettingError, NotSupportedError, ResetNeededError
from dex_isaac_mcp.gym.spaces import describe
from dex_isaac_mcp.gym.vector import GymMCPVectorEnv

_SPEC = ("id", "reward_threshold", "nondeterministic", "max_episode_steps")


class NativeDialect:
    def __init__(self) -> None:
        self._env: Any = None
        self._number, self._last = 0, b""
        self._outcome: bytes | Exception = b""

    def answer(self, verb: str, body: bytes) -> bytes:
        if verb == "make":
            return codec.encode(self._make(**codec.decode(body)), lenient=True)
        if verb == "render":
            return codec.encode(self._env.render(), lenient=True)
        request = codec.decode(body)
        if not (type(request) is list and len(request) == (2 if verb == "step" else 3) and type(request[0]) is int):
            raise BadSettingError(f"the body is no {verb}", "A step is [N, action], and a reset [N, seed, options].")
        if request[0] <= self._number and body != self._last:
            raise ResetNeededError(f"request {request[0]} comes after another {self._number}", "It was not applied.")
        if request[0] > self._number:
            self._number, self._last = request[0], body
            self._outcome = self._apply(verb, request)
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def _apply(self, verb: str, request: list[Any]) -> bytes | Exception:
        """A failure is remembered too: the env may have moved before it raised."""
        try:
            env = self._env
            result = env.step(request[1]) if verb == "step" else env.reset(seed=request[1], options=request[2])
            return codec.encode(result, lenient=True)
        except Exception as error:
            return error

    def _make(
        self, env_id: str, render_mode: str | None, kwargs: dict[str, Any], terms: dict[str, Any], **batch: Any
    ) -> dict[str, Any]:
        if batch:
            self._env = env = GymMCPVectorEnv(env_id, mode="local", render_mode=render_mode, **batch, **kwargs)
            observations, actions, more = env.single_observation_space, env.single_action_space, {}
        else:
            self._env = one = GymMCPClient(env_id, "local", render_mode, **kwargs)
            observations, actions = one.observation_space, one.action_space
            spec = one.spec and {key: getattr(one.spec, key) for key in _SPEC}
            more = {"spec": spec, "reward_range": one.reward_range, "render_mode": one.render_mode}
        metadata = {key: value for key, value in self._env.metadata.items() if key != "autoreset_mode"}
        modes = metadata["render_modes"] = [mode for mode in metadata.get("render_modes", ()) if mode != "human"]
        if render_mode and render_mode not in modes and render_mode.removesuffix("_list") not in modes:
            raise NotSupportedError(f"{env_id} has no render mode {render_mode!r}", f"It has {modes}.")
        for framework in ("torch", "jax"):  # Its tensors arrive as numpy's arrays.
            metadata.pop(framework, None)
        spaces = {"observation_space": describe(observations), "action_space": describe(actions)}
        return {**spaces, "metadata": metadata, **more, **terms}
