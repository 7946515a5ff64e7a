"""Tests over training seeds, and how strict each must be for a goal's verdicts to stay seldom wrong.

A seed is one unit of evidence, however many episodes its policy played. docs/guides/verdicts.md gives the method.
"""

import math
from collections.abc import Collection, Sequence
from itertools import count, islice
from typing import NamedTuple

from dex_isaac_mcp.core.stats import mean, standard_deviation, t_critical, t_tail_probability
from dex_isaac_mcp.experiments.host.record.scores import Evaluations, is_rate_criterion, samples_of
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.train.tools.runs import DEFAULT_SEED

FEWEST_SEEDS = 3  # With two a side, training that either learns or does not would split that way one time in eight.
ROUNDING = 1e-9  # A difference of this share of a value is no difference.

# Each of a goal's first ten experiments may be wrong by luck with this chance. All later ones share as much again.
_LEVEL = 0.005
_EXPERIMENTS_AT_FULL_LEVEL = 10
_GROWTH = 1.5  # Of the number of seeds, from one look to the next.
_EFFECT_SOUGHT = 2  # In standard deviations between seeds. A budget that can show less seeks that.
_ERRORS_TO_GIVE_UP = 2  # Seeds are added until the effect sought is this many standard errors away.
_POWER = 0.8


class SeedTest(NamedTuple):
    """Student's t test on the values of seeds.

    Attributes:
        gain: The mean over seeds minus what it is compared with, signed so that more is better.
        noise: The standard deviation between seeds. It includes the luck of their episodes.
        episode_noise: The standard deviation that the luck of the episodes alone would give.
        seeds: How many seeds each side has. A test against a fixed value has one side.
    """

    gain: float
    noise: float
    episode_noise: float
    seeds: tuple[int, ...]
    is_rate: bool

    @property
    def can_decide(self) -> bool:
        return min(self.seeds) >= FEWEST_SEEDS

    @property
    def p_value(self) -> float:
        """The chance of a difference as large, in either direction, from luck alone. It is 1 with too few seeds."""
        if not self.can_decide:
            return 1.0
        return t_tail_probability(self.gain / self._standard_error, sum(self.seeds) - len(self.seeds))

    def is_promising(self, budget: int, level: float) -> bool:
        """Whether a change that the budget could show is still plausible, in the direction of the gain."""
        if not self.can_decide:
            return True
        sought = min(_EFFECT_SOUGHT * self.noise, self.detectable(budget, level))
        return abs(self.gain) >= sought - _ERRORS_TO_GIVE_UP * self._standard_error

    def detectable(self, seeds: int, level: float) -> float:
        """The smallest change that so many seeds a side would show four times in five, with this noise."""
        freedom = 2 * seeds - 2
        return (t_critical(freedom, level) + t_critical(freedom, 2 * (1 - _POWER))) * self.noise * math.sqrt(2 / seeds)

    def describe_detectable(self, seeds: int, level: float) -> str:
        """That change in words. With few noisy seeds, it may be more than a rate can change by."""
        change = self.detectable(seeds, level)
        return "hardly any change" if self.is_rate and change >= 1 else f"a change of about {change:.2g}"

    @property
    def _standard_error(self) -> float:
        return self.noise * math.sqrt(sum(1 / side for side in self.seeds))


def seed_test(criterion: Criterion, own: Evaluations, other: Evaluations | None = None) -> SeedTest | None:
    """Test an experiment's seeds against another's, or else against the criterion's target. None if one is unmeasured.

    A few seeds may agree by chance, so the noise is never taken to be less than that of the episodes.
    """
    sides = [samples_of(criterion, side) or [] for side in ([own, other] if other else [own])]
    if not all(sides):
        return None
    values = [[mean(seed) for seed in side] for side in sides]
    centres = [mean(side) for side in values]
    seeds = tuple(map(len, values))
    scatter = math.hypot(*(value - centre for side, centre in zip(values, centres, strict=True) for value in side))
    between_seeds = scatter / math.sqrt(max(1, sum(seeds) - len(seeds)))
    errors = [_standard_error(criterion, seed) for side in sides for seed in side]
    episode_noise = math.hypot(*errors) / math.sqrt(len(errors))
    rounding = ROUNDING * abs(centres[0]) or 1e-300
    is_rate = all(is_rate_criterion(criterion, seed) for side in sides for seed in side)
    gain = criterion.sign * (centres[0] - (centres[1] if other else criterion.target))
    return SeedTest(gain, max(between_seeds, episode_noise, rounding), episode_noise, seeds, is_rate)


def plan_looks(seeds: int, budget: int) -> tuple[int, ...]:
    """The numbers of seeds at which an experiment is judged, such as 3, 5, 8 and 12."""
    looks = [seeds]
    while looks[-1] < budget:
        looks.append(min(budget, max(FEWEST_SEEDS, math.ceil(_GROWTH * looks[-1]))))
    return tuple(looks)


def next_seeds(taken: Collection[int], how_many: int) -> tuple[int, ...]:
    """The lowest seeds from the default on that are not taken."""
    return tuple(islice((seed for seed in count(DEFAULT_SEED) if seed not in taken), max(0, how_many)))


def experiment_level(number: int) -> float:
    """The chance that luck gives a goal's experiment of this number a decisive verdict, or a false confirmation."""
    return _LEVEL * min(1, (_EXPERIMENTS_AT_FULL_LEVEL / number) ** 2)


def look_level(number: int, looks: Sequence[int], seeds: int) -> float:
    """The part of an experiment's level that the look at this many seeds gets. The last look gets half."""
    level = experiment_level(number)
    if len(looks) == 1:
        return level
    return level / 2 if seeds >= looks[-1] else level / 2 / (len(looks) - 1)


def _standard_error(criterion: Criterion, values: list[float]) -> float:
    """That of one seed's mean. A rate is drawn in from 0 and 1, where it would have none."""
    episodes = len(values)
    if is_rate_criterion(criterion, values):
        rate = (sum(values) + 1) / (episodes + 2)
        return math.sqrt(rate * (1 - rate) / episodes)
    return standard_deviation(values) / math.sqrt(episodes) if episodes > 1 else 0.0
