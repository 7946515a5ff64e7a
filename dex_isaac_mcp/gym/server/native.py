"""The dialect of `GymMCPClient` and `GymMCPVectorEnv`: our own protocol, which docs/reference/formats.md describes."""

from typing import Any

from dex_isaac_mcp.gym import codec
from dex_isaac_mcp.gym.client import GymMCPClient
from dex_isaac_mcp.gym.errors import BadSettingError, NotSupportedError, ResetNeededError
from dex_isaac_mcp.gym.spaces import describe_space
from dex_isaac_mcp.gym.vector import GymMCPVectorEnv

_SPEC_FIELDS = ("id", "reward_threshold", "nondeterministic", "max_episode_steps")


class NativeDialect:
    """Holds one env or batch in a worker. A repeated reset or step gets the first one's outcome, and is not applied."""

    def __init__(self) -> None:
        self._env: Any = None
        self._last_sequence = 0
        self._last_body = b""
        self._last_outcome: bytes | Exception = b""

    def answer(self, verb: str, body: bytes) -> bytes:
        if verb == "make":
            return codec.encode(self._make(**codec.decode(body)), lenient=True)
        if verb == "render":
            return codec.encode(self._env.render(), lenient=True)
        request = codec.decode(body)
        if not (type(request) is list and len(request) == (2 if verb == "step" else 3) and type(request[0]) is int):
            hint = "A step is [N, action], and a reset is [N, seed, options], where N rises with each request."
            raise BadSettingError(f"the body is not a valid {verb} request", hint)
        sequence = request[0]
        if sequence > self._last_sequence:
            self._last_sequence = sequence
            self._last_body = body
            self._last_outcome = self._apply(verb, request)
        elif body != self._last_body:
            message = (
                f"request {sequence} was not applied, because the env has already had request {self._last_sequence}"
            )
            raise ResetNeededError(message, "Give each new request a higher number than the last.")
        if isinstance(self._last_outcome, Exception):
            raise self._last_outcome
        return self._last_outcome

    def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def _apply(self, verb: str, request: list[Any]) -> bytes | Exception:
        """Step or reset the env. An exception is an outcome to remember too: the env may have moved before it."""
        try:
            env = self._env
            result = env.step(request[1]) if verb == "step" else env.reset(seed=request[1], options=request[2])
            return codec.encode(result, lenient=True)
        except Exception as error:
            return error

    def _make(
        self, env_id: str, render_mode: str | None, kwargs: dict[str, Any], server_limits: dict[str, Any], **batch: Any
    ) -> dict[str, Any]:
        """Make the env, and return what the client keeps as `RemoteEnv.description`."""
        single_env_fields = {}
        if batch:
            self._env = envs = GymMCPVectorEnv(env_id, mode="local", render_mode=render_mode, **batch, **kwargs)
            observation_space, action_space = envs.single_observation_space, envs.single_action_space
        else:
            self._env = env = GymMCPClient(env_id, "local", render_mode, **kwargs)
            observation_space, action_space = env.observation_space, env.action_space
            spec = {key: getattr(env.spec, key) for key in _SPEC_FIELDS} if env.spec else None
            single_env_fields = {"spec": spec, "reward_range": env.reward_range, "render_mode": env.render_mode}
        # The flags `torch` and `jax` would mislead the client, where tensors arrive as numpy arrays.
        dropped = ("autoreset_mode", "torch", "jax")
        metadata = {key: value for key, value in self._env.metadata.items() if key not in dropped}
        modes = [mode for mode in metadata.get("render_modes", ()) if mode != "human"]
        metadata["render_modes"] = modes
        if render_mode and render_mode not in modes and render_mode.removesuffix("_list") not in modes:
            raise NotSupportedError(f"{env_id} has no render mode {render_mode!r}", f"Its render modes are {modes}.")
        return {
            "observation_space": describe_space(observation_space),
            "action_space": describe_space(action_space),
            "metadata": metadata,
            **single_env_fields,
            **server_limits,
        }
