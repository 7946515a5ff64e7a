"""Wraps `gymnasium.make` so that its errors say what to do. Importing this registers the robot's env."""

import ctypes.util
import math
import os
import re
from typing import Any

import gymnasium

from dex_isaac_mcp.errors import did_you_mean, short_repr
from dex_isaac_mcp.gym.errors import INSTALL_HINT, BadSettingError, MissingExtraError, UnknownEnvError

ROBOT_ID = "DexIsaac/Robot-v0"
_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL")
_OFFSCREEN_MODES = ("rgb_array", "ansi")

# Ids that another package registers: their pattern, the package to install, and the module to import.
_THIRD_PARTY_IDS = (
    (r"ALE/.*|\w+(NoFrameskip|Deterministic|-ram)-v\d|(Pong|Breakout|SpaceInvaders)-v\d", "gymnasium[atari]", "ale_py"),
    (r"(Fetch|HandReach|HandManipulate|Adroit|FrankaKitchen|\w+Maze_).*", "gymnasium-robotics", "gymnasium_robotics"),
    (r"(MiniGrid|BabyAI)-.*", "minigrid", "minigrid"),
)

gymnasium.register(ROBOT_ID, "dex_isaac_mcp.gym.robot:RobotEnv")


def make_env(env_id: str, render_mode: str | None, kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    """Make an env in this process."""
    render_kwargs: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
    if render_mode and not any(map(os.environ.get, _DISPLAY_VARIABLES)) and ctypes.util.find_library("EGL"):
        os.environ["MUJOCO_GL"] = "egl"  # Otherwise Gymnasium's MuJoCo envs look for a window, and fail to render.
    try:
        return gymnasium.make(env_id, **render_kwargs, **kwargs)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        hint = "Write the module's name without .py." if ".py:" in env_id else INSTALL_HINT
        raise MissingExtraError(f"the env {short_repr(env_id)} cannot be made: {error}", hint) from error
    except gymnasium.error.Error as error:
        if env_id.rpartition(":")[2] in gymnasium.registry:
            raise
        raise _unknown_env_error(env_id, error) from None


def make_renderable_env(env_id: str, kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    """Make an env that renders off screen if it can, for a caller who may ask for a picture later.

    Only an env itself can say which render modes it has, so it may be made twice.
    """
    render_mode = kwargs.get("render_mode")
    if render_mode not in (None, *_OFFSCREEN_MODES):
        message = f"render_mode {short_repr(render_mode)} cannot be used here"
        raise BadSettingError(message, "Leave it out, or give rgb_array or ansi.")
    kwargs = {name: value for name, value in kwargs.items() if name != "render_mode"}
    env = make_env(env_id, render_mode, kwargs)
    supported = [mode for mode in _OFFSCREEN_MODES if mode in env.metadata.get("render_modes", ())]
    if env.render_mode or not supported:
        return env
    env.close()
    return make_env(env_id, supported[0], kwargs)


def reward_range_of(env: gymnasium.Env[Any, Any]) -> tuple[float, ...]:
    """Return an env's `reward_range`, or an unbounded one. Gymnasium 1.0 dropped it, but some envs still have it."""
    if env.has_wrapper_attr("reward_range"):
        return tuple(env.get_wrapper_attr("reward_range"))
    return (-math.inf, math.inf)


def _unknown_env_error(env_id: str, error: Exception) -> Exception:
    for pattern, package, module in _THIRD_PARTY_IDS:
        if re.fullmatch(pattern, env_id):
            hint = f"Run `pip install '{package}'` where the env runs, and use the id {module}:{env_id}."
            return MissingExtraError(f"the env {short_repr(env_id)} is not registered", hint)
    message = f"unknown env {short_repr(env_id)}"
    if isinstance(error, gymnasium.error.DeprecatedEnv):
        return UnknownEnvError(message, str(error))
    module, _, name = env_id.rpartition(":")
    if module:
        advice = f"The module {module} must register this id when it is imported."
    else:
        advice = "For an env of your own, use MODULE:ID, where importing MODULE registers ID."
    return UnknownEnvError(message, did_you_mean(name, gymnasium.registry) + advice)
