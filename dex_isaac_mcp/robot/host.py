"""Handles the `robot_*` tools in the host. A worker reads the model; the daemon is asked only which robot it has."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from dex_isaac_mcp.config.paths import has_robot_data, named_robots
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import BadArgumentError, ProtocolError, install_hint
from dex_isaac_mcp.robot.tools import (
    Check,
    Checked,
    Export,
    Exported,
    Init,
    Initialised,
    ListRobots,
    RobotCommand,
    RobotRow,
    Robots,
    WritingCommand,
)
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.runners.worker_request import WorkerRequest


@frozen
class DaemonRobot:
    """The robot that is loaded in the daemon.

    Attributes:
        config: Its robot JSON, with the gains and couplings that it has now.
        config_path: The robot JSON file that it was loaded from, if any.
        dt: The physics step, in seconds.
        ground: Whether there is a floor.
    """

    config: dict[str, Any]
    config_path: str | None
    dt: float
    ground: bool


@frozen
class CheckRequest(WorkerRequest[Checked]):
    """Asks a worker to run `robot_check`. `daemon_robot` is given if the command names no robot."""

    handler = "robot.check:check"
    activity = "checking the robot"

    command: Check
    daemon_robot: DaemonRobot | None = None


@frozen
class InitRequest(WorkerRequest[Initialised]):
    """Asks a worker to run `robot_init`. `daemon_robot` is given if the command names no robot."""

    handler = "robot.init:init"
    activity = "writing the robot JSON"

    command: Init
    daemon_robot: DaemonRobot | None = None


@frozen
class ExportRequest(WorkerRequest[Exported]):
    """Asks a worker to run `robot_export`. `daemon_robot` is given if the command names no robot."""

    handler = "robot.export:export"
    activity = "exporting the robot"

    command: Export
    daemon_robot: DaemonRobot | None = None


def ask(command: Check | Init | Export, call: Call) -> Any:
    """Run `robot_check`, `robot_init` or `robot_export` in a worker, and return its result as JSON."""
    if isinstance(command, WritingCommand) and command.path:
        command = replace(command, path=str(Path(command.path).expanduser().absolute()))
    daemon_robot = None if command.robot or command.usd else _daemon_robot(command, call)
    request: WorkerRequest[Checked | Initialised | Exported]
    if isinstance(command, Check):
        request = CheckRequest(command, daemon_robot)
    elif isinstance(command, Init):
        request = InitRequest(command, daemon_robot)
    else:
        request = ExportRequest(command, daemon_robot)
    return dump(Context(call).run_worker(request))


def _daemon_robot(command: RobotCommand, call: Call) -> DaemonRobot:
    try:
        reply = call.send("tuned", {})  # Its result type belongs to `sim`, which this folder may not import.
    except ProtocolError as error:
        if error.code != "daemon_down":
            raise
        message = f"{command.spec.tool} was given no robot, and no simulator is running to take one from"
        raise BadArgumentError(message, "Give `robot`, or call sim_up first.") from None
    return DaemonRobot(reply["config"], reply["robot_config"], reply["dt"], reply["ground"])


def list_robots(command: ListRobots, call: Call) -> Robots:
    """Handle `robot_list`."""
    paths = named_robots(call.settings.home)
    robots = [RobotRow(name, str(path)) for name, path in paths.items() if path.suffix == ".json"]
    models = [name for name, path in paths.items() if path.suffix != ".json"]
    note = None if has_robot_data() else f"The 'robots' extra adds dozens more robots. {install_hint('robots')}"
    return Robots(robots, models, note=note)
