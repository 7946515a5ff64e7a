"""The handlers of the tools that start, follow and evaluate runs. The `Runs` service does the work."""

from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.service import Runs
from dex_isaac_mcp.train.tools.policies import Clip, Evaluate, Evaluation, PlayPolicy, Unfinished
from dex_isaac_mcp.train.tools.runs import (
    CheckpointList,
    GetCheckpoints,
    GetLogs,
    GetRunStatus,
    ListRuns,
    RunList,
    RunOutput,
    RunStatus,
    Start,
    Started,
    Stop,
    Stopped,
    Wait,
    Waited,
)


def start(command: Start, call: Call) -> Started:
    """Handle train_start."""
    return Runs(call).start(command)


def list_runs(command: ListRuns, call: Call) -> RunList:
    """Handle train_list."""
    return Runs(call).overview()


def status(command: GetRunStatus, call: Call) -> RunStatus:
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


def evaluate(command: Evaluate, call: Call) -> Evaluation | Unfinished:
    """Handle train_eval."""
    return Runs(call).evaluate(command)


def play(command: PlayPolicy, call: Call) -> Clip | Unfinished:
    """Handle train_play."""
    return Runs(call).play(command)


def play_live(command: PlayPolicy, call: Call) -> int:
    """Handle `dex-isaac train play --live`."""
    return Runs(call).play_live(command)
