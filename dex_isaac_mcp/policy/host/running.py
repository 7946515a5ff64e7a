"""Handles policy_run: in a worker, in the user's daemon, or for isaac in a daemon of its own."""

import base64
from dataclasses import fields, replace
from pathlib import Path

from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.core.schema.replies import parse_reply
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.policy.host.requests import CompareRequest, RobotRequest, RunRequest
from dex_isaac_mcp.policy.tools.run import DEFAULT_SIM, PolicyRun, RunInDaemon, RunPolicy
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.host import lifecycle
from dex_isaac_mcp.sim.host.forwarding import explain_daemon_errors
from dex_isaac_mcp.sim.tools.session import Up

_IDLE_EXIT_SECONDS = 600  # If this process is killed, the temporary daemon ends by itself after this long.
_START_SECONDS = 900
_IN_CONTROL = (
    "The policy stays in control under sim_step, sim_play and sim_apply_force, until you call policy_run with "
    "stop=true, or sim_reset."
)


def run(command: RunPolicy, call: Call) -> PolicyRun:
    """Run the policy, and compare engines if asked."""
    if command.sim:
        return _run_in_users_daemon(command, call)
    result = _run_afresh(command, call)
    if not command.compare:
        return result
    other = _run_afresh(replace(command, engine=command.compare, compare=None, clip=False), call)
    comparison = Context(call).run_worker(CompareRequest(str(command.policy), (result, other)))
    return replace(
        result,
        verdict=comparison.verdict,
        comparison=comparison,
        warnings=list(dict.fromkeys([*(result.warnings or ()), *(other.warnings or ())])),
        png_base64=result.png_base64 or base64.b64encode(Path(comparison.plot).read_bytes()).decode(),
    )


def simulator_settings(sim: str | None, settings: Settings) -> Settings:
    """The settings of the simulator of this name. Unless one is named `default`, that means the one with no name."""
    named = settings.for_sim(sim)
    return settings.for_sim(None) if sim == DEFAULT_SIM and not named.socket.exists() else named


def _run_in_users_daemon(command: RunPolicy, call: Call) -> PolicyRun:
    call = replace(call, settings=simulator_settings(command.sim, call.settings))
    with explain_daemon_errors(call):
        if command.engine and (engine := call.ask("status")["engine"]) != command.engine:
            message = f"the simulator {command.sim!r} runs {engine}, and not {command.engine}"
            raise BadArgumentError(message, "Leave out `engine`, or leave out `sim`.")
        result = _send(command, call)
    return result if command.stop else replace(result, verdict=f"{result.verdict} {_IN_CONTROL}")


def _run_afresh(command: RunPolicy, call: Call) -> PolicyRun:
    if command.engine != "isaac":
        return Context(call).run_worker(RunRequest(command))
    with lifecycle.temporary_daemon(call.settings, "policy") as settings:
        robot = str(settings.socket.with_name("robot.json"))
        needs = Context(call).run_worker(RobotRequest(command, robot))
        flags = f"--dt={needs.dt!r}", f"--leave-after={_IDLE_EXIT_SECONDS}"
        up = Up(robot=robot, engine="isaac", gui=False, ground=needs.ground, timeout=_START_SECONDS, extra_args=flags)
        call = replace(call, settings=settings)
        lifecycle.up(up, call)
        return _send(command, call)


def _send(command: RunPolicy, call: Call) -> PolicyRun:
    arguments = {field.name: dump(getattr(command, field.name)) for field in fields(RunInDaemon)}
    return parse_reply(PolicyRun, call.send(str(RunInDaemon.spec.wire), arguments))
