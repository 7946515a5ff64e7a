"""Goals whose truth is known, judged by the loop's own rules. Training is replaced by draws of success rates."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from dex_isaac_mcp.experiments.host.record import confirmation
from dex_isaac_mcp.experiments.host.record.checks import check_criteria
from dex_isaac_mcp.experiments.host.record.evidence import experiment_level, plan_looks
from dex_isaac_mcp.experiments.host.record.records import Revision
from dex_isaac_mcp.experiments.host.record.verdicts import Decision, judge
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.train.host.runs.episodes import Episode

EXPERIMENTS = 10
EPISODES = 50

Training = Callable[[random.Random], float]
"""Draws the true success rate of one seed's policy."""

_WON, _LOST = {"success": 1.0}, {"success": 0.0}


@dataclass
class SimulatedExperiment:
    """`further` are the rates of the control runs that its children have trained, which they share."""

    training: Training
    rates: list[float] = field(default_factory=list)
    evaluations: list[list[Episode]] = field(default_factory=list)
    further: list[float] = field(default_factory=list)
    decision: Decision = Decision(None, None)


class SimulatedGoal:
    """A goal of one success rate, with the default seeds and budget. It begins with its baseline.

    Attributes:
        confirmed: The true rate of each policy that was said to meet the goal.
    """

    def __init__(self, draw: random.Random, target: float, baseline: Training, episodes: int = EPISODES) -> None:
        self._draw = draw
        self._goal = Revision("", "", "", (Criterion(metric="success", op=">=", value=target),), (), episodes, {})
        self.experiments: list[SimulatedExperiment] = []
        self.confirmed: list[float] = []
        self.best = self.run(baseline, parent=None)

    def run(self, training: Training, parent: SimulatedExperiment | None) -> SimulatedExperiment:
        """Add seeds as the driver does, and then try to confirm a policy. One that looks better becomes the best."""
        goal, own = self._goal, SimulatedExperiment(training)
        self.experiments.append(own)
        number = len(self.experiments)
        looks = plan_looks(goal.first_seeds, goal.seed_budget) if parent else (goal.first_seeds,)
        theirs = list(parent.evaluations) if parent else []
        for seeds in looks:
            own.rates += [training(self._draw) for _ in range(seeds - len(own.rates))]
            own.evaluations += [self._play(rate, goal.episodes) for rate in own.rates[len(own.evaluations) :]]
            while parent and len(theirs) < seeds:
                index = len(theirs) - len(parent.rates)
                parent.further += [parent.training(self._draw) for _ in range(index + 1 - len(parent.further))]
                theirs.append(self._play(parent.further[index], goal.episodes))
            own.decision = judge(check_criteria(goal, None, own.evaluations, theirs), number, looks, seeds, False)
            if not own.decision.is_open:
                break
        self._confirm(own, number)
        if own.decision.verdict == "validated" or own.decision.lead == "better":
            self.best = own
        return own

    def _confirm(self, experiment: SimulatedExperiment, number: int) -> None:
        level = experiment_level(number)
        policies = [confirmation.Policy(str(n), None, each, [], level) for n, each in enumerate(experiment.evaluations)]
        if policy := confirmation.candidate(self._goal, policies):
            rate = experiment.rates[int(policy.run_name)]
            while wanted := confirmation.episodes_wanted(self._goal, policy):
                policy.fresh.extend(self._play(rate, wanted))
            if confirmation.is_confirmed(self._goal, policy):
                self.confirmed.append(rate)

    def _play(self, rate: float, episodes: int) -> list[Episode]:
        return [_WON if self._draw.random() < rate else _LOST for _ in range(episodes)]


def bell(centre: float, deviation: float) -> Training:
    """Seeds that scatter normally."""
    return lambda draw: min(max(draw.gauss(centre, deviation), 0), 1)


def with_failures(training: Training, share: float) -> Training:
    """Seeds of which some learn next to nothing."""
    return lambda draw: draw.uniform(0, 0.1) if draw.random() < share else training(draw)


def realistic(draw: random.Random) -> Training:
    """A rate from 0.3 to 0.85 that scatters by 2 to 12 points. In one goal of three, up to half of the seeds fail."""
    training = bell(draw.uniform(0.3, 0.85), draw.uniform(0.02, 0.12))
    return with_failures(training, draw.uniform(0.05, 0.5)) if draw.random() < 1 / 3 else training


def inert_goal(draw: random.Random) -> SimulatedGoal:
    """A baseline, and then ten changes that do nothing, each with new luck, against the best so far."""
    training = realistic(draw)
    goal = SimulatedGoal(draw, 0.9, training)
    for _ in range(EXPERIMENTS):
        goal.run(training, goal.best)
    return goal


def missed_goal(draw: random.Random) -> SimulatedGoal:
    """The hardest case for `met`: every policy of every experiment is exactly 3 points short."""
    target = draw.choice((0.5, 0.8, 0.9, 0.95))
    goal = SimulatedGoal(draw, target, bell(target - 0.03, 0))
    for _ in range(EXPERIMENTS):
        goal.run(goal.best.training, goal.best)
    return goal


def goal_with_gains(draw: random.Random, counts_episodes: bool = True, episodes: int = EPISODES) -> SimulatedGoal:
    """Ten changes, each better than the baseline by two standard deviations between seeds.

    Args:
        counts_episodes: Whether that is the deviation of the seeds' scores, which the baseline measures, or that of
            their true rates, without the luck of the episodes.
    """
    centre, deviation = draw.uniform(0.3, 0.6), draw.uniform(0.02, 0.12)
    measured = math.sqrt(deviation**2 + (centre * (1 - centre) - deviation**2) / episodes)
    goal = SimulatedGoal(draw, 0.99, bell(centre, deviation), episodes)
    for _ in range(EXPERIMENTS):
        goal.run(bell(centre + 2 * (measured if counts_episodes else deviation), deviation), goal.experiments[0])
    return goal


def share_with(goals: list[SimulatedGoal], *verdicts: str) -> float:
    """The share of all changes that got one of these verdicts."""
    changes = [experiment for goal in goals for experiment in goal.experiments[1:]]
    return sum(change.decision.verdict in verdicts for change in changes) / len(changes)
