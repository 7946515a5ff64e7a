"""The handler of `sim_compare`: it runs one test on the daemon, and again on a temporary daemon with another engine."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.core.schema.replies import parse_reply
from dex_isaac_mcp.errors import BadArgumentError, DivergedError, ProtocolError, join_names
from dex_isaac_mcp.measure.tools.compare import CompareEngines, Disagreement, EngineComparison
from dex_isaac_mcp.measure.tools.grasp import GraspResult
from dex_isaac_mcp.measure.tools.range_test import RangeTestResult
from dex_isaac_mcp.measure.tools.response import ResponseResult, StepRow
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.settings import EngineName
from dex_isaac_mcp.sim.host import lifecycle
from dex_isaac_mcp.sim.host.forwarding import explain_daemon_errors
from dex_isaac_mcp.sim.tools.motion import JointState
from dex_isaac_mcp.sim.tools.session import SimStatus, StartResult, Up
from dex_isaac_mcp.sim.tools.wire import TunedRobot

COMPARISON_VERSION = 1

_WIRE_COMMANDS = {"step": "step_response", "sine": "step_response", "range": "range_test", "grasp": "grasp_test"}
_IDLE_EXIT_SECONDS = 600  # If this process is killed, the temporary daemon ends by itself after this long.
_START_SECONDS = 900
_POSE_SECONDS = 3
_RANGE_ALLOWANCE = 0.05  # How far `frac` may differ. The range test has no relative tolerance.


class _Figure(NamedTuple):
    """A value to compare, and the size of a difference that is too small to matter."""

    value: float | str | bool | None
    negligible: float = 0.0


_Figures = dict[tuple[str, str], _Figure]
"""By subject (a joint or the prop) and by the figure's name."""


def compare(command: CompareEngines, call: Call) -> EngineComparison:
    """Run the test on both engines, save both results, and list where they disagree."""
    with explain_daemon_errors(call):
        return _compare(command, call)


def _compare(command: CompareEngines, call: Call) -> EngineComparison:
    status = parse_reply(SimStatus, call.ask("status"))
    other_engine: EngineName = command.engine or ("mujoco" if status.engine == "physx" else "physx")
    if other_engine == status.engine:
        raise BadArgumentError(
            f"the simulator is already running {status.engine}", "Give a different `engine` to compare it with."
        )
    arguments = {**_test_arguments(command), "robot": command.robot}
    with _naming_diverged_engine(status.engine, command.test):
        own_reply = call.send(_WIRE_COMMANDS[command.test], arguments)
    if command.test == "grasp":  # The other engine gets the same cube in the same place.
        grasp = parse_reply(GraspResult, own_reply)
        arguments |= {"pos": grasp.pos, "size": grasp.size}
    with _naming_diverged_engine(other_engine, command.test, passed_on=status.engine):
        other_reply, other_warnings = _run_on_other_engine(call, other_engine, _WIRE_COMMANDS[command.test], arguments)

    path = call.settings.outputs / "comparisons" / f"{command.test}.json"
    with atomic_write(path) as partial:
        both = {"version": COMPARISON_VERSION, status.engine: own_reply, other_engine: other_reply}
        partial.write_text(json.dumps(both, indent=1))

    compared, disagreements = _find_disagreements(
        _figures(command.test, own_reply, status.dt),
        _figures(command.test, other_reply, status.dt),
        0.0 if command.test == "range" else command.tolerance,
    )
    engines = [status.engine, other_engine]
    return EngineComparison(
        engines=engines,
        test=command.test,
        agree=not disagreements,
        verdict=_verdict(command, engines, compared, disagreements),
        compared=compared,
        disagreements=disagreements,
        path=str(path),
        warnings=[warning for warning in other_warnings if warning not in status.warnings],
    )


def _test_arguments(command: CompareEngines) -> dict[str, Any]:
    if command.test == "grasp":
        if command.joints:
            raise BadArgumentError("the grasp test cannot be limited to some joints", "Leave out `joints`.")
        return {"plot": False}
    if command.test == "range":
        return {"joints": command.joints}
    return {"joints": command.joints, "signal": command.test, "plot": False}


@contextmanager
def _naming_diverged_engine(engine: str, test: str, passed_on: str | None = None) -> Iterator[None]:
    """Add the engine's name to a divergence. `passed_on` is the engine that has already completed the test."""
    try:
        yield
    except ProtocolError as error:
        if error.code != DivergedError.code:
            raise
        message = f"on {engine}, in the {test} test, {error.message.rstrip('.')}"
        if not passed_on:
            raise DivergedError(message, error.hint) from None
        hint = (
            f"The same test ran on {passed_on}, and your simulator is unchanged. An iterative solver usually fails "
            "first on light links that a strong drive or a constraint moves. In the robot JSON, give those joints "
            "their motors' inertia as joint_armature (1e-4 suits a finger), or raise solver.pos_iters. Then call "
            "sim_reload."
        )
        raise DivergedError(message, hint) from None


