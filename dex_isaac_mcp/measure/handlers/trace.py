"""The handler of `sim_trace`."""

from dataclasses import dataclass

from dex_isaac_mcp.errors import BadArgumentError, WrongStateError, join_names, short_repr
from dex_isaac_mcp.measure.handlers.trials import as_trial
from dex_isaac_mcp.measure.tools.trace import Trace, TraceResult
from dex_isaac_mcp.measure.trace import TraceBuffer, trace_motion
from dex_isaac_mcp.scene.moves import select_joints
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.stats import round_measurement
from dex_isaac_mcp.sim.plotting import with_plot
from dex_isaac_mcp.sim.workbench import Workbench


@dataclass
class OpenTrace:
    """The trace that is being recorded, from motion=start until motion=stop."""

    buffer: TraceBuffer | None = None


def trace(command: Trace, bench: Workbench, progress: Progress) -> TraceResult:
    """Start a trace of the user's calls, or save one: that trace, or the trace of a test motion."""
    rig = bench.rig
    names = select_joints(rig, command.joints)
    path = bench.settings.outputs / "traces" / (command.name if "." in command.name else f"{command.name}.csv")
    if path.suffix.lower() not in (".csv", ".npz"):
        raise BadArgumentError(
            f"a trace cannot be written as {short_repr(command.name)}", "End the name in .csv or .npz."
        )
    open_trace = bench.state_of(OpenTrace)
    if command.motion == "start":
        return _start(command, bench, open_trace)
    if command.motion == "stop":
        buffer = _recorded_so_far(open_trace)
        if (command.links or command.sensors or command.base) and not buffer.channels.has_subjects:
            message = "`links`, `sensors` and `base` must be given when a trace starts, and this one began without them"
            raise BadArgumentError(message, "Leave them out to save its joints, and give them with the next start.")
        buffer.write(path)  # If this fails, the trace stays open.
        open_trace.buffer = None
        rig.on_motion = rig.probe = None
    else:
        with as_trial(bench):
            buffer = trace_motion(rig, command, names, progress)
        buffer.write(path)
    result = TraceResult(
        tracing=open_trace.buffer is not None,
        steps=buffer.steps,
        seconds=round_measurement(buffer.steps * rig.setup.dt),
        path=str(path),
        warnings=_warnings(buffer),
    )
    return with_plot(result, buffer.chart(names), command, bench)


def _start(command: Trace, bench: Workbench, open_trace: OpenTrace) -> TraceResult:
    if open_trace.buffer and open_trace.buffer.steps:
        message = f"a trace is already open, with {open_trace.buffer.steps:,} steps"
        raise WrongStateError(message, "Save it first, by calling sim_trace with motion=stop.")
    open_trace.buffer = TraceBuffer(bench.rig, command)
    bench.rig.probe = open_trace.buffer.channels.probe
    bench.rig.on_motion = open_trace.buffer.add
    return TraceResult(tracing=True, steps=0, seconds=0.0)


def _recorded_so_far(open_trace: OpenTrace) -> TraceBuffer:
    hint = "Call sim_trace with motion=start, advance the simulation with sim_step, and then call it with motion=stop."
    if open_trace.buffer is None:
        raise WrongStateError("no trace is open", hint)
    if not open_trace.buffer.steps:
        raise WrongStateError("the simulation has not advanced since the trace began", hint)
    return open_trace.buffer


def _warnings(buffer: TraceBuffer) -> list[str]:
    warnings = list(buffer.channels.warnings)
    if buffer.ended_because:
        warnings.append(f"The trace ends early, because {buffer.ended_because}.")
    if buffer.jump_times:
        times = join_names(f"{time:.3f}" for time in buffer.jump_times)
        warnings.append(
            f"The positions jump at {times} s, because the simulator was reset, restored or given a state there."
        )
    return warnings
