"""The handlers of the `robot_*` tools. A worker reads the model; the daemon is asked only for what it has loaded."""

from pathlib import Path
from typing import Any

from dex_isaac_mcp.config.paths import has_robot_data, named_robots
from dex_isaac_mcp.errors import BadArgumentError, ProtocolError, install_hint
from dex_isaac_mcp.robot.tools import Check, Export, Init, ListRobots, RobotCommand, RobotRow, Robots, Writes
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context

_WORKERS = {Check: "robot.check", Init: "robot.init", Export: "robot.export"}


def ask(command: RobotCommand, call: Call) -> Any:
    request: dict[str, Any] = dict(vars(command))
    if isinstance(command, Writes) and command.path:
        request["path"] = str(Path(command.path).expanduser().absolute())
    if not (command.robot or command.usd):
        request["tuned"] = _loaded(command, call)
    return Context(call).ask(_WORKERS[type(command)], request)


def _loaded(command: RobotCommand, call: Call) -> Any:
    try:
        return call.send("tuned", {})
    except ProtocolError as error:
        if error.code != "daemon_down":
            raise
    raise BadArgumentError(
        f"{command.spec.tool} has no robot, and none is loaded", "Give `robot`, or call sim_up first."
    )


def list_robots(command: ListRobots, call: Call) -> Robots:
    robots = named_robots(call.settings.home)
    described = [RobotRow(name, str(path)) for name, path in robots.items() if path.suffix == ".json"]
    note = None if has_robot_data() else f"The 'robots' extra has dozens more. {install_hint('robots')}"
    return Robots(described, [name for name, path in robots.items() if path.suffix != ".json"], note=note)
