"""Inverse kinematics within the joints' limits and free of collisions, with the reason for a failure."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.planning.collisions import CollisionChecker
from dex_isaac_mcp.planning.goal import Goal
from dex_isaac_mcp.planning.group import JointGroup
from dex_isaac_mcp.planning.kinematics import Attempt, Kinematics
from dex_isaac_mcp.planning.scene import PlanningScene
from dex_isaac_mcp.planning.wording import length_text
from dex_isaac_mcp.scene.progress import Progress

RESTARTS = 300

_NEAR_ENOUGH = 5e-4, 5e-3  # In m and rad. A search that stalls as near as this, at a singularity or a limit, counts.
_NEARBY = 1.0  # rad
_ROOM = 0.006  # m
_RESTARTS_FOR_ROOM = 16
_SAME_SOLUTION = 0.05  # rad
_RESTARTS_TO_EXPLAIN = 30


class IkSolution(NamedTuple):
    """The answer, or else the nearest miss with the reason why it is none. `cause` and `reason` are then set."""

    attempt: Attempt
    cause: str = ""
    reason: str = ""


def kinematics_of(scene: PlanningScene, group: JointGroup, *links: str) -> Kinematics:
    """The kinematics of these links of one robot, as the scene has it."""
    return Kinematics(scene.setup.model, group, links, scene.positions, scene.base_motion(links[0]))


def solve_ik(
    kinematics: Kinematics, checker: CollisionChecker | None, goal: Goal, present: Array, progress: Progress
) -> IkSolution:
    """Find a configuration that meets a goal, near the present one. With no `checker`, collisions are ignored.

    One that is far away, and only just free, is taken only if some more searches find none with room to spare.
    """
    misses, colliding, tight = [], [], []
    for number, attempt in enumerate(attempts(kinematics, goal, present, RESTARTS, progress, checker=checker)):
        found = attempt.configuration
        if not is_solution(attempt):
            misses.append(attempt)
        elif checker and not checker.is_free(found):
            colliding.append((checker.worst_collision(found), attempt))
        elif checker and np.linalg.norm(found - present) > _NEARBY and not checker.has_room(found, _ROOM):
            tight.append(attempt)
        else:
            return IkSolution(attempt)
        if tight and number >= _RESTARTS_FOR_ROOM:
            break
    if tight:
        return IkSolution(tight[0])
    if colliding:
        collision, attempt = max(colliding, key=lambda pair: pair[0].gap)
        reason = f"The goal is within reach, but every solution that was found collides. In the best one, {collision}."
        return IkSolution(attempt, "collision", reason)
    nearest = min(misses, key=lambda attempt: attempt.cost)
    return IkSolution(nearest, *_explain_miss(kinematics, goal, nearest, progress))


def solutions(
    kinematics: Kinematics, goal: Goal, present: Array, restarts: int, progress: Progress, rot_tolerance: float = 0.0
) -> list[Array]:
    """The different configurations that meet a goal after a fixed number of restarts, the nearest first.

    Args:
        rot_tolerance: If there are none, the orientation may be off by this many rad. The least off then come first.
    """
    tried = list(attempts(kinematics, goal, present, restarts, progress))
    found = sorted(filter(is_solution, tried), key=lambda each: float(np.linalg.norm(each.configuration - present)))
    if rot_tolerance and not found:
        position_only = [goal._replace(rotation=None, direction=None)]
        near = sorted((each for each in tried if each.rotation_error <= rot_tolerance), key=lambda each: each.cost)
        moved = filter(is_solution, (kinematics.descend(position_only, each.configuration) for each in near))
        found = [each for each in moved if goal.errors_at(kinematics.poses(each.configuration)[0])[1] <= rot_tolerance]
    distinct: list[Array] = []
    for configuration, _, _ in found:
        if all(np.abs(configuration - other).max() > _SAME_SOLUTION for other in distinct):
            distinct.append(configuration)
    return distinct


def attempts(
    kinematics: Kinematics,
    goal: Goal,
    present: Array,
    restarts: int,
    progress: Progress,
    within_limits: bool = True,
    checker: CollisionChecker | None = None,
) -> Iterator[Attempt]:
    """Search from the present configuration, and then from others. The same question gets the same answers.

    Args:
        checker: If given, the other starts are only those that it finds free.
    """
    yield kinematics.descend([goal], present, within_limits=within_limits)
    starts = kinematics.promising_starts(goal, present)
    for start in islice(filter(checker.is_free, starts) if checker else starts, restarts):
        progress.add(0)
        yield kinematics.descend([goal], start, near=present, within_limits=within_limits)


def is_solution(attempt: Attempt) -> bool:
    """Whether an attempt meets its goal."""
    return attempt.position_error <= _NEAR_ENOUGH[0] and attempt.rotation_error <= _NEAR_ENOUGH[1]


def _explain_miss(kinematics: Kinematics, goal: Goal, nearest: Attempt, progress: Progress) -> tuple[str, str]:
    """Find out whether the joints' limits, the arm's length or the orientation is in the way."""
    group = kinematics.group
    miss = length_text(nearest.position_error)
    if goal.is_oriented:
        miss += f" and {nearest.rotation_error:.2g} rad"

    def tries(wanted: Goal, within_limits: bool) -> list[Attempt]:
        return list(attempts(kinematics, wanted, nearest.configuration, _RESTARTS_TO_EXPLAIN, progress, within_limits))

    def excess(attempt: Attempt) -> Array:
        return np.asarray(np.abs(attempt.configuration - attempt.configuration.clip(group.lower, group.upper)))

    unlimited = [attempt for attempt in tries(goal, within_limits=False) if is_solution(attempt)]
    if unlimited and (best := min(unlimited, key=lambda attempt: excess(attempt).sum())) and excess(best).any():
        needs = [
            f"{group.names[index]} at {best.configuration[index]:.3g} "
            f"(its limits are {group.lower[index]:.3g} to {group.upper[index]:.3g})"
            for index in np.flatnonzero(excess(best))
        ]
        reason = f"A joint limit is in the way: the goal would take {join_names(needs, 3)}."
        return "limit", f"{reason} Within the limits, it is missed by {miss}."
    position_only = tries(goal._replace(rotation=None, direction=None), within_limits=True)
    shortfall = min(attempt.position_error for attempt in position_only)
    if shortfall > _NEAR_ENOUGH[0]:
        return "out_of_reach", f"The position is out of reach by {length_text(shortfall)}, in any orientation."
    advice = "Give another orientation, or a position nearer to the base."
    if len(group.names) < 6:
        advice = f"An arm of {len(group.names)} joints cannot take every orientation. Give a `direction`, or none."
    reason = f"The position can be reached, but with that orientation it is out of reach by {miss}. {advice}"
    return "orientation", reason
