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
from dex_isaac_mcp.train.external.episode_tracker import tracker_for

_WARM_UP_RENDERS = 200


def attach(env: Any, flags: argparse.Namespace) -> None:
    """Replace the env's `step` with one that also scores, films or shows it, as the flags ask."""
    step = env.step
    on_step = _EpisodeWriter(env, flags.episodes, flags.out).on_step if flags.out else _frame_writer(env, flags)
    is_first = True

    def watched_step(action: Any) -> Any:
        nonlocal is_first
        if is_first:  # Some tasks begin their first episodes part-way, to spread the resets out.
            env.episode_length_buf.zero_()
            is_first = False
        result = step(action)
        if not on_step(result):
            sys.stdout.flush()
            os._exit(0)  # `play` has no end of its own, and Kit can hang as it closes.
        return result

    env.step = watched_step


def _frame_writer(env: Any, flags: argparse.Namespace) -> Callable[[Any], bool]:
    """Give a function that adds a step to the clip or the browser view, and says whether more are wanted."""
    title = env.spec.id if env.spec else "Isaac Lab"
    output = BrowserPlayer(title, env.step_dt) if flags.live else ClipWriter(flags.clip, flags.seconds, env.step_dt)
    camera = _kit_camera(env) if env.render_mode == "rgb_array" else UsdScene(env, 0).view
    return lambda _: output.show(camera, f"{int(env.episode_length_buf[0]) * env.step_dt:.1f} s")


def _kit_camera(env: Any) -> Callable[[], Any]:
    """Kit's first pictures are all black. Only the first call waits for that to pass, because a scene may be dark."""
    tries = _WARM_UP_RENDERS

    def take_picture() -> Any:
        nonlocal tries
        picture = env.render()
        for _ in range(tries):
            if picture.any():
                break
            env.sim.render()  # An env with cameras of its own does not do that when it is asked for a picture.
            picture = env.render()
        tries = 0
        return picture

    return take_picture


class _EpisodeWriter:
    """Writes a fixed number of episodes from each env. Taking the first ones to end would favour short episodes."""

    def __init__(self, env: Any, episodes: int, out: Path) -> None:
        self._tracker = tracker_for(env)
        self._out = out.open("w")
        self._total = episodes
        per_env, extra = divmod(episodes, env.num_envs)
        self._remaining = [per_env + 1 if index < extra else per_env for index in range(env.num_envs)]

    def on_step(self, result: Any) -> bool:
        """Take a step's result, and say whether more episodes are needed."""
        for index, episode in self._tracker.add_step(result).items():
            if self._remaining[index]:
                self._remaining[index] -= 1
                print(json.dumps(episode), file=self._out, flush=True)
                print(f"episode {self._total - sum(self._remaining)}/{self._total}")
        return any(self._remaining)
