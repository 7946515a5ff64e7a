"""Findings: what is wrong with a robot, and what a user should know about how it was read."""

from collections.abc import Iterable
from typing import Literal

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Json, out

Severity = Literal["error", "warning", "info"]


@frozen
class RobotFinding:
    """One fault of a robot, or one fact about how it was read. `robot_check` answers with these."""

    code: str = out("A stable name for this kind of finding, such as `zero_mass`.")
    severity: Severity = out(
        "An `error` makes simulated results meaningless, or makes Isaac Lab refuse the file. A `warning` is probably "
        "a mistake. A healthy robot has only `info`."
    )
    subjects: tuple[str, ...] = out("The joints, links or USD prim paths concerned.")
    message: str = out("What was found, and how it is handled here.")
    fix: str = out("What to do about it.")
    call: dict[str, Json] | None = out(
        "From robot_check, a call that applies the fix, as {tool, args}. Its values are estimates from the model, so "
        "put in the real ones if you know them.",
        optional=True,
    )

    def __str__(self) -> str:
        return f"{self.message} {self.fix}"


def error(code: str, subjects: Iterable[str], message: str, fix: str) -> RobotFinding:
    """Make a finding for a fault that makes results meaningless, or that Isaac Lab refuses."""
    return RobotFinding(code, "error", tuple(dict.fromkeys(subjects)), message, fix)


def warning(code: str, subjects: Iterable[str], message: str, fix: str) -> RobotFinding:
    """Make a finding for something that is legal, but is probably not what the author meant."""
    return RobotFinding(code, "warning", tuple(dict.fromkeys(subjects)), message, fix)


def info(code: str, subjects: Iterable[str], message: str, fix: str) -> RobotFinding:
    """Make a finding that only says how the file was interpreted."""
    return RobotFinding(code, "info", tuple(dict.fromkeys(subjects)), message, fix)


def not_read(settings: Iterable[str], subjects: Iterable[str] = ()) -> RobotFinding:
    """Make the finding for settings that are meant for another simulator, or that the robot JSON decides."""
    message = f"These settings in the file are ignored: {', '.join(settings)}."
    return info("not_read", subjects, message, "A simulator that uses them may move the robot a little differently.")


def not_simulated(
    feature: str, subjects: Iterable[str], fix: str = "Expect the robot to move differently wherever this matters."
) -> RobotFinding:
    """Make the warning for a feature of the file that would change the motion, but is not simulated."""
    return warning("not_simulated", subjects, f"This is in the file, but is not simulated: {feature}.", fix)


def subjects_of(findings: Iterable[RobotFinding], code: str) -> set[str]:
    """Return the joints or links that the findings with this code are about."""
    return {name for finding in findings if finding.code == code for name in finding.subjects}
