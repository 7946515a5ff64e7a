"""Takes a run through the stages of a curriculum."""

from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.curriculum import CurriculumPlan, CurriculumStage, Promotion
from dex_isaac_mcp.config.knob_values import Value
from dex_isaac_mcp.core.estimates import COMPARISONS
from dex_isaac_mcp.errors import WorkbenchError, WrongStateError, did_you_mean, not_found, short_repr
from dex_isaac_mcp.live.meter import LENGTH
from dex_isaac_mcp.live.steered_run import Cause, SteeredRun
from dex_isaac_mcp.live.tools.steering import CurriculumStatus, KnobChange, RuleStatus

LEVEL_KNOB = "terrain.max_level"

_TERRAIN_STAGES = 5
_TERRAIN_SURVIVAL = 0.8  # The fraction of the time limit that episodes must last.
_TERRAIN_WINDOW = 20
_TERRAIN_MIN_ITERATIONS = 100
_BY = "the curriculum"


class StagePosition(NamedTuple):
    """Where an earlier run stood: in which stage, for how many iterations, and whether promotion was automatic."""

    name: str
    iterations: int
    automatic: bool


def terrain_plan(run: SteeredRun) -> CurriculumPlan:
    """Make stages from the easiest terrain level to the hardest. Each is left once episodes last most of their time."""
    knob = run.knob_set.knobs.get(LEVEL_KNOB)
    if not knob:
        raise run.env.unsupported("terrains")
    levels = np.unique(np.linspace(0, knob.high, _TERRAIN_STAGES).round().astype(int)).tolist()
    rule = Promotion(metric=LENGTH, op=">=", value=_TERRAIN_SURVIVAL * (run.env.longest_episode() or 0))
    stages = [
        CurriculumStage(
            name=f"level_{level}",
            knobs={LEVEL_KNOB: level},
            promote=(rule,),
            window=_TERRAIN_WINDOW,
            min_iterations=_TERRAIN_MIN_ITERATIONS,
        )
        for level in levels
    ]
    return CurriculumPlan(stages=tuple(stages))


