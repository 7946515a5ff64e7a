"""Plays the untrained policies of a reward audit on the env that one of Isaac Lab's scripts has made."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dex_isaac_mcp.train.baseline_policies import Policy, RewardAuditor, SearchBudget
from dex_isaac_mcp.train.external.episode_tracker import tracker_for
from dex_isaac_mcp.train.host.runs.episodes import Episode

_GENERATIONS = 3


def audit(env: Any, flags: argparse.Namespace) -> None:
    """Write the audit's file, and then end the process."""
    tracker = tracker_for(env)
    action_size = env.action_space.shape[-1]

    def play_batch(policies: Sequence[Policy]) -> list[Episode]:
        """Play one episode of each policy, each in an env of its own."""
        observations = env.reset()[0]
        env.episode_length_buf.zero_()
        tracker.clear()
        finished: dict[int, Episode] = {}
        while len(finished) < len(policies):
            inputs = _policy_input(observations)
            actions = np.zeros((env.num_envs, action_size), np.float32)
            for index, policy in enumerate(policies):
                if index not in finished:
                    actions[index] = policy(inputs[index])
            result = env.step(torch.as_tensor(actions, device=env.device))
            observations = result[0]
            for index, episode in tracker.add_step(result).items():
                if index < len(policies):
                    finished.setdefault(index, episode)
        return [finished[index] for index in range(len(policies))]

    def play(policies: Sequence[Policy]) -> list[Episode]:
        starts = range(0, len(policies), env.num_envs)
        return [episode for start in starts for episode in play_batch(policies[start : start + env.num_envs])]

    with torch.inference_mode():
        RewardAuditor(play, play, action_size, flags, SearchBudget(env.num_envs, _GENERATIONS)).run()
    sys.stdout.flush()
    os._exit(0)  # Otherwise the script would go on to train.


def _policy_input(observations: Any) -> Any:
    """The policy's group of observations, as one flat numpy row for each env."""
    group = observations.get("policy", observations)
    parts = group.values() if isinstance(group, dict) else [group]
    return torch.cat([part.flatten(1) for part in parts], dim=1).cpu().numpy()
