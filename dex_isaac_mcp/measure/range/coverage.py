"""The range test: how much of the move each joint covers, and the verdict."""

from dataclasses import replace

import numpy as np

from dex_isaac_mcp.errors import WrongStateError, join_names
from dex_isaac_mcp.measure.range.blocked import RoundTrip, describe_block, find_blocks
from dex_isaac_mcp.measure.range.move import APPROACH_SECONDS, ARRIVAL_TOLERANCE, Move, run_move
from dex_isaac_mcp.measure.tools.range_test import (
    BlockedJoint,
    RangeOutcome,
    RangeReport,
    RangeRow,
    RangeStatus,
    RangeTest,
    RangeTestResult,
    Rub,
)
from dex_isaac_mcp.measure.wording import count_of, sentence_listing
from dex_isaac_mcp.scene.moves import by_name, select_joints
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

_RAMP_SECONDS = 0.5
_OK_FRACTION = 0.9
_SHORT_FRACTION = 0.5
_NEGLIGIBLE_FRACTION = 0.02  # A move, or a gain in `frac`, that is too small to count.
_MOST_NAMED_IN_VERDICT = 3
_STARTS_AT_TARGET = "it starts at the target"


def range_test(rig: Rig, command: RangeTest, progress: Progress) -> RangeTestResult:
    """Run the whole range test: there and back, with a search for the cause of each block."""
    test = _CoverageTest(rig, command, progress.uncounted())
    progress.expect(len(test.goals), "testing each joint alone")
    report, trip = test.run(move_back=True)
    if trip is None:
        return RangeTestResult(report, [], rubs=[])
    blocks, rubs = find_blocks(rig, trip, progress)
    verdict = " ".join([report.outcome.verdict, *_describe_blocks(rig, blocks, rubs)])
    return RangeTestResult(replace(report, outcome=replace(report.outcome, verdict=verdict)), blocks, rubs=rubs)


def measure_coverage(rig: Rig, command: RangeTest, progress: Progress) -> RangeReport:
    """Run the range test one way only, with no search for causes."""
    report, _ = _CoverageTest(rig, command, progress).run(move_back=False)
    return report


def _describe_blocks(rig: Rig, blocks: list[BlockedJoint], rubs: list[Rub]) -> list[str]:
    always = [block for block in blocks if block.when == "always"]
    sentences = [describe_block(rig, block) for block in always[:_MOST_NAMED_IN_VERDICT]]
    if len(always) > _MOST_NAMED_IN_VERDICT:
        sentences.append(f"See `blocked` for {count_of(len(always) - _MOST_NAMED_IN_VERDICT, 'more block')}.")
    sentences += sentence_listing(
        "These joints are blocked only in some poses of the other joints (see `blocked`)",
        (block.joint for block in blocks if block.when != "always"),
        "This is normal where the cause is a contact.",
        most=_MOST_NAMED_IN_VERDICT,
    )
    sentences += sentence_listing(
        f"These joints touch something on the way, and may stop up to {ARRIVAL_TOLERANCE:.0%} short of an end "
        "(see `rubs`)",
        (rub.joint for rub in rubs),
        most=_MOST_NAMED_IN_VERDICT,
    )
    return sentences or ["No joint is blocked in either direction."]