class ActiveCurriculum:
    """A curriculum that a run is following. Making one raises if a stage names a knob or command that the run lacks.

    The name of the current stage is kept in `SteeredRun.stage`, so that a rollback restores it.
    """

    def __init__(self, run: SteeredRun, plan: CurriculumPlan) -> None:
        for stage in plan.stages:
            try:
                run.knob_set.validate(stage.knobs)
                for name, args in stage.commands.items():
                    run.find_command(name, args)
            except WorkbenchError as error:
                raise type(error)(f"in the stage {short_repr(stage.name)}, {error.message}", error.hint) from None
        self.automatic = plan.automatic
        self._run = run
        self._stages = plan.stages
        self._names = [stage.name for stage in plan.stages]
        self._index = 0
        self._entered_at = 0
        self._has_begun = False

    def find_stage(self, name: str) -> int:
        """The index of the stage with this name, ignoring case."""
        folded_names = [known.casefold() for known in self._names]
        if name.casefold() not in folded_names:
            raise not_found("stage", name, self._names, most=20)
        return folded_names.index(name.casefold())

    def has_stage(self, name: str | None) -> bool:
        return name in self._names

    def enter(self, index: int, cause: Cause) -> list[KnobChange]:
        """Enter a stage. It sets the knobs that it names, and those in which it differs from the stage being left."""
        previous = self._knobs_at(self._index) if self._has_begun else {}
        values = {}
        for name, value in self._knobs_at(index).items():
            is_due = name in self._stages[index].knobs or value != previous.get(name)
            if is_due and value != self._run.knob_set.changed.get(name):
                values[name] = value
        changes = self._run.set_knobs(values, cause, "stage", f"to {self._names[index]}")
        self._run.stage = self._names[index]
        self._begin_stage(index, cause)
        return changes

    def continue_from(self, position: StagePosition) -> None:
        """Continue where an earlier run stood. No knob is set, because the resumed run's replay does that."""
        self._index = self.find_stage(position.name)
        self._has_begun = True
        self._entered_at = self._run.iteration - position.iterations
        self.automatic = position.automatic
        self._run.stage = self._names[self._index]

    def advance(self, cause: Cause) -> list[KnobChange]:
        """Enter the next stage."""
        if self._index + 1 == len(self._stages):
            hint = "To return to an earlier stage, use the action `goto`."
            raise WrongStateError(f"{self._names[-1]} is the last stage", hint)
        return self.enter(self._index + 1, cause)

    def follow_rollback(self) -> bool:
        """Start afresh in the stage that a rollback has restored. Returns whether that is a different stage."""
        index = self._names.index(str(self._run.stage))
        is_different = index != self._index
        if is_different:
            self._begin_stage(index, Cause(_BY, "The run was rolled back to this stage."))
        self._entered_at = self._run.iteration
        return is_different

    def promote_if_ready(self) -> None:
        """Enter the next stage if promotion is automatic and the present stage's conditions hold."""
        if not self.automatic:
            return
        rules = self._check_rules()
        if not self._waiting_for(rules):
            reasons = [f"{rule.rule} ({rule.value:.4g})" for rule in rules]
            self.advance(Cause(_BY, ", ".join(reasons) or f"{self._run.iteration - self._entered_at} iterations"))

    def report(self, changes: list[KnobChange] | None = None) -> CurriculumStatus:
        """Describe the current stage, and what the run waits for before the next."""
        rules = self._check_rules()
        waiting_for = self._waiting_for(rules)
        if not waiting_for and not self.automatic:
            waiting_for = "the action `advance`, because promotion is manual"
        return CurriculumStatus(
            stages=self._names,
            stage=self._names[self._index],
            since=self._entered_at,
            automatic=self.automatic,
            rules=rules,
            waiting_for=waiting_for,
            changes=changes,
        )

    def _knobs_at(self, index: int) -> dict[str, Value | None]:
        """The values that hold in a stage. A knob that only later stages set is None, which means its start value."""
        values: dict[str, Value | None] = {name: None for stage in self._stages for name in stage.knobs}
        for stage in self._stages[: index + 1]:
            values |= stage.knobs
        return values

    def _begin_stage(self, index: int, cause: Cause) -> None:
        self._index = index
        self._entered_at = self._run.iteration
        self._has_begun = True
        for name, args in self._stages[index].commands.items():
            self._run.call_command(name, args, cause)

    def _check_rules(self) -> list[RuleStatus]:
        stage, meter = self._stages[self._index], self._run.meter
        statuses = []
        for rule in stage.promote:
            values = meter.values_since(meter.resolve_name(rule.metric), self._entered_at)[-stage.window :]
            mean = sum(values) / len(values) if values else None
            is_met = len(values) == stage.window and COMPARISONS[rule.op](mean or 0, rule.value)
            statuses.append(RuleStatus(f"{rule.metric} {rule.op} {rule.value:g}", mean, is_met))
        return statuses

    def _waiting_for(self, rules: list[RuleStatus]) -> str | None:
        """What must happen before promotion, in words. None if the run can be promoted now."""
        stage, meter = self._stages[self._index], self._run.meter
        if stage is self._stages[-1]:
            return "nothing, because this is the last stage"
        if not (stage.promote or stage.min_iterations):
            return "the action `advance`, because this stage has no promotion rule"
        for rule in stage.promote:
            if meter.resolve_name(rule.metric) not in meter.recent:
                # live_status looks for the words "not been logged".
                return f"{rule.metric}, which has not been logged. {did_you_mean(rule.metric, meter.recent)}".strip()
        if unmet := [status.rule for status in rules if not status.met]:
            return f"{' and '.join(unmet)}, as the mean of {stage.window} values in this stage"
        remaining = self._entered_at + (stage.min_iterations or 0) - self._run.iteration
        return f"{remaining} more iterations" if remaining > 0 else None
