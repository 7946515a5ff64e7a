"""The arguments, checks and descriptions that the `live_*` tools share."""

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg
from dex_isaac_mcp.errors import BadArgumentError


def iteration_help(when: str) -> str:
    """The description of an `iteration` key. `when` names the moment, as in "when the change was made"."""
    return (
        f"The number of training iterations finished {when}. The count starts at 0 in each training process, and "
        "does not go down after a rollback."
    )


ENV_STEPS_HELP = (
    "The same point as `iteration`, in environment steps summed over all envs since this training process began. "
    "Left out for a distributed run, and for a run from a release that did not record it."
)


@frozen
class SessionCommand(Command):
    """A command about one live session."""

    run_name: str | None = arg(
        "The run's name, or the path of the folder that holds its live session. You can leave it out if only one "
        "run is training, or if there is only one session.",
        None,
        fewest=1,
    )


@frozen
class MailboxCommand(SessionCommand):
    """A command that the run itself carries out."""

    timeout: float = arg(
        "Seconds to wait for the run, which takes requests between rollouts. A request that it has not taken by "
        "then is withdrawn, and is never applied.",
        120,
        low=0,
        high=limits.WAIT_SECONDS,
    )


def require_reason(why: str | None, action: str) -> None:
    """Refuse a missing or blank `why`. `action` is the subject of the message, as in "a rollback"."""
    if not (why and why.strip()):
        raise BadArgumentError(f"{action} needs a reason", "Give one in `why`. It is recorded in the run's events.")
