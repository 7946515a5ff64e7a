"""The built-in trainer's job. It writes skrl's layout into --log-dir, and saves before it ends on SIGTERM or SIGINT."""

import argparse
import json
import signal
import time
from collections import defaultdict, deque
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from skrl.utils import set_seed

from dex_isaac_mcp.live.attach import wrap_for_launcher
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.catalogue import default_config, env_maker, load_task_robot
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.episode_totals import EpisodeTotals
from dex_isaac_mcp.tasks.vector_env import TaskVectorEnv, tag_of
from dex_isaac_mcp.train.ppo.agent import Recipe, load_modules, make_agent, read_checkpoint
from dex_isaac_mcp.train.ppo.conditions import observation_settings, trained_config
from dex_isaac_mcp.train.ppo.job import job_parser, run_job
from dex_isaac_mcp.train.ppo.steering import RECENT_EPISODES, BuiltInLearner, adapter_of


class Rollouts:
    """Steps the envs for skrl's agent. skrl's own trainer would bootstrap a time-out from the next episode's start.

    Attributes:
        step: How many steps each env has taken, including those of the checkpoint that the run started from.
    """

    def __init__(self, agent: Any, vector_env: TaskVectorEnv, step: int) -> None:
        self.agent = agent
        self.vector_env = vector_env
        self.step = step
        self._totals = EpisodeTotals(vector_env.num_envs)
        self._resets_seen = vector_env.resets
        window = max(vector_env.num_envs, RECENT_EPISODES)
        self._recent: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=window))

    def iterate(self) -> dict[str, float]:
        """Collect one rollout and learn from it. Log the means over the recent episodes, and give them by tag.

        skrl's own means are over the episodes that ended in the iteration, which may be a single lucky one.
        """
        for steps_left in reversed(range(self.agent.cfg.rollouts)):
            with torch.no_grad():
                self._step()
            if not steps_left:
                means = {tag: fmean(values) for tag, values in self._recent.items()}
                self.agent.tracking_data.update({tag: [mean] for tag, mean in means.items()})
                self._log_extremes()
            self.agent.post_interaction(timestep=self.step, timesteps=0)
            self.step += 1
        return means

    def _log_extremes(self) -> None:
        """Take the minima and maxima from the same episodes as the means, which could otherwise lie outside them."""
        for tag in {tag_of("return"), tag_of("length")} & set(self._recent):
            for extreme in ("(min)", "(max)"):
                self.agent.tracking_data[tag.replace("(mean)", extreme)] = list(self._recent[tag])

    def _step(self) -> None:
        clock = {"timestep": self.step, "timesteps": 0}
        observations = self._tensor(self.vector_env.observations, torch.float32)
        actions = self.agent.act(observations, None, **clock)[0]
        if self._resets_seen != self.vector_env.resets:  # Live steering has reset all the envs.
            self._resets_seen = self.vector_env.resets
            self._totals.clear()
        reached, rewards, terminated, truncated, info = self.vector_env.step(actions.cpu().numpy())
        self.agent.record_transition(
            observations=observations,
            actions=actions,
            next_observations=self._tensor(reached, torch.float32),
            rewards=self._tensor(rewards, torch.float32),
            terminated=self._tensor(terminated, torch.bool),
            truncated=self._tensor(np.greater(truncated, terminated), torch.bool),  # Not if it also terminated.
            states=None,
            next_states=None,
            infos={},
            **clock,
        )
        ended = self._totals.add_step(rewards.tolist(), terminated.tolist(), truncated.tolist()).values()
        if ended:
            totals = {tag_of(name): [float(episode[name]) for episode in ended] for name in ("return", "length")}
            for tag, values in (totals | info["ended"]).items():
                self._recent[tag].extend(np.ravel(values))

    def _tensor(self, values: Any, dtype: Any) -> Any:
        return torch.tensor(values, dtype=dtype, device=self.agent.device).view(self.vector_env.num_envs, -1)


def train(flags: argparse.Namespace) -> int:
    """Train, and give the exit status."""
    config = default_config(flags.task).with_overrides(flags.overrides)
    earlier_recipe, saved = read_checkpoint(flags.checkpoint) if flags.checkpoint else (None, {})
    if earlier_recipe and earlier_recipe.task == config.task:
        config = config.with_overrides([*observation_settings(trained_config(earlier_recipe)), *flags.overrides])
    num_envs = flags.num_envs or config.num_envs
    iterations = flags.max_iterations or config.max_iterations
    make_env = env_maker(config, load_task_robot(config, flags.robot, Settings.from_env()))
    set_seed(flags.seed)
    envs = [make_env() for _ in range(num_envs)]
    agent = make_agent(config.agent, envs[0], num_envs, flags.device, flags.log_dir)
    recipe = Recipe(config.task, flags.overrides, flags.robot and Path(flags.robot).read_text(encoding="utf-8"))
    if earlier_recipe:
        load_modules(agent, saved, optimizer=not flags.fine_tune)
        if not flags.fine_tune:  # The step is rounded up, because skrl logs at multiples of the rollout length.
            recipe = replace(recipe, step=earlier_recipe.step + -earlier_recipe.step % config.agent.rollouts)
        print(f"Loaded {flags.checkpoint}; counting from step {recipe.step}")
    _save_parameters(config, flags.log_dir, seed=flags.seed, num_envs=num_envs, max_iterations=iterations)

    vector_env = TaskVectorEnv(envs)
    vector_env.reset(np.random.SeedSequence([flags.seed, recipe.step]).generate_state(num_envs).tolist())
    learner = BuiltInLearner(agent, recipe, config, vector_env)
    session = wrap_for_launcher(adapter_of(vector_env), learner, flags.log_dir)
    caught_signals: list[int] = []

    def on_signal(number: int, _: object) -> None:
        caught_signals.append(number)
        if session and session.state == "paused":
            session.state = "running"

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)
    agent.enable_training_mode(True)
    rollouts = Rollouts(agent, vector_env, recipe.step)
    began = time.monotonic()
    for iteration in range(1, iterations + 1):
        means = rollouts.iterate()
        learner.steps = rollouts.step
        agent.writer.flush()
        shown = {name: means[tag_of(name)] for name in ("return", "success") if tag_of(name) in means}
        headline = "".join(f"  {name} {mean:.4g}" for name, mean in shown.items())
        print(f"iteration {iteration}/{iterations}  step {rollouts.step}  {time.monotonic() - began:.0f} s{headline}")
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
