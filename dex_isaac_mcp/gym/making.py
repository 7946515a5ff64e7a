"""`gymnasium.make`, with errors that say what to do."""

import math
import re
from typing import Any

import gymnasium

from dex_isaac_mcp.errors import shown, suggestion
from dex_isaac_mcp.gym.errors import MissingExtraError, UnknownEnvError

ROBOT_ID = "DexIsaac/Robot-v0"

# Ids that are registered only by a package of their own: the pattern, what to install, and the module.
_ELSEWHERE = (
    (r"ALE/.*|\w+(NoFrameskip|Deterministic|-ram)-v\d|(Pong|Breakout|SpaceInvaders)-v\d", "gymnasium[atari]", "ale_py"),
    (r"(Fetch|HandReach|HandManipulate|Adroit|FrankaKitchen|\w+Maze_).*", "gymnasium-robotics", "gymnasium_robotics"),
    (r"(MiniGrid|BabyAI)-.*", "minigrid", "minigrid"),
)

gymnasium.register(ROBOT_ID, "dex_isaac_mcp.gym.robot:RobotEnv")


def make_env(env_id: str, render_mode: str | None, kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    drawn: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
    try:
        return gymnasium.make(env_id, **drawn, **kwargs)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        hint = "Install that where the env runs."
        raise MissingExtraError(f"{shown(env_id)} cannot be made: {error}", hint) from error
    except gymnasium.error.Error as error:
        if env_id.rpartition(":")[2] in gymnasium.registry:
            raise
        raise _unknown(env_id, error) from None


def make_drawn_env(env_id: str, kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    """For a caller who asks for a picture only later. Which modes there are, only the env itself can say."""
    env = make_env(env_id, None, kwargs)
    modes = [mode for mode in ("rgb_array", "ansi") if mode in env.metadata.get("render_modes", ())]
    if env.render_mode or not modes:
        return env
    env.close()
    return make_env(env_id, modes[0], kwargs)


def reward_range_of(env: gymnasium.Env[Any, Any]) -> tuple[float, ...]:
    """Gymnasium 1.0 dropped it from the API, and some envs still have it."""
    stated = env.get_wrapper_attr("reward_range") if env.has_wrapper_attr("reward_range") else (-math.inf, math.inf)
    return tuple(stated)


def _unknown(env_id: str, error: Exception) -> Exception:
    for pattern, package, module in _ELSEWHERE:
        if re.fullmatch(pattern, env_id):
            hint = f"Run `pip install '{package}'` where the env runs, and name it {module}:{env_id}."
            return MissingExtraError(f"the env {shown(env_id)} is not registered", hint)
    if isinstance(error, gymnasium.error.DeprecatedEnv):
        return UnknownEnvError(f"unknown env {shown(env_id)}", str(error))
    hint = f"{suggestion(env_id, gymnasium.registry)}Name an env of your own as MODULE:ID."
    return UnknownEnvError(f"unknown env {shown(env_id)}", hint)
