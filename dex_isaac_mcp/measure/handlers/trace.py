"""sim_trace."""

from dataclasses import dataclass

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadArgumentError, WrongStateError, join_names, short_repr
from dex_isaac_mcp.measure.handlers.trials import as_trial
from dex_isaac_mcp.measure.tools.trace import Trace, Traced
from dex_isaac_mcp.measure.trace import TraceBuffer, trace_motion
from dex_isaac_mcp.scene.moves import select_joints
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.stats import round_measurement
from dex_isaac_mcp.sim.plotting import with_plot
from dex_isaac_mcp.sim.workbench import Workbench


@dataclass
class OpenTrace:
    """The trace that is being recorded, from motion=start until motion=stop."""

    tape: TraceBuffer | None = None


def trace(command: Trace, bench: Workbench, progress: Progress) -> Traced:
    rig, names = bench.rig, select_joints(bench.rig, command.joints)
    path = bench.settings.cache / "traces" / (command.name + ".csv" * ("." not in command.name))
    if path.suffix.lower() not in (".csv", ".npz"):
        raise BadArgumentError(
            f"a trace cannot be written as {short_repr(command.name)}", "End the name in .csv or .npz."
        )
    opened = bench.state_of(OpenTrace)
    if command.motion == "start":
        return _start(bench, opened)
    if command.motion != "stop":
        with as_trial(bench):
            tape = trace_motion(rig, command, names, progress)
    elif opened.tape and opened.tape.steps:
        tape = opened.tape
    else:
        why = "physics has not advanced since the trace began" if opened.tape else "no trace is open"
        raise WrongStateError(why, "Call sim_trace with motion=start, then sim_step, then stop.")
    tape.write(path)
    if tape is opened.tape:
        opened.tape = rig.on_motion = None
    warnings = [f"It ends early, at the limit of {limits.TRACE_VALUES:,} positions."] * tape.is_full
    if tape.jumps:
        warnings.append(f"A reset or a restore makes it jump at {join_names(f'{time:.3f}' for time in tape.jumps)} s.")
    result = Traced(
        bool(opened.tape), tape.steps, round_measurement(tape.steps * rig.setup.dt), path=str(path), warnings=warnings
    )
    return with_plot(result, tape.chart(names), command, bench)


def _start(bench: Workbench, opened: OpenTrace) -> Traced:
    if opened.tape and opened.tape.steps:
        raise WrongStateError(f"a trace is already open, with {opened.tape.steps:,} steps", "Save it with motion=stop.")
    opened.tape = TraceBuffer(bench.rig)
    bench.rig.on_motion = opened.tape.add
    return Traced(True, 0, 0.0)
