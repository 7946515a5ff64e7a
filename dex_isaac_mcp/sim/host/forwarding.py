"""Sends a tool call to the daemon, and explains why if the daemon is not there."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import ProtocolError
from dex_isaac_mcp.runners.call import Call


def forward(command: Command, call: Call) -> Any:
    """Run a command in the daemon, and give its reply."""
    with explain_daemon_errors(call):
        return call.send(str(command.spec.wire), dump(command))


def status(command: Command, call: Call) -> Any:
    """Handle sim_status. A daemon that cannot be reached is a result here, and not an error."""
    try:
        with explain_daemon_errors(call):
            return call.ask("status")
    except ProtocolError as absence:
        from dex_isaac_mcp.sim.tools.session import DownStatus

        return DownStatus(False, str(absence))


@contextmanager
def explain_daemon_errors(call: Call) -> Iterator[None]:
    """Add to a `ProtocolError` what the host knows, such as that the daemon is still starting, or how it died."""
    try:
        yield
    except ProtocolError as error:
        from dex_isaac_mcp.sim.host.lifecycle import explain_absence  # A call that succeeds needs no runner.

        raise explain_absence(error, call.settings) from None
