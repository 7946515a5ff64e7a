"""The built-in trainer's job. It writes skrl's layout into --log-dir, and saves before it ends on SIGTERM or SIGINT."""

import argparse
import json
import signal
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from skrl.utils import set_seed

from dex_isaac_mcp.live.attach import wrap_for_launcher
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.building import batch_env
from dex_isaac_mcp.tasks.catalogue import default_config, env_maker, load_scene
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.gym_vector import GymEnvs, tag_of
from dex_isaac_mcp.train.ppo.agent import load_modules, make_agent, read_checkpoint, require_same_kind
from dex_isaac_mcp.train.ppo.conditions import starting_configs
from dex_isaac_mcp.train.ppo.job import job_parser, run_job
from dex_isaac_mcp.train.ppo.recipe import Recipe
from dex_isaac_mcp.train.ppo.rollouts import Rollouts
from dex_isaac_mcp.train.ppo.steering import BuiltInLearner, adapter_of


def train(flags: argparse.Namespace) -> int:
    """Train, and give the exit status."""
    earlier_recipe, saved = read_checkpoint(flags.checkpoint) if flags.checkpoint else (None, {})
    own_default = default_config(flags.task, flags.task_file)
    default, config, earlier_defaults = starting_configs(own_default, earlier_recipe, flags.overrides)
    num_envs = flags.num_envs or config.num_envs
    iterations = flags.max_iterations or config.max_iterations
    scene = load_scene(config, flags.robot, Settings.from_env())
    set_seed(flags.seed)
    envs: TaskEnv | GymEnvs
    if scene:
        envs = batch_env(config, scene, num_envs)
    else:
        envs = GymEnvs([env_maker(config, None)() for _ in range(num_envs)])
    example = envs if isinstance(envs, TaskEnv) else envs.envs[0]
    agent = make_agent(config.agent, example, num_envs, flags.device, flags.log_dir)
    robot = flags.robot and Path(flags.robot).read_text(encoding="utf-8")
    recipe = Recipe(config.task, flags.overrides, robot, defaults=earlier_defaults, activation=config.agent.activation)
    if earlier_recipe:
        load_modules(agent, saved, optimizer=not flags.fine_tune)
        require_same_kind(agent, config.agent, example, earlier_recipe)
        if not flags.fine_tune:  # The step is rounded up, because skrl logs at multiples of the rollout length.
            recipe = replace(recipe, step=earlier_recipe.step + -earlier_recipe.step % config.agent.rollouts)
        print(f"Loaded {flags.checkpoint}; counting from step {recipe.step}")
    _save_parameters(config, flags.log_dir, seed=flags.seed, num_envs=num_envs, max_iterations=iterations)

    envs.reset(np.random.SeedSequence([flags.seed, recipe.step]).generate_state(num_envs).tolist())
    learner = BuiltInLearner(agent, recipe, default, config, num_envs)
    session = wrap_for_launcher(adapter_of(envs), learner, flags.log_dir)
    if session and scene:
        session.recordings.film_unasked()
    caught_signals: list[int] = []

    def on_signal(number: int, _: object) -> None:
        caught_signals.append(number)
        if session and session.state == "paused":
            session.state = "running"

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)
    agent.enable_training_mode(True)
    rollouts = Rollouts(agent, envs, recipe.step)
    began = time.monotonic()
    for iteration in range(1, iterations + 1):
        means = rollouts.iterate()
        learner.steps = rollouts.step
        agent.writer.flush()
        shown = {name: means[tag_of(name)] for name in ("return", "success") if tag_of(name) in means}
        headline = "".join(f"  {name} {mean:.4g}" for name, mean in shown.items())
        print(f"iteration {iteration}/{iterations}  step {rollouts.step}  {time.monotonic() - began:.1f} s{headline}")
        is_stopping = bool(caught_signals)
        if is_stopping or iteration == iterations or iteration % config.agent.checkpoint_every == 0:
            path = learner.save(None)
        if is_stopping:
            print(f"Stopped by a signal, after saving {path}")
            if session:
                session.close("stopped", "The run was stopped by a signal, after it saved a checkpoint.")
            return 128 + caught_signals[0]
    print(f"Training time: {time.monotonic() - began:.1f} seconds")
    return 0


def _save_parameters(config: TaskConfig, log_dir: Path, **launch_values: int) -> None:
    values = {key: value for key, (value, _) in config.describe_settings().items()}
    (log_dir / "params").mkdir(exist_ok=True)
    parameters = {"version": 1, **values, "task": config.task, **launch_values}
    (log_dir / "params" / "config.json").write_text(json.dumps(parameters, indent=1))


def main() -> None:
    parser = job_parser(__doc__)
    parser.add_argument("--task", required=True)
    parser.add_argument("--log-dir", type=Path, required=True)
    parser.add_argument("--robot")
    parser.add_argument("--num_envs", type=int)
    parser.add_argument("--max_iterations", type=int)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--fine-tune", action="store_true")
    parser.add_argument("--device", default="cpu")
    run_job(train, parser)


if __name__ == "__main__":
    main()
