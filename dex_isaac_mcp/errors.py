"""One error tree. Each error has a stable `code`, says what was wrong, and has a `hint` at what to do next."""

import re
from collections.abc import Iterable


class WorkbenchError(Exception):
    """A failure that is the user's to act on. `details` is bulk text, such as a log, and is shown last."""

    code = "error"

    def __init__(self, message: str, hint: str, details: str = "") -> None:
        super().__init__(message, hint, details)
        self.message, self.hint, self.details = message, hint, details

    def __str__(self) -> str:
        text = f"{self.message.rstrip('.')}. {self.hint}".rstrip()
        return f"{text}\n{self.details}" if self.details else text

    def to_json(self) -> dict[str, str]:
        """The error as it is sent on the wire, and printed by the CLI."""
        return {"error": str(self), "code": self.code, "hint": self.hint}


class BadRequestError(WorkbenchError):
    """The line or the command name could not be understood."""

    code = "bad_request"


class BadArgumentError(WorkbenchError):
    """An argument, a key or a setting is wrong."""

    code = "bad_argument"


class NotFoundError(WorkbenchError):
    """No joint, pose, prop, run, task or file has that name."""

    code = "not_found"


class BadFileError(WorkbenchError):
    """A file exists but cannot be used."""

    code = "bad_file"


class LimitError(WorkbenchError):
    """One of the stated limits would be passed."""

    code = "limit"


class WrongStateError(WorkbenchError):
    """The command is valid, but not now."""

    code = "wrong_state"


class ReloadedError(WorkbenchError):
    """Another client has loaded a robot since this client's last command, which was therefore not run."""

    code = "reloaded"


class UnsupportedError(WorkbenchError):
    """The engine, the runner or the reader cannot do this."""

    code = "unsupported"


class RemoteAssetError(UnsupportedError):
    """A URL or a Nucleus path was given to something that reads only files."""


class DockerError(WorkbenchError):
    """Docker is missing, unreachable, or refuses."""

    code = "docker"


class SlurmError(WorkbenchError):
    """Slurm is missing, unreachable, or refuses."""

    code = "slurm"


class JobFailedError(WorkbenchError):
    """An evaluation or a clip ended with no result."""

    code = "job_failed"


class ConsentError(WorkbenchError):
    """The user has not accepted NVIDIA's licence."""

    code = "consent"


class DependencyMissingError(WorkbenchError):
    """An optional extra is not installed."""

    code = "dependency_missing"

    @classmethod
    def of(cls, purpose: str, extra: str) -> "DependencyMissingError":
        """The error for a `purpose`, such as "training", that needs this extra."""
        return cls(f"{purpose} needs the '{extra}' extra, which is not installed", install_hint(extra))


class DivergedError(WorkbenchError):
    """The simulation blew up, and its numbers mean nothing until it is reset."""

    code = "diverged"


class CancelledError(WorkbenchError):
    """The request was cancelled before it ended."""

    code = "cancelled"


class TimedOutError(WorkbenchError):
    """A training run did not answer in time."""

    code = "timeout"


class StillGoingError(WorkbenchError):
    """The wait is over, but the work goes on, and the same call again waits for it."""

    code = "still_going"


class StartError(WorkbenchError):
    """The daemon or a job did not come up."""

    code = "start_failed"


class SystemFaultError(WorkbenchError):
    """The operating system refused: a full disk, or a folder that cannot be written."""

    code = "os_error"


class InternalError(WorkbenchError):
    """A bug in this project."""

    code = "internal"


class ProtocolError(WorkbenchError):
    """Any failure of a `Client` call. `code` is the daemon's, or `daemon_down`, `daemon_died` or `timeout`."""

    def __init__(self, message: str, hint: str = "", details: str = "", code: str = "error") -> None:
        super().__init__(message, hint, details)
        self.code = code

    @classmethod
    def from_json(cls, reply: dict[str, str]) -> "ProtocolError":
        """The reverse of `to_json`: the error that another process sent."""
        text, hint = reply.get("error", ""), reply.get("hint", "")
        message, _, details = text.partition(hint) if hint else (text, "", "")
        return cls(message.rstrip(), hint, details.lstrip("\n"), reply.get("code", "error"))


