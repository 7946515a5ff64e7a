"""The part of planning that OMPL does: RRT-Connect, and shortcuts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dex_isaac_mcp.errors import DependencyMissingError
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.planning.collisions import CollisionChecker
from dex_isaac_mcp.scene.progress import Progress

_TREE_STEP = 0.7  # rad. How far RRT-Connect grows a tree at once.
_SHORTCUTS = 40


class Search(NamedTuple):
    """The settings of one search.

    Attributes:
        step: The distance between the configurations that are checked along a segment, in rad.
        checks: How many configurations to check before giving up. A time limit would make the result depend on luck.
    """

    step: float
    checks: int
    seed: int


class OmplSpace:
    """A group's configurations within some bounds, and which of them are free."""

    def __init__(self, checker: CollisionChecker, lower: Array, upper: Array, seed: int) -> None:
        try:
            from ompl import base, geometric, util
        except ImportError:
            raise DependencyMissingError.of("planning around an obstacle", "motion") from None
        util.setLogLevel(util.LOG_NONE)
        util.RNG.setSeed(seed + 1)
        self._base, self._geometric = base, geometric
        self._joints = joints = slice(0, len(lower))
        self._checks = checks = [0]  # The check must not refer to `self`, or OMPL would keep both alive for ever.

        def is_free(state: Any) -> bool:
            checks[0] += 1
            return checker.is_free(state[joints])

        self._space = base.RealVectorStateSpace()
        for low, high in zip(lower, upper, strict=True):
            self._space.addDimension(low, max(high, low + 1e-9))
        self._information = base.SpaceInformation(self._space)
        self._information.setStateValidityChecker(is_free)

    def connect(
        self, starts: Sequence[Array], goals: Sequence[Array], search: Search, progress: Progress
    ) -> Array | None:
        """Find a path from any of the starts to any of the goals, or None."""
        base, information = self._base, self._information

        def is_over() -> bool:
            progress.add(0)
            return self._checks[0] > search.checks

        self._check_every(search.step)
        problem, goal_states = base.ProblemDefinition(information), base.GoalStates(information)
        for start in starts:
            problem.addStartState(self._state(start))
        for goal in goals:
            goal_states.addState(self._state(goal))
        problem.setGoal(goal_states)
        planner = self._geometric.RRTConnect(information)
        planner.setRange(_TREE_STEP)
        planner.setProblemDefinition(problem)
        planner.setup()
        planner.solve(base.PlannerTerminationCondition(is_over))
        return self._rows(problem.getSolutionPath()) if problem.hasExactSolution() else None

    def shorten(self, rows: Array, step: float) -> Array:
        """Take shortcuts that are free when they are checked every `step` rad."""
        self._check_every(step)
        path = self._geometric.PathGeometric(self._information, [self._state(row) for row in rows])
        simplifier = self._geometric.PathSimplifier(self._information)
        simplifier.reduceVertices(path, 0, 0, 1.0)
        simplifier.partialShortcutPath(path, _SHORTCUTS, _SHORTCUTS, 1.0)
        simplifier.reduceVertices(path, 0, 0, 1.0)
        return self._rows(path)

    def _check_every(self, step: float) -> None:
        self._information.setStateValidityCheckingResolution(min(step / self._space.getMaximumExtent(), 0.02))
        self._information.setup()

    def _state(self, configuration: Array) -> Any:
        state = self._information.allocState()
        state[self._joints] = configuration.tolist()
        return state

    def _rows(self, path: Any) -> Array:
        return np.array([path.getState(index)[self._joints] for index in range(path.getStateCount())])
