"""The handlers of the tools that aim the cameras, take pictures and record GIFs."""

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
    BackdropPanel,
    BackdropResult,
    CameraPose,
    Caption,
    Capture,
    FrameRobot,
    Framing,
    Picture,
    RecordCaption,
    Recording,
    RecordStart,
    RecordStop,
    SavedRecording,
    Screenshot,
    SetBackdrop,
    SetCamera,
    SetCaptureCamera,
)
from dex_isaac_mcp.sim.workbench import Workbench


def set_camera(command: SetCamera, bench: Workbench, progress: Progress) -> CameraPose:
    """Aim the viewport camera."""
    bench.cameras.viewport = Camera(command.eye, command.target)
    return CameraPose(command.eye, command.target)


def set_capture_camera(command: SetCaptureCamera, bench: Workbench, progress: Progress) -> CameraPose:
    """Aim the capture camera."""
    bench.cameras.capture = Camera(command.eye, command.target)
    return CameraPose(command.eye, command.target)


def frame_robot(command: FrameRobot, bench: Workbench, progress: Progress) -> Framing:
    """Aim the capture camera so that the robot fills the picture."""
    cameras = bench.cameras
    points = cameras.robot_points()
    direction = command.direction or np.subtract(cameras.capture.eye, cameras.capture.target)
    aspect = command.width / command.height
    cameras.capture = frame_points(points, direction, aspect, command.margin, command.raise_frac)
    _, radius = bounding_sphere(points)
    return Framing(cameras.capture.eye, cameras.capture.target, round(radius, 5))


def set_backdrop(command: SetBackdrop, bench: Workbench, progress: Progress) -> BackdropResult:
    """Put a panel behind the robot, or remove it if no colour is given."""
    if command.color is None:
        bench.cameras.backdrop = None
        return BackdropResult(None)
    bench.cameras.set_backdrop(command.color, command.size)
    return BackdropResult(BackdropPanel(command.color, command.size))


def screenshot(command: Screenshot, bench: Workbench, progress: Progress) -> Picture:
    """Take a picture from the viewport camera."""
    return _take_picture(bench, bench.cameras.viewport, VIEWPORT_SIZE)


def capture(command: Capture, bench: Workbench, progress: Progress) -> Picture:
    """Take a picture from the capture camera."""
    return _take_picture(bench, bench.cameras.capture, (command.width, command.height))


def _take_picture(bench: Workbench, camera: Camera, size: tuple[int, int]) -> Picture:
    pixels, renderer = bench.cameras.picture(camera, size)
    return Picture(*size, renderer, png_base64=base64.b64encode(as_png(pixels)).decode())


def record_start(command: RecordStart, bench: Workbench, progress: Progress) -> Recording:
    """Open a recording. It may replace an open one that has no frames yet."""
    if bench.recorder is not None and len(bench.recorder):
        message = f"a recording is already open, with {len(bench.recorder)} frames"
        raise WrongStateError(message, "Save it with sim_record_stop first.")
    size = (command.width, command.height)
    warnings = caption_warnings(command.caption)
    recorder = Recorder(bench.settings.outputs / "recordings", size, command.every, command.caption)
    if bench.recorder is not None:
        bench.recorder.close()
    bench.recorder = recorder
    return Recording(True, command.every, warnings=warnings)


def record_caption(command: RecordCaption, bench: Workbench, progress: Progress) -> Caption:
    """Change the caption of the frames to come."""
    _require_recorder(bench).caption = command.text
    return Caption(command.text, warnings=caption_warnings(command.text))


def record_stop(command: RecordStop, bench: Workbench, progress: Progress) -> SavedRecording:
    """Write the GIF and close the recording. If the GIF cannot be written, the recording stays open for another try."""
    recorder = _require_recorder(bench)
    if not len(recorder):
        cause = recorder.cut_short or f"physics has advanced by fewer than the {recorder.every} steps of one frame"
        hint = "Call sim_step first, or sim_record_start to begin again."
        raise WrongStateError(f"the recording has no frames, because {cause}", hint)
    progress.expect(len(recorder), "writing the GIF")

    def tick() -> None:
        if progress.done == progress.total:  # The GIF was too large, and is being written again with fewer frames.
            progress.total += len(recorder)
        progress.add()

    saved = recorder.save(command.name, command.fps, command.hold_last, command.compact, tick)
    bench.recorder = None
    recorder.close()
    warnings = [f"The recording ends early, because {recorder.cut_short}."] if recorder.cut_short else []
    if saved.stride > 1:
        warnings.append(
            f"Frames were skipped to keep the file small, so the GIF plays at {command.fps / saved.stride:g} fps. "
            "To keep every frame, record again and pass compact=false."
        )
    return SavedRecording(str(saved.path), saved.frames, saved.path.stat().st_size, saved.seconds, warnings=warnings)


def _require_recorder(bench: Workbench) -> Recorder:
    if bench.recorder is None:
        raise WrongStateError("nothing is being recorded", "Call sim_record_start first.")
    return bench.recorder
