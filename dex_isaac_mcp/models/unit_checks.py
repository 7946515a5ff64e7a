"""Limits that are legal, but look like a mistake of units."""

import math
from collections.abc import Iterator, Sequence

from dex_isaac_mcp.config.findings import Finding, warning
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.model import Joint

_A_TURN_AND_A_BIT = 6.4
_MANY_TURNS = (15, 720)  # Radians. More than that is how people write "no limit".


def unit_mistakes(joints: Sequence[Joint], in_degrees: bool) -> Iterator[Finding]:
    """People choose round numbers of degrees. So a tiny range is suspect unless it is round, or others are wide.

    `in_degrees` is whether the file holds degrees. Radians that are written as radians are no mistake, however few.
    """
    hinges = [joint for joint in joints if joint.kind == "revolute" and joint.limited and joint.lower < joint.upper]
    tiny = [joint for joint in hinges if math.degrees(max(-joint.lower, joint.upper)) < _A_TURN_AND_A_BIT]
    if len(tiny) < len(hinges):
        tiny = [joint for joint in tiny if not (_is_round(joint, math.degrees(1)) or _is_round(joint, 100))]
    if tiny and in_degrees:
        travel = join_names((f"{joint.name} {math.degrees(joint.upper - joint.lower):.3g}°" for joint in tiny), 4)
        message = f"The limits look like radians in a field of degrees. As written, the whole travel is: {travel}."
        yield warning(
            "limits_in_radians", (j.name for j in tiny), message, "If so, multiply them by 180/pi in the file."
        )
    low, high = _MANY_TURNS
    huge = [joint for joint in hinges if low <= max(-joint.lower, joint.upper) <= high]
    are_all = len(huge) == len(hinges)
    if huge := [joint for joint in huge if _is_round(joint, 1) or (are_all and not _is_round(joint, 1 / math.pi))]:
        ranges = join_names((f"{joint.name} {joint.lower:.4g} to {joint.upper:.4g} rad" for joint in huge), 4)
        message = f"The limits look like degrees in a field of radians. As written they are: {ranges}."
        yield warning(
            "limits_in_degrees", (j.name for j in huge), message, "If so, multiply them by pi/180 in the file."
        )


def _is_round(joint: Joint, scale: float) -> bool:
    """Whether both limits, times `scale`, are whole or half numbers."""
    return all(abs(math.remainder(limit * scale, 0.5)) < 1e-3 for limit in (joint.lower, joint.upper))
