"""Sets each of a goal's criteria beside an experiment's score on it, and beside its parent's."""

from dataclasses import replace
from typing import NamedTuple

from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.experiments.host.record.evidence import SeedTest, seed_test
from dex_isaac_mcp.experiments.host.record.records import Revision
from dex_isaac_mcp.experiments.host.record.scores import Evaluations, Improvement, describe_scores, improvement, score
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.experiments.tools.results import Role, Score


class CriterionCheck(NamedTuple):
    """A criterion, with an experiment's score on it, and its parent's if that was evaluated.

    Attributes:
        against_parent: The test of its seeds against its parent's.
        against_target: For `expect`, the test of its seeds against the value expected.
    """

    criterion: Criterion
    score: Score
    parent_score: Score | None
    against_parent: SeedTest | None
    against_target: SeedTest | None

    @property
    def role(self) -> Role:
        return self.score.role

    @property
    def passes(self) -> bool:
        """Whether every seed passes."""
        return self.score.passes

    @property
    def parent_passed(self) -> bool:
        return bool(self.parent_score and self.parent_score.passes)

    @property
    def mean_passes(self) -> bool:
        return self._mean_passes(self.score)

    @property
    def parents_mean_passed(self) -> bool:
        return bool(self.parent_score and self._mean_passes(self.parent_score))

    @property
    def surely_fails(self) -> bool:
        """Whether the 95% interval of some seed's episodes fails."""
        return self.score.sure and not self.passes

    @property
    def improvement(self) -> Improvement:
        return improvement(self.criterion, self.score)

    def _mean_passes(self, scored: Score) -> bool:
        if scored.by_seed is None or scored.passes:
            return scored.passes
        return scored.value is not None and self.criterion.is_met_by(scored.value)


def check_criteria(
    goal: Revision, expect: Criterion | None, own: Evaluations, parent: Evaluations | None
) -> list[CriterionCheck]:
    """Score the goal's criteria, then its guards, then `expect`."""
    by_role: dict[Role, tuple[Criterion, ...]] = {
        "goal": goal.criteria,
        "guard": goal.guards,
        "expect": (expect,) if expect else (),
    }
    checks = []
    for role, criteria in by_role.items():
        for criterion in criteria:
            scored = score(criterion, role, own, parent)
            parent_score = score(criterion, role, parent) if parent else None
            against_parent = seed_test(criterion, own, parent) if parent else None
            against_target = seed_test(criterion, own) if role == "expect" else None
            if against_parent and against_parent.can_decide:
                scored = replace(scored, p_value=significant(against_parent.p_value, 2))
            checks.append(CriterionCheck(criterion, scored, parent_score, against_parent, against_target))
    return checks


def scores_text(checks: list[CriterionCheck]) -> str:
    """The checks' scores, as the end of a sentence."""
    return describe_scores(check.score for check in checks) + "."
