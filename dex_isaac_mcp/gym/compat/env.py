"""The one env that a gym-mcp-server holds."""

import json
from typing import Any, NoReturn

import numpy as np
from gymnasium import Space, spaces

from dex_isaac_mcp.errors import join_names, short_repr
from dex_isaac_mcp.gym import plain_json
from dex_isaac_mcp.gym.compat.endpoint import McpEndpoint
from dex_isaac_mcp.gym.compat.space_parser import parse_space
from dex_isaac_mcp.gym.errors import BadActionError, EnvError, NotSupportedError, ResetNeededError, UnknownEnvError
from dex_isaac_mcp.gym.server_config import ServerConfig
from dex_isaac_mcp.gym.spaces import describe_space

_UNSUPPORTED_HINT = "Leave them out, or serve the env with `dex-isaac env serve`."


class CompatEnv:
    """An env on a gym-mcp-server. It has the same methods and the same `description` as `RemoteEnv`."""

    def __init__(self, server: ServerConfig, env_id: str, render_mode: str | None, kwargs: dict[str, Any]) -> None:
        self._endpoint = McpEndpoint(server)
        self._render_mode = render_mode
        self._is_state_unknown = False  # True after a reset or step that failed.
        try:
            if kwargs:
                message = f"gym-mcp-server takes no keyword arguments, such as {join_names(kwargs)}"
                raise NotSupportedError(message, _UNSUPPORTED_HINT)
            info = self._call("get_env_info")["env_info"]
            served_id, wanted_id = info["id"], env_id.rpartition(":")[2]
            if served_id and wanted_id not in (served_id, served_id.rpartition("-v")[0]):
                hint = f"It serves only {short_repr(served_id)}."
                raise UnknownEnvError(f"{server.url} does not serve {short_repr(env_id)}", hint)
            self._observation_space = parse_space(info["observation_space"])
            self.description = {
                "observation_space": describe_space(self._observation_space),
                "action_space": describe_space(parse_space(info["action_space"])),
                "reward_range": info.get("reward_range") or (-np.inf, np.inf),
                "metadata": {"render_modes": [render_mode] if render_mode else []},
                "spec": None,
            }
        except BaseException:
            self.close()
            raise

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if options:
            raise NotSupportedError("gym-mcp-server takes no options for a reset", _UNSUPPORTED_HINT)
        self._is_state_unknown = True
        reply = self._call("reset_env", seed=seed)
        self._is_state_unknown = False
        return _observation_from_json(self._observation_space, reply["observation"]), reply["info"]

    def step(self, action: Any) -> Any:
        if self._is_state_unknown:
            raise ResetNeededError("the last call failed, and may or may not have been applied", "Call reset.")
        # gym-mcp-server unwraps a list of one entry, so every action is sent inside one.
        wrapped_action = [plain_json.to_json(action, _refuse_non_finite)]
        self._is_state_unknown = True
        reply = self._call("step_env", action=wrapped_action)
        self._is_state_unknown = False
        observation = _observation_from_json(self._observation_space, reply["observation"])
        truncated = reply["truncated"]
        terminated = reply["done"] and not truncated  # Its `done` is also true on a truncation.
        return observation, reply["reward"], terminated, truncated, reply["info"]

    def render(self) -> Any:
        if not self._render_mode:
            return None
        reply = self._call("render_env")
        if reply["render"] is None:
            hint = f"Start the server with --render-mode {self._render_mode}."
            raise NotSupportedError("the server does not render its env", hint)
        if reply["type"] == "image_base64":
            return plain_json.from_png(reply["render"])
        return np.array(reply["render"]) if reply["type"] == "array" else reply["render"]

    def close(self) -> None:
        """Disconnect. The server's env stays open, because the server has no other for its next client."""
        self._endpoint.close()

    def _call(self, tool: str, **arguments: Any) -> Any:
        reply = json.loads(self._endpoint.call(tool, **arguments))
        if not reply["success"]:
            message = f"the server's tool {tool} failed: {reply.get('error')}"
            raise EnvError(message, "The server's output may say more.")
        return reply


def _refuse_non_finite(number: float) -> NoReturn:
    raise BadActionError(f"the action contains {number}, which cannot be sent to gym-mcp-server", "Use finite numbers.")


def _observation_from_json(space: Space[Any], value: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _observation_from_json(subspace, value[key]) for key, subspace in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_observation_from_json, space.spaces, value))
    return value if isinstance(space, spaces.Discrete | spaces.Text) else np.array(value, space.dtype)
