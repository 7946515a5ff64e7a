"""Finds paths for a joint group. A path is an array with a configuration in each row, joined by straight segments."""

import math
import time
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.transforms import Array, axis_angle_matrix, normalized, rotation_between, rotation_vector
from dex_isaac_mcp.planning.collisions import CollisionChecker
from dex_isaac_mcp.planning.goal import Goal
from dex_isaac_mcp.planning.group import JointGroup
from dex_isaac_mcp.planning.ik import is_solution
from dex_isaac_mcp.planning.kinematics import Kinematics
from dex_isaac_mcp.planning.sampling import OmplSpace, Search
from dex_isaac_mcp.scene.progress import Progress

FINE_STEP = 0.015  # rad. A shortcut grazes what it goes around, so it is checked more finely than a search.

_WAY_OUT_STEPS, _WAY_OUT_METRES = 4, 0.06
_WAY_OUT_CHECK = 0.05  # rad
_CORNER_POINTS = 9
_CORNER_SIZES = (0.5, 0.25, 0.1, 0.03)  # As fractions of the two segments that meet there.
_LINE_METRES, _LINE_RADIANS = 0.004, 0.03  # The steps of a straight line.
_JUMP = 0.35  # rad. A joint that moves further in one step of a line is passing a singularity.


class Found(NamedTuple):
    """A shortened path, or None, and how long the search for it took before the shortening, in seconds."""

    path: Array | None
    seconds: float


def search_path(
    checker: CollisionChecker,
    group: JointGroup,
    start: Array,
    goals: Sequence[Array],
    search: Search,
    progress: Progress,
) -> Found:
    """Find a free path to any of the goals: straight to the first if that is free, and otherwise with RRT-Connect.

    A hand in a shelf or a bin is what makes a search slow. So the trees also grow from where it has backed out.
    """
    began = time.perf_counter()
    if is_free_between(checker, start, goals[0], FINE_STEP):
        return Found(np.array([start, goals[0]]), time.perf_counter() - began)
    from_start = [*_ways_out(checker, group, start), start[None]]
    from_goals = [*_ways_out(checker, group, goals[0]), *(goal[None] for goal in goals)]
    space = OmplSpace(checker, *group.bounds_around(start, *goals), search.seed)
    starts, ends = [way[-1] for way in from_start], [way[-1] for way in from_goals]
    if is_free_between(checker, starts[0], ends[0], search.step):
        middle: Array | None = np.array([starts[0], ends[0]])
    else:
        middle = space.connect(starts, ends, search, progress)
    seconds = time.perf_counter() - began
    if middle is None:
        return Found(None, seconds)
    first = next(way for way in from_start if np.array_equal(way[-1], middle[0]))
    last = next(way for way in from_goals if np.array_equal(way[-1], middle[-1]))
    return Found(space.shorten(np.concatenate([first[:-1], middle, last[-2::-1]]), FINE_STEP), seconds)


def _ways_out(checker: CollisionChecker, group: JointGroup, end: Array) -> list[Array]:
    """Free paths on which the hand goes straight back, or straight up, without turning. The longer one is first."""
    ways = []
    for direction in (normalized(checker.hand_motion(end)[1]), np.array([0.0, 0, 1])):
        way = [end]
        for _ in range(_WAY_OUT_STEPS):
            jacobian = checker.hand_motion(way[-1])[0]
            damped = jacobian @ jacobian.T + 1e-3 * np.eye(6)
            step = jacobian.T @ np.linalg.solve(damped, np.concatenate([_WAY_OUT_METRES * direction, np.zeros(3)]))
            further = (way[-1] + step).clip(group.lower, group.upper)
            if not is_free_between(checker, way[-1], further, _WAY_OUT_CHECK):
                break
            way.append(further)
        ways.append(np.array(way))
    return sorted((way for way in ways if len(way) > 1), key=len, reverse=True)


