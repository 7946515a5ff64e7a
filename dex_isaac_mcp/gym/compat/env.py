"""The one env that a gym-mcp-server holds."""

import json
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from dex_isaac_mcp.errors import join_names, short_repr
from dex_isaac_mcp.gym import plain
from dex_isaac_mcp.gym.compat.endpoint import Endpoint
from dex_isaac_mcp.gym.compat.printed import read_space
from dex_isaac_mcp.gym.errors import BadActionError, EnvError, NotSupportedError, ResetNeededError, UnknownEnvError
from dex_isaac_mcp.gym.spaces import describe
from dex_isaac_mcp.gym.target import Target

_OURS = "Leave that out, or serve the env with `dex-isaac env serve`."


class ForeignEnv:
    """It has the methods and the `facts` of `Remote`."""

    def __init__(self, target: Target, env_id: str, render_mode: str | None, kwargs: dict[str, Any]) -> None:
        self._endpoint, self._render_mode, self._is_in_doubt = Endpoint(target), render_mode, False
        try:
            if kwargs:
                raise NotSupportedError(
                    f"gym-mcp-server takes no keyword arguments, such as {join_names(kwargs)}", _OURS
                )
            told = self._call("get_env_info")["env_info"]
            name = env_id.rpartition(":")[2]
            if told["id"] and name not in (told["id"], told["id"].rpartition("-v")[0]):
                hint = f"It has only {short_repr(told['id'])}."
                raise UnknownEnvError(f"{target.url} does not serve {short_repr(env_id)}", hint)
            self._observations = read_space(told["observation_space"])
            self.facts = {
                "observation_space": describe(self._observations),
                "action_space": describe(read_space(told["action_space"])),
                "reward_range": told.get("reward_range") or (-np.inf, np.inf),
                "metadata": {"render_modes": [render_mode] if render_mode else []},
                "spec": None,
            }
        except BaseException:
            self.close()
            raise

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if options:
            raise NotSupportedError("gym-mcp-server takes no options for a reset", _OURS)
        self._is_in_doubt = True
        reply = self._call("reset_env", seed=seed)
        self._is_in_doubt = False
        return _typed(self._observations, reply["observation"]), reply["info"]

    def step(self, action: Any) -> Any:
        """That server takes the outer list off an action of one entry. Its `done` is true on a truncation too."""
        if self._is_in_doubt:
            raise ResetNeededError("the last call failed, and may or may not have been applied", "Call reset.")
        sent, self._is_in_doubt = [plain.to_json(action, _refuse)], True
        reply = self._call("step_env", action=sent)
        self._is_in_doubt = False
        observation, truncated = _typed(self._observations, reply["observation"]), reply["truncated"]
        return observation, reply["reward"], reply["done"] and not truncated, truncated, reply["info"]

    def render(self) -> Any:
        if not self._render_mode:
            return None
        reply = self._call("render_env")
        if reply["render"] is None:
            raise NotSupportedError("the server draws nothing", f"Start it with --render-mode {self._render_mode}.")
        if reply["type"] == "image_base64":
            return plain.from_png(reply["render"])
        return np.array(reply["render"]) if reply["type"] == "array" else reply["render"]

    def close(self) -> None:
        """Its env stays open, since it has no other to give the next client."""
        self._endpoint.close()

    def _call(self, tool: str, **arguments: Any) -> Any:
        reply = json.loads(self._endpoint.call(tool, **arguments))
        if not reply["success"]:
            raise EnvError(f"the server's {tool} failed: {reply.get('error')}", "Its output may say more.")
        return reply


def _refuse(number: float) -> None:
    raise BadActionError(f"the action has {number} in it, which gym-mcp-server cannot be sent", "Use finite numbers.")


def _typed(space: Space[Any], value: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _typed(each, value[key]) for key, each in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_typed, space.spaces, value))
    return value if isinstance(space, spaces.Discrete | spaces.Text) else np.array(value, space.dtype)
