"""Measurements that put everything back."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from dex_isaac_mcp.config.paths import find_file
from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.measure.grasp.verdict import grasp_test
from dex_isaac_mcp.measure.last_results import LastResults, LastTuning
from dex_isaac_mcp.measure.range.coverage import range_test
from dex_isaac_mcp.measure.response.survey import survey
from dex_isaac_mcp.measure.stress import stress
from dex_isaac_mcp.measure.sweep import sweep
from dex_isaac_mcp.measure.tools.grasp import Grasp, GraspTest
from dex_isaac_mcp.measure.tools.identify import Identified, Identify
from dex_isaac_mcp.measure.tools.range_test import Diagnosed, RangeTest
from dex_isaac_mcp.measure.tools.response import Autotune, Responses, StepResponse, Tuning
from dex_isaac_mcp.measure.tools.stress import Stressed, StressTest
from dex_isaac_mcp.measure.tools.sweep import Sweep, SweepReport
from dex_isaac_mcp.measure.tuning.autotune import autotune
from dex_isaac_mcp.media.camera import frame_points
from dex_isaac_mcp.media.png import as_png
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.load import search_folders
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.sim.plotting import with_plot
from dex_isaac_mcp.sim.workbench import Workbench

_GRASP_PICTURE = (480, 360)


@contextmanager
def as_trial(bench: Workbench) -> Iterator[None]:
    """A divergence in a trial needs no reset."""
    bench.rig.require_sane()
    try:
        yield
    except DivergedError as error:
        hint = "The state is restored. Lower the stiffness or the effort, or raise the damping, and try again."
        raise DivergedError(error.message, hint) from None


def run_range_test(command: RangeTest, bench: Workbench, progress: Progress) -> Diagnosed:
    with as_trial(bench):
        return range_test(bench.rig, command, progress)


def step_response(command: StepResponse, bench: Workbench, progress: Progress) -> Responses:
    with as_trial(bench):
        return with_plot(*survey(bench.rig, command, progress), command, bench)


def run_autotune(command: Autotune, bench: Workbench, progress: Progress) -> Tuning:
    last = tune(command, bench, progress)
    result = with_plot(last.tuning, last.chart, command, bench)
    if command.apply:
        bench.rig.set_gains(last.after)
    return result


def tune(command: Autotune, bench: Workbench, progress: Progress) -> LastTuning:
    with as_trial(bench):
        tuning, chart = autotune(bench.rig, command, progress)
    stiffness, damping = ({row.joint: getattr(row, gain) for row in tuning.joints} for gain in ("stiffness", "damping"))
    gains = bench.rig.gains
    last = LastTuning(tuning, chart, gains, gains.with_values(stiffness=stiffness, damping=damping))
    bench.state_of(LastResults).tuning = last
    return last


def stress_test(command: StressTest, bench: Workbench, progress: Progress) -> Stressed:
    with as_trial(bench):
        return stress(bench.rig, command, progress)


def run_grasp_test(command: GraspTest, bench: Workbench, progress: Progress) -> Grasp:
    pictures = []

    def look(rig: Rig, points: Array) -> None:
        if command.plot:
            toward = np.subtract(bench.cameras.viewport.eye, bench.cameras.viewport.target)
            camera = frame_points(points, toward, 4 / 3, 1.1)
            pictures.append(as_png(rig.engine.render(camera, _GRASP_PICTURE, None)[0]))

    with as_trial(bench):
        grasp = grasp_test(bench.rig, command, bench.robot.poses, look, progress)
    result = with_plot(grasp, next(iter(pictures), None), command, bench)
    bench.state_of(LastResults).grasp = result, bench.rig.gains
    return result


def run_identify(command: Identify, bench: Workbench, progress: Progress) -> Identified:
    from dex_isaac_mcp.measure.fitting.identify import identify  # SciPy is slow to import.

    with as_trial(bench):
        path = find_file(command.path, search_folders(bench.settings))
        return with_plot(*identify(bench.rig, command, path, progress), command, bench)


def run_sweep(command: Sweep, bench: Workbench, progress: Progress) -> SweepReport:
    return with_plot(*sweep(bench.rig, command, progress), command, bench)
