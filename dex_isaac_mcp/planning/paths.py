"""Finds paths for a joint group. A path is an array with a configuration in each row, joined by straight segments."""

import time
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dex_isaac_mcp.errors import DependencyMissingError
from dex_isaac_mcp.models.transforms import Array, axis_angle_matrix, rotation_between, rotation_vector
from dex_isaac_mcp.planning.collisions import CollisionChecker
from dex_isaac_mcp.planning.goal import Goal
from dex_isaac_mcp.planning.group import JointGroup
from dex_isaac_mcp.planning.ik import is_solution
from dex_isaac_mcp.planning.kinematics import Kinematics
from dex_isaac_mcp.scene.progress import Progress

_TREE_STEP = 0.7  # rad. How far RRT-Connect grows a tree at once.
_SHORTCUTS = 40
_CORNER_POINTS = 9
_CORNER_SIZES = (0.5, 0.25, 0.1, 0.03)  # As fractions of the two segments that meet there.
_LINE_METRES, _LINE_RADIANS = 0.004, 0.03  # The steps of a straight line.
_JUMP = 0.35  # rad. A joint that moves further in one step of a line is passing a singularity.


class Search(NamedTuple):
    """The settings of one search.

    Attributes:
        step: The distance between the configurations that are checked along a segment, in rad.
        checks: How many configurations to check before giving up. A time limit would make the result depend on luck.
    """

    step: float
    checks: int
    seed: int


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
    """Find a free path to any of the goals: straight to the first if that is free, and otherwise with RRT-Connect."""
    began = time.perf_counter()
    if is_free_between(checker, start, goals[0], search.step):
        return Found(np.array([start, goals[0]]), time.perf_counter() - began)
    try:
        from ompl import base, geometric, util
    except ImportError:
        raise DependencyMissingError.of("planning around an obstacle", "motion") from None
    util.setLogLevel(util.LOG_NONE)
    util.RNG.setSeed(search.seed + 1)
    count = len(start)
    checks = 0

    def is_free(state: Any) -> bool:
        nonlocal checks
        checks += 1
        return checker.is_free(state[0:count])

    def is_over() -> bool:
        progress.add(0)
        return checks > search.checks

    def state_at(configuration: Array) -> Any:
        state = information.allocState()
        state[0:count] = configuration.tolist()
        return state

    space = base.RealVectorStateSpace()
    for lower, upper in zip(*group.bounds_around(start, *goals), strict=True):
        space.addDimension(lower, max(upper, lower + 1e-9))
    information = base.SpaceInformation(space)
    information.setStateValidityChecker(is_free)
    information.setStateValidityCheckingResolution(min(search.step / space.getMaximumExtent(), 0.02))
    information.setup()
    goal_states = base.GoalStates(information)
    for goal in goals:
        goal_states.addState(state_at(goal))
    problem = base.ProblemDefinition(information)
    problem.addStartState(state_at(start))
    problem.setGoal(goal_states)
    planner = geometric.RRTConnect(information)
    planner.setRange(_TREE_STEP)
    planner.setProblemDefinition(problem)
    planner.setup()
    planner.solve(base.PlannerTerminationCondition(is_over))
    seconds = time.perf_counter() - began
    if not problem.hasExactSolution():
        return Found(None, seconds)
    path = problem.getSolutionPath()
    simplifier = geometric.PathSimplifier(information)
    simplifier.reduceVertices(path, 0, 0, 1.0)
    simplifier.partialShortcutPath(path, _SHORTCUTS, _SHORTCUTS, 1.0)
    simplifier.reduceVertices(path, 0, 0, 1.0)
    return Found(np.array([path.getState(index)[0:count] for index in range(path.getStateCount())]), seconds)


def is_free_between(checker: CollisionChecker, first: Array, second: Array, step: float) -> bool:
    """Whether a segment is free. It is checked coarsely first, where a collision shows sooner."""
    points = subdivide(np.array([first, second]), step)
    order = sorted(range(1, len(points)), key=lambda index: -(index & -index))
    return checker.first_collision(points[order]) is None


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
