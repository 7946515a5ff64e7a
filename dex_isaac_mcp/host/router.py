"""Checks a tool call and sends it where it runs."""

import json
import os
import threading
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from dex_isaac_mcp import tool_index, toolsets
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.schema import dump, rule_of
from dex_isaac_mcp.errors import to_workbench_error
from dex_isaac_mcp.protocol import frames
from dex_isaac_mcp.protocol.client import OnProgress
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.host.forwarding import forward


class Host:
    """Runs any tool by name, as in `Host().call("sim_up", robot="arm")`. Every failure is a `WorkbenchError`."""

    def __init__(self, settings: Settings | None = None) -> None:
        settings = settings or Settings.from_env()
        self.settings = replace(settings, robot=settings.robot and _from_here(settings.robot))

    def call(self, tool: str, /, **args: Any) -> dict[str, Any]:
        return self.request(tool, args)

    def request(
        self,
        tool: str,
        args: Mapping[str, Any],
        *,
        on_progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> dict[str, Any]:
        """`call`, with progress and a way to cancel. Any thread may use it."""
        kind = toolsets.find_enabled(tool, self.settings.tools)
        command = kind.from_json(json.loads(json.dumps(dict(args), default=_plain_or_text)))
        call = Call(self.settings, on_progress, cancel or threading.Event())
        entry = tool_index.TOOLS[tool]
        handler = forward if entry.is_in_daemon else entry.load_handler()
        try:
            result: dict[str, Any] = dump(handler(_located(command), call))
        except OSError as error:
            raise to_workbench_error(error) from error
        return result


def _plain_or_text(value: object) -> Any:
    """Paths and numpy values become JSON. Anything else becomes what the argument's check will refuse by name."""
    try:
        return frames.plain(value)
    except TypeError:
        return {"not JSON": repr(value)}


def _located(command: Command) -> Command:
    """The daemon has its own working folder, so a path that exists in ours is made absolute."""
    paths: dict[str, Any] = {
        each.name: getattr(command, each.name) for each in fields(command) if rule_of(each).is_path
    }
    return replace(command, **{name: _from_here(path) for name, path in paths.items() if path})


def _from_here(path: str) -> str:
    return str(Path(path).absolute()) if os.path.isfile(path) else path  # noqa: PTH113 (Path's raises on a long name)
