"""The handlers of the motion tools."""

from dataclasses import replace
from typing import TypeVar

from dex_isaac_mcp.motion.capture import planning_scene
from dex_isaac_mcp.motion.execution import Executor
from dex_isaac_mcp.motion.goals import joint_goal, link_goal, without_what_is_let_go
from dex_isaac_mcp.motion.move import blind_spots, run_move
from dex_isaac_mcp.motion.pick import PickMemory, run_pick
from dex_isaac_mcp.motion.place import run_place
from dex_isaac_mcp.motion.requests import IkRequest, MoveRequest, run_planner
from dex_isaac_mcp.motion.tools import (
    Executed,
    IkResult,
    MoveResult,
    MoveTo,
    Pick,
    PickResult,
    Place,
    PlaceResult,
    SolveIk,
)
from dex_isaac_mcp.planning.trajectory import Pace
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.stats import round_estimate
from dex_isaac_mcp.sim.workbench import Workbench

Result = TypeVar("Result", bound=Executed)


def solve_ik(command: SolveIk, bench: Workbench, progress: Progress) -> IkResult:
    """Handle `sim_ik`."""
    scene = planning_scene(bench.rig, progress)
    frame, group, goal, _ = link_goal(scene, command)
    configuration, (pos_error, rot_error), failure = run_planner(
        IkRequest(scene, group, goal), bench.settings, progress
    )
    return IkResult(
        solved=failure is None,
        link=frame,
        positions=dict(zip(group.names, configuration.round(9).clip(group.lower, group.upper).tolist(), strict=True)),
        pos_error=round_estimate(pos_error),
        rot_error=round_estimate(rot_error) if goal.is_oriented else None,
        cause=failure.kind if failure else None,
        reason=failure.reason if failure else None,
        warnings=blind_spots(scene, group) or None,
    )


def move_to(command: MoveTo, bench: Workbench, progress: Progress) -> MoveResult:
    """Handle `sim_move_to`."""
    rig = bench.rig
    scene = planning_scene(rig, progress)
    move = link_goal(scene, command) if command.positions is None else joint_goal(scene, command)
    scene = without_what_is_let_go(scene, move.group)
    acceleration = command.acceleration
    if isinstance(acceleration, dict):
        acceleration = rig.roles.for_positions().assign(acceleration, "acceleration")
    elif acceleration is not None:
        acceleration = dict.fromkeys(move.group.names, acceleration)
    request = MoveRequest(
        scene, move.group, move.pose, move.configuration, command.path, Pace(command.seconds, acceleration)
    )
    plan = run_planner(request, bench.settings, progress)
    progress.expect(0, "moving")
    executor = Executor(rig, progress)
    return _with_trajectory(run_move(executor, scene, move, plan, command), executor, command.name, bench)


def pick(command: Pick, bench: Workbench, progress: Progress) -> PickResult:
    """Handle `sim_pick`."""
    executor = Executor(bench.rig, progress)
    result = run_pick(executor, bench.scene, command, bench.state_of(PickMemory), bench.settings)
    return _with_trajectory(result, executor, command.name, bench)


def place(command: Place, bench: Workbench, progress: Progress) -> PlaceResult:
    """Handle `sim_place`."""
    executor = Executor(bench.rig, progress)
    result = run_place(executor, bench.scene, command, bench.state_of(PickMemory), bench.settings)
    return _with_trajectory(result, executor, command.name, bench)


def _with_trajectory(result: Result, executor: Executor, name: str, bench: Workbench) -> Result:
    """Save the CSV. The robot has moved by now, so a file that cannot be written must not lose the result."""
    try:
        path = executor.write_csv(bench.settings.outputs / "trajectories" / f"{name.removesuffix('.csv')}.csv")
    except OSError as error:
        return replace(result, verdict=f"{result.verdict} The trajectory could not be saved: {error}.")
    return replace(result, trajectory=str(path) if path else None)
