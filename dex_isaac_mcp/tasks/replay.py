"""Runs a checkpoint of the built-in trainer, with no exploration noise: to score it, film it or show it live."""

import argparse
import json
import os
import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

from dex_isaac_mcp.errors import UnsupportedError, WorkbenchError
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.agent import likeliest_action, load_modules, make_agent, read_checkpoint
from dex_isaac_mcp.tasks.audience import Browser, Clip
from dex_isaac_mcp.tasks.catalogue import Env, default_config, env_maker, plan_for
from dex_isaac_mcp.tasks.outputs import add_flags
from dex_isaac_mcp.tasks.robot_env import RobotEnv


def run_episode(
    env: Env, agent: Any, seed: int, watch: Callable[[int], bool] = lambda _: True
) -> dict[str, float] | None:
    """None where `watch`, which is told of each step, has had enough."""
    observation, total = env.reset(seed=seed)[0], 0.0
    for steps in count(1):
        observation, reward, terminated, truncated, info = env.step(likeliest_action(agent, observation))
        total += float(reward)
        if not watch(steps):
            break
        if terminated or truncated:
            return {"return": total, "length": steps, **info}
    return None


def replay(flags: argparse.Namespace) -> None:
    recipe, saved = read_checkpoint(flags.checkpoint)
    config = default_config(recipe.task).overridden([*recipe.overrides, *flags.overrides])
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "robot.json")).write_text(recipe.robot or "", encoding="utf-8")
        plan = plan_for(config, recipe.robot and str(path), Settings.from_env())
    if not flags.out:  # Gymnasium's renderers would look for a display.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    env = env_maker(config, plan, drawn=not flags.out)()
    agent = make_agent(config.agent, env, 1, "cpu")
    load_modules(agent, saved, optimizer=False)
    if flags.out:
        with flags.out.open("w") as out:
            for number in range(flags.episodes):
                print(json.dumps(run_episode(env, agent, flags.seed + number)), file=out, flush=True)
                print(f"episode {number + 1}/{flags.episodes}")
        return
    is_ours = isinstance(env, RobotEnv)
    if not (is_ours or "rgb_array" in env.metadata.get("render_modes", ())):
        raise UnsupportedError(f"{config.task} draws no pictures", "train_eval can still score it.")
    seconds = env.step_seconds if isinstance(env, RobotEnv) else 1 / (env.metadata.get("render_fps") or 30)
    audience = Browser(config.task, seconds) if flags.live else Clip(flags.clip, flags.seconds, seconds)
    look: Any = env.view if isinstance(env, RobotEnv) else env.render
    for number in count():

        def watch(steps: int, episode: int = number + 1) -> bool:
            return audience.show(look, f"episode {episode}, {steps * seconds:.1f} s")

        if run_episode(env, agent, flags.seed + number, watch) is None:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--checkpoint", type=Path, required=True)
    parser.add_argument("--seed", type=int, required=True)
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
