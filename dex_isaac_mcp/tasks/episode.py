"""One episode of a built-in task or a Gymnasium env, and its measures."""

from collections.abc import Callable
from itertools import count
from typing import Any

from dex_isaac_mcp.media.drawable import Array
from dex_isaac_mcp.tasks.catalogue import Env
from dex_isaac_mcp.tasks.gait import Feet


def run_episode(
    env: Env, policy: Callable[[Array], Array], seed: int, watch: Callable[[int], bool] = lambda _: True
) -> dict[str, float]:
    """Empty where `watch`, which is told of each step, has had enough."""
    observation, total, feet = env.reset(seed=seed)[0], 0.0, Feet.of(env.unwrapped)
    for steps in count(1):
        observation, reward, terminated, truncated, info = env.step(policy(observation))
        total += float(reward)
        if feet:
            feet.look()
        if not watch(steps):
            break
        if terminated or truncated:
            ours = {"return": total, "length": steps, "terminated": float(terminated)}
            return ours | (feet.gait.measures() if feet else {}) | _told(env) | info | ours
    return {}


def _told(env: Any) -> dict[str, float]:
    """The numbers in a Gymnasium env's last `info`. Its reward terms are given as sums instead."""
    return {name: float(value) for name, value in getattr(env, "numbers", {}).items() if not name.startswith("reward")}
