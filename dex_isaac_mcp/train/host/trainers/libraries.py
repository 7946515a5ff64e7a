"""The learning libraries whose log folders can be read: how each names its checkpoints and counts its steps.

A library is not a trainer. Several trainers share one, and a run from elsewhere has a library but no known trainer.
"""

import re
from pathlib import Path
from typing import NamedTuple

from dex_isaac_mcp.runners.base import read_record
from dex_isaac_mcp.train.host.runs import output


class StepScale(NamedTuple):
    """How the steps in a run's log and checkpoint names relate to the run's own iterations.

    Attributes:
        start: The step before the run's first iteration.
        per_iteration: How many steps the log counts for one iteration.
    """

    start: int
    per_iteration: int

    def step_at(self, iterations: int) -> int:
        """Give the step at which the run had completed this many iterations."""
        return self.start + self.per_iteration * iterations

    def iterations_at(self, step: int) -> int:
        """Give the number of iterations that the run had completed by this step."""
        return max(0, (step - self.start) // self.per_iteration)


class Library:
    """What differs between the log folders of learning libraries.

    Attributes:
        checkpoint_name: Matches a checkpoint's path inside the log folder. Its one group is the step, if there is one.
        reward_tag: The tag under which it logs the mean reward of an episode.
        step_advice: A sentence for a user who asks for a checkpoint by a number that none has.
        saves_before_session: Whether its own training loop saves an iteration's checkpoint before a live session can
            act on that iteration.
    """

    name: str
    checkpoint_name: re.Pattern[str]
    reward_tag: str
    step_advice = ""
    saves_before_session = False

    def is_best(self, checkpoint: Path) -> bool:
        """Whether a checkpoint that has no step in its name is the one with the best reward."""
        return "best" in checkpoint.stem

    def logged_scale(self, params: Path, first_step: int) -> StepScale | None:
        """Work out a log's scale from its `params` folder and its first logged step. None where that cannot be done."""
        return None


class Skrl(Library):
    """skrl counts the steps of one env, `rollouts` of them in each iteration."""

    name = "skrl"
    checkpoint_name = re.compile(r"checkpoints/(?:agent_(\d+)|best_agent)\.(?:pt|pickle)")
    reward_tag = "Reward / Total reward (mean)"
    step_advice = "These numbers count steps, not iterations: one iteration is agent.rollouts steps."
    saves_before_session = True
    best_stem = "best_agent"

    def logged_scale(self, params: Path, first_step: int) -> StepScale | None:
        """The built-in trainer, which saves config.json, counts on from its checkpoint. skrl's own counts from 0."""
        if rollouts := read_record(params, "config.json").get("agent.rollouts"):
            return StepScale(first_step - rollouts, rollouts)
        if match := re.search(r"(?m)^\s+rollouts: (\d+)", output.head(params / "agent.yaml")):
            return StepScale(0, int(match[1]))
        return None


class RslRl(Library):
    """rsl_rl numbers its iterations from 0, or from the number of the checkpoint that it loads."""

    name = "rsl_rl"
    checkpoint_name = re.compile(r"model_(\d+)\.pt")
    reward_tag = "Train/mean_reward"

    def logged_scale(self, params: Path, first_step: int) -> StepScale:
        return StepScale(first_step - 1, 1)


class RlGames(Library):
    """rl_games names its best checkpoint after the experiment, and the others after their epoch."""

    name = "rl_games"
    checkpoint_name = re.compile(r"nn/(?:.*_ep_(\d+)(?:\D.*)?|.*)\.pth")
    reward_tag = "rewards/iter"

    def is_best(self, checkpoint: Path) -> bool:
        return True


class StableBaselines(Library):
    """Stable-Baselines3."""

    name = "sb3"
    checkpoint_name = re.compile(r"(?:checkpoints/)?(?:(?:.*_)?model_(\d+)_steps|(?:best_)?model)\.zip")
    reward_tag = "rollout/ep_rew_mean"


SKRL = Skrl()
RSL_RL = RslRl()
LIBRARIES = (SKRL, RSL_RL, RlGames(), StableBaselines())
