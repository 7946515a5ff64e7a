"""Cameras, pictures and recordings."""

from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import FILE_NAME, Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Color, Vec3, arg, out

_POINT = {"low": -limits.METRES, "high": limits.METRES}


def _pixels(default: int) -> Any:
    return arg("Pixels.", default, low=16, high=limits.PICTURE_PIXELS)


@frozen
class View:
    eye: Vec3
    target: Vec3


@frozen
class Aim(Command):
    eye: Vec3 = arg("Camera position, m.", **_POINT)
    target: Vec3 = arg("Point looked at, m.", **_POINT)


@frozen
class SetCamera(Aim, tool="sim_set_camera", result=View, effect="write"):
    """Aim the viewport camera, which sim_screenshot uses."""


@frozen
class Picture:
    width: int
    height: int
    renderer: str
    png_base64: str | None = out("An MCP client gets an image instead.", optional=True)


@frozen
class Screenshot(Command, tool="sim_screenshot", result=Picture, effect="read"):
    """A picture from the viewport camera."""


@frozen
class Framed(View):
    radius: float = out("Of a sphere around the robot, m.")


@frozen
class Sized(Command):
    width: int = _pixels(640)
    height: int = _pixels(480)


@frozen
class FrameRobot(Sized, tool="sim_frame_robot", result=Framed, effect="write"):
    """Aim the capture camera so that the robot, as posed now, fills the frame."""

    direction: Vec3 | None = arg("From the robot to the camera; default as now.", None, **_POINT)
    margin: float = arg("1 touches the edges.", 1.15, low=0.1, high=100)
    raise_frac: float = arg("Part of the height kept free below, for a caption.", 0, low=0, high=0.9)


@frozen
class SetCaptureCamera(Aim, tool="sim_set_capture_camera", result=View, effect="write"):
    """Aim the capture camera, which sim_capture and recordings use."""


@frozen
class Panel:
    color: Color
    size: float


@frozen
class Backdrop:
    backdrop: Panel | None


@frozen
class SetBackdrop(Command, tool="sim_set_backdrop", result=Backdrop, effect="write"):
    """Put a plain panel behind the robot in pictures."""

    color: Color | None = arg("RGB; omit to remove the panel.", None, low=0, high=1)
    size: float = arg("Edge, m.", 4, low=0.01, high=1000)


@frozen
class Capture(Sized, tool="sim_capture", result=Picture, effect="read"):
    """A picture from the capture camera."""


@frozen
class Recording:
    recording: bool
    every: int
    warnings: list[str] | None = out(optional=True)


@frozen
class RecordStart(Sized, tool="sim_record_start", result=Recording, effect="write"):
    """Film whatever advances physics, through the capture camera, until sim_record_stop."""

    every: int = arg("Steps per frame; 4 is real time at 30 fps.", 2, low=1, high=100_000)
    caption: str = arg("Shown at the bottom.", "", most=200)


@frozen
class Caption:
    caption: str
    warnings: list[str] | None = out(optional=True)


@frozen
class RecordCaption(Command, tool="sim_record_caption", result=Caption, effect="write"):
    """Change the caption of the frames to come."""

    text: str = arg("Empty for none.", most=200)


@frozen
class Clip:
    path: str
    frames: int
    bytes: int
    seconds: float
    warnings: list[str] | None = out(optional=True)


@frozen
class RecordStop(Command, tool="sim_record_stop", result=Clip, effect="destroy"):
    """End the recording and write .cache/recordings/NAME.gif, over any of that name."""

    name: str = arg("No slash or leading dot.", "recording", **FILE_NAME)
    fps: float = arg("Frames a second.", 30, low=1, high=120)
    hold_last: float = arg("Seconds to hold the last frame.", 1, low=0, high=60)
    compact: bool = arg("Skip frames if over 1.2 MB per 9 s.", True)