def to_workbench_error(error: Exception) -> WorkbenchError:
    """Any exception as one that can be shown to a user."""
    if isinstance(error, WorkbenchError):
        return error
    if isinstance(error, OSError):
        return SystemFaultError(str(error), "Check the free space and the permissions of that folder, then try again.")
    if isinstance(error, MemoryError):
        return SystemFaultError("there is not enough memory for this", "Ask for less at once, or allow more memory.")
    return InternalError(f"internal error: {type(error).__name__}: {error}", "This is a bug: please report it.")


def short_repr(value: object, width: int = 80) -> str:
    """A user's value, short enough to quote in a message."""
    text = repr(value)
    return text if len(text) <= width else text[: width - 3] + "..."


def join_names(names: Iterable[str], most: int = 8) -> str:
    """Names for a message, cut short where there are many."""
    items = list(names)
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return (", ".join(items[:most]) + more) or "none"


def choices_hint(name: str, known: Iterable[str], plural: str, most: int = 8) -> str:
    """The hint for a name that is not known: the closest name, if one is close, and then the choices.

    Args:
        plural: What the known names are, as in "poses" or "links of this robot".
        most: How many of them to list.
    """
    names = list(known)
    if not names:
        return f"There are no {plural}."
    return f"{did_you_mean(name, names)}The {plural} are: {join_names(names, most)}."


def not_found(
    kind: str, name: str, known: Iterable[str], advice: str = "", most: int = 8, plural: str = ""
) -> NotFoundError:
    """The error for a pose, prop, link or other `kind` of thing that has no such name. `advice` ends its hint."""
    hint = f"{choices_hint(name, known, plural or f'{kind}s', most)} {advice}".rstrip()
    return NotFoundError(f"unknown {kind} {short_repr(name)}", hint)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """`Did you mean 'x'? ` for the known name that is closest to `name`, or nothing where none is close."""
    from difflib import SequenceMatcher

    typed = _words(name[:200])
    close = [candidate for candidate in known if _is_close(typed, _words(candidate))]
    if not close:
        return ""
    closest = max(close, key=lambda candidate: SequenceMatcher(None, name[:200].lower(), candidate.lower()).ratio())
    return f"Did you mean {closest!r}? "


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())


def _is_close(first: list[str], second: list[str]) -> bool:
    """Whether one name is the other cut short, with words left out, or with a slip or two.

    Slips are counted, not taken as a share, or any two names with a long prefix in common would be close.
    """
    from difflib import SequenceMatcher

    shorter, longer = sorted(("".join(first), "".join(second)), key=len)
    if len(shorter) >= 3 and (longer.startswith(shorter) or set(first) <= set(second) or set(second) <= set(first)):
        return True
    allowed = 0 if len(longer) < 3 else 1 if len(longer) < 7 else 2
    if len(longer) - len(shorter) > allowed:
        return False
    matched = sum(block.size for block in SequenceMatcher(None, shorter, longer).get_matching_blocks())
    return len(longer) - matched <= allowed


def install_hint(extra: str) -> str:
    """Say how to install an extra from where this copy came from. By name alone, pip would fetch another project."""
    import json
    import shlex
    from importlib import metadata

    try:
        origin = json.loads(metadata.distribution("dex-isaac-mcp").read_text("direct_url.json") or "{}")
    except (metadata.PackageNotFoundError, ValueError):
        origin = {}
    if "url" not in origin or origin.get("dir_info", {}).get("editable"):
        return f"In a clone of this project, run `uv sync --extra {extra}` or `pip install '.[{extra}]'`."
    git = origin.get("vcs_info")
    source = f"{git['vcs']}+{origin['url']}@{git['commit_id']}" if git else origin["url"]
    return f"Run `pip install {shlex.quote(f'dex-isaac-mcp[{extra}] @ {source}')}`, or give that to `uvx --from`."
