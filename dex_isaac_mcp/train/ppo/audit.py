"""The job that plays the untrained policies of a reward audit on a built-in task or a Gymnasium env."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.catalogue import default_config, env_maker, load_scene
from dex_isaac_mcp.tasks.episode import run_episode
from dex_isaac_mcp.tasks.robot_env import RobotEnv
from dex_isaac_mcp.train.baseline_policies import EPISODES_PER_POLICY, Policy, RewardAuditor, SearchBudget
from dex_isaac_mcp.train.host.runs.episodes import Episode
from dex_isaac_mcp.train.job_outputs import add_audit_flags
from dex_isaac_mcp.train.ppo.job import job_parser, run_job

_FIRST_SEARCH_SEED = 0
_FIRST_REPORT_SEED = 1000


def audit(flags: argparse.Namespace) -> None:
    """Play the policies in one env, and write their episodes."""
    config = default_config(flags.task, flags.task_file).with_overrides(flags.overrides)
    env = env_maker(config, load_scene(config, flags.robot, Settings.from_env()))()
    action_space: Any = env.action_space
    choices = getattr(action_space, "nvec", None)

    def env_action(policy: Policy, observation: Array) -> Array:
        """For discrete actions, the range from -1 to 1 is divided evenly among the choices."""
        action = policy(observation)
        return action if choices is None else np.minimum(((action + 1) / 2 * choices).astype(int), choices - 1)

    def play(first_seed: int, policies: Sequence[Policy]) -> list[Episode]:
        return [
            run_episode(env, partial(env_action, policy), first_seed + index % EPISODES_PER_POLICY)
            for index, policy in enumerate(policies)
        ]

    experts = [_as_policy(expert) for expert in env.experts()] if isinstance(env, RobotEnv) else []
    auditor = RewardAuditor(
        partial(play, _FIRST_SEARCH_SEED),
        partial(play, _FIRST_REPORT_SEED),
        action_space.shape[0],
        flags,
        SearchBudget(),
    )
    auditor.run(experts, is_discrete=choices is not None)


def _as_policy(expert: Callable[[], Array]) -> Policy:
    """An expert reads the env's own state, and needs no observation."""
    return lambda _: expert()


def main() -> None:
    parser = job_parser(__doc__)
    parser.add_argument("--task", required=True)
    parser.add_argument("--robot")
    add_audit_flags(parser)
    run_job(audit, parser)


if __name__ == "__main__":
    main()
