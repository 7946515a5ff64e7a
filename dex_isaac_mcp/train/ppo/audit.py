"""Plays the untrained policies of a reward audit on a built-in task or a Gymnasium env."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.media.drawable import Array
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.catalogue import default_config, env_maker, load_task_robot
from dex_isaac_mcp.tasks.episode import run_episode
from dex_isaac_mcp.tasks.robot_env import RobotEnv
from dex_isaac_mcp.train.baseline_policies import EPISODES, Policy, RewardAuditor, SearchBudget
from dex_isaac_mcp.train.host.runs.episodes import Episode
from dex_isaac_mcp.train.job_outputs import add_audit_flags

_SEARCH_SEED, _SCORE_SEED = 0, 1000


def audit(flags: argparse.Namespace) -> None:
    config = default_config(flags.task).overridden(flags.overrides)
    env = env_maker(config, load_task_robot(config, flags.robot, Settings.from_env()))()
    space: Any = env.action_space
    choices = getattr(space, "nvec", None)

    def acting(policy: Policy, observation: Array) -> Array:
        action = policy(observation)
        return action if choices is None else np.minimum(((action + 1) / 2 * choices).astype(int), choices - 1)

    def play(seed: int, policies: Sequence[Policy]) -> list[Episode]:
        return [
            run_episode(env, partial(acting, policy), seed + number % EPISODES)
            for number, policy in enumerate(policies)
        ]

    experts = [partial(_unseeing, expert) for expert in env.experts()] if isinstance(env, RobotEnv) else []
    prober = RewardAuditor(
        partial(play, _SEARCH_SEED), partial(play, _SCORE_SEED), space.shape[0], flags, SearchBudget()
    )
    prober.write(experts, is_discrete=choices is not None)


def _unseeing(expert: Callable[[], Array], observation: Array) -> Array:
    return expert()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--task", required=True)
    parser.add_argument("--robot")
    add_audit_flags(parser)
    parser.add_argument("overrides", nargs="*")
    try:
        audit(parser.parse_args())
    except WorkbenchError as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
