"""The planner's side of `sim_ik` and `sim_move_to`."""

import numpy as np

from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.motion.requests import Failure, IkAnswer, IkRequest, MoveRequest
from dex_isaac_mcp.planning.collisions import CollisionChecker
from dex_isaac_mcp.planning.ik import kinematics_of, solutions, solve_ik
from dex_isaac_mcp.planning.paths import follow_line, subdivide
from dex_isaac_mcp.planning.planner import plan_trajectory, time_trajectory
from dex_isaac_mcp.planning.trajectory import Trajectory
from dex_isaac_mcp.scene.progress import Progress

NO_PATH = "Both ends are free, but no path between them was found. Move an obstacle, or go by way of a nearer goal."

_CHECK_STEP = 0.01  # rad
_CAUTION = 3.0  # A move that is going to touch something takes this many times as long.
_GOAL_CLEARANCE = 0.01  # Where the arm has a choice, it ends this far from everything, in m.
_MOST_DETOUR = 1.0  # But it goes no more than this many rad further for that.
_RESTARTS_FOR_CHOICE = 16
_FADE_SECONDS = 0.3
_AT_LIMIT = 0.02


def find_ik(request: IkRequest, progress: Progress) -> IkAnswer:
    """Answer an `IkRequest`."""
    scene, group, goal = request.scene, request.group, request.goal
    present = group.configuration(scene.positions)
    checker = CollisionChecker.for_goals(scene, group)
    attempt, cause, reason = solve_ik(kinematics_of(scene, group, goal.link), checker, goal, present, progress)
    errors = attempt.position_error, attempt.rotation_error
    return IkAnswer(attempt.configuration, errors, Failure(cause, reason) if cause else None)


def plan_move(request: MoveRequest, progress: Progress) -> Trajectory | Failure:
    """Answer a `MoveRequest`."""
    found = {"plan": _around_obstacles, "line": _straight, "joint": _in_joint_space}[request.path](request, progress)
    return (
        found
        if isinstance(found, Failure)
        else found.ending_on_the_goal(round(_FADE_SECONDS / request.scene.setup.dt) + 1)
    )


def _around_obstacles(request: MoveRequest, progress: Progress) -> Trajectory | Failure:
    scene, group = request.scene, request.group
    if request.configuration is None:
        goals = _goal_configurations(request, progress)
        if isinstance(goals, Failure):
            return goals
    else:
        goals = [request.configuration]
        checker = CollisionChecker.for_goals(scene, group)
        if not checker.is_free(goals[0]):
            return Failure("collision", f"At those positions, {checker.worst_collision(goals[0])}.")
    return plan_trajectory(scene, group, goals, request.pace, progress).trajectory or Failure("no_path", NO_PATH)


def _goal_configurations(request: MoveRequest, progress: Progress) -> list[Array] | Failure:
    """Some free configurations that meet the goal, the nearest first."""
    scene, group, goal = request.scene, request.group, request.goal
    present = group.configuration(scene.positions)
    kinematics = kinematics_of(scene, group, goal.link)
    found = solutions(kinematics, goal, present, _RESTARTS_FOR_CHOICE, progress)
    if free := list(filter(CollisionChecker.for_goals(scene, group).is_free, found)):
        roomy = filter(CollisionChecker.for_goals(scene, group, _GOAL_CLEARANCE).is_free, free)
        furthest = np.linalg.norm(free[0] - present) + _MOST_DETOUR
        return [each for each in roomy if np.linalg.norm(each - present) < furthest] or free
    answer = find_ik(IkRequest(scene, group, goal), progress)
    return answer.failure or [answer.configuration]


def _in_joint_space(request: MoveRequest, progress: Progress) -> Trajectory | Failure:
    scene, group, goal = request.scene, request.group, request.goal
    present = group.configuration(scene.positions)
    goals = _goal_configurations(request, progress) if request.configuration is None else [request.configuration]
    if isinstance(goals, Failure) and goals.kind == "collision":  # Such a move may be meant to end in a contact.
        goals = [solve_ik(kinematics_of(scene, group, goal.link), None, goal, present, progress).attempt.configuration]
    return goals if isinstance(goals, Failure) else _guarded(request, np.array([present, goals[0]]))


def _straight(request: MoveRequest, progress: Progress) -> Trajectory | Failure:
    scene, group, goal = request.scene, request.group, request.goal
    present = group.configuration(scene.positions)
    kinematics = kinematics_of(scene, group, goal.link)
    wanted = goal
    if not goal.is_oriented and len(group.names) >= 6:
        wanted = goal._replace(rotation=(kinematics.poses(present)[0] @ goal.tool)[:3, :3])
    line = follow_line(kinematics, present, wanted)
    if line.fraction == 1:
        return _guarded(request, line.path)
    _, cause, reason = solve_ik(kinematics, None, wanted, present, progress)
    if cause:
        kept = " A line keeps the link's present orientation, unless you give one." if wanted is not goal else ""
        return Failure(cause, reason + (kept if cause != "out_of_reach" else ""))
    room = np.minimum(line.path[-1] - group.lower, group.upper - line.path[-1])
    where = f"The goal can be reached, but not in a straight line: after {line.fraction:.0%} of it,"
    if room.min() < _AT_LIMIT:
        return Failure("limit", f"{where} {group.names[int(room.argmin())]} is at its limit. Use path=plan.")
    return Failure("singularity", f"{where} the arm is at a singularity or at the edge of its reach. Use path=plan.")


def _guarded(request: MoveRequest, path: Array) -> Trajectory:
    """Time a path that avoids nothing. If it will touch something, and no time is given, it goes slowly."""
    checker = CollisionChecker(request.scene, request.group, 0.0, [path[0]])
    pace = request.pace
    if not pace.seconds and checker.first_collision(subdivide(path, _CHECK_STEP)) is not None:
        pace = pace._replace(slowness=_CAUTION)
    return time_trajectory(request.scene, request.group, path, pace)
