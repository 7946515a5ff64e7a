"""The handlers of the tools that aim the cameras, take pictures and record GIFs."""

import base64
import hashlib
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import WrongStateError
from dex_isaac_mcp.media import false_color
from dex_isaac_mcp.media.camera import Camera, bounding_sphere, frame_points
from dex_isaac_mcp.media.captions import caption_warnings
from dex_isaac_mcp.media.png import as_png
from dex_isaac_mcp.media.recorder import Recorder
from dex_isaac_mcp.models.transforms import Array, to_quaternion
from dex_isaac_mcp.scene.pictures import (
    FLOOR_LABEL,
    DepthPicture,
    color_picture,
    depth_picture,
    hidden_bodies,
    picture_warnings,
    sensor_camera,
)
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.sim.cameras import VIEWPORT_SIZE, SensorRecorder
from dex_isaac_mcp.sim.tools.pictures import (
    BackdropPanel,
    BackdropResult,
    CameraPose,
    Caption,
    Capture,
    CapturedPicture,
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
    """Aim the capture camera so that one robot, or all of them, fill the picture."""
    cameras = bench.cameras
    robot = bench.rig.setup.robot_named(bench.scene.find_robot(command.robot)) if command.robot else None
    points = cameras.robot_points(robot)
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
    pixels, renderer = bench.cameras.picture(bench.cameras.viewport, VIEWPORT_SIZE)
    return Picture(*VIEWPORT_SIZE, renderer, png_base64=_as_base64(pixels))


def capture(command: Capture, bench: Workbench, progress: Progress) -> CapturedPicture:
    """Take a colour, depth or segmentation picture, from the capture camera or a camera sensor."""
    rig = bench.rig
    size = (command.width, command.height)
    if command.camera is None and command.kind == "color":
        pixels, renderer = bench.cameras.picture(bench.cameras.capture, size)
        return CapturedPicture(*size, renderer, png_base64=_as_base64(pixels))
    camera = bench.cameras.capture if command.camera is None else sensor_camera(rig, command.camera)
    if command.kind == "color":
        picture = color_picture(rig, camera, size)
        result = CapturedPicture(*size, picture.renderer, png_base64=_as_base64(picture.pixels))
    elif command.kind == "depth":
        result = _depth_result(bench, depth_picture(rig, camera, size), size)
    else:
        result = _segmentation_result(bench, depth_picture(rig, camera, size), size)
    pose = camera.pose()
    return replace(
        result,
        intrinsics=camera.intrinsics(size).round(6).tolist(),
        pos=tuple((pose[:3, 3].round(7) + 0.0).tolist()),
        rot=tuple((to_quaternion(pose).round(9) + 0.0).tolist()),
        hidden=hidden_bodies(rig, camera),
        warnings=picture_warnings(rig, camera),
    )


def _depth_result(bench: Workbench, picture: DepthPicture, size: tuple[int, int]) -> CapturedPicture:
    seen = picture.depth[np.isfinite(picture.depth)]
    color_range = false_color.depth_scale(picture.depth, is_subject=picture.labels > FLOOR_LABEL)
    return CapturedPicture(
        *size,
        picture.renderer,
        png_base64=_as_base64(false_color.color_depth(picture.depth, color_range)),
        path=_save_array(bench, "depth", picture.depth),
        depth_range=(round(float(seen.min()), 5), round(float(seen.max()), 5)) if seen.size else None,
        color_range=color_range,
    )


def _segmentation_result(bench: Workbench, picture: DepthPicture, size: tuple[int, int]) -> CapturedPicture:
    palette = false_color.label_palette(int(picture.labels.max()) + 1)
    return CapturedPicture(
        *size,
        picture.renderer,
        png_base64=_as_base64(palette[picture.labels]),
        path=_save_array(bench, "segmentation", picture.labels),
        labels={str(label): name for label, name in picture.names.items()},
        colors={str(label): f"#{palette[label].tobytes().hex()}" for label in picture.names},
    )


def _save_array(bench: Workbench, kind: str, array: Array) -> str:
    """Write an .npy file, and give its path. It is named by its contents, so that no later picture replaces it."""
    digest = hashlib.sha256(str(array.shape).encode() + array.tobytes()).hexdigest()
    path = bench.settings.outputs / "pictures" / f"{kind}-{digest[:12]}.npy"
    with atomic_write(path) as partial:
        np.save(partial, array)
    return str(path)


def _as_base64(pixels: Array) -> str:
    return base64.b64encode(as_png(pixels)).decode()


def record_start(command: RecordStart, bench: Workbench, progress: Progress) -> Recording:
    """Open a recording. It may replace an open one that has no frames yet."""
    if bench.recorder is not None and len(bench.recorder):
        message = f"a recording is already open, with {len(bench.recorder)} frames"
        raise WrongStateError(message, "Save it with sim_record_stop first.")
    size = (command.width, command.height)
    warnings = caption_warnings(command.caption)
    folder = bench.settings.outputs / "recordings"
    if command.camera is None:
        recorder = Recorder(folder, size, command.every, command.caption)
    else:
        sensor_camera(bench.rig, command.camera)  # Refuses a name that is no camera's.
        recorder = SensorRecorder(folder, size, command.every, command.caption, command.camera, lambda: bench.rig)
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
