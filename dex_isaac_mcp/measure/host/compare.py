"""sim_compare: one test here, and again on a daemon with another engine."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import BadArgumentError, DivergedError, ProtocolError, join_names
from dex_isaac_mcp.measure.host.differences import differences
from dex_isaac_mcp.measure.tools.compare import Compare, Comparison
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.sim.host import lifecycle
from dex_isaac_mcp.sim.host.forwarding import explaining_absence
from dex_isaac_mcp.sim.tools.session import Up

COMPARISON_VERSION = 1

_COMMANDS = {"step": "step_response", "sine": "step_response", "range": "range_test", "grasp": "grasp_test"}
_ABANDONED_SECONDS = 600  # The other daemon ends by itself, should this process be killed.
_START_SECONDS = 900
_POSE_SECONDS = 3


def compare(command: Compare, call: Call) -> Comparison:
    with explaining_absence(call):
        return _compare(command, call)


def _compare(command: Compare, call: Call) -> Comparison:
    status = call.ask("status")
    engines = [status["engine"], command.engine or ("mujoco" if status["engine"] == "physx" else "physx")]
    if engines[0] == engines[1]:
        raise BadArgumentError(f"the robot is on {engines[0]} already", "Name another engine.")
    if command.test == "grasp" and command.joints:
        raise BadArgumentError("the grasp test takes no joints", "Leave them out.")
    args: dict[str, Any] = {} if command.test == "grasp" else {"joints": command.joints}
    args |= {} if command.test == "range" else {"plot": False}
    args |= {"signal": "sine"} if command.test == "sine" else {}
    with _naming(engines[0], command.test):
        here = call.send(_COMMANDS[command.test], args)
    args |= {key: here[key] for key in ("pos", "size") if command.test == "grasp"}
    with _naming(engines[1], command.test, passed_on=engines[0]):
        there, warnings = _elsewhere(call, engines[1], _COMMANDS[command.test], args)
    compared, found = differences(command.test, here, there, command.tolerance, status["dt"])
    path = call.settings.cache / "comparisons" / f"{command.test}.json"
    with atomic_write(path) as partial:
        partial.write_text(json.dumps({"version": COMPARISON_VERSION, engines[0]: here, engines[1]: there}, indent=1))
    verdict = f"{' and '.join(engines)} agree on all {compared} figures, to the tolerance."
    if found:
        first = found[0]
        verdict = (
            f"{' and '.join(engines)} disagree on {len(found)} of {compared} figures, for "
            f"{join_names(dict.fromkeys(each.subject for each in found))}. The {first.figure} of {first.subject} is "
            f"{' against '.join(map(json.dumps, first.values))}."
        )
        if command.test in ("step", "sine"):
            verdict += " Engines differ most where a joint rings or saturates, so tune first if you have not."
    warnings = [each for each in warnings if each not in status["warnings"]]
    return Comparison(engines, command.test, not found, verdict, compared, found, str(path), warnings=warnings)


@contextmanager
def _naming(engine: str, test: str, passed_on: str | None = None) -> Iterator[None]:
    """Say on which engine a test diverged. `passed_on` is the engine that has run it already."""
    try:
        yield
    except ProtocolError as error:
        if error.code != DivergedError.code:
            raise
        message = f"on {engine}, in the {test} test, {error.message.rstrip('.')}"
        if not passed_on:
            raise DivergedError(message, error.hint) from None
        hint = (
            f"It ran on {passed_on}, and your daemon is unchanged. A solver that iterates fails first on light links "
            "under a strong drive or a constraint. In the robot JSON, give those joints their motors' inertia as "
            "joint_armature (1e-4 suits a finger), or raise solver.pos_iters; then call sim_reload."
        )
        raise DivergedError(message, hint) from None


def _elsewhere(call: Call, engine: Any, cmd: str, args: dict[str, Any]) -> tuple[Any, list[str]]:
    """On a daemon of its own, with the same robot, gains, props and targets."""
    tuned, state = call.send("tuned", {}), call.send("get_joint_state", {})
    flags = f"--dt={tuned['dt']!r}", f"--leave-after={_ABANDONED_SECONDS}"
    with lifecycle.temporary_daemon(call.settings, "compare") as settings:
        other, robot = replace(call, settings=settings), settings.socket.with_name("robot.json")
        robot.write_text(json.dumps(tuned["config"]))
        up = Up(
            robot=str(robot), engine=engine, gui=False, ground=tuned["ground"], timeout=_START_SECONDS, extra_args=flags
        )
        warnings = lifecycle.up(up, other)["warnings"]
        other.send("set_targets", {"positions": dict(zip(state["driven_names"], state["driven_target"], strict=True))})
        if tuned["props"]:  # They are where they are beside the robot as it is posed now.
            other.send("step", {"n": math.ceil(_POSE_SECONDS / tuned["dt"])})
        for prop in tuned["props"]:
            other.send("spawn_object", prop)
        return other.send(cmd, args), warnings
