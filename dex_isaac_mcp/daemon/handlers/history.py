"""Snapshots and traces."""

from dex_isaac_mcp import limits
from dex_isaac_mcp.commands.sim.history import Kept, Restore, Snapshot, Trace, Traced
from dex_isaac_mcp.daemon.handlers.dispatch import handle
from dex_isaac_mcp.daemon.handlers.trials import as_trial
from dex_isaac_mcp.daemon.plotting import plotted
from dex_isaac_mcp.daemon.workbench import Workbench
from dex_isaac_mcp.errors import BadArgumentError, LimitError, NotFoundError, WrongStateError, listed, shown, suggestion
from dex_isaac_mcp.measure.moves import chosen
from dex_isaac_mcp.measure.progress import Progress
from dex_isaac_mcp.measure.stats import tidy
from dex_isaac_mcp.measure.trace import Tape, trace_motion


@handle.register
def snapshot(command: Snapshot, bench: Workbench, progress: Progress) -> Kept:
    rig, kept = bench.rig, bench.snapshots
    rig.require_sane()
    if command.name not in kept and len(kept) >= limits.SNAPSHOTS:
        raise LimitError(f"the limit of {limits.SNAPSHOTS} snapshots is reached", "Use the name of an old one.")
    kept[command.name] = rig.save(), rig.steps
    return Kept(command.name, rig.steps, list(kept))


@handle.register
def restore(command: Restore, bench: Workbench, progress: Progress) -> Kept:
    rig, kept = bench.rig, bench.snapshots
    if command.name not in kept:
        hint = f"{suggestion(command.name, kept)}The snapshots are: {listed(kept)}. A reload drops them all."
        raise NotFoundError(f"unknown snapshot {shown(command.name)}", hint)
    state, steps = kept[command.name]
    rig.restore(state)
    rig.steps, bench.playing = steps, False
    return Kept(command.name, steps, list(kept))


@handle.register
def trace(command: Trace, bench: Workbench, progress: Progress) -> Traced:
    rig, names = bench.rig, chosen(bench.rig, command.joints)
    path = bench.settings.cache / "traces" / (command.name + ".csv" * ("." not in command.name))
    if path.suffix.lower() not in (".csv", ".npz"):
        raise BadArgumentError(f"a trace cannot be written as {shown(command.name)}", "End the name in .csv or .npz.")
    if command.motion == "start":
        return _start(bench)
    if command.motion != "stop":
        with as_trial(bench):
            tape = trace_motion(rig, command, names, progress)
    elif bench.tape and bench.tape.steps:
        tape = bench.tape
    else:
        why = "physics has not advanced since the trace began" if bench.tape else "no trace is open"
        raise WrongStateError(why, "Call sim_trace with motion=start, then sim_step, then stop.")
    tape.write(path)
    if tape is bench.tape:
        bench.tape = rig.on_motion = None
    warnings = [f"It ends early, at the limit of {limits.TRACE_VALUES:,} positions."] * tape.is_full
    if tape.jumps:
        warnings.append(f"A reset or a restore makes it jump at {listed(f'{time:.3f}' for time in tape.jumps)} s.")
    result = Traced(bool(bench.tape), tape.steps, tidy(tape.steps * rig.setup.dt), path=str(path), warnings=warnings)
    return plotted(result, tape.chart(names), command, bench)


def _start(bench: Workbench) -> Traced:
    if bench.tape and bench.tape.steps:
        raise WrongStateError(f"a trace is already open, with {bench.tape.steps:,} steps", "Save it with motion=stop.")
    bench.tape = Tape(bench.rig)
    bench.rig.on_motion = bench.tape.add
    return Traced(True, 0, 0.0)
