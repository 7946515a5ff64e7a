"""The job that scores, films, shows or exports a checkpoint of the built-in trainer, with no exploration noise."""

import argparse
import json
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from dex_isaac_mcp.engines.registry import start_backend
from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.live.envs.mujoco_model import MujocoScene
from dex_isaac_mcp.measure.parallel import parallel_map
from dex_isaac_mcp.media.clip import Frame
from dex_isaac_mcp.media.playback import BrowserPlayer, ClipWriter
from dex_isaac_mcp.models.transforms import Array, axis_angle_matrix, transform
from dex_isaac_mcp.runners.supervisor import write_json
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.catalogue import Env, default_config, env_maker, load_scene
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.episode import run_episode
from dex_isaac_mcp.tasks.gym_env import numeric_info
from dex_isaac_mcp.tasks.robot_env import RobotEnv
from dex_isaac_mcp.tasks.scene import TaskScene
from dex_isaac_mcp.tasks.simulation.engine import CreateEngine, EngineSimulation
from dex_isaac_mcp.train.job_outputs import add_flags
from dex_isaac_mcp.train.ppo.agent import likeliest_action, load_modules, make_agent, read_checkpoint
from dex_isaac_mcp.train.ppo.conditions import ReplayConditions
from dex_isaac_mcp.train.ppo.export import export
from dex_isaac_mcp.train.ppo.job import job_parser, run_job

_EPISODES_AT_ONCE = 25  # These are shared between the cores.
# Turns a scene so that the three-quarter camera sees it from the side, where a gait shows.
_SIDE_VIEW = transform(rotation=axis_angle_matrix((0, 0, 1), 0.7))


def replay(flags: argparse.Namespace) -> None:
    """Make a checkpoint's task again, and run its policy in one env."""
    recipe, saved = read_checkpoint(flags.checkpoint)
    launched = len(recipe.overrides) if flags.launched is None else flags.launched
    default = default_config(recipe.task, flags.task_file).with_overrides(recipe.defaults)
    conditions = ReplayConditions(recipe, default, launched, flags.without, flags.overrides)
    config = conditions.config()
    settings = Settings.from_env()
    create = _start_engine(flags, bool(recipe.robot), settings)
    with tempfile.TemporaryDirectory() as folder:
        robot_file = Path(folder, "robot.json")
        robot_file.write_text(recipe.robot or "", encoding="utf-8")
        scene = load_scene(config, recipe.robot and str(robot_file), settings, flags.engine if create else "mujoco")
    if scene and not flags.live:
        warnings = [*conditions.warnings(), *_batch_warnings(config, scene, flags)]
        conditions_file = (flags.export or (flags.out or flags.clip).parent) / "conditions.json"
        write_json(conditions_file, settings=list(config.settings()), warnings=warnings)
    if not flags.out:  # Gymnasium's renderers would look for a display.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    env = env_maker(config, scene, render=not (flags.out or flags.export), create=create)()
    agent = make_agent(config.agent, env, 1, "cpu")
    load_modules(agent, saved, optimizer=False)
    policy = partial(likeliest_action, agent)
    if flags.export:
        export(agent, env, config, scene, flags.export)
    elif flags.out:
        _write_episodes(env, policy, flags)
    else:
        _show_episodes(env, policy, config.task, flags)


def _start_engine(flags: argparse.Namespace, has_robot: bool, settings: Settings) -> CreateEngine | None:
    """Give what makes the engine, or None for the batch."""
    if flags.engine != "mujoco" and not has_robot:
        raise UnsupportedError(
            "a Gymnasium env has its own physics, so `engine` cannot change it", "Leave `engine` out."
        )
    if flags.engine == "isaac" and not find_spec("isaaclab_newton"):  # Kit would have to start before torch.
        hint = "Set ISAAC_MCP_PYTHON to its Python. With Isaac Lab 2, use policy_export and then policy_run."
        raise UnsupportedError("to score a policy on isaac takes Isaac Lab 3", hint)
    if flags.engine == "batch":
        return None
    scratch = flags.out.with_name("staged") if flags.out else settings.cache
    return start_backend(flags.engine, None, False, settings, scratch).create