class _CoverageTest:
    """Measures how far the joints get. `goals` has the target of each joint that can be tested."""

    def __init__(self, rig: Rig, command: RangeTest, progress: Progress) -> None:
        self._rig = rig
        self._command = command
        self._progress = progress
        self._skipped: dict[str, str] = {}
        names = []
        for name in select_joints(rig, command.joints):
            if reason := self._reason_to_skip(name):
                self._skipped[name] = reason
            else:
                names.append(name)
        if not names and _STARTS_AT_TARGET in self._skipped.values():
            reasons = join_names(f"{name}: {reason}" for name, reason in self._skipped.items())
            raise WrongStateError(f"no driven joint can be tested ({reasons})", "Use reset=true, or another `target`.")
        self.goals = rig.from_units(dict.fromkeys(names, command.target))
        if command.reset:
            self._origins = rig.from_units(dict.fromkeys(names, 0.0 if command.target else 1.0))
        else:
            positions = by_name(rig, rig.positions())
            self._origins = {name: rig.joint(name).clamp(positions[name]) for name in names}

    def run(self, move_back: bool) -> tuple[RangeReport, RoundTrip | None]:
        """Move all joints together. One that falls short is tested again alone, as the others may be in its way.

        The round trip is None if no joint can be tested.
        """
        rig = self._rig
        names = list(self.goals)
        if not names:
            return self._report([]), None
        with rig.trial():
            if self._command.reset:
                rig.respawn()
            home = rig.save()
            out = self._move_to_goals(names)
            back = run_move(rig, self._origins, out.ramp_steps, out.max_steps, self._progress) if move_back else out
        rows = [self._row(name, out) for name in names]
        for index, row in enumerate(rows):
            if len(rows) > 1 and row.status != "ok":
                with rig.trial(home):
                    alone = self._row(row.joint, self._move_to_goals([row.joint]))
                if alone.frac > row.frac + _NEGLIGIBLE_FRACTION:
                    rows[index] = replace(alone, frac_together=row.frac)
        return self._report(rows), RoundTrip(home, self._origins, self.goals, out.max_steps, (out, back))

    def _reason_to_skip(self, name: str) -> str | None:
        joint = self._rig.joint(name)
        if not joint.limited:
            return "it has no limits"
        if joint.lower == joint.upper:
            return "its limits are equal"
        level = (self._rig.positions()[self._rig.index[name]] - joint.lower) / (joint.upper - joint.lower)
        if not self._command.reset and abs(level - self._command.target) < _NEGLIGIBLE_FRACTION:
            return _STARTS_AT_TARGET
        return None

    def _move_to_goals(self, names: list[str]) -> Move:
        """Joints are driven to their origins, not placed there, so that one that is seized at its goal cannot pass."""
        rig = self._rig
        max_steps = self._command.steps
        ramp_steps = rig.steps_in(_RAMP_SECONDS)
        if self._command.reset:
            origins = {name: self._origins[name] for name in names}
            run_move(rig, origins, ramp_steps, rig.steps_in(APPROACH_SECONDS), self._progress)
        goals = {name: self.goals[name] for name in names}
        return run_move(rig, goals, min(max_steps // 4, ramp_steps), max_steps, self._progress)

    def _row(self, name: str, move: Move) -> RangeRow:
        """`frac` is the distance that the joint covered, from wherever it really began, over the distance asked."""
        rig = self._rig
        joint = rig.joint(name)
        start = float(move.start_positions[rig.index[name]])
        final = move.final_position(rig, name)
        asked = (self.goals[name] - self._origins[name]) or joint.upper - joint.lower
        covered = (final - start) / asked
        frac = _rounded(min(covered, 2 - covered), 4)  # Falling past the target is a miss too.
        ran_out_of_time = frac < _OK_FRACTION and move.is_still_moving(rig, name)
        return RangeRow(
            joint=name,
            start=_rounded(start, 5),
            final=_rounded(final, 5),
            target=_rounded(self.goals[name], 5),
            frac=frac,
            status=_status(frac),
            moving=True if ran_out_of_time else None,
        )

    def _report(self, rows: list[RangeRow]) -> RangeReport:
        worst = min(rows, key=lambda row: row.frac, default=None)
        outcome = RangeOutcome(
            arrived=sum(row.status == "ok" for row in rows),
            n=len(rows),
            mean_frac=round(float(np.mean([row.frac for row in rows])), 4) if rows else None,
            worst_joint=worst.joint if worst else None,
            worst_frac=worst.frac if worst else None,
            verdict=self._verdict(rows),
            joints=rows,
            skipped=self._skipped,
        )
        return RangeReport(outcome, self._rig.params())

    def _verdict(self, rows: list[RangeRow]) -> str:
        """It names the direction, because the rows cover only the move out, while `blocked` covers both moves."""
        if not rows:
            return "No joint has a range to test. To move a joint without limits, use sim_wave or sim_step_response."
        model = self._rig.setup.model
        arrived = sum(row.status == "ok" for row in rows)
        destination = {0.0: "the lower limit", 1.0: "the upper limit"}.get(self._command.target, "the target")
        tested = count_of(len(rows), "joint")
        sentences = [f"{arrived} of {tested} covered at least {_OK_FRACTION:.0%} of the move to {destination}."]
        sentences += sentence_listing(
            "These joints were tested again alone, because the other joints got in their way",
            (row.joint for row in rows if row.frac_together is not None),
            most=_MOST_NAMED_IN_VERDICT,
        )
        sentences += sentence_listing(
            "These joints were still moving when the time ran out, so raise `steps`",
            (row.joint for row in rows if row.moving),
        )
        if self._rig.robot.self_collisions:
            own_links = model.subtree(self._rig.robot.base)
            sentences += sentence_listing(
                "These links overlap in the start pose and pass through each other, so they could not block each other",
                (" and ".join(pair) for pair in model.overlapping if pair[0] in own_links),
                most=_MOST_NAMED_IN_VERDICT,
            )
        else:
            sentences.append("Self-collisions are off, so the test cannot find links that block each other.")
        return " ".join(sentences)


def _rounded(value: float, digits: int) -> float:
    return round(value, digits) + 0.0  # Adding 0.0 turns -0.0 into 0.0.


def _status(frac: float) -> RangeStatus:
    if frac >= _OK_FRACTION:
        return "ok"
    return "short" if frac >= _SHORT_FRACTION else "jammed"
