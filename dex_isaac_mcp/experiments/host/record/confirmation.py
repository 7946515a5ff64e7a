"""Whether one policy meets a goal, on episodes that took no part in choosing it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.stats import rate_interval
from dex_isaac_mcp.experiments.host.record.records import Revision
from dex_isaac_mcp.experiments.host.record.scores import estimate, is_rate_criterion, margin, samples_of, score_goal
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.train.host.runs.episodes import Episode

STAGES = (1, 3, 10)  # The totals of fresh episodes that are tried, as multiples of the first.

_FEWEST_FIRST_EPISODES = 100
_TOLERANCE = 0.03  # A miss by this much must be ruled out: points of a rate, or a share of any other target.


class Policy(NamedTuple):
    """One set of weights, with the episodes of every evaluation that it has had.

    Attributes:
        episodes: Those of experiments' evaluations, by which a policy is chosen.
        fresh: Those of its confirmations.
        level: The chance of confirming it, if it truly misses the goal by the tolerance.
    """

    run_name: str
    weights: str | None
    episodes: list[Episode]
    fresh: list[Episode]
    level: float


def passes(goal: Revision, episodes: list[Episode]) -> bool:
    """Whether the measured values pass every criterion and guard."""
    return all(score.passes for score in score_goal(goal, [episodes]))


def is_confirmed(goal: Revision, policy: Policy) -> bool:
    """Whether its fresh episodes pass and rule out a miss by the tolerance, and all its episodes together pass too."""
    fresh = policy.fresh
    if len(fresh) < goal.episodes or not (passes(goal, fresh) and passes(goal, policy.episodes + fresh)):
        return False
    return all(_rules_out_a_miss(test, fresh, policy.level / len(STAGES)) for test in (*goal.criteria, *goal.guards))


def episodes_wanted(goal: Revision, policy: Policy) -> int:
    """How many more fresh episodes to play. It is 0 once the policy is confirmed, clearly fails or has had all."""
    if not passes(goal, policy.episodes) or is_confirmed(goal, policy):
        return 0
    scores = score_goal(goal, [policy.fresh]) if policy.fresh else []
    if any(not score.passes and (score.sure or score.value is None) for score in scores):
        return 0
    totals = (multiple * max(goal.episodes, _FEWEST_FIRST_EPISODES) for multiple in STAGES)
    return next((min(total - len(policy.fresh), limits.EPISODES) for total in totals if total > len(policy.fresh)), 0)


def candidate(goal: Revision, policies: Iterable[Policy]) -> Policy | None:
    """Of the policies that could still be confirmed, the one whose narrowest pass is widest. None if one is already."""
    policies = list(policies)
    if any(is_confirmed(goal, policy) for policy in policies):
        return None

    def narrowest_pass(policy: Policy) -> float:
        scored = zip((*goal.criteria, *goal.guards), score_goal(goal, [policy.episodes]), strict=True)
        return min(margin(criterion, score.value) for criterion, score in scored)

    return max((policy for policy in policies if episodes_wanted(goal, policy)), key=narrowest_pass, default=None)


def _rules_out_a_miss(criterion: Criterion, episodes: list[Episode], level: float) -> bool:
    (values,) = samples_of(criterion, [episodes]) or [[math.nan]]
    centre, low, high = estimate(criterion, values, 2 * level)  # Only one end of the interval is used.
    if low is None or high is None:
        return False
    tolerance = _TOLERANCE
    if not is_rate_criterion(criterion, values):
        # Student's interval knows nothing of rare failures. Allow for as many as could have gone unseen, each of which
        # is taken to be worse by the size of the mean.
        unseen_share = rate_interval(0, len(values), 2 * level).high or 0
        tolerance = _TOLERANCE * abs(criterion.target) - unseen_share * abs(centre)
    return criterion.sign * ((low if criterion.sign > 0 else high) - criterion.target) >= -tolerance
