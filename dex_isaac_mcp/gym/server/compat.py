"""A worker's side of the five tools that gym-mcp-client calls."""

import json
import math
import secrets
from typing import Any

from dex_isaac_mcp.gym import plain
from dex_isaac_mcp.gym.actions import from_json
from dex_isaac_mcp.gym.errors import BadSettingError
from dex_isaac_mcp.gym.making import make_drawn_env, reward_range_of
from dex_isaac_mcp.gym.spaces import describe

VERBS = {"get_env_info": "info", "reset_env": "reset", "step_env": "step", "render_env": "render", "close_env": "close"}


class CompatDialect:
    def __init__(self) -> None:
        self._env: Any = None

    def answer(self, verb: str, body: bytes) -> bytes:
        if verb == "make":
            self._env = make_drawn_env(body.decode(), {})
            return b""
        return _strict_json({"success": True, **getattr(self, f"_{verb}")(_params(body))})

    def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def _info(self, params: dict[str, Any]) -> dict[str, Any]:
        env = self._env
        spaces = {"observation_space": describe(env.observation_space), "action_space": describe(env.action_space)}
        return {"env_id": env.spec.id, **spaces, "reward_range": reward_range_of(env), "metadata": env.metadata}

    def _reset(self, params: dict[str, Any]) -> dict[str, Any]:
        observation, info = self._env.reset(seed=params.get("seed"), options=params.get("options"))
        return {"observation": observation, "info": info}

    def _step(self, params: dict[str, Any]) -> dict[str, Any]:
        action = from_json(self._env.action_space, params.get("action"))
        observation, reward, terminated, truncated, info = self._env.step(action)
        ends = {"terminated": bool(terminated), "truncated": bool(truncated), "done": bool(terminated or truncated)}
        reward = "nan" if math.isnan(reward) else float(reward)  # That client calls float() on it.
        return {"observation": observation, "reward": reward, **ends, "info": info}

    def _render(self, params: dict[str, Any]) -> dict[str, Any]:
        if (mode := params.get("mode")) and mode != self._env.render_mode:
            raise BadSettingError(f"the env is not drawn as {mode!r}", f"Its mode here is {self._env.render_mode!r}.")
        return {"render": self._env.render() if self._env.render_mode else None, "mode": self._env.render_mode}


def _params(body: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(body or b"{}").get("params") or {})
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise BadSettingError("the body is not a call", 'Send JSON, as {"params": {"seed": 1}}.') from None


def _strict_json(value: Any) -> bytes:
    """JSON has no token for infinity, but 1e999 is read as it. A NaN becomes null, which numpy reads as one."""
    mark = secrets.token_hex(16)
    text = json.dumps(plain.to_json(value, lambda x: None if math.isnan(x) else f"{mark}{x}"), separators=(",", ":"))
    return text.replace(f'"{mark}inf"', "1e999").replace(f'"{mark}-inf"', "-1e999").encode()
