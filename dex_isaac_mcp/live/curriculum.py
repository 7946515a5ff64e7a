"""Takes a run through the stages of a plan."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.curriculum import CurriculumPlan, Promotion, Stage
from dex_isaac_mcp.config.knob_values import Value
from dex_isaac_mcp.core.estimates import COMPARISONS
from dex_isaac_mcp.errors import NotFoundError, WorkbenchError, WrongStateError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.live.changes import Cause, ChangeLog
from dex_isaac_mcp.live.meter import LENGTH
from dex_isaac_mcp.live.tools.steering import Change, Ladder, Rule

LEVEL_KNOB = "terrain.max_level"

_RUNGS, _SURVIVAL, _RUNG_WINDOW = 5, 0.8, 20
_BY = "the curriculum"


class Standing(NamedTuple):
    """Where an earlier run stood in a plan: in which stage, for how many iterations, and whether it promoted itself."""

    name: str
    iterations: int
    automatic: bool


def terrain_ladder(course: ChangeLog) -> CurriculumPlan:
    """A rung is left once episodes last most of their time."""
    if not (knob := course.panel.knobs.get(LEVEL_KNOB)):
        raise course.env.lacks("terrains")
    levels = np.unique(np.linspace(0, knob.high, _RUNGS).round().astype(int)).tolist()
    rule = Promotion(metric=LENGTH, op=">=", value=_SURVIVAL * (course.env.longest_episode() or 0))
    stages = (
        Stage(name=f"level_{each}", knobs={LEVEL_KNOB: each}, promote=(rule,), window=_RUNG_WINDOW, min_iterations=100)
        for each in levels
    )
    return CurriculumPlan(stages=tuple(stages))


class Climb:
    """The stage itself is the course's, so that a rollback restores it."""

    def __init__(self, course: ChangeLog, plan: CurriculumPlan) -> None:
        for stage in plan.stages:
            try:
                course.panel.checked(stage.knobs)
                for name, args in stage.commands.items():
                    course.command(name, args)
            except WorkbenchError as error:
                raise type(error)(f"in the stage {short_repr(stage.name)}, {error.message}", error.hint) from None
        self._course, self._stages, self.automatic = course, plan.stages, plan.automatic
        self._names = [stage.name for stage in plan.stages]
        self._index, self._since, self._has_begun = 0, 0, False

    def find(self, name: str) -> int:
        folded = [each.casefold() for each in self._names]
        if name.casefold() not in folded:
            hint = f"{did_you_mean(name, self._names)}The stages are: {join_names(self._names, 20)}."
            raise NotFoundError(f"there is no stage {short_repr(name)}", hint)
        return folded.index(name.casefold())

    def enter(self, index: int, cause: Cause) -> list[Change]:
        """It sets its own knobs, and those in which it differs from the stage that is left."""
        course, values = self._course, self._knobs_at(index)
        left = self._knobs_at(self._index) if self._has_begun else {}
        named = [name for name in values if name in self._stages[index].knobs or values[name] != left.get(name)]
        values = {name: values[name] for name in named if course.panel.changed.get(name) != values[name]}
        changes = course.set(values, cause, "stage", f"to {self._names[index]}")
        course.stage = self._names[index]
        self._arrive(index, cause)
        return changes

    def rejoin(self, standing: Standing) -> None:
        """For a resumed run, whose replay has made the stage's changes."""
        self._index, self._has_begun = self.find(standing.name), True
        self._since, self.automatic = self._course.iteration - standing.iterations, standing.automatic
        self._course.stage = self._names[self._index]

    def advance(self, cause: Cause) -> list[Change]:
        if self._index + 1 == len(self._stages):
            raise WrongStateError(f"{self._names[-1]} is the last stage", "Use goto for an earlier one.")
        return self.enter(self._index + 1, cause)

    def holds(self, stage: str | None) -> bool:
        return stage in self._names

    def follow(self) -> bool:
        """After a rollback to one of its stages. Returns whether that is another."""
        index = self._names.index(str(self._course.stage))
        if is_other := index != self._index:
            self._arrive(index, Cause(_BY, "The run went back to this stage."))
        self._since = self._course.iteration
        return is_other

    def promote(self) -> None:
        if self.automatic and not self._waiting_for(rules := list(self._rules())):
            reasons = [f"{each.rule} ({each.value:.4g})" for each in rules]
            self.advance(Cause(_BY, ", ".join(reasons) or f"{self._course.iteration - self._since} iterations"))

    def report(self, changes: list[Change] | None = None) -> Ladder:
        rules, name = list(self._rules()), self._names[self._index]
        waiting = self._waiting_for(rules) or ("" if self.automatic else "advance: promotion is manual")
        return Ladder(
            self._names, name, self._since, self.automatic, rules, waiting_for=waiting or None, changes=changes
        )

    def _knobs_at(self, index: int) -> dict[str, Value | None]:
        """A knob that only later stages set is at its start."""
        values: dict[str, Value | None] = {name: None for stage in self._stages for name in stage.knobs}
        for stage in self._stages[: index + 1]:
            values |= stage.knobs
        return values

    def _arrive(self, index: int, cause: Cause) -> None:
        self._index, self._since, self._has_begun = index, self._course.iteration, True
        for name, args in self._stages[index].commands.items():
            self._course.call(name, args, cause)

    def _rules(self) -> Iterator[Rule]:
        stage, meter = self._stages[self._index], self._course.meter
        for each in stage.promote:
            values = meter.since(meter.named(each.metric), self._since)[-stage.window :]
            mean = sum(values) / len(values) if values else None
            is_met = len(values) == stage.window and COMPARISONS[each.op](mean or 0, each.value)
            yield Rule(f"{each.metric} {each.op} {each.value:g}", mean, is_met)

    def _waiting_for(self, rules: list[Rule]) -> str:
        course, stage = self._course, self._stages[self._index]
        if stage is self._stages[-1]:
            return "nothing: this is the last stage"
        if not (stage.promote or stage.min_iterations):
            return "advance: the stage has no rule"
        for each in stage.promote:
            if course.meter.named(each.metric) not in course.meter.recent:
                return f"{each.metric}, which has not been logged. {did_you_mean(each.metric, course.meter.recent)}".strip()
        if unmet := [each.rule for each in rules if not each.met]:
            return f"{' and '.join(unmet)}, over {stage.window} values"
        left = self._since + (stage.min_iterations or 0) - course.iteration
        return f"{left} more iterations" if left > 0 else ""
