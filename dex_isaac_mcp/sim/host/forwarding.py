"""The tools that the daemon answers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import ProtocolError
from dex_isaac_mcp.runners.call import Call


def forward(command: Command, call: Call) -> Any:
    with explaining_absence(call):
        return call.send(str(command.spec.wire), dump(command))


def status(command: Command, call: Call) -> Any:
    try:
        with explaining_absence(call):
            return call.ask("status")
    except ProtocolError as absence:
        from dex_isaac_mcp.sim.tools.session import Down

        return Down(False, str(absence))


@contextmanager
def explaining_absence(call: Call) -> Iterator[None]:
    try:
        yield
    except ProtocolError as error:
        from dex_isaac_mcp.sim.host.lifecycle import explain_absence  # A call that succeeds needs no runner.

        raise explain_absence(error, call.settings) from None
