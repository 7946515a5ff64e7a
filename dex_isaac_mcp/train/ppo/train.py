"""The built-in trainer. It writes skrl's layout into --log-dir, and on SIGTERM or SIGINT saves before it ends."""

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

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.live.attach import wrap_for_launcher
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.catalogue import default_config, env_maker, load_task_robot
from dex_isaac_mcp.tasks.vector_env import TaskVectorEnv, tag_of
from dex_isaac_mcp.train.ppo.agent import Recipe, load_modules, make_agent, read_checkpoint
from dex_isaac_mcp.train.ppo.conditions import observation_settings, trained_config
from dex_isaac_mcp.train.ppo.steering import RECENT_EPISODES, Agent, adapter_of


class Rollouts:
    """Steps the envs for skrl's agent. skrl's own trainer would bootstrap a time-out from the next episode's start."""

    def __init__(self, agent: Any, herd: TaskVectorEnv, step: int) -> None:
        self.agent, self.herd, self.step = agent, herd, step
        self._returns, self._lengths, self._resets = np.zeros(herd.num_envs), np.zeros(herd.num_envs), herd.resets
        self._recent: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=max(herd.num_envs, RECENT_EPISODES)))

    def iterate(self) -> dict[str, float]:
        """Collect one rollout and learn from it. Returns the means over the recent episodes, and logs them.

        skrl's own means are over the episodes that ended in the iteration, which may be a single lucky one.
        """
        for left in reversed(range(self.agent.cfg.rollouts)):
            with torch.no_grad():
                self._step()
            if not left:
                means = {tag: fmean(values) for tag, values in self._recent.items()}
                self.agent.tracking_data.update({tag: [mean] for tag, mean in means.items()})
                self._log_extremes()
            self.agent.post_interaction(timestep=self.step, timesteps=0)
            self.step += 1
        return means

    def _log_extremes(self) -> None:
        """Of the same episodes as the means, which could otherwise lie outside them."""
        for tag in {tag_of("return"), tag_of("length")} & set(self._recent):
            for extreme in ("(min)", "(max)"):
                self.agent.tracking_data[tag.replace("(mean)", extreme)] = list(self._recent[tag])

    def _step(self) -> None:
        agent, clock = self.agent, {"timestep": self.step, "timesteps": 0}
        observations = self._tensor(self.herd.observations, torch.float32)
        actions = agent.act(observations, None, **clock)[0]
        if self._resets != self.herd.resets:
            self._returns[:], self._lengths[:], self._resets = 0, 0, self.herd.resets
        reached, rewards, terminated, truncated, info = self.herd.step(actions.cpu().numpy())
        agent.record_transition(
            observations=observations,
            actions=actions,
            next_observations=self._tensor(reached, torch.float32),
            rewards=self._tensor(rewards, torch.float32),
            terminated=self._tensor(terminated, torch.bool),
            truncated=self._tensor(np.greater(truncated, terminated), torch.bool),
            states=None,
            next_states=None,
            infos={},
            **clock,
        )
        self._returns += rewards
        self._lengths += 1
        if (ended := terminated | truncated).any():
            totals = {tag_of("return"): self._returns[ended], tag_of("length"): self._lengths[ended]}
            for tag, values in (totals | info["ended"]).items():
                self._recent[tag].extend(np.ravel(values))
            self._returns[ended] = self._lengths[ended] = 0

    def _tensor(self, values: Any, dtype: Any) -> Any:
        return torch.tensor(values, dtype=dtype, device=self.agent.device).view(self.herd.num_envs, -1)


def train(flags: argparse.Namespace) -> int:
    config = default_config(flags.task).overridden(flags.overrides)
    earlier, saved = read_checkpoint(flags.checkpoint) if flags.checkpoint else (None, {})
    if earlier and earlier.task == config.task:
        config = config.overridden([*observation_settings(trained_config(earlier)), *flags.overrides])
    num_envs, iterations = flags.num_envs or config.num_envs, flags.max_iterations or config.max_iterations
    make = env_maker(config, load_task_robot(config, flags.robot, Settings.from_env()))
    set_seed(flags.seed)
    envs = [make() for _ in range(num_envs)]
    agent = make_agent(config.agent, envs[0], num_envs, flags.device, flags.log_dir)
    recipe = Recipe(config.task, flags.overrides, flags.robot and Path(flags.robot).read_text(encoding="utf-8"))
    if earlier:
        load_modules(agent, saved, optimizer=not flags.fine_tune)
        if not flags.fine_tune:  # skrl writes at multiples of the rollout length.
            recipe = replace(recipe, step=earlier.step + -earlier.step % config.agent.rollouts)
        print(f"Loaded {flags.checkpoint}; counting from step {recipe.step}")
    values = {key: value for key, (value, _) in config.described().items()}
    values |= {"task": config.task, "seed": flags.seed, "num_envs": num_envs, "max_iterations": iterations}
    (flags.log_dir / "params").mkdir(exist_ok=True)
    (flags.log_dir / "params" / "config.json").write_text(json.dumps({"version": 1, **values}, indent=1))

    herd = TaskVectorEnv(envs)
    herd.reset(np.random.SeedSequence([flags.seed, recipe.step]).generate_state(num_envs).tolist())
    learner, signals = Agent(agent, recipe, config, herd), list[int]()
    session = wrap_for_launcher(adapter_of(herd), learner, flags.log_dir)

    def note_signal(caught: int, _: object) -> None:
        signals.append(caught)
        if session and session.state == "paused":
            session.state = "running"

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, note_signal)
    agent.enable_training_mode(True)
    rollouts, began = Rollouts(agent, herd, recipe.step), time.monotonic()
    for iteration in range(1, iterations + 1):
        means, learner.steps = rollouts.iterate(), rollouts.step
        agent.writer.flush()
        shown = {name: means[tag_of(name)] for name in ("return", "success") if tag_of(name) in means}
        headline = "".join(f"  {name} {mean:.4g}" for name, mean in shown.items())
        print(f"iteration {iteration}/{iterations}  step {rollouts.step}  {time.monotonic() - began:.0f} s{headline}")
        if (stopping := bool(signals)) or iteration == iterations or iteration % config.agent.checkpoint_every == 0:
            path = learner.save(None)
        if stopping:
            print(f"Stopped by a signal, after saving {path}")
            if session:
                session.close("stopped", "A signal stopped it, after it saved a checkpoint.")
            return 128 + signals[0]
    print(f"Training time: {time.monotonic() - began:.1f} seconds")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--task", required=True)
    parser.add_argument("--log-dir", type=Path, required=True)
    parser.add_argument("--robot")
    parser.add_argument("--num_envs", type=int)
    parser.add_argument("--max_iterations", type=int)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--fine-tune", action="store_true")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("overrides", nargs="*")
    try:
        return train(parser.parse_args())
    except WorkbenchError as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    raise SystemExit(main())
