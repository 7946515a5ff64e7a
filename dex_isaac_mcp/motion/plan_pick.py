"""The planner's side of `sim_pick`: finds a grasp that the arm can reach and that holds in a rehearsal."""

from collections.abc import Iterator
from itertools import islice, product, takewhile
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.chains import chain_to
from dex_isaac_mcp.models.transforms import Array, rotation_vector
from dex_isaac_mcp.motion.closings import HandModel, Preshape
from dex_isaac_mcp.motion.grasps import Grasp, propose_grasps
from dex_isaac_mcp.motion.rehearsal import Rehearsal
from dex_isaac_mcp.motion.requests import Failure, PickPlan, PickRequest
from dex_isaac_mcp.planning.collisions import Blockers, CollisionChecker
from dex_isaac_mcp.planning.goal import Goal
from dex_isaac_mcp.planning.ik import attempts, kinematics_of, solutions, solve_ik
from dex_isaac_mcp.planning.paths import shift_straight
from dex_isaac_mcp.planning.planner import plan_trajectory, time_trajectory
from dex_isaac_mcp.planning.scene import PlanningScene
from dex_isaac_mcp.planning.trajectory import Pace, Trajectory
from dex_isaac_mcp.planning.wording import length_text
from dex_isaac_mcp.scene.progress import Progress

CLOSE_CLEARANCE = 0.002  # Between the hand and all else, in m, where it moves straight and slowly.
CAREFUL = Pace(slowness=1.5)

_ROOMS = ((0.012, 0.0), (0.004, 0.6))  # How far the fingers open beyond the prop, in m, and what that adds to the cost.
_GRIP_COST = 0.12
_TURN_COST = 0.05  # For each rad between the hand's present orientation and the grasp's.
_STANDOFF, _LEAST_STANDOFF = 0.06, 0.02  # From the prop to the fingertips, where the straight approach begins, in m.
_FEW_JOINTS_ROT_TOLERANCE = 0.3  # An arm of fewer than six joints may miss the orientation of a grasp by this many rad.
_MOST_CONFIGURATIONS = 3
_LEAST_BITE = 0.25  # The fingertips must get this part of the way from the prop's near side to its middle.
_LEAST_LIFT = 0.015
_OPENING_STAGES = 6
_RESTARTS = 6
_MOST_GRASPS = 400
_MOST_REHEARSALS = 30
_MOST_FAILED_SEARCHES = 2
_GOOD_SLIP = 0.003  # m
_SLIP_PER_REHEARSAL = 0.0007  # With each one, the search is content with this much more.


class _Candidate(NamedTuple):
    """A grasp that the arm can make. `scene` has the open hand around the prop."""

    preshape: Preshape
    scene: PlanningScene
    approach: Trajectory
    lift: Trajectory


def plan_pick(request: PickRequest, progress: Progress) -> PickPlan | Failure:
    """Answer a `PickRequest`."""
    search = _GraspSearch(request, progress)
    failed_searches = 0
    for (preshape, _, approach, lift), has_held in search.best_first():
        opens_first = search.has_room_to_open(preshape)
        start = search.with_fingers(request.scene, preshape.open_positions) if opens_first else request.scene
        goal = approach.configurations[0]
        if not opens_first and not CollisionChecker(start, request.group).is_free(goal):
            continue
        if reach := plan_trajectory(start, request.group, [goal], Pace(), progress).trajectory:
            motions = reach, approach, lift
            height = search.height_of(lift)
            return PickPlan(
                preshape.opened, preshape.closed, *motions, opens_first, height, search.neighbours, has_held
            )
        failed_searches += 1
        if failed_searches == _MOST_FAILED_SEARCHES:
            break
    if failed_searches:
        return Failure("grasp", f"{request.prop} could be grasped, but no path to it was found. Clear the way.")
    return Failure("grasp", search.explain())


