"""`Host`, which checks a tool call and sends it to the process that runs it."""

import json
import os
import threading
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from dex_isaac_mcp import tool_index, toolsets
from dex_isaac_mcp.core.command import Command, SimChoice
from dex_isaac_mcp.core.schema import dump, parse, rule_of
from dex_isaac_mcp.errors import CancelledError, to_workbench_error
from dex_isaac_mcp.host.activity import ActivityLog
from dex_isaac_mcp.host.dashboard_links import page_of, running_dashboard
from dex_isaac_mcp.protocol import frames
from dex_isaac_mcp.protocol.client import OnProgress
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.host.forwarding import forward


class Host:
    """Runs any tool by name, as in `Host().call("sim_up", robot="arm")`. Every failure is a `WorkbenchError`.

    Attributes:
        client: Who makes the calls, as the home's record of activity names them.
    """

    def __init__(self, settings: Settings | None = None, client: str = "Python") -> None:
        self.client = client
        settings = settings or Settings.from_env()
        self.settings = replace(settings, robot=settings.robot and _absolute_if_file(settings.robot))
        self._seen_loads: dict[Path, str] = {}
        self._activity = ActivityLog(self.settings)

    def call(self, tool: str, /, **args: Any) -> dict[str, Any]:
        """Run a tool, and return its result."""
        return self.request(tool, args)

    def request(
        self,
        tool: str,
        args: Mapping[str, Any],
        *,
        on_progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> dict[str, Any]:
        """Run a tool as `call` does, with progress reports and a way to cancel. Any thread may use this."""
        command_class = toolsets.find_enabled(tool, self.settings.tools)
        given = json.loads(json.dumps(dict(args), default=_to_json_value))
        call_id = self._activity.begin(self.client, tool, given)
        try:
            result, page = self._run(command_class, given, on_progress, cancel or threading.Event())
        except Exception as error:
            self._activity.fail(call_id, to_workbench_error(error))
            raise
        except KeyboardInterrupt:
            self._activity.fail(call_id, CancelledError("the call was interrupted", ""))
            raise
        self._activity.succeed(call_id, result, page)
        if page and (address := running_dashboard(self.settings)):
            result["dashboard_url"] = address + page
        return result

    def _run(
        self,
        command_class: type[Command],
        given: dict[str, Any],
        on_progress: OnProgress | None,
        cancel: threading.Event,
    ) -> tuple[dict[str, Any], str | None]:
        """Check the arguments and run the handler. Returns the result, and the dashboard's page for it."""
        sim = parse(SimChoice, {"sim": given.pop("sim", None)}).sim if command_class.spec.uses_daemon else None
        command = command_class.from_json(given)
        settings = self.settings.for_sim(sim or self.settings.sim)
        call = Call(settings, on_progress, cancel, self._seen_loads)
        entry = tool_index.TOOLS[str(command.spec.tool)]
        handler = forward if entry.is_in_daemon else entry.load_handler()
        try:
            result: dict[str, Any] = dump(handler(_with_absolute_paths(command), call))
        except OSError as error:
            raise to_workbench_error(error) from error
        return result, page_of(command, result, settings)


def _to_json_value(value: object) -> Any:
    """Convert a path or a numpy value to JSON. Anything else becomes a value that its argument's check will refuse."""
    try:
        return frames.to_json_value(value)
    except TypeError:
        return {"not JSON": repr(value)}


def _with_absolute_paths(command: Command) -> Command:
    """Make each path absolute if it names a file in our working folder, because the daemon's folder is another."""
    paths: dict[str, Any] = {
        field.name: getattr(command, field.name) for field in fields(command) if rule_of(field).is_path
    }
    return replace(command, **{name: _absolute_if_file(path) for name, path in paths.items() if path})


def _absolute_if_file(path: str | tuple[str, ...]) -> Any:
    if not isinstance(path, str):
        return tuple(map(_absolute_if_file, path))
    is_file = os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a name that is too long)
    return str(Path(path).absolute()) if is_file else path
