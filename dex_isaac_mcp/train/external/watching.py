"""Watches an Isaac Lab env while its `play` script steps it, and ends the process when it has seen enough."""

import argparse
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dex_isaac_mcp.live.envs.usd_scene import UsdScene
from dex_isaac_mcp.media.playback import BrowserPlayer, ClipWriter
from dex_isaac_mcp.train.external.episode_tracker import EpisodeTracker

_WARM_UP_RENDERS = 200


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
    audience = BrowserPlayer(title, env.step_dt) if flags.live else ClipWriter(flags.clip, flags.seconds, env.step_dt)
    look = _once_warm(env) if env.render_mode == "rgb_array" else UsdScene(env, 0).view
    return lambda _: audience.show(look, f"{int(env.episode_length_buf[0]) * env.step_dt:.1f} s")


def _once_warm(env: Any) -> Callable[[], Any]:
    """Kit's first pictures are all black. Only the first look waits for that to pass: a scene may be dark."""
    tries = _WARM_UP_RENDERS

    def look() -> Any:
        nonlocal tries
        picture = env.render()
        for _ in range(tries):
            if picture.any():
                break
            env.sim.render()  # An env with cameras of its own does not do that when it is asked for a picture.
            picture = env.render()
        tries = 0
        return picture

    return look


class _Scorer:
    """Each env gives a fixed number of episodes. Taking the first to end would favour the short ones."""

    def __init__(self, env: Any, episodes: int, out: Path) -> None:
        count = env.num_envs
        self._tally, self._out, self._wanted = EpisodeTracker(env), out.open("w"), episodes
        self._owed = [episodes // count + (index < episodes % count) for index in range(count)]

    def stepped(self, result: Any) -> bool:
        for index, episode in self._tally.ended(result):
            if self._owed[index]:
                self._owed[index] -= 1
                print(json.dumps(episode), file=self._out, flush=True)
                print(f"episode {self._wanted - sum(self._owed)}/{self._wanted}")
        return any(self._owed)