def _run_on_other_engine(
    call: Call, engine: EngineName, wire_command: str, arguments: dict[str, Any]
) -> tuple[Any, list[str]]:
    """Run a test on a temporary daemon with the same robots, gains, props and targets.

    Returns:
        The test's reply, and that daemon's warnings about the robot.
    """
    loaded = parse_reply(TunedRobot, call.send("tuned", {}))
    state = parse_reply(JointState, call.send("get_joint_state", {}))
    flags = f"--dt={loaded.dt!r}", f"--leave-after={_IDLE_EXIT_SECONDS}"
    with lifecycle.temporary_daemon(call.settings, "compare") as settings:
        other = replace(call, settings=settings)
        robot = settings.socket.with_name("robot.json")
        robot.write_text(json.dumps(loaded.config))
        up = Up(
            robot=str(robot), engine=engine, gui=False, ground=loaded.ground, timeout=_START_SECONDS, extra_args=flags
        )
        started = parse_reply(StartResult, lifecycle.up(up, other))
        for name, config in (loaded.added or {}).items():
            robot = settings.socket.with_name(f"added-{name}.json")
            robot.write_text(json.dumps(config))
            other.send("add_robot", {"name": name, "robot": str(robot)})
        other.send("set_targets", {"positions": dict(zip(state.driven_names, state.driven_target, strict=True))})
        if loaded.props:  # The props fit around the robot as it is posed now, so it must reach that pose first.
            other.send("step", {"n": math.ceil(_POSE_SECONDS / loaded.dt)})
        for prop in loaded.props:
            other.send("spawn_object", dump(prop))
        return other.send(wire_command, arguments), started.status.warnings


def _figures(test: str, reply: dict[str, Any], dt: float) -> _Figures:
    if test == "grasp":
        return _grasp_figures(parse_reply(GraspResult, reply))
    if test == "range":
        return _range_figures(parse_reply(RangeTestResult, reply))
    return _response_figures(parse_reply(ResponseResult, reply), dt)


def _grasp_figures(grasp: GraspResult) -> _Figures:
    return {
        (grasp.prop, "held"): _Figure(grasp.held),
        (grasp.prop, "pull"): _Figure(grasp.pull, 0.1 * grasp.weight),
        (grasp.prop, "grip_force"): _Figure(grasp.grip_force, 0.1 * grasp.weight),
    }


def _range_figures(result: RangeTestResult) -> _Figures:
    figures = {(row.joint, "frac"): _Figure(row.frac, _RANGE_ALLOWANCE) for row in result.report.outcome.joints}
    for entry in result.blocked:
        figures[entry.joint, f"cause of the block towards {entry.target:.3f}"] = _Figure(entry.cause)
    return figures


def _response_figures(result: ResponseResult, dt: float) -> _Figures:
    figures = {}
    for row in result.joints:
        if isinstance(row, StepRow):
            figures[row.joint, "rise_time"] = _Figure(row.metrics.rise_time, 2 * dt)
            figures[row.joint, "overshoot"] = _Figure(row.metrics.overshoot, 0.02)
            figures[row.joint, "settling_time"] = _Figure(row.metrics.settling_time, 2 * dt)
            figures[row.joint, "steady_error"] = _Figure(row.metrics.steady_error, 0.02 * abs(row.step))
        else:
            figures[row.joint, "bandwidth_hz"] = _Figure(row.bandwidth_hz)
            figures[row.joint, "peak_gain"] = _Figure(row.peak_gain)
    return figures


def _find_disagreements(own: _Figures, other: _Figures, tolerance: float) -> tuple[int, list[Disagreement]]:
    """Return how many figures have a value on at least one engine, and those of them that differ."""
    keys = dict.fromkeys(key for key, figure in [*own.items(), *other.items()] if figure.value is not None)
    disagreements = []
    for key in keys:
        first, second = own.get(key, _Figure(None)), other.get(key, _Figure(None))
        if _differ(first, second, tolerance):
            subject, name = key
            disagreements.append(Disagreement(subject, name, [first.value, second.value]))
    return len(keys), disagreements


def _differ(first: _Figure, second: _Figure, tolerance: float) -> bool:
    a, b = first.value, second.value
    if a is None or b is None or isinstance(a, str | bool) or isinstance(b, str | bool):
        return a != b
    return abs(a - b) > max(first.negligible, tolerance * min(abs(a), abs(b)))


def _verdict(command: CompareEngines, engines: list[str], compared: int, disagreements: list[Disagreement]) -> str:
    both = f"In the {command.test} test, {' and '.join(engines)}"
    if not disagreements:
        allowed = f"{100 * command.tolerance:g}%, or a difference too small to matter"
        if command.test == "range":
            allowed = f"{_RANGE_ALLOWANCE:.0%} of the move"
        return f"{both} agree on every figure ({compared} compared), to within {allowed}."
    first = disagreements[0]
    subjects = join_names(dict.fromkeys(disagreement.subject for disagreement in disagreements))
    values = [f"{json.dumps(value)} on {engine}" for value, engine in zip(first.values, engines, strict=True)]
    verdict = (
        f"{both} disagree on {len(disagreements)} of {compared} figures. This affects: {subjects}. "
        f"For {first.subject}, the figure '{first.figure}' is {' but '.join(values)}."
    )
    if command.test in ("step", "sine"):
        verdict += (
            " Engines differ most where a joint oscillates or reaches its effort limit, so run sim_autotune first if "
            "you have not."
        )
    return verdict
