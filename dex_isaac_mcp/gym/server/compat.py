"""The dialect of gym-mcp-client, a separate project, which calls five tools with plain JSON."""

import json
import math
import secrets
from typing import Any

from dex_isaac_mcp.gym import plain_json
from dex_isaac_mcp.gym.actions import action_from_json
from dex_isaac_mcp.gym.errors import BadSettingError
from dex_isaac_mcp.gym.factory import make_renderable_env, reward_range_of
from dex_isaac_mcp.gym.spaces import describe_space

VERB_BY_TOOL = {
    "get_env_info": "info",
    "reset_env": "reset",
    "step_env": "step",
    "render_env": "render",
    "close_env": "close",
}


class CompatDialect:
    """Holds one env in a worker, and runs gym-mcp-client's tools on it."""

    def __init__(self) -> None:
        self._env: Any = None

    def answer(self, verb: str, body: bytes) -> bytes:
        if verb == "make":
            self._env = make_renderable_env(body.decode(), {})
            return b""
        handlers = {"info": self._info, "reset": self._reset, "step": self._step, "render": self._render}
        result = handlers[verb](_parse_params(body))
        return _to_strict_json({"success": True, **result})

    def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def _info(self, params: dict[str, Any]) -> dict[str, Any]:
        env = self._env
        return {
            "env_id": env.spec.id,
            "observation_space": describe_space(env.observation_space),
            "action_space": describe_space(env.action_space),
            "reward_range": reward_range_of(env),
            "metadata": env.metadata,
        }

    def _reset(self, params: dict[str, Any]) -> dict[str, Any]:
        observation, info = self._env.reset(seed=params.get("seed"), options=params.get("options"))
        return {"observation": observation, "info": info}

    def _step(self, params: dict[str, Any]) -> dict[str, Any]:
        action = action_from_json(self._env.action_space, params.get("action"))
        observation, reward, terminated, truncated, info = self._env.step(action)
        return {
            "observation": observation,
            "reward": "nan" if math.isnan(reward) else float(reward),  # gym-mcp-client calls float() on it.
            "terminated": bool(terminated),
            "truncated": bool(truncated),
            "done": bool(terminated or truncated),
            "info": info,
        }

    def _render(self, params: dict[str, Any]) -> dict[str, Any]:
        wanted, mode = params.get("mode"), self._env.render_mode
        if wanted and wanted != mode:
            raise BadSettingError(
                f"the env cannot render as {wanted!r}", f"Its render mode on this server is {mode!r}."
            )
        return {"render": self._env.render() if mode else None, "mode": mode}


def _parse_params(body: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(body or b"{}").get("params") or {})
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise BadSettingError(
            "the body is not a valid tool call", 'Send JSON such as {"params": {"seed": 1}}.'
        ) from None


def _to_strict_json(value: Any) -> bytes:
    """Encode a value as standard JSON. Infinity is written as 1e999, and NaN as null, which numpy reads back as NaN."""
    mark = secrets.token_hex(16)
    marked = plain_json.to_json(value, lambda number: None if math.isnan(number) else f"{mark}{number}")
    text = json.dumps(marked, separators=(",", ":"))
    return text.replace(f'"{mark}inf"', "1e999").replace(f'"{mark}-inf"', "-1e999").encode()
