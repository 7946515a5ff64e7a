"""The handlers of the tools that follow one run: train_status, _logs, _checkpoints, _wait and _stop."""

from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.service import Runs
from dex_isaac_mcp.train.tools.runs import (
    CheckpointList,
    GetCheckpoints,
    GetLogs,
    GetStatus,
    RunOutput,
    RunStatus,
    Stop,
    Stopped,
    Wait,
    Waited,
)


def status(command: GetStatus, call: Call) -> RunStatus:
    """Handle train_status."""
    return Runs(call).status(command.run_name)


def logs(command: GetLogs, call: Call) -> RunOutput:
    """Handle train_logs."""
    runs = Runs(call)
    run = runs.find(command.run_name)
    return RunOutput(run.name, runs.output(run, command.tail))


def checkpoints(command: GetCheckpoints, call: Call) -> CheckpointList:
    """Handle train_checkpoints."""
    runs = Runs(call)
    run = runs.find(command.run_name)
    return CheckpointList(run.name, runs.checkpoints(run))


def wait(command: Wait, call: Call) -> Waited:
    """Handle train_wait."""
    return Runs(call).wait(command)


def stop(command: Stop, call: Call) -> Stopped:
    """Handle train_stop."""
    return Runs(call).stop(command.run_name)
