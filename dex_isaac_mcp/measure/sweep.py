"""One test, once for each value of a parameter."""

from collections.abc import Callable

from dex_isaac_mcp import limits
from dex_isaac_mcp.commands.sim.session import GainReport
from dex_isaac_mcp.commands.sim.tuning import Failure, RangeReport, Sweep, SweepReport, SweepRow, WaveOutcome
from dex_isaac_mcp.errors import BadArgumentError, DivergedError, LimitError, WrongStateError, listed, shown, suggestion
from dex_isaac_mcp.measure.progress import Progress
from dex_isaac_mcp.measure.range_test import range_test, range_test_steps
from dex_isaac_mcp.measure.rig import Rig
from dex_isaac_mcp.measure.stats import tidy
from dex_isaac_mcp.measure.wave import haste_note, wave
from dex_isaac_mcp.robot.config import Actuator, Coupling
from dex_isaac_mcp.robot.gains import GAIN_NAMES
from dex_isaac_mcp.typed import parse

_COUPLING = "coupling:"


def sweep(rig: Rig, command: Sweep, progress: Progress) -> SweepReport:
    rig.require_sane()
    current, apply = _parameter(rig, command.param, command.values)
    if not rig.roles.driven:
        raise WrongStateError("the robot has no driven joint to test", "Set driven_joints in the robot JSON.")
    if (total := command.steps * len(command.values)) > limits.STEPS:
        message = f"the sweep would take {total:,} steps, over the limit of {limits.STEPS:,} a call"
        raise LimitError(message, "Give fewer values or steps.")
    each = command.steps if command.test == "wave" else range_test_steps(rig, command.steps)
    rows = []
    for value in command.values:
        progress.expect(each * len(command.values), f"{command.param} = {value:g}")
        with rig.trial(), progress.stage(each):
            apply(value)
            rows.append(SweepRow({command.param: value}, _outcome(rig, command, progress)))
    note = haste_note(rig, command.steps) if command.test == "wave" and command.param != "velocity" else None
    return SweepReport(command.param, command.test, current, rows, note=note)


def _parameter(rig: Rig, name: str, values: tuple[float, ...]) -> tuple[GainReport, Callable[[float], None]]:
    """Its value now, and how to set it. Every value is checked before the first one runs."""
    if name.startswith(_COUPLING):
        follower = name.removeprefix(_COUPLING)
        for value in values:
            parse(Coupling, {"leader": "", "follower": follower, "ratio": value})
        return rig.ratio(follower), lambda value: rig.set_ratios({follower: value})
    if name not in GAIN_NAMES:
        known = [*GAIN_NAMES, *(_COUPLING + each.follower for each in rig.couplings)]
        hint = f"{suggestion(name, known)}Use one of: {listed(known)}. A spawn property needs sim_reload."
        raise BadArgumentError(f"cannot sweep {shown(name)}", hint)
    changes = {value: parse(Actuator, {name: value}) for value in values}
    return rig.gains.summary(name, rig.roles), lambda value: rig.change_gains(changes[value])


def _outcome(rig: Rig, command: Sweep, progress: Progress) -> WaveOutcome | RangeReport | Failure:
    try:
        if command.test == "range":
            return range_test(rig, command.steps, 1.0, True, progress)
        joints = wave(rig, command.steps, progress).joints
    except DivergedError as error:
        return Failure(error.message)
    errors = [row.mean_err or 0.0 for row in joints if row.driven]
    travel = max((row.travel for row in joints if not row.driven), default=0.0)
    return WaveOutcome(tidy(sum(errors) / len(errors)), travel, joints)
