"""Runs a checkpoint of the built-in trainer, with no exploration noise: to score it, film it or show it live."""

import argparse
import json
import os
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from dex_isaac_mcp.errors import UnsupportedError, WorkbenchError
from dex_isaac_mcp.live.envs.mujoco_model import MujocoScene
from dex_isaac_mcp.media.clip import Frame
from dex_isaac_mcp.media.playback import BrowserPlayer, ClipWriter
from dex_isaac_mcp.models.transforms import axis_angle_matrix, transform
from dex_isaac_mcp.runners.supervisor import write_json
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.catalogue import env_maker, load_task_robot
from dex_isaac_mcp.tasks.episode import run_episode
from dex_isaac_mcp.tasks.robot_env import RobotEnv
from dex_isaac_mcp.train.job_outputs import add_flags
from dex_isaac_mcp.train.ppo.agent import likeliest_action, load_modules, make_agent, read_checkpoint
from dex_isaac_mcp.train.ppo.conditions import Conditions

_SIDE_ON = transform(
    rotation=axis_angle_matrix((0, 0, 1), 0.7)
)  # The camera is at three quarters. A gait shows from the side.


def replay(flags: argparse.Namespace) -> None:
    recipe, saved = read_checkpoint(flags.checkpoint)
    launched = len(recipe.overrides) if flags.launched is None else flags.launched
    conditions = Conditions(recipe, launched, flags.without, flags.overrides)
    config = conditions.config()
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "robot.json")).write_text(recipe.robot or "", encoding="utf-8")
        plan = load_task_robot(config, recipe.robot and str(path), Settings.from_env())
    if plan and not flags.live:
        path = (flags.out or flags.clip).with_name("conditions.json")
        write_json(path, settings=list(config.described()), warnings=list(conditions.warnings()))
    if not flags.out:  # Gymnasium's renderers would look for a display.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    env = env_maker(config, plan, drawn=not flags.out)()
    agent = make_agent(config.agent, env, 1, "cpu")
    load_modules(agent, saved, optimizer=False)
    policy = partial(likeliest_action, agent)
    if flags.out:
        with flags.out.open("w") as out:
            for number in range(flags.episodes):
                print(json.dumps(run_episode(env, policy, flags.seed + number)), file=out, flush=True)
                print(f"episode {number + 1}/{flags.episodes}")
        return
    seconds = env.step_seconds if isinstance(env, RobotEnv) else 1 / (env.metadata.get("render_fps") or 30)
    look = env.view if isinstance(env, RobotEnv) else _camera(env, config.task)
    audience = BrowserPlayer(config.task, seconds) if flags.live else ClipWriter(flags.clip, flags.seconds, seconds)
    for number in count():

        def watch(steps: int, episode: int = number + 1) -> bool:
            place = getattr(env, "numbers", {}).get("x_position")
            gone = "" if place is None else f", {round(place, 1) + 0.0} m"
            return audience.show(look, f"episode {episode}, {steps * seconds:.1f} s{gone}")

        if not run_episode(env, policy, flags.seed + number, watch):
            return


def _camera(env: Any, task: str) -> Callable[[], Frame]:
    """MuJoCo's own renderer needs OpenGL, so ours draws those envs. It keeps up with one that travels."""
    inner = env.unwrapped
    if not isinstance(getattr(inner, "model", None), mujoco.MjModel):
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise UnsupportedError(f"{task} draws no pictures", "train_eval can still score it.")
        return env.render  # type: ignore[no-any-return]
    env.reset(seed=0)
    view = MujocoScene(inner.model, lambda: (inner.data.xpos, inner.data.xmat), np.zeros(3)).view

    def following() -> Frame:
        scene, poses = view()
        if "x_position" in getattr(env, "numbers", {}):
            poses[:-1, :2, 3] -= poses[0, :2, 3].copy()
            poses = _SIDE_ON @ poses
        return scene, poses

    return following


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--checkpoint", type=Path, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--without", action="append", default=[], metavar="KEY", help="an override to leave out")
    parser.add_argument("--launched", type=int, help="how many of the checkpoint's overrides are not live changes")
    add_flags(parser)
    parser.add_argument("overrides", nargs="*")
    try:
        replay(parser.parse_args())
    except WorkbenchError as error:
        raise SystemExit(f"error: {error}") from None
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
