"""Whether each driven joint can cover its range."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from dex_isaac_mcp.commands.sim.tuning import RangeOutcome, RangeReport, RangeRow
from dex_isaac_mcp.errors import WrongStateError, listed
from dex_isaac_mcp.measure.progress import Progress
from dex_isaac_mcp.measure.rig import Rig
from dex_isaac_mcp.measure.stats import tidy

_APPROACH_SECONDS = 10.0
_RAMP_SECONDS = 0.5
_WATCH_SECONDS = 0.1
_AT_REST = 1e-4  # The part of its range that a joint at rest may drift while it is watched.
_STILL_MOVING = 0.02  # ranges a second
_TOO_NEAR = 0.02  # of the range


class _Move(NamedTuple):
    row: RangeRow
    origin: float
    unit: str
    missed_start: bool


def range_test_steps(rig: Rig, steps: int, reset: bool = True) -> int:
    """The most steps that the test of all joints together can take."""
    return steps + reset * round(_APPROACH_SECONDS / rig.setup.dt)


def range_test(rig: Rig, steps: int, target: float, reset: bool, progress: Progress) -> RangeReport:
    """All joints move together. One that misses its start, as the others can make it, is tested again alone."""
    rig.require_sane()
    skipped = {name: why for name in rig.roles.driven if (why := _untestable(rig, name, target, reset))}
    names = [name for name in rig.roles.driven if name not in skipped]
    if not names:
        why = listed(f"{name}: {reason}" for name, reason in skipped.items())
        raise WrongStateError(
            f"no driven joint can be tested ({why})", "Use sim_wave" + ", or reset=true" * (not reset) + "."
        )
    moves = _move(rig, names, steps, target, reset, progress)
    for i, move in enumerate(moves):
        if len(moves) > 1 and move.row.status != "ok" and move.missed_start:
            (again,) = _move(rig, [move.row.joint], steps, target, reset, progress.aside())
            if again.row.frac > move.row.frac + _TOO_NEAR:
                moves[i] = again._replace(row=replace(again.row, frac_together=move.row.frac))

    rows, worst = [move.row for move in moves], min(moves, key=lambda move: move.row.frac)
    arrived = sum(row.status == "ok" for row in rows)
    verdict = f"{arrived} of {len(rows)} joints cover at least 90% of the move."
    if alone := [row.joint for row in rows if row.frac_together is not None]:
        verdict += f" Tested again alone, having missed the start: {listed(alone)}."
    if moving := [row.joint for row in rows if row.moving]:
        verdict += f" Still moving at the end, so raise steps: {listed(moving)}."
    if stopped := [move for move in moves if move.row.status != "ok" and not move.row.moving]:
        verdict += " " + _shortfall(min(stopped, key=lambda move: move.row.frac))
    if not rig.setup.solver.self_collisions:
        verdict += " Self-collisions are off."
    mean = round(float(np.mean([row.frac for row in rows])), 4)
    outcome = RangeOutcome(arrived, len(rows), mean, worst.row.joint, worst.row.frac, verdict, rows, skipped=skipped)
    return RangeReport(outcome, rig.params())


def _untestable(rig: Rig, name: str, target: float, reset: bool) -> str | None:
    joint = rig.joint(name)
    if not joint.limited:
        return "it has no limits"
    if joint.lower == joint.upper:
        return "its limits are equal"
    at = (rig.positions()[rig.index[name]] - joint.lower) / (joint.upper - joint.lower)
    return "it starts at the target" if not reset and abs(at - target) < _TOO_NEAR else None


def _move(rig: Rig, names: list[str], steps: int, target: float, reset: bool, progress: Progress) -> list[_Move]:
    """Joints are driven to the start, not placed there: a joint that is seized at the far limit must not pass.

    For the same reason `frac` is the distance covered over the distance asked, from wherever the joint got to.
    """
    goals = rig.from_units(dict.fromkeys(names, target))
    origins = rig.from_units(dict.fromkeys(names, 0.0 if target else 1.0))
    with rig.trial():
        if reset:
            with progress.stage(range_test_steps(rig, 0)):
                _approach(rig, origins, progress)
        starts = rig.positions().tolist()
        ramp = min(steps // 4, round(_RAMP_SECONDS / rig.setup.dt))
        _ramp(rig, goals, ramp, progress)
        rig.run(steps - ramp, progress)
        finals, speeds = (values.tolist() for values in rig.engine.joint_state())
    moves = []
    for name in names:
        i, joint = rig.index[name], rig.joint(name)
        origin, span = origins[name] if reset else starts[i], joint.upper - joint.lower
        covered = (finals[i] - starts[i]) / ((goals[name] - origin) or span)
        frac = round(min(covered, 2 - covered), 4) + 0.0  # To fall past the target is to miss it.
        moving = (frac < 0.9 and abs(speeds[i]) > _STILL_MOVING * span) or None
        row = RangeRow(name, tidy(starts[i]), tidy(finals[i]), tidy(goals[name]), frac, _status(frac), moving=moving)
        moves.append(_Move(row, origin, joint.unit, abs(starts[i] - origin) > _TOO_NEAR * span))
    return moves


def _approach(rig: Rig, origins: dict[str, float], progress: Progress) -> None:
    rig.respawn()
    ramp, stride = (max(1, round(seconds / rig.setup.dt)) for seconds in (_RAMP_SECONDS, _WATCH_SECONDS))
    _ramp(rig, origins, ramp, progress)
    watched = [rig.index[name] for name in origins]
    for _ in range((range_test_steps(rig, 0) - ramp) // stride):
        before = rig.positions()
        rig.run(stride, progress)
        if (np.abs(rig.positions() - before) <= _AT_REST * (rig.upper - rig.lower))[watched].all():
            break


def _ramp(rig: Rig, goals: dict[str, float], steps: int, progress: Progress) -> None:
    """A strong drive whose target jumps can cross an obstacle within one step, and so never touch it."""
    before = rig.targets[rig.driven]
    rig.set_targets(goals)
    change = rig.targets[rig.driven] - before
    rig.run(steps, progress, lambda at: before + np.outer(at / steps, change))


def _status(frac: float) -> Literal["ok", "short", "jammed"]:
    return "ok" if frac >= 0.9 else "short" if frac >= 0.5 else "jammed"


def _shortfall(move: _Move) -> str:
    row, unit = move.row, move.unit
    if abs(row.start - move.origin) > abs(row.final - row.target):
        where = f"it gets no nearer to its start, {move.origin:.3f}, than {row.start:.3f} {unit}"
    else:
        where = f"it stops at {row.final:.3f} {unit}, and its target is {row.target:.3f}"
    return (
        f"{row.joint} covers {row.frac:.0%}: {where}. To see whether a contact holds it, repeat after sim_reload "
        f"with self_collisions or ground off; if not, sweep stiffness and effort."
    )
