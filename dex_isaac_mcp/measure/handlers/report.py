"""Gathers what the report shows."""

import base64
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from dex_isaac_mcp.errors import DivergedError, UnsupportedError, WrongStateError
from dex_isaac_mcp.measure.handlers.trials import run_range_test, tune
from dex_isaac_mcp.measure.last_results import LastResults, LastTuning
from dex_isaac_mcp.measure.tools.range_test import RangeTest
from dex_isaac_mcp.measure.tools.report import GetReportData, ReportData
from dex_isaac_mcp.measure.tools.response import Autotune
from dex_isaac_mcp.media.camera import frame_points
from dex_isaac_mcp.media.recorder import Recorder
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import with_fixed_base
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.wave import working_ranges
from dex_isaac_mcp.sim.plotting import with_plot
from dex_isaac_mcp.sim.workbench import Workbench

Part = TypeVar("Part")

_SIZE, _FPS = (400, 300), 12
_MOVE_SECONDS = 0.9
_REACH = 0.25  # of each range


def dossier(command: GetReportData, bench: Workbench, progress: Progress) -> ReportData:
    """A robot that is too broken for one test still gets the rest."""
    bench.rig.require_sane()
    failures = {}

    def part(name: str, work: Callable[[], Part]) -> Part | None:
        try:
            return work()
        except (DivergedError, UnsupportedError, WrongStateError) as error:
            failures[name] = str(error)
            return None

    results = bench.state_of(LastResults)
    last = results.tuning
    if not (last and command == GetReportData() and bench.rig.gains in (last.before, last.after)):
        last = part("tuning", lambda: tune(Autotune(**vars(command)), bench, progress))
    tuning = last and with_plot(
        replace(last.tuning, applied=bench.rig.gains == last.after), last.chart, Autotune(), bench
    )
    ranges = part("range", lambda: run_range_test(RangeTest(), bench, progress))
    grasp = results.grasp[0] if results.grasp and results.grasp[1] == bench.rig.gains else None
    clip = part("clip", lambda: _film(bench, last, progress))
    return ReportData(bench.describe(), ranges, tuning, grasp, clip, failures)


def _film(bench: Workbench, last: LastTuning | None, progress: Progress) -> str:
    """The same moves with the gains before and after."""
    rig = with_fixed_base(bench.rig)
    takes = {"before tuning": last.before, "after tuning": last.after} if last else {"": rig.gains}
    every, moves = rig.steps_in(1 / _FPS), _moves(rig, bench)
    frames = round(_MOVE_SECONDS * _FPS)
    progress.expect(progress.done + len(takes) * len(moves) * frames, "filming")
    toward = np.subtract(bench.cameras.viewport.eye, bench.cameras.viewport.target)
    camera = frame_points(_swept(rig, moves, progress.aside()), toward, _SIZE[0] / _SIZE[1], 1.1, 0.12)
    with tempfile.TemporaryDirectory() as folder:
        recorder = Recorder(Path(folder), _SIZE, every, "")
        try:
            for recorder.caption, gains in takes.items():
                with rig.trial(), suppress(DivergedError):
                    rig.set_gains(gains)
                    for goals in (move for move in moves for _ in range(frames)):
                        rig.set_targets(goals)
                        rig.run(every, progress.aside())
                        recorder.stepped(every, lambda size: rig.engine.render(camera, size, None)[0])
                        progress.add()
            if not len(recorder):
                raise DivergedError("physics diverged before the first frame", "Lower the stiffness.")
            saved = recorder.save("clip", _FPS, 0.5, False, lambda: progress.add(0))
        finally:
            recorder.close()
        return base64.b64encode(saved.path.read_bytes()).decode()


def _moves(rig: Rig, bench: Workbench) -> list[dict[str, float]]:
    """Two of the robot JSON's poses, or else a swing each way; then back."""
    now, (low, high) = rig.targets[rig.driven], working_ranges(rig)
    home = dict(zip(rig.roles.driven, now.tolist(), strict=True))
    named = [home | rig.from_units(pose) for pose in bench.robot.poses.values()]
    named.sort(key=lambda pose: -float(np.abs((np.array([*pose.values()]) - now) / (high - low + 1e-9)).sum()))
    swings = [(now + way * _REACH * (high - low)).clip(low, high) for way in (1, -1)]
    return [*(named[:2] or [dict(zip(home, each.tolist(), strict=True)) for each in swings]), home]


def _swept(rig: Rig, moves: list[dict[str, float]], progress: Progress) -> Array:
    """The robot's points at the end of each move, for the camera to take in."""
    engine, links = rig.engine, len(rig.setup.model.links)
    points = [engine.scene().points(engine.body_poses(), links)]
    with rig.trial(), suppress(DivergedError):
        for goals in moves:
            rig.set_targets(goals)
            rig.run(rig.steps_in(_MOVE_SECONDS), progress)
            points.append(engine.scene().points(engine.body_poses(), links))
    return np.concatenate(points)
