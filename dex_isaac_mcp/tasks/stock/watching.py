"""Watches an Isaac Lab env while its `play` script steps it, and ends the process when it has seen enough."""

import argparse
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dex_isaac_mcp.live.envs.usd_scene import UsdScene
from dex_isaac_mcp.tasks.audience import Browser, Clip

_SUCCESS = "Metrics/success_rate"


def attach(env: Any, flags: argparse.Namespace) -> None:
    step = env.step
    watch = _Scorer(env, flags.episodes, flags.out).stepped if flags.out else _camera(env, flags)
    is_first = True

    def watched_step(action: Any) -> Any:
        nonlocal is_first
        if is_first:  # Some tasks begin their first episodes part-way, to spread the resets out.
            env.episode_length_buf.zero_()
            is_first = False
        result = step(action)
        if not watch(result):
            sys.stdout.flush()
            os._exit(0)  # `play` has no end of its own, and Kit can hang as it closes.
        return result

    env.step = watched_step


def _camera(env: Any, flags: argparse.Namespace) -> Callable[[Any], bool]:
    title = env.spec.id if env.spec else "Isaac Lab"
    audience = Browser(title, env.step_dt) if flags.live else Clip(flags.clip, flags.seconds, env.step_dt)
    look = env.render if env.render_mode == "rgb_array" else UsdScene(env, 0).view
    return lambda _: audience.show(look, f"{int(env.episode_length_buf[0]) * env.step_dt:.1f} s")


class _Scorer:
    """Each env gives a fixed number of episodes. Taking the first to end would favour the short ones."""

    def __init__(self, env: Any, episodes: int, out: Path) -> None:
        count = env.num_envs
        self._env, self._out, self._wanted = env, out.open("w"), episodes
        self._owed = [episodes // count + (index < episodes % count) for index in range(count)]
        self._returns, self._lengths = [0.0] * count, [0] * count
        self._logged: dict[int, dict[str, float]] = {}
        self._reset, env._reset_idx = env._reset_idx, self._reset_one_by_one

    def _reset_one_by_one(self, indices: Any) -> None:
        """A reset logs the means over the envs that it resets. One env at a time, they are that episode's own."""
        if not hasattr(indices, "tolist"):
            self._reset(indices)
            return
        for place, index in enumerate(indices.tolist()):
            self._env.extras.get("log", {}).pop(_SUCCESS, None)
            self._reset(indices[place : place + 1])
            log = self._env.extras.get("log", {})
            self._logged[index] = {"success": float(log[_SUCCESS])} if _SUCCESS in log else {}

    def stepped(self, result: Any) -> bool:
        _, rewards, terminated, truncated, _ = result
        if isinstance(rewards, dict):
            raise SystemExit("error: a multi-agent task needs your own evaluation script")
        for index, (reward, failed, timed_out) in enumerate(
            zip(rewards.tolist(), terminated.tolist(), truncated.tolist(), strict=True)
        ):
            self._returns[index] += reward
            self._lengths[index] += 1
            if not (failed or timed_out):
                continue
            if self._owed[index]:
                self._owed[index] -= 1
                episode = {"return": self._returns[index], "length": self._lengths[index], "terminated": float(failed)}
                print(json.dumps(episode | self._logged.get(index, {})), file=self._out, flush=True)
                print(f"episode {self._wanted - sum(self._owed)}/{self._wanted}")
            self._returns[index], self._lengths[index] = 0.0, 0
        return any(self._owed)
