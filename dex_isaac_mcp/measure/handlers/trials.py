"""The handlers of the tests that run as trials, after which the simulator's state is restored."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dex_isaac_mcp.config.paths import find_file
from dex_isaac_mcp.errors import BadArgumentError, DivergedError
from dex_isaac_mcp.measure.grasp.verdict import grasp_test
from dex_isaac_mcp.measure.last_results import LastGrasp, LastRangeTest, LastResults, LastTuning, prop_poses
from dex_isaac_mcp.measure.range.coverage import range_test
from dex_isaac_mcp.measure.response.verdict import measure_responses
from dex_isaac_mcp.measure.stress import run_stress_rounds
from dex_isaac_mcp.measure.sweep import sweep
from dex_isaac_mcp.measure.tools.grasp import GraspResult, GraspTest
from dex_isaac_mcp.measure.tools.identify import CommandFile, Identify, IdentifyResult, Paths
from dex_isaac_mcp.measure.tools.range_test import RangeTest, RangeTestResult
from dex_isaac_mcp.measure.tools.response import Autotune, ResponseResult, StepResponse, TuningResult
from dex_isaac_mcp.measure.tools.stress import StressResult, StressTest
from dex_isaac_mcp.measure.tools.sweep import Sweep, SweepResult
from dex_isaac_mcp.measure.tuning.autotune import autotune, with_tuned_gains
from dex_isaac_mcp.media.camera import frame_points
from dex_isaac_mcp.media.png import as_png
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.aiming import aimed_at
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.source import search_folders
from dex_isaac_mcp.sim.plotting import with_plot
from dex_isaac_mcp.sim.workbench import Workbench

_GRASP_PICTURE_SIZE = (480, 360)


@contextmanager
def as_trial(bench: Workbench) -> Iterator[None]:
    """Refuse to test a simulation that has diverged, and tell the user that a divergence in the test needs no reset."""
    bench.rig.raise_if_diverged()
    try:
        yield
    except DivergedError as error:
        hint = (
            "The simulator is back in its state from before the test. Lower the stiffness or the effort limit, or "
            "raise the damping, and try again."
        )
        raise DivergedError(error.message, hint) from None


def viewport_direction(bench: Workbench) -> Array:
    """The vector from what the viewport camera looks at to that camera. A test's pictures are taken from this side."""
    return np.subtract(bench.cameras.viewport.eye, bench.cameras.viewport.target)


def run_range_test(command: RangeTest, bench: Workbench, progress: Progress) -> RangeTestResult:
    """Handle `sim_range_test`, and keep the result for the dashboard."""
    rig = bench.rig
    with as_trial(bench), aimed_at(bench.scene, command.robot, command.joints):
        result = range_test(rig, command, progress)
    bench.state_of(LastResults).range_test = LastRangeTest(
        result, rig.gains, rig.setup, rig.couplings, rig.props, prop_poses(rig)
    )
    return result


def run_step_response(command: StepResponse, bench: Workbench, progress: Progress) -> ResponseResult:
    """Handle `sim_step_response`."""
    with as_trial(bench), aimed_at(bench.scene, command.robot, command.joints):
        result, chart = measure_responses(bench.rig, command, progress)
    return with_plot(result, chart, command, bench)


def run_autotune(command: Autotune, bench: Workbench, progress: Progress) -> TuningResult:
    """Handle `sim_autotune`."""
    tuning = tune_and_remember(command, bench, progress)
    result = with_plot(tuning.result, tuning.chart, command, bench)
    if command.apply:
        bench.rig.set_gains(tuning.after)
    return result


def tune_and_remember(command: Autotune, bench: Workbench, progress: Progress) -> LastTuning:
    """Find gains without applying them, and keep the result for the report."""
    with as_trial(bench), aimed_at(bench.scene, command.robot, command.joints) as robot:
        result, chart = autotune(bench.rig, command, bench.scene.poses_of(robot), progress)
    new_gains = with_tuned_gains(bench.rig.gains, result.joints)
    tuning = LastTuning(result, chart, before=bench.rig.gains, after=new_gains, robot=robot, setup=bench.rig.setup)
    bench.state_of(LastResults).tuning = tuning
    return tuning


def run_stress_test(command: StressTest, bench: Workbench, progress: Progress) -> StressResult:
    """Handle `sim_stress_test`."""
    with as_trial(bench), aimed_at(bench.scene, command.robot, command.joints):
        return run_stress_rounds(bench.rig, command, progress)


def run_grasp_test(command: GraspTest, bench: Workbench, progress: Progress) -> GraspResult:
    """Handle `sim_grasp_test`, and keep the result for the report."""
    picture: bytes | None = None

    def take_picture(rig: Rig, points: Array) -> None:
        nonlocal picture
        if command.plot:
            camera = frame_points(points, viewport_direction(bench), aspect=4 / 3, margin=1.1)
            picture = as_png(rig.engine.render(camera, _GRASP_PICTURE_SIZE, None)[0])

    with as_trial(bench), aimed_at(bench.scene, command.robot) as robot:
        result = grasp_test(bench.rig, command, bench.scene.poses_of(robot), take_picture, progress)
    result = with_plot(result, picture, command, bench)
    if command.save_as:
        bench.scene.save_pose(robot, command.save_as, result.closing_pose)
    bench.state_of(LastResults).grasp = LastGrasp(result, bench.rig.gains, robot)
    return result


def run_identify(command: Identify, bench: Workbench, progress: Progress) -> IdentifyResult | CommandFile:
    """Handle `sim_identify`."""
    from dex_isaac_mcp.measure.fitting.excitation import write_commands  # SciPy is slow to import.
    from dex_isaac_mcp.measure.fitting.identify import identify

    def find_logs(given: Paths) -> list[Path]:
        paths = [given] if isinstance(given, str) else given or ()
        return [find_file(path, search_folders(bench.settings)) for path in paths]

    if bool(command.path) == bool(command.write_commands):
        hint = "Give `path` to fit a log, or `write_commands` to get a motion to record one with."
        raise BadArgumentError("sim_identify needs exactly one of `path` and `write_commands`", hint)
    result: IdentifyResult | CommandFile
    with as_trial(bench), aimed_at(bench.scene, command.robot, command.joints):
        if command.write_commands:
            path = bench.settings.outputs / "commands" / f"{command.write_commands.removesuffix('.csv')}.csv"
            result, chart = write_commands(bench.rig, command, path, progress)
        else:
            result, chart = identify(bench.rig, command, find_logs(command.path), find_logs(command.check), progress)
    return with_plot(result, chart, command, bench)


def run_sweep(command: Sweep, bench: Workbench, progress: Progress) -> SweepResult:
    """Handle `sim_sweep`. A divergence fails only its own row."""
    with aimed_at(bench.scene, command.robot, command.joints):
        result, chart = sweep(bench.rig, command, progress)
    return with_plot(result, chart, command, bench)
