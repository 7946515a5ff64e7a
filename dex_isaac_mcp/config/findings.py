"""Something that is wrong with a robot, or that a user should know of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Finding:
    """An `error` gives numbers that mean nothing, or is refused by Isaac Lab. A healthy robot has only `info`.

    `subjects` are joints, links, or the prim paths of roots.
    """

    code: str
    severity: Severity
    subjects: tuple[str, ...]
    message: str
    fix: str

    def __str__(self) -> str:
        return f"{self.message} {self.fix}"


def error(code: str, subjects: Iterable[str], message: str, fix: str) -> Finding:
    return Finding(code, "error", tuple(dict.fromkeys(subjects)), message, fix)


def warning(code: str, subjects: Iterable[str], message: str, fix: str) -> Finding:
    return Finding(code, "warning", tuple(dict.fromkeys(subjects)), message, fix)


def info(code: str, subjects: Iterable[str], message: str, fix: str) -> Finding:
    return Finding(code, "info", tuple(dict.fromkeys(subjects)), message, fix)


def not_read(what: Iterable[str], subjects: Iterable[str] = ()) -> Finding:
    """For settings that are another simulator's, or of a kind that the robot JSON decides."""
    message = f"These settings of the file are not used: {', '.join(what)}."
    return info("not_read", subjects, message, "A simulator that uses them may move the robot a little differently.")


def not_simulated(what: str, subjects: Iterable[str], fix: str = "Expect the real robot to differ there.") -> Finding:
    return warning("not_simulated", subjects, f"Read but not simulated: {what}.", fix)