def _batch_warnings(config: TaskConfig, scene: TaskScene, flags: argparse.Namespace) -> list[str]:
    is_randomized = config.env.randomize and any(event.randomizes for event in config.events.values())
    randomized = "The robot is randomised as in training. To leave that out, give env.randomize=false."
    if not scene.terrain:
        return [randomized] if flags.engine == "batch" and is_randomized else []
    if flags.engine not in ("mujoco", "batch"):
        hint = "Leave out `engine`. To try the policy on a level floor there, use policy_export and then policy_run."
        raise UnsupportedError(f"{flags.engine} has no rough ground", hint)
    if flags.export:
        return ["The policy observes a height scan. Under policy_run, that sees only a level floor."]
    level = config.env.test_level
    ground = f"This is on level {level} of the rough ground, which only the batch has. There only the feet collide."
    return [ground, randomized] if is_randomized else [ground]


def _write_episodes(env: Env, policy: Callable[[Array], Array], flags: argparse.Namespace) -> None:
    def play(seed: int, _: Progress) -> dict[str, float]:
        return run_episode(env, policy, seed)

    rig = env.rig if isinstance(env, RobotEnv) and isinstance(env.task.sim, EngineSimulation) else None
    at_once = _EPISODES_AT_ONCE if rig and rig.engine.forks else 1
    with flags.out.open("w") as out:
        for first in range(0, flags.episodes, at_once):
            seeds = [flags.seed + index for index in range(first, min(first + at_once, flags.episodes))]
            episodes = parallel_map(rig, play, seeds, Progress()) if rig else [play(seeds[0], Progress())]
            print(*map(json.dumps, episodes), sep="\n", file=out, flush=True)
            print(f"episode {first + len(seeds)}/{flags.episodes}")


def _show_episodes(env: Env, policy: Callable[[Array], Array], task: str, flags: argparse.Namespace) -> None:
    """Play episodes into a clip or a browser view, until that has had enough."""
    step_seconds = env.step_seconds if isinstance(env, RobotEnv) else 1 / (env.metadata.get("render_fps") or 30)
    camera = env.view if isinstance(env, RobotEnv) else _gym_camera(env, task)
    output = BrowserPlayer(task, step_seconds) if flags.live else ClipWriter(flags.clip, flags.seconds, step_seconds)

    def show_step(episode: int, steps: int) -> bool:
        caption = f"episode {episode}, {steps * step_seconds:.1f} s"
        x_position = numeric_info(env).get("x_position")
        if isinstance(env, RobotEnv) and env.task.scene.legs and "distance" in env.config.metrics:
            x_position = float(env.task.metric("distance")[0])
        if x_position is not None:
            caption += f", {round(x_position, 1) + 0.0} m"  # Adding 0.0 turns -0.0 into 0.0.
        return output.show(camera, caption)

    for index in count():
        if not run_episode(env, policy, flags.seed + index, partial(show_step, index + 1)):
            return


def _gym_camera(env: Any, task: str) -> Callable[[], Frame]:
    """MuJoCo's own renderer needs OpenGL, so ours draws those envs. It follows a robot that travels."""
    inner = env.unwrapped
    if not isinstance(getattr(inner, "model", None), mujoco.MjModel):
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise UnsupportedError(f"{task} cannot render pictures", "You can still score a policy with train_eval.")
        return env.render  # type: ignore[no-any-return]
    env.reset(seed=0)
    view = MujocoScene(inner.model, lambda: (inner.data.xpos, inner.data.xmat), np.zeros(3)).view

    def follow_robot() -> Frame:
        scene, poses = view()
        if "x_position" in numeric_info(env):
            poses[:-1, :2, 3] -= poses[0, :2, 3].copy()
            poses = _SIDE_VIEW @ poses
        return scene, poses

    return follow_robot


def main() -> None:
    parser = job_parser(__doc__)
    parser.add_argument("--checkpoint", type=Path, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--without", action="append", default=[], metavar="KEY", help="an override to leave out")
    parser.add_argument("--launched", type=int, help="how many of the checkpoint's overrides are not live changes")
    parser.add_argument("--engine", default="mujoco", help="the engine of a robot task, with --out")
    add_flags(parser)
    with suppress(KeyboardInterrupt):
        run_job(replay, parser)


if __name__ == "__main__":
    main()