def is_free_between(checker: CollisionChecker, first: Array, second: Array, step: float) -> bool:
    """Whether a segment is free. It is checked coarsely first, where a collision shows sooner."""
    count = int(math.dist(first, second) / step) + 1
    order = np.arange(1, count + 1)
    order = order[np.argsort(-(order & -order))]
    return all(checker.is_free(first + part * (second - first)) for part in (order / count).tolist())


def subdivide(path: Array, step: float) -> Array:
    """Add points to a path, so that no two that follow each other are more than `step` apart."""
    pieces = [
        np.linspace(first, second, max(int(np.ceil(np.linalg.norm(second - first) / step)), 1), endpoint=False)
        for first, second in pairwise(path)
    ]
    return np.concatenate([*pieces, path[-1:]])


def round_corners(checker: CollisionChecker, path: Array, step: float) -> Array:
    """Replace each corner by the widest parabola that is free, so that the arm need not stop there."""
    along = np.linspace(0, 1, _CORNER_POINTS)[:, None]
    pieces = [path[:1]]
    for before, corner, after in zip(path, path[1:], path[2:], strict=False):
        bend = (1 - along) ** 2 * (before - corner) + along**2 * (after - corner)
        curves = (corner + size * bend for size in _CORNER_SIZES)
        free_curves = (curve for curve in curves if checker.first_collision(subdivide(curve, step)) is None)
        pieces.append(next(free_curves, corner[None]))
    return np.concatenate([*pieces, path[-1:]])


class Line(NamedTuple):
    """As much of a straight line as could be followed.

    Attributes:
        fraction: The part of the line that `path` covers, from 0 to 1.
        blocked_at: The next configuration, if the line ends because that one collides.
    """

    path: Array
    fraction: float
    blocked_at: Array | None = None


def follow_line(kinematics: Kinematics, start: Array, goal: Goal, checker: CollisionChecker | None = None) -> Line:
    """Move a frame straight to a goal, turning evenly. It ends early at a limit, a singularity or a collision."""
    pose = kinematics.poses(start)[0] @ goal.tool
    position, rotation = pose[:3, 3], pose[:3, :3]
    turn = np.zeros(3)
    if goal.rotation is not None:
        turn = rotation_vector(goal.rotation @ rotation.T)
    elif goal.direction is not None:
        turn = rotation_vector(rotation_between(rotation[:, 2], goal.direction))
    angle = float(np.linalg.norm(turn))
    steps = int(np.ceil(max(np.linalg.norm(goal.position - position) / _LINE_METRES, angle / _LINE_RADIANS, 1)))
    path = [start]
    for step in range(1, steps + 1):
        turned = axis_angle_matrix(turn / (angle or 1), angle * step / steps) @ rotation
        waypoint = goal._replace(
            position=position + (goal.position - position) * step / steps,
            rotation=None if goal.rotation is None else turned,
            direction=None if goal.direction is None else turned[:, 2],
        )
        attempt = kinematics.descend([waypoint], path[-1])
        if not is_solution(attempt) or np.abs(attempt.configuration - path[-1]).max() > _JUMP:
            return Line(np.array(path), (step - 1) / steps)
        if checker and not checker.is_free(attempt.configuration):
            return Line(np.array(path), (step - 1) / steps, attempt.configuration)
        path.append(attempt.configuration)
    return Line(np.array(path), 1.0)


def shift_straight(
    kinematics: Kinematics, start: Array, frame: Goal, by: Array, checker: CollisionChecker | None = None
) -> Line:
    """Move a goal's frame by a vector from where it is. It turns only if the arm has too few joints to prevent that."""
    pose = kinematics.poses(start)[0] @ frame.tool
    position = pose[:3, 3] + by
    goals = [Goal(frame.link, frame.tool, position, pose[:3, :3])]
    if len(start) < 6:
        goals += [Goal(frame.link, frame.tool, position, direction=pose[:3, 2]), Goal(frame.link, frame.tool, position)]
    lines = []
    for goal in goals:
        lines.append(follow_line(kinematics, start, goal, checker))
        if lines[-1].fraction == 1 or lines[-1].blocked_at is not None:
            break
    return max(lines, key=lambda line: line.fraction)
