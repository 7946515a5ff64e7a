"""What the `live_*` commands share."""

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg
from dex_isaac_mcp.errors import BadArgumentError

NAME = r"\w[\w.-]*"


@frozen
class SessionCommand(Command):
    run_name: str | None = arg("Default: the only one.", None, fewest=1)


@frozen
class MailboxCommand(SessionCommand):
    timeout: float = arg("Seconds.", 120, low=0, high=limits.WAIT_SECONDS)


def require_reason(why: str | None, doing: str) -> None:
    if not (why and why.strip()):
        raise BadArgumentError(f"{doing} needs a reason", "Give `why`: it is kept in the run's events.")
