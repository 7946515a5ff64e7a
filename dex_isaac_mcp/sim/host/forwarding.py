"""Sends a tool call to the daemon, and explains why if the daemon is not there."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import ProtocolError
from dex_isaac_mcp.runners.call import RELOAD_NOTE, Call

_LISTING_SECONDS = 2  # A daemon that is hung must not hold up the status of another.


def forward(command: Command, call: Call) -> Any:
    """Run a command in the daemon, and give its reply."""
    with explain_daemon_errors(call):
        return call.send(str(command.spec.wire), dump(command))


def status(command: Command, call: Call) -> dict[str, Any]:
    """Handle sim_status, and give the JSON form of `StatusResult`. A daemon that cannot be reached is no error here."""
    try:
        with explain_daemon_errors(call):
            was_reloaded = call.catch_up()
            found: dict[str, Any] = call.ask("status")
    except ProtocolError as absence:
        found = {"up": False, "reason": str(absence)}
    else:
        if was_reloaded:
            found["note"] = RELOAD_NOTE
    return {**found, "daemons": list(_running_daemons(call, found))}


def _running_daemons(call: Call, own_status: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The JSON form of a `DaemonRow` for each daemon that answers."""
    settings = call.settings
    for name in (None, *sorted(socket.stem for socket in settings.named_sockets.glob("*.sock"))):
        with suppress(ProtocolError):
            found = own_status if name == settings.sim else Call(settings.for_sim(name)).ask("status", _LISTING_SECONDS)
            if found["up"]:
                yield {"sim": name, "robot": found["robot"], "engine": found["engine"]}


@contextmanager
def explain_daemon_errors(call: Call) -> Iterator[None]:
    """Add to a `ProtocolError` what the host knows, such as that the daemon is still starting, or how it died."""
    try:
        yield
    except ProtocolError as error:
        from dex_isaac_mcp.sim.host.lifecycle import explain_absence  # A call that succeeds needs no runner.

        raise explain_absence(error, call.settings) from None
