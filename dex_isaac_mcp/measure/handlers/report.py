"""Runs the tests and records the clip that the report shows."""

import base64
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from dex_isaac_mcp.errors import DivergedError, UnsupportedError, WrongStateError
from dex_isaac_mcp.measure.handlers.trials import run_range_test, tune_and_remember, viewport_direction
from dex_isaac_mcp.measure.last_results import LastResults, LastTuning
from dex_isaac_mcp.measure.tools.range_test import RangeTest
from dex_isaac_mcp.measure.tools.report import GetReportData, ReportData
from dex_isaac_mcp.measure.tools.response import Autotune
from dex_isaac_mcp.media.camera import frame_points
from dex_isaac_mcp.media.recorder import Recorder
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.aiming import aimed_at
from dex_isaac_mcp.scene.moves import with_fixed_base
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.scene import prefix_of
from dex_isaac_mcp.scene.wave import working_ranges
from dex_isaac_mcp.sim.plotting import with_plot
from dex_isaac_mcp.sim.workbench import Workbench

Section = TypeVar("Section")

_CLIP_WIDTH, _CLIP_HEIGHT = 400, 300
_CLIP_FPS = 12
_MOVE_SECONDS = 0.9
_SWING = 0.25  # How far the joints move if the robot has no named poses, as a fraction of each range.


def get_report_data(command: GetReportData, bench: Workbench, progress: Progress) -> ReportData:
    """Gather the report's data. A robot that is too broken for one test still gets the others."""
    bench.rig.raise_if_diverged()
    failures = {}

    def try_section(name: str, work: Callable[[], Section]) -> Section | None:
        try:
            return work()
        except (DivergedError, UnsupportedError, WrongStateError) as error:
            failures[name] = str(error)
            return None

    gains = bench.rig.gains
    remembered = bench.state_of(LastResults)
    last = remembered.tuning
    robot = bench.scene.find_robot(command.robot)
    has_own_goal = command != GetReportData(robot=command.robot)
    still_holds = last and last.robot == robot and last.setup is bench.rig.setup and gains in (last.before, last.after)
    if has_own_goal or not still_holds:
        last = try_section("tuning", lambda: tune_and_remember(Autotune(**vars(command)), bench, progress))
    tuning = None
    if last:
        tuning = with_plot(replace(last.result, applied=gains == last.after), last.chart, Autotune(), bench)
    range_result = try_section("range", lambda: run_range_test(RangeTest(robot=command.robot), bench, progress))
    grasp = remembered.grasp
    is_grasp_current = grasp and (grasp.gains, grasp.robot) == (gains, robot)
    with aimed_at(bench.scene, command.robot):
        clip = try_section("clip", lambda: _record_clip(bench, last, progress))
    status = bench.describe()
    if status.robots:  # The page is headed by the one robot that it is about.
        driven = [prefix_of(robot) + name for name in bench.scene.contents.robots[robot].roles.driven]
        status = replace(status, robot=robot or status.robot, driven=driven)
    return ReportData(
        status, range_result, tuning, grasp.result if grasp and is_grasp_current else None, clip, failures
    )


def _record_clip(bench: Workbench, tuning: LastTuning | None, progress: Progress) -> str:
    """Record the same moves with the gains before and after tuning, and return the GIF in base64."""
    rig = with_fixed_base(bench.rig)
    gains_by_caption = {"before tuning": tuning.before, "after tuning": tuning.after} if tuning else {"": rig.gains}
    moves = _clip_moves(rig, bench)
    steps_per_frame = rig.steps_in(1 / _CLIP_FPS)
    frames_per_move = round(_MOVE_SECONDS * _CLIP_FPS)
    progress.expect(progress.done + len(gains_by_caption) * len(moves) * frames_per_move, "recording the clip")
    points = _points_after_moves(rig, moves, progress.uncounted())
    camera = frame_points(points, viewport_direction(bench), _CLIP_WIDTH / _CLIP_HEIGHT, margin=1.1, raise_frac=0.12)
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Recorder(Path(folder), (_CLIP_WIDTH, _CLIP_HEIGHT), steps_per_frame, "")) as recorder,
    ):
        for caption, gains in gains_by_caption.items():
            recorder.caption = caption
            with rig.trial(), suppress(DivergedError):
                rig.set_gains(gains)
                for targets in moves:
                    rig.set_targets(targets)
                    for _ in range(frames_per_move):
                        rig.run(steps_per_frame, progress.uncounted())
                        recorder.stepped(steps_per_frame, lambda size: rig.engine.render(camera, size, None)[0])
                        progress.add()
        if not len(recorder):
            raise DivergedError("the simulation diverged before the clip's first frame", "Lower the stiffness.")
        saved = recorder.save("clip", _CLIP_FPS, hold_last=0.5, compact=False, tick=lambda: progress.add(0))
        return base64.b64encode(saved.path.read_bytes()).decode()


def _clip_moves(rig: Rig, bench: Workbench) -> list[dict[str, float]]:
    """The targets of the clip: the two furthest named poses, or else a swing each way, and then the present pose."""
    present = rig.targets[rig.driven]
    low, high = working_ranges(rig)

    def by_driven_joint(positions: Array) -> dict[str, float]:
        return dict(zip(rig.roles.driven, positions.tolist(), strict=True))

    def distance(pose: dict[str, float]) -> float:
        return float(np.abs((np.array(list(pose.values())) - present) / (high - low + 1e-9)).sum())

    home = by_driven_joint(present)
    robot = rig.roles.robot
    poses = bench.scene.poses_of(robot)
    named = [home | rig.from_units(poses[name]) for name in bench.scene.contents.robots[robot].poses]
    if named:
        return [*sorted(named, key=distance, reverse=True)[:2], home]
    swings = [(present + sign * _SWING * (high - low)).clip(low, high) for sign in (1, -1)]
    return [*map(by_driven_joint, swings), home]


def _points_after_moves(rig: Rig, moves: list[dict[str, float]], progress: Progress) -> Array:
    """The robot's vertices now and at the end of each move, all of which the camera must see."""
    engine = rig.engine
    links = rig.robot.links
    points = [engine.scene().points(engine.body_poses(), len(links), links.start)]
    with rig.trial(), suppress(DivergedError):
        for targets in moves:
            rig.set_targets(targets)
            rig.run(rig.steps_in(_MOVE_SECONDS), progress)
            points.append(engine.scene().points(engine.body_poses(), len(links), links.start))
    return np.concatenate(points)
