"""Cameras, pictures and recordings."""

import base64

import numpy as np

from dex_isaac_mcp.errors import WrongStateError
from dex_isaac_mcp.media.camera import Camera, bounding_sphere, frame_points
from dex_isaac_mcp.media.captions import caption_warnings
from dex_isaac_mcp.media.png import as_png
from dex_isaac_mcp.media.recorder import Recorder
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.sim.cameras import VIEWPORT_SIZE
from dex_isaac_mcp.sim.tools.pictures import (
    Backdrop,
    Caption,
    Capture,
    Clip,
    Framed,
    FrameRobot,
    Panel,
    Picture,
    RecordCaption,
    Recording,
    RecordStart,
    RecordStop,
    Screenshot,
    SetBackdrop,
    SetCamera,
    SetCaptureCamera,
    View,
)
from dex_isaac_mcp.sim.workbench import Workbench


def set_camera(command: SetCamera, bench: Workbench, progress: Progress) -> View:
    bench.cameras.viewport = Camera(command.eye, command.target)
    return View(command.eye, command.target)


def set_capture_camera(command: SetCaptureCamera, bench: Workbench, progress: Progress) -> View:
    bench.cameras.capture = Camera(command.eye, command.target)
    return View(command.eye, command.target)


def frame_robot(command: FrameRobot, bench: Workbench, progress: Progress) -> Framed:
    cameras = bench.cameras
    points = cameras.robot_points()
    direction = command.direction or np.subtract(cameras.capture.eye, cameras.capture.target)
    cameras.capture = frame_points(
        points, direction, command.width / command.height, command.margin, command.raise_frac
    )
    return Framed(cameras.capture.eye, cameras.capture.target, round(bounding_sphere(points)[1], 5))


def set_backdrop(command: SetBackdrop, bench: Workbench, progress: Progress) -> Backdrop:
    if command.color is None:
        bench.cameras.backdrop = None
        return Backdrop(None)
    bench.cameras.set_backdrop(command.color, command.size)
    return Backdrop(Panel(command.color, command.size))


def screenshot(command: Screenshot, bench: Workbench, progress: Progress) -> Picture:
    return _picture(bench, bench.cameras.viewport, VIEWPORT_SIZE)


def capture(command: Capture, bench: Workbench, progress: Progress) -> Picture:
    return _picture(bench, bench.cameras.capture, (command.width, command.height))


def _picture(bench: Workbench, camera: Camera, size: tuple[int, int]) -> Picture:
    pixels, renderer = bench.cameras.picture(camera, size)
    return Picture(*size, renderer, png_base64=base64.b64encode(as_png(pixels)).decode())


def record_start(command: RecordStart, bench: Workbench, progress: Progress) -> Recording:
    if bench.recorder is not None and len(bench.recorder):
        message = f"a recording is already open, with {len(bench.recorder)} frames"
        raise WrongStateError(message, "Save it with sim_record_stop first.")
    size, warnings = (command.width, command.height), caption_warnings(command.caption)
    recorder = Recorder(bench.settings.cache / "recordings", size, command.every, command.caption)
    if bench.recorder is not None:
        bench.recorder.close()
    bench.recorder = recorder
    return Recording(True, command.every, warnings=warnings)


def record_caption(command: RecordCaption, bench: Workbench, progress: Progress) -> Caption:
    _open_recording(bench).caption = command.text
    return Caption(command.text, warnings=caption_warnings(command.text))


def record_stop(command: RecordStop, bench: Workbench, progress: Progress) -> Clip:
    """If the GIF cannot be written, the recording stays open for another try."""
    recorder = _open_recording(bench)
    if not len(recorder):
        cause = recorder.cut_short or f"physics has not advanced by {recorder.every} steps"
        hint = "Call sim_step first, or sim_record_start to begin again."
        raise WrongStateError(f"the recording has no frames, because {cause}", hint)
    progress.expect(len(recorder), "writing the GIF")

    def tick() -> None:
        progress.total += len(recorder) * (progress.done == progress.total)  # It is being written again, smaller.
        progress.add()

    path, frames, seconds, stride = recorder.save(command.name, command.fps, command.hold_last, command.compact, tick)
    bench.recorder = None
    recorder.close()
    warnings = [f"The recording ends early, because {recorder.cut_short}."] if recorder.cut_short else []
    if stride > 1:
        warnings.append(f"To stay small it plays at {command.fps / stride:g} fps. compact=false keeps every frame.")
    return Clip(str(path), frames, path.stat().st_size, seconds, warnings=warnings)


def _open_recording(bench: Workbench) -> Recorder:
    if bench.recorder is None:
        raise WrongStateError("nothing is being recorded", "Call sim_record_start first.")
    return bench.recorder
