"""Plays the untrained policies of a reward audit on the env that a stock script has made, and ends the process."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dex_isaac_mcp.train.baseline_policies import Policy, RewardAuditor, SearchBudget
from dex_isaac_mcp.train.external.episode_tracker import EpisodeTracker
from dex_isaac_mcp.train.host.runs.episodes import Episode

_GENERATIONS = 3


def audit(env: Any, flags: argparse.Namespace) -> None:
    tally, actions = EpisodeTracker(env), env.action_space.shape[-1]

    def together(policies: Sequence[Policy]) -> list[Episode]:
        observations, done = env.reset()[0], dict[int, Episode]()
        env.episode_length_buf.zero_()
        tally.clear()
        while len(done) < len(policies):
            seen, chosen = _policy_input(observations), np.zeros((env.num_envs, actions), np.float32)
            for index, policy in enumerate(policies):
                chosen[index] = 0 if index in done else policy(seen[index])
            result = env.step(torch.as_tensor(chosen, device=env.device))
            observations = result[0]
            done = {index: episode for index, episode in tally.ended(result) if index < len(policies)} | done
        return [done[index] for index in range(len(policies))]

    def play(policies: Sequence[Policy]) -> list[Episode]:
        starts = range(0, len(policies), env.num_envs)
        return [episode for start in starts for episode in together(policies[start : start + env.num_envs])]

    with torch.inference_mode():
        RewardAuditor(play, play, actions, flags, SearchBudget(env.num_envs, _GENERATIONS)).write()
    sys.stdout.flush()
    os._exit(0)  # The script would go on to train.


def _policy_input(observations: Any) -> Any:
    group = observations.get("policy", observations)
    parts = group.values() if isinstance(group, dict) else [group]
    return torch.cat([part.flatten(1) for part in parts], dim=1).cpu().numpy()
