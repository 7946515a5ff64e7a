"""The planner's side of `sim_place`: finds a spot for the prop, and a way to lower it there and to back away."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.transforms import Array, apply, axis_angle_matrix, normalized, transform
from dex_isaac_mcp.motion.closings import HandModel
from dex_isaac_mcp.motion.plan_pick import CAREFUL, CLOSE_CLEARANCE
from dex_isaac_mcp.motion.requests import Failure, PlacePlan, PlaceRequest
from dex_isaac_mcp.motion.spots import Spot, find_spots
from dex_isaac_mcp.planning.collisions import Blockers, CollisionChecker
from dex_isaac_mcp.planning.goal import Goal
from dex_isaac_mcp.planning.ik import is_solution, kinematics_of, solutions, solve_ik
from dex_isaac_mcp.planning.paths import shift_straight
from dex_isaac_mcp.planning.planner import plan_trajectory, time_trajectory
from dex_isaac_mcp.planning.trajectory import Pace
from dex_isaac_mcp.scene.progress import Progress

_UP = np.array([0.0, 0, 1])
_HEIGHTS = (0.08, 0.03, 0.16, 0.26)  # Above the spot, where the straight way down begins, in m.
_RETREAT = 0.08
_LET_GO_GAP = 0.001  # The prop is let go this far above its support, in m.
_GENTLE_DROP = 0.006
_MOST_DROP = 0.03  # Into a bin, it may also be dropped from this far above the rim.
_MOST_LEAN, _MOST_LEAN_IN_A_BIN = 0.15, 1.6  # If the arm cannot keep the prop upright, it may lean by this many rad.
_MOST_SWAY = 0.5  # rad
_SAME_WAY_UP = 0.99
_YAWS = np.radians([0, 180, 30, -30, 60, -60, 90, -90, 135, -135])
_RESTARTS = 8
_MOST_CONFIGURATIONS = 4
_MOST_SPOTS = 9
_MOST_FAILED_SEARCHES = 2
_CARRYING = Pace(slowness=1.3)


def plan_place(request: PlaceRequest, progress: Progress) -> PlacePlan | Failure:
    """Answer a `PlaceRequest`."""
    present = request.scene.prop_pose(request.prop)[:3, :3]
    answer = _plan_with(request, progress)
    if isinstance(answer, Failure) and request.rotation[2] @ present[2] < _SAME_WAY_UP:  # It has turned in the fingers.
        as_it_is = _plan_with(replace(request, rotation=present), progress)
        return answer if isinstance(as_it_is, Failure) else as_it_is
    return answer


def _plan_with(request: PlaceRequest, progress: Progress) -> PlacePlan | Failure:
    spots = find_spots(request)
    return spots if isinstance(spots, Failure) else _PlaceSearch(request, progress).plan(spots[:_MOST_SPOTS])


class _Way(NamedTuple):
    """A straight path down to a spot, which ends `drop` metres above it.

    Attributes:
        is_near: Whether the arm gets there without turning itself over, which could throw the prop.
    """

    spot: Spot
    path: Array
    drop: float
    is_near: bool

    @property
    def is_good(self) -> bool:
        return self.is_near and self.drop <= _GENTLE_DROP


class _PlaceSearch:
    """Tries ways down to the spots, and remembers what was in the way."""

    def __init__(self, request: PlaceRequest, progress: Progress) -> None:
        self._request, self._progress = request, progress
        scene, group = request.scene, request.group
        self._palm, in_palm = scene.carried[request.prop]
        self._tool = in_palm @ transform(rotation=request.rotation.T)  # Its axes are the world's once the prop stands.
        self._kinematics = kinematics_of(scene, group, self._palm)
        self._present = group.configuration(scene.positions)
        hand = HandModel(scene, self._palm, request.poses, None, progress)
        self._opened = dict(request.opened or hand.opened)
        positions = scene.positions.copy()
        positions[hand.joints] = hand.positions_at(self._opened)
        self._released = scene.at(positions).without(request.prop)
        self._outwards = normalized(in_palm[:3, 3] - hand.knuckles().mean(axis=0))
        self._holding_checker = CollisionChecker(scene, group, CLOSE_CLEARANCE)
        self._hand_checkers = [
            CollisionChecker(each, group, CLOSE_CLEARANCE) for each in (scene.without(request.prop), self._released)
        ]
        self._touch_checker = CollisionChecker(scene, group)
        self._blockers = Blockers()

    def plan(self, spots: list[Spot]) -> PlacePlan | Failure:
        request, scene, group = self._request, self._request.scene, self._request.group
        ways: list[_Way] = []
        for spot in spots:
            ways += self._ways_down(spot)
            if any(way.is_good for way in ways):
                break
        ways.sort(key=lambda way: (not way.is_near, not way.is_good, way.drop // 0.01))
        for spot, path, drop, _ in ways[:_MOST_FAILED_SEARCHES]:
            if carry := plan_trajectory(scene, group, [path[0]], _CARRYING, self._progress).trajectory:
                lower = time_trajectory(scene, group, path, CAREFUL)
                retreat = time_trajectory(self._released, group, self._way_back(path), CAREFUL)
                return PlacePlan(carry, lower, self._opened, retreat, spot.support, float(spot.position[2]), drop)
        if ways:
            return Failure("spot", f"There is room for {request.prop}, but no path there was found. Clear the way.")
        if blocker := self._blockers.commonest():
            return Failure("spot", f"Every way down is blocked. Most often, {blocker}.")
        goal = Goal(self._palm, self._tool, spots[0].position, direction=_UP)
        solution = solve_ik(self._kinematics, None, goal, self._present, self._progress)
        reason = (
            solution.reason if solution.cause in ("out_of_reach", "limit") else "It cannot keep the prop upright there."
        )
        return Failure("spot", f"The arm cannot bring {request.prop} there. {reason}")

    def _ways_down(self, spot: Spot) -> list[_Way]:
        """The ways down to a spot. The search ends at a good one."""
        goal = Goal(self._palm, self._tool, spot.position + _LET_GO_GAP * _UP, direction=_UP)
        ways = []
        for height in _HEIGHTS:
            for start in self._configurations(goal.shifted(height * _UP), spot):
                if not self._holding_checker.is_free(start):
                    self._blockers.note(self._holding_checker, start)
                    continue
                path = shift_straight(self._kinematics, start, goal, -height * _UP, self._touch_checker).path
                for checker in self._hand_checkers:
                    if (end := checker.first_collision(path)) is not None:
                        self._blockers.note(checker, path[end])
                        path = path[:end]
                if not len(path):
                    continue
                drop = float(apply(self._kinematics.poses(path[-1])[0], self._tool[:3, 3])[2] - spot.position[2])
                if drop <= _MOST_DROP + spot.walls:
                    ways.append(_Way(spot, path, drop, self._stays_upright(start)))
                    if ways[-1].is_good:
                        return ways
        return ways

    def _configurations(self, goal: Goal, spot: Spot) -> Iterator[Array]:
        """Configurations that meet a goal: with the spot's own turn about the vertical, then with other turns."""
        kinematics = self._kinematics
        rot_tolerance = _MOST_LEAN_IN_A_BIN if spot.walls > _GENTLE_DROP else _MOST_LEAN
        found = solutions(kinematics, goal, self._present, _RESTARTS, self._progress, rot_tolerance)[
            :_MOST_CONFIGURATIONS
        ]
        for yaw in _YAWS if found else ():
            rotation = axis_angle_matrix(_UP, yaw) @ spot.rotation @ self._request.rotation.T
            if is_solution(attempt := kinematics.descend([goal._replace(rotation=rotation, direction=None)], found[0])):
                yield attempt.configuration
        yield from found

    def _stays_upright(self, end: Array) -> bool:
        """Whether the prop tilts little more on the direct way to a configuration than it does at either end."""
        poses = (self._kinematics.poses(each)[0] @ self._tool for each in np.linspace(self._present, end, 9))
        tilts = np.arccos([np.clip(pose[2, 2], -1, 1) for pose in poses])
        return bool(tilts.max() < max(tilts[0], tilts[-1]) + _MOST_SWAY)

    def _way_back(self, down: Array) -> Array:
        """Pull the hand back the way that it points, or else go up the way that it came."""
        kinematics, goal = self._kinematics, Goal(self._palm, self._tool, np.zeros(3), direction=_UP)
        backwards = -kinematics.poses(down[-1])[0][:3, :3] @ self._outwards
        line = shift_straight(kinematics, down[-1], goal, _RETREAT * backwards, self._hand_checkers[1])
        return line.path if line.fraction > 0.7 else down[::-1]
