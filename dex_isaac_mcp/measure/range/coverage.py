"""The range test: how much of the move each joint covers, and the verdict."""

from dataclasses import replace
from typing import Literal

import numpy as np

from dex_isaac_mcp.errors import WrongStateError, join_names
from dex_isaac_mcp.measure.range.blocked import Course, examine, in_words
from dex_isaac_mcp.measure.range.travel import APPROACH_SECONDS, ARRIVED, Leg, travel
from dex_isaac_mcp.measure.tools.range_test import Diagnosed, RangeOutcome, RangeReport, RangeRow, RangeTest
from dex_isaac_mcp.scene.moves import by_name, select_joints
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

_RAMP_SECONDS = 0.5
_TOO_NEAR = 0.02  # of the range
_TOLD = 3


def range_test(rig: Rig, command: RangeTest, progress: Progress) -> Diagnosed:
    test = _Test(rig, command, progress.aside())
    progress.expect(len(test.goals), "testing each joint alone")
    report, course = test.run()
    blocked, rubs = examine(rig, course, progress) if course else ([], [])
    always = [entry for entry in blocked if entry.when == "always"]
    told = [in_words(rig, entry) for entry in always[:_TOLD]]
    told += [f"`blocked` has {len(always) - _TOLD} more."] * (len(always) > _TOLD)
    if sometimes := dict.fromkeys(entry.joint for entry in blocked if entry.when != "always"):
        told.append(
            f"These are blocked only in some poses, which is usual (see `blocked`): {join_names(sometimes, 3)}."
        )
    if rubs:
        names = join_names(dict.fromkeys(rub.joint for rub in rubs), 3)
        told.append(f"These touch something, and may stop up to {ARRIVED:.0%} short of an end (see `rubs`): {names}.")
    verdict = " ".join([report.outcome.verdict, *(told or ["None is blocked, either way."] * bool(course))])
    return Diagnosed(replace(report, outcome=replace(report.outcome, verdict=verdict)), blocked, rubs=rubs)


def coverage(rig: Rig, command: RangeTest, progress: Progress) -> RangeReport:
    """The test one way, with no search for causes."""
    return _Test(rig, command, progress).run(both_ways=False)[0]


class _Test:
    def __init__(self, rig: Rig, command: RangeTest, progress: Progress) -> None:
        self._rig, self._command, self._progress = rig, command, progress
        names = select_joints(rig, command.joints)
        self._skipped = {name: why for name in names if (why := self._untestable(name))}
        names = [name for name in names if name not in self._skipped]
        if not names and "it starts at the target" in self._skipped.values():
            why = join_names(f"{name}: {reason}" for name, reason in self._skipped.items())
            raise WrongStateError(f"no driven joint can be tested ({why})", "Use reset=true, or another target.")
        self.goals = rig.from_units(dict.fromkeys(names, command.target))
        self._origins = rig.from_units(dict.fromkeys(names, 0.0 if command.target else 1.0))
        if not command.reset:
            self._origins = {name: rig.joint(name).clamp(by_name(rig, rig.positions())[name]) for name in names}

    def run(self, both_ways: bool = True) -> tuple[RangeReport, Course | None]:
        """All joints move together. One that falls short, as the others can make it, is tested again alone."""
        rig, names = self._rig, list(self.goals)
        if not names:
            return self._report([]), None
        with rig.trial():
            if self._command.reset:
                rig.respawn()
            home = rig.save()
            there = self._move(names)
            back = travel(rig, self._origins, there.ramp, there.steps, self._progress) if both_ways else there
        rows = [self._row(name, there) for name in names]
        for i, row in enumerate(rows):
            if len(rows) > 1 and row.status != "ok":
                with rig.trial(home):
                    again = self._row(row.joint, self._move([row.joint]))
                if again.frac > row.frac + _TOO_NEAR:
                    rows[i] = replace(again, frac_together=row.frac)
        return self._report(rows), Course(home, self._origins, self.goals, there.steps, (there, back))

    def _untestable(self, name: str) -> str | None:
        joint = self._rig.joint(name)
        if not joint.limited:
            return "it has no limits"
        if joint.lower == joint.upper:
            return "its limits are equal"
        at = (self._rig.positions()[self._rig.index[name]] - joint.lower) / (joint.upper - joint.lower)
        is_there = not self._command.reset and abs(at - self._command.target) < _TOO_NEAR
        return "it starts at the target" if is_there else None

    def _move(self, names: list[str]) -> Leg:
        """Joints are driven to the start, not placed there: a joint that is seized at the far limit must not pass."""
        rig, steps, ramp = self._rig, self._command.steps, self._rig.steps_in(_RAMP_SECONDS)
        if self._command.reset:
            travel(
                rig, {name: self._origins[name] for name in names}, ramp, rig.steps_in(APPROACH_SECONDS), self._progress
            )
        return travel(rig, {name: self.goals[name] for name in names}, min(steps // 4, ramp), steps, self._progress)

    def _row(self, name: str, leg: Leg) -> RangeRow:
        """`frac` is the distance covered over the distance asked, from wherever the joint got to."""
        rig, joint, goal = self._rig, self._rig.joint(name), self.goals[name]
        start, final = float(leg.origins[rig.index[name]]), leg.final(rig, name)
        covered = (final - start) / ((goal - self._origins[name]) or joint.upper - joint.lower)
        frac = round(min(covered, 2 - covered), 4) + 0.0  # To fall past the target is to miss it.
        moving = (frac < 0.9 and leg.is_moving(rig, name)) or None
        return RangeRow(name, _place(start), _place(final), _place(goal), frac, _status(frac), moving=moving)

    def _direction(self) -> str:
        """The rows are of this move alone, and `blocked` is of the way back too."""
        ends = {0.0: "to the lower limit", 1.0: "to the upper limit"}
        return ends.get(self._command.target, "to the target")

    def _report(self, rows: list[RangeRow]) -> RangeReport:
        params, skipped = self._rig.params(), self._skipped
        if not rows:
            verdict = "No joint has a range to test. sim_wave and sim_step_response move joints that have no limits."
            return RangeReport(RangeOutcome(0, 0, None, None, None, verdict, [], skipped=skipped), params)
        arrived, worst = sum(row.status == "ok" for row in rows), min(rows, key=lambda row: row.frac)
        verdict = f"{arrived} of {len(rows)} joints cover at least 90% of the move {self._direction()}."
        if alone := [row.joint for row in rows if row.frac_together is not None]:
            verdict += f" These were tested again alone, as the others got in their way: {join_names(alone, 3)}."
        if moving := [row.joint for row in rows if row.moving]:
            verdict += f" Still moving at the end, so raise steps: {join_names(moving)}."
        if not self._rig.setup.solver.self_collisions:
            verdict += " Self-collisions are off."
        elif overlapping := self._rig.setup.model.overlapping:
            pairs = join_names(map(" and ".join, overlapping), 3)
            verdict += f" These links overlap at the start, so they could not block each other: {pairs}."
        mean = round(float(np.mean([row.frac for row in rows])), 4)
        return RangeReport(
            RangeOutcome(arrived, len(rows), mean, worst.joint, worst.frac, verdict, rows, skipped=skipped), params
        )


def _place(position: float) -> float:
    return round(position, 5) + 0.0


def _status(frac: float) -> Literal["ok", "short", "jammed"]:
    return "ok" if frac >= 0.9 else "short" if frac >= 0.5 else "jammed"
