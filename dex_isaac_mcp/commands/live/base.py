"""What the `live_*` commands share."""

from dex_isaac_mcp import limits
from dex_isaac_mcp.commands.base import Command
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.frozen import frozen
from dex_isaac_mcp.typed import arg

Value = bool | float | tuple[float | None, ...]  # JSON has no infinity. In a change, a null keeps that entry.
Reading = Value | None
Argument = bool | float | str | tuple[float | str, ...]
NAME = r"\w[\w.-]*"


@frozen
class OfSession(Command):
    run_name: str | None = arg("Default: the only one.", None, fewest=1)


@frozen
class Asked(OfSession):
    timeout: float = arg("Seconds.", 120, low=0, high=limits.WAIT_SECONDS)


def require_reason(why: str | None, doing: str) -> None:
    if not (why and why.strip()):
        raise BadArgumentError(f"{doing} needs a reason", "Give `why`: it is kept in the run's events.")