class _GraspSearch:
    """Goes through the grasps of one prop by one hand, and remembers why each was of no use."""

    def __init__(self, request: PickRequest, progress: Progress) -> None:
        self._request, self._progress = request, progress
        scene, palm = request.scene, request.palm
        self._hand = HandModel(scene, palm, request.poses, request.pose, progress)
        self._kinematics = kinematics_of(scene, request.group, palm)
        self._present = request.group.configuration(scene.positions)
        shoulder = scene.link_pose(chain_to(scene.setup.model, palm)[0].child)[:3, 3]
        self._grasps = propose_grasps(scene.prop(request.prop).link, scene.prop_pose(request.prop), shoulder)
        self._blockers = Blockers()
        held = CollisionChecker(scene.carrying(request.prop, palm), request.group, CLOSE_CLEARANCE)
        self.neighbours = held.neighbours(self._present, request.prop)
        self._first_goal: Goal | None = None

    def best_first(self) -> Iterator[tuple[_Candidate, bool]]:
        """Each candidate, and whether it held in a rehearsal. A good one comes at once, and the others at the end."""
        request = self._request
        rehearsal = Rehearsal(request.scene, request.prop, request.palm, self.neighbours, self._progress)
        waiting: list[tuple[float, _Candidate]] = []
        for rehearsed, candidate in enumerate(islice(self._candidates(), _MOST_REHEARSALS)):
            preshape = candidate.preshape
            slip = rehearsal.slip(candidate.scene, preshape.opened, preshape.closed, candidate.approach, candidate.lift)
            waiting = sorted([*waiting, (slip, candidate)], key=lambda pair: pair[0])
            if waiting[0][0] < _GOOD_SLIP + _SLIP_PER_REHEARSAL * rehearsed:
                yield waiting.pop(0)[1], True
        yield from ((candidate, slip < np.inf) for slip, candidate in waiting)

    def explain(self) -> str:
        """Say why there was no candidate."""
        prop, hand = self._request.prop, self._hand
        if blocker := self._blockers.commonest():
            return f"Every grasp of {prop} within reach is blocked. Most often, {blocker}."
        if self._first_goal is None:
            narrowest = min(grasp.width for grasp in self._grasps)
            ranges = [hand.closing(grip, narrowest).gaps for grip in range(hand.grip_count)]
            gaps = max(ranges, key=lambda each: float(np.ptp(each)))
            if np.ptp(gaps) < CLOSE_CLEARANCE:
                return (
                    "The fingers do not come nearer to each other as the hand closes. Check them with sim_range_test."
                )
            return (
                f"{prop} does not fit the hand. It is {length_text(narrowest)} wide where it is narrowest and can be "
                f"approached, and the fingers go from {length_text(gaps.max())} apart to {length_text(gaps.min())}."
            )
        goal = self._first_goal._replace(rotation=None)
        reason = solve_ik(self._kinematics, None, goal, self._present, self._progress).reason
        return f"The hand cannot get to {prop}. {reason or 'It reaches there, but in no orientation that grasps it.'}"

    def has_room_to_open(self, preshape: Preshape) -> bool:
        """Whether the fingers can go to a preshape where the hand is now."""
        scene, group = self._request.scene, self._request.group
        stages = np.linspace(scene.positions[self._hand.joints], preshape.open_positions, _OPENING_STAGES)[1:]
        return all(CollisionChecker(self.with_fingers(scene, stage), group).is_free(self._present) for stage in stages)

    def height_of(self, lift: Trajectory) -> float:
        """How far a trajectory raises the palm, in m."""
        first, last = (self._kinematics.poses(lift.configurations[row])[0] for row in (0, -1))
        return float(last[2, 3] - first[2, 3])

    def with_fingers(self, scene: PlanningScene, positions: Array) -> PlanningScene:
        """A scene with the finger joints at these positions."""
        changed = scene.positions.copy()
        changed[self._hand.joints] = positions
        return scene.at(changed)

    def _candidates(self) -> Iterator[_Candidate]:
        request, hand = self._request, self._hand
        palm_rotation = request.scene.link_pose(request.palm)[:3, :3]
        options = []
        for grasp, grip, (room, room_cost) in product(self._grasps, range(hand.grip_count), _ROOMS):
            options.append((grasp.cost + _GRIP_COST * grip + room_cost, grasp, grip, room))
        options.sort(key=lambda option: option[0])
        fitting = []
        for cost, grasp, grip, room in options:
            if preshape := hand.preshape(grip, grasp.width, room):
                turn = rotation_vector(grasp.pose[:3, :3] @ (palm_rotation @ preshape.frame[:3, :3]).T)
                fitting.append((cost + _TURN_COST * float(np.linalg.norm(turn)), grasp, preshape))
            if len(fitting) == _MOST_GRASPS:
                break
        fitting.sort(key=lambda option: option[0])
        for _, grasp, preshape in fitting:
            goal = Goal(request.palm, preshape.frame, grasp.pose[:3, 3], grasp.pose[:3, :3])
            opened = self.with_fingers(request.scene, preshape.open_positions)
            if self._first_goal is None:
                self._first_goal = goal
                tries = attempts(
                    self._kinematics, goal._replace(rotation=None), self._present, _RESTARTS, self._progress
                )
                if all(each.position_error > hand.hand.finger_length for each in tries):
                    return  # It is so far out of reach that no other grasp can be within it.
            rot_tolerance = _FEW_JOINTS_ROT_TOLERANCE if len(self._present) < 6 else 0.0
            found = solutions(self._kinematics, goal, self._present, _RESTARTS, self._progress, rot_tolerance)
            for configuration in found[:_MOST_CONFIGURATIONS]:
                if (path := self._approach(configuration, goal, grasp, preshape)) is None:
                    continue
                around = opened.at(request.group.placed(opened.positions, path[-1]))
                if lift := self._lift(around, preshape, goal):
                    yield _Candidate(preshape, around, time_trajectory(opened, request.group, path, CAREFUL), lift)
                    break

    def _approach(self, at_grasp: Array, goal: Goal, grasp: Grasp, preshape: Preshape) -> Array | None:
        """The straight path on which the open hand comes in, as near to the grasp as it can. None if blocked."""
        request, kinematics = self._request, self._kinematics
        opened = self.with_fingers(request.scene, preshape.open_positions)
        # Some fingers reach further out as they close.
        touching = self.with_fingers(request.scene, preshape.touching_positions).without(request.prop)
        checkers = [
            CollisionChecker(opened, request.group, CLOSE_CLEARANCE),
            CollisionChecker(touching, request.group, CLOSE_CLEARANCE / 2),
        ]
        backwards = -(kinematics.poses(at_grasp)[0] @ goal.tool)[:3, 2]

        def is_free(configuration: Array) -> bool:
            blocked = next((checker for checker in checkers if not checker.is_free(configuration)), None)
            if blocked:
                self._blockers.note(blocked, configuration)
            return blocked is None

        shallowest = (1 - _LEAST_BITE) * grasp.depth
        inner = shift_straight(kinematics, at_grasp, goal, shallowest * backwards).path
        if not is_free(inner[-1]):
            return None
        distance = grasp.depth - shallowest + _STANDOFF
        outer = shift_straight(kinematics, inner[-1], goal, distance * backwards, checkers[0])
        if (1 - outer.fraction) * distance > _STANDOFF - _LEAST_STANDOFF:
            self._blockers.note(checkers[0], outer.blocked_at)
            return None
        return np.array([*outer.path[::-1], *takewhile(is_free, inner[-2::-1])])

    def _lift(self, around: PlanningScene, preshape: Preshape, goal: Goal) -> Trajectory | None:
        request, group = self._request, self._request.group
        holding = self.with_fingers(around, preshape.touching_positions).carrying(request.prop, request.palm)
        start = group.configuration(holding.positions)
        checker = CollisionChecker(holding, group, CLOSE_CLEARANCE, [start], may_slide=True)
        line = shift_straight(self._kinematics, start, goal, np.array([0, 0, request.lift]), checker)
        if line.fraction * request.lift >= _LEAST_LIFT:
            return time_trajectory(holding, group, line.path, CAREFUL)
        self._blockers.note(checker, line.blocked_at)
        return None
