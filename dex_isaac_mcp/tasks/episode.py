"""Runs one episode of a built-in task or a Gymnasium env, and measures it."""

from collections.abc import Callable
from itertools import count

from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.tasks.catalogue import Env
from dex_isaac_mcp.tasks.episode_totals import EpisodeTotals
from dex_isaac_mcp.tasks.foot_trackers import FootTracker
from dex_isaac_mcp.tasks.gym_env import numeric_info


def run_episode(
    env: Env, policy: Callable[[Array], Array], seed: int, on_step: Callable[[int], bool] = lambda _: True
) -> dict[str, float]:
    """Run one episode, and give its metrics: the return, the length, any gait, and what the env reports.

    Args:
        on_step: Called with the number of steps so far. If it gives False, the episode ends there, with no metrics.
    """
    observation, _ = env.reset(seed=seed)
    totals = EpisodeTotals(1)
    feet = FootTracker.for_env(env.unwrapped)
    for steps in count(1):
        observation, reward, terminated, truncated, info = env.step(policy(observation))
        ended = totals.add_step([float(reward)], [terminated], [truncated])
        if feet:
            feet.record_step()
        if not on_step(steps):
            break
        if ended:
            gait = feet.gait.measures() if feet else {}
            # `info` has the sums of the reward terms, so their values in the last step are left out.
            last_step = {
                name: float(value) for name, value in numeric_info(env).items() if not name.startswith("reward")
            }
            return ended[0] | gait | last_step | info | ended[0]  # The totals come first, and nothing replaces them.
    return {}
