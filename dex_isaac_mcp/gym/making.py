"""`gymnasium.make`, with errors that say what to do."""

import ctypes.util
import math
import os
import re
from typing import Any

import gymnasium

from dex_isaac_mcp.errors import did_you_mean, short_repr
from dex_isaac_mcp.gym.errors import BadSettingError, MissingExtraError, UnknownEnvError

ROBOT_ID = "DexIsaac/Robot-v0"
_SCREEN = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL")

# Ids that are registered only by a package of their own: the pattern, what to install, and the module.
_ELSEWHERE = (
    (r"ALE/.*|\w+(NoFrameskip|Deterministic|-ram)-v\d|(Pong|Breakout|SpaceInvaders)-v\d", "gymnasium[atari]", "ale_py"),
    (r"(Fetch|HandReach|HandManipulate|Adroit|FrankaKitchen|\w+Maze_).*", "gymnasium-robotics", "gymnasium_robotics"),
    (r"(MiniGrid|BabyAI)-.*", "minigrid", "minigrid"),
)

gymnasium.register(ROBOT_ID, "dex_isaac_mcp.gym.robot:RobotEnv")


def make_env(env_id: str, render_mode: str | None, kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    drawn: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
    if drawn and not any(map(os.environ.get, _SCREEN)) and ctypes.util.find_library("EGL"):
        os.environ["MUJOCO_GL"] = "egl"  # Or Gymnasium's MuJoCo envs look for a window, and fail at the first picture.
    try:
        return gymnasium.make(env_id, **drawn, **kwargs)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        hint = "Name the module with no .py." if ".py:" in env_id else "Install that where the env runs."
        raise MissingExtraError(f"{short_repr(env_id)} cannot be made: {error}", hint) from error
    except gymnasium.error.Error as error:
        if env_id.rpartition(":")[2] in gymnasium.registry:
            raise
        raise _unknown(env_id, error) from None


def make_drawn_env(env_id: str, kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    """For a caller who asks for a picture only later. Which modes there are, only the env itself can say."""
    if (mode := kwargs.get("render_mode")) not in (None, "rgb_array", "ansi"):
        raise BadSettingError(f"render_mode is {short_repr(mode)}", "Leave it out, or give rgb_array or ansi.")
    kwargs = {name: value for name, value in kwargs.items() if name != "render_mode"}
    env = make_env(env_id, mode, kwargs)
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
            return MissingExtraError(f"the env {short_repr(env_id)} is not registered", hint)
    if isinstance(error, gymnasium.error.DeprecatedEnv):
        return UnknownEnvError(f"unknown env {short_repr(env_id)}", str(error))
    module, _, name = env_id.rpartition(":")
    advice = f"{module} must register it when it is imported." if module else "Name an env of your own as MODULE:ID."
    hint = did_you_mean(name, gymnasium.registry) + advice
    return UnknownEnvError(f"unknown env {short_repr(env_id)}", hint)
