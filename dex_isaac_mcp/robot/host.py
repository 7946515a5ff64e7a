"""Handles the `robot_*` tools in the host. A worker reads the model; the daemon is asked only which robot it has."""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from dex_isaac_mcp.config.paths import has_robot_data, named_robots
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.errors import BadArgumentError, ProtocolError, install_hint
from dex_isaac_mcp.robot.tools import (
    Attach,
    Attached,
    Check,
    Checked,
    Edit,
    Edited,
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

Writing = TypeVar("Writing", bound=WritingCommand)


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
    """Asks a worker to run `robot_check`. If the command names no robot, `daemon_robot` is that of daemon `sim`."""

    handler = "robot.check:check"
    activity = "checking the robot"

    command: Check
    daemon_robot: DaemonRobot | None = None
    sim: str | None = None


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


@frozen
class EditRequest(WorkerRequest[Edited]):
    """Asks a worker to run `robot_edit`. `daemon_robot` is given if the command names no robot."""

    handler = "robot.edit:edit"
    activity = "editing the robot"

    command: Edit
    daemon_robot: DaemonRobot | None = None


@frozen
class AttachRequest(WorkerRequest[Attached]):
    """Asks a worker to run `robot_attach`. `daemon_robot` is given if the command names no robot to mount on."""

    handler = "robot.attach:attach"
    activity = "attaching the robot"

    command: Attach
    daemon_robot: DaemonRobot | None = None


def check_robot(command: Check, call: Call) -> Checked:
    """Handle `robot_check`."""
    return Context(call).run_worker(CheckRequest(command, _daemon_robot(command, call), call.settings.sim))


def init_robot(command: Init, call: Call) -> Initialised:
    """Handle `robot_init`."""
    return Context(call).run_worker(InitRequest(_with_absolute_path(command), _daemon_robot(command, call)))


def export_robot(command: Export, call: Call) -> Exported:
    """Handle `robot_export`."""
    return Context(call).run_worker(ExportRequest(_with_absolute_path(command), _daemon_robot(command, call)))


def edit_robot(command: Edit, call: Call) -> Edited:
    """Handle `robot_edit`."""
    return Context(call).run_worker(EditRequest(_with_absolute_path(command), _daemon_robot(command, call)))


def attach_robot(command: Attach, call: Call) -> Attached:
    """Handle `robot_attach`."""
    return Context(call).run_worker(AttachRequest(_with_absolute_path(command), _daemon_robot(command, call)))


def _with_absolute_path(command: Writing) -> Writing:
    return replace(command, path=str(Path(command.path).expanduser().absolute())) if command.path else command


def _daemon_robot(command: RobotCommand, call: Call) -> DaemonRobot | None:
    """The daemon's robot, if the command names none."""
    if command.robot or command.usd:
        if command.added:
            raise BadArgumentError("`added` is given together with `robot` or `usd`", "Give only one of them.")
        return None
    try:
        reply = call.send(
            "tuned", {"robot": command.added}
        )  # Its result type belongs to `sim`, which this folder may not import.
    except ProtocolError as error:
        if error.code != "daemon_down":
            raise
        named = f" named {call.settings.sim!r}" if call.settings.sim else ""
        message = f"{command.spec.tool} was given no robot, and no simulator{named} is running to take one from"
        raise BadArgumentError(message, "Give `robot`, or call sim_up first.") from None
    return DaemonRobot(reply["config"], reply["robot_config"], reply["dt"], reply["ground"])


def list_robots(command: ListRobots, call: Call) -> Robots:
    """Handle `robot_list`."""
    paths = named_robots(call.settings.home)
    robots = [RobotRow(name, str(path)) for name, path in paths.items() if path.suffix == ".json"]
    models = [name for name, path in paths.items() if path.suffix != ".json"]
    note = None if has_robot_data() else f"The 'robots' extra adds dozens more robots. {install_hint('robots')}"
    return Robots(robots, models, note=note)
