"""The planner's side of `sim_pick`: finds a grasp that the arm can reach and that holds in a rehearsal."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice, product, takewhile
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.chains import chain_to
from dex_isaac_mcp.models.transforms import Array, rotation_vector
from dex_isaac_mcp.motion.closings import HandModel, Preshape
from dex_isaac_mcp.motion.grasps import Grasp, propose_grasps
from dex_isaac_mcp.motion.rehearsal import Rehearsal
from dex_isaac_mcp.motion.requests import Failure, PickPlan, PickQuestion
from dex_isaac_mcp.planning.collisions import CollisionChecker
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
_WAY_COST = 0.12
_TURN_COST = 0.05  # For each rad between the hand's present orientation and the grasp's.
_STANDOFF, _LEAST_STANDOFF = 0.06, 0.02  # From the prop to the fingertips, where the straight approach begins, in m.
_MOST_ASKEW = 0.3  # An arm of fewer than six joints may miss the orientation of a grasp by this many rad.
_MOST_CONFIGURATIONS = 3
_LEAST_BITE = 0.25  # The fingertips must get this part of the way from the prop's near side to its middle.
_LEAST_LIFT = 0.015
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


def plan_pick(question: PickQuestion, progress: Progress) -> PickPlan | Failure:
    """Answer a `PickQuestion`."""
    search = _GraspSearch(question, progress)
    failed_searches = 0
    for (preshape, _, approach, lift), has_held in search.best_first():
        start = search.with_fingers(question.scene, preshape.open_positions)
        reach = plan_trajectory(start, question.group, [approach.configurations[0]], Pace(), progress).trajectory
        if reach:
            return PickPlan(preshape.opened, preshape.closed, reach, approach, lift, has_held)
        failed_searches += 1
        if failed_searches == _MOST_FAILED_SEARCHES:
            break
    if failed_searches:
        return Failure("grasp", f"{question.prop} could be grasped, but no path to it was found. Clear the way.")
    return Failure("grasp", search.explain())


class _GraspSearch:
    """Goes through the grasps of one prop by one hand, and remembers why each was of no use."""

    def __init__(self, question: PickQuestion, progress: Progress) -> None:
        self._question, self._progress = question, progress
        scene, palm = question.scene, question.palm
        self._hand = HandModel(scene, palm, question.poses, question.pose, progress)
        self._kinematics = kinematics_of(scene, question.group, palm)
        self._present = question.group.configuration(scene.positions)
        shoulder = scene.link_pose(chain_to(scene.setup.model, palm)[0].child)[:3, 3]
        self._grasps = propose_grasps(scene.prop(question.prop).link, scene.prop_pose(question.prop), shoulder)
        self._obstacles: Counter[str] = Counter()
        self._first_goal: Goal | None = None

    def best_first(self) -> Iterator[tuple[_Candidate, bool]]:
        """Each candidate, and whether it held in a rehearsal. A good one comes at once, and the others at the end."""
        question = self._question
        rehearsal = Rehearsal(question.scene, question.prop, question.palm, self._progress)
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
        prop, hand = self._question.prop, self._hand
        if self._obstacles:
            return f"Every grasp of {prop} within reach is blocked. Most often, {self._obstacles.most_common(1)[0][0]}."
        if self._first_goal is None:
            narrowest = min(grasp.width for grasp in self._grasps)
            gaps = np.concatenate([hand.closing(way, narrowest).gaps for way in range(hand.way_count)])
            return (
                f"{prop} does not fit the hand. It is {length_text(narrowest)} wide where it is narrowest and can be "
                f"approached, and the fingers go from {length_text(gaps.max())} apart to {length_text(gaps.min())}."
            )
        goal = self._first_goal._replace(rotation=None)
        reason = solve_ik(self._kinematics, None, goal, self._present, self._progress).reason
        return f"The hand cannot get to {prop}. {reason or 'It reaches there, but in no orientation that grasps it.'}"

    def with_fingers(self, scene: PlanningScene, positions: Array) -> PlanningScene:
        """A scene with the finger joints at these positions."""
        changed = scene.positions.copy()
        changed[self._hand.joints] = positions
        return scene.at(changed)

    def _candidates(self) -> Iterator[_Candidate]:
        question, hand = self._question, self._hand
        palm_rotation = question.scene.link_pose(question.palm)[:3, :3]
        options = []
        for grasp, way, (room, room_cost) in product(self._grasps, range(hand.way_count), _ROOMS):
            options.append((grasp.cost + _WAY_COST * way + room_cost, grasp, way, room))
        options.sort(key=lambda option: option[0])
        fitting = []
        for cost, grasp, way, room in options:
            if preshape := hand.preshape(way, grasp.width, room):
                turn = rotation_vector(grasp.pose[:3, :3] @ (palm_rotation @ preshape.frame[:3, :3]).T)
                fitting.append((cost + _TURN_COST * float(np.linalg.norm(turn)), grasp, preshape))
            if len(fitting) == _MOST_GRASPS:
                break
        fitting.sort(key=lambda option: option[0])
        for _, grasp, preshape in fitting:
            goal = Goal(question.palm, preshape.frame, grasp.pose[:3, 3], grasp.pose[:3, :3])
            opened = self.with_fingers(question.scene, preshape.open_positions)
            if self._first_goal is None:
                self._first_goal = goal
                tries = attempts(
                    self._kinematics, goal._replace(rotation=None), self._present, _RESTARTS, self._progress
                )
                if all(each.position_error > hand.hand.finger_length for each in tries):
                    return  # It is so far out of reach that no other grasp can be within it.
            askew = _MOST_ASKEW if len(self._present) < 6 else 0.0
            found = solutions(self._kinematics, goal, self._present, _RESTARTS, self._progress, askew)
            for configuration in found[:_MOST_CONFIGURATIONS]:
                if (path := self._approach(configuration, goal, grasp, preshape)) is None:
                    continue
                around = opened.at(question.group.placed(opened.positions, path[-1]))
                if lift := self._lift(around, preshape, goal):
                    yield _Candidate(preshape, around, time_trajectory(opened, question.group, path, CAREFUL), lift)
                    break

    def _approach(self, at_grasp: Array, goal: Goal, grasp: Grasp, preshape: Preshape) -> Array | None:
        """The straight path on which the open hand comes in, as near to the grasp as it can. None if blocked."""
        question, kinematics = self._question, self._kinematics
        opened = self.with_fingers(question.scene, preshape.open_positions)
        # Some fingers reach further out as they close.
        touching = self.with_fingers(question.scene, preshape.touching_positions).without(question.prop)
        checkers = [
            CollisionChecker(opened, question.group, CLOSE_CLEARANCE),
            CollisionChecker(touching, question.group, CLOSE_CLEARANCE / 2),
        ]
        backwards = -(kinematics.poses(at_grasp)[0] @ goal.tool)[:3, 2]

        def is_free(configuration: Array) -> bool:
            blocked = next((checker for checker in checkers if not checker.is_free(configuration)), None)
            if blocked:
                self._note_obstacle(blocked, configuration)
            return blocked is None

        shallowest = (1 - _LEAST_BITE) * grasp.depth
        inner = shift_straight(kinematics, at_grasp, goal, shallowest * backwards).path
        if not is_free(inner[-1]):
            return None
        distance = grasp.depth - shallowest + _STANDOFF
        outer = shift_straight(kinematics, inner[-1], goal, distance * backwards, checkers[0])
        if (1 - outer.fraction) * distance > _STANDOFF - _LEAST_STANDOFF:
            if outer.blocked_at is not None:
                self._note_obstacle(checkers[0], outer.blocked_at)
            return None
        return np.array([*outer.path[::-1], *takewhile(is_free, inner[-2::-1])])

    def _lift(self, around: PlanningScene, preshape: Preshape, goal: Goal) -> Trajectory | None:
        question, group = self._question, self._question.group
        holding = self.with_fingers(around, preshape.touching_positions).carrying(question.prop, question.palm)
        start = group.configuration(holding.positions)
        checker = CollisionChecker(holding, group, CLOSE_CLEARANCE, [start])
        line = shift_straight(self._kinematics, start, goal, np.array([0, 0, question.lift]), checker)
        if line.fraction * question.lift >= _LEAST_LIFT:
            return time_trajectory(holding, group, line.path, CAREFUL)
        if line.blocked_at is not None:
            self._note_obstacle(checker, line.blocked_at)
        return None

    def _note_obstacle(self, checker: CollisionChecker, configuration: Array) -> None:
        first, second, _ = checker.worst_collision(configuration)
        self._obstacles[f"{first} would hit {second}"] += 1
