"""The tools that aim the cameras, take pictures and record GIFs."""

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import FILE_NAME, Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Color, Vec3, arg, out

_POINT = {"low": -limits.METRES, "high": limits.METRES}
_PIXELS = {"low": 16, "high": limits.PICTURE_PIXELS}


@frozen
class CameraPose:
    eye: Vec3 = out("The camera's position in the world frame, in m.")
    target: Vec3 = out("The point that it looks at, in the world frame, in m.")


@frozen
class CameraArguments(Command):
    """The arguments of a tool that aims a camera."""

    eye: Vec3 = arg("The camera's position [x, y, z] in the world frame, in m. Z is up.", **_POINT)
    target: Vec3 = arg("The point [x, y, z] to look at, in the world frame, in m.", **_POINT)


@frozen
class SetCamera(CameraArguments, tool="sim_set_camera", result=CameraPose, effect="write"):
    """Aim the viewport camera, which sim_screenshot and the live view use. It does not move the capture camera, which
    sim_capture and recordings use.
    """


@frozen
class Picture:
    width: int = out("The picture's width, in pixels.")
    height: int = out("The picture's height, in pixels.")
    renderer: str = out("The name of the renderer that drew it.")
    png_base64: str | None = out("The PNG, in base64. An MCP client gets an image instead.", optional=True)


@frozen
class Screenshot(Command, tool="sim_screenshot", result=Picture, effect="read"):
    """Take a picture of the scene from the viewport camera, at 960 by 720 pixels. Use it for a quick look at the robot.
    sim_set_camera moves this camera. For another size, use sim_capture.
    """


@frozen
class Framing(CameraPose):
    radius: float = out("The radius of a sphere around the robot, in m.")


@frozen
class PictureSizeArguments(Command):
    """The arguments of a tool that needs the size of a picture."""

    width: int = arg("The picture's width, in pixels.", 640, **_PIXELS)
    height: int = arg("The picture's height, in pixels.", 480, **_PIXELS)


@frozen
class FrameRobot(PictureSizeArguments, tool="sim_frame_robot", result=Framing, effect="write"):
    """Aim the capture camera so that the robot, in its present pose, fills the picture. Call it before sim_capture or
    sim_record_start, with the same `width` and `height`. It takes no picture, and the camera does not follow the robot
    afterwards. Returns the camera's new pose.
    """

    direction: Vec3 | None = arg(
        "A vector from the robot towards the camera, in the world frame, such as [1, -1, 0.5]. If omitted, the camera "
        "keeps its present direction.",
        None,
        **_POINT,
    )
    margin: float = arg(
        "The size of the picture relative to the robot. At 1 the robot touches the edges. More leaves room to move.",
        1.15,
        low=0.1,
        high=100,
    )
    raise_frac: float = arg(
        "The fraction of the picture's height to keep free below the robot, for a caption.", 0, low=0, high=0.9
    )


@frozen
class SetCaptureCamera(CameraArguments, tool="sim_set_capture_camera", result=CameraPose, effect="write"):
    """Aim the capture camera, which sim_capture and recordings use. To fit the robot in the picture without working
    out coordinates, use sim_frame_robot instead.
    """


@frozen
class BackdropPanel:
    color: Color = out("Red, green and blue, each from 0 to 1.")
    size: float = out("The length of its edge, in m.")


@frozen
class BackdropResult:
    backdrop: BackdropPanel | None = out("The panel, or null if it was removed.")


@frozen
class SetBackdrop(Command, tool="sim_set_backdrop", result=BackdropResult, effect="write"):
    """Put a plain square panel behind the robot in pictures and recordings, or remove it. The panel faces the camera,
    and has no effect on physics.
    """

    color: Color | None = arg(
        "The panel's colour as [red, green, blue], each from 0 to 1. Omit it to remove the panel.", None, low=0, high=1
    )
    size: float = arg("The length of the panel's edge, in m.", 4, low=0.01, high=1000)


@frozen
class Capture(PictureSizeArguments, tool="sim_capture", result=Picture, effect="read"):
    """Take a picture of the scene from the capture camera, at a size that you choose. It shows what a recording would
    show. Aim the camera with sim_frame_robot or sim_set_capture_camera.
    """


@frozen
class Recording:
    recording: bool = out("Always true: the recording is open.")
    every: int = out("The number of physics steps between frames.")
    warnings: list[str] | None = out("Problems with the caption, such as characters that no font has.", optional=True)


@frozen
class RecordStart(PictureSizeArguments, tool="sim_record_start", result=Recording, effect="write"):
    """Start recording a GIF through the capture camera. Frames are taken only while physics advances, as in sim_step,
    sim_play or sim_wave. Call sim_record_stop to save the GIF. A recording holds at most 3,000 frames.
    """

    every: int = arg(
        "The number of physics steps between frames. With the usual dt of 1/120 s and a GIF of 30 fps, 4 plays in real "
        "time and 2 at half speed.",
        2,
        low=1,
        high=100_000,
    )
    caption: str = arg("Text to show at the bottom of the frames. sim_record_caption changes it later.", "", most=200)


@frozen
class Caption:
    caption: str = out("The caption of the frames to come.")
    warnings: list[str] | None = out("Problems with the caption, such as characters that no font has.", optional=True)


@frozen
class RecordCaption(Command, tool="sim_record_caption", result=Caption, effect="write"):
    """Change the caption of the open recording from the next frame on. Earlier frames keep their caption."""

    text: str = arg("The new caption. An empty text removes the caption.", most=200)


@frozen
class SavedRecording:
    path: str = out("The GIF file.")
    frames: int = out("The number of frames in it.")
    bytes: int = out("The size of the file.")
    seconds: float = out("How long it plays.")
    warnings: list[str] | None = out("Says if the recording ended early, or if frames were skipped.", optional=True)


@frozen
class RecordStop(Command, tool="sim_record_stop", result=SavedRecording, effect="destroy"):
    """End the recording and save it as a GIF. The file is .cache/recordings/NAME.gif, and replaces an older one of that
    name. Returns the file's path, size and length.
    """

    name: str = arg("The name of the file. It may not contain a slash or begin with a dot.", "recording", **FILE_NAME)
    fps: float = arg("The playback rate, in frames per second.", 30, low=1, high=120)
    hold_last: float = arg("How much longer to show the last frame, in seconds.", 1, low=0, high=60)
    compact: bool = arg(
        "Whether to skip frames if the file would be over about 1.2 MB per 9 s at 640 by 480 pixels. The GIF plays for "
        "just as long.",
        True,
    )
