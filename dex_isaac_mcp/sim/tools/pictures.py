"""The tools that aim the cameras, take pictures and record GIFs."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.sensors import POINT
from dex_isaac_mcp.core.command import FILE_NAME, Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Color, Quat, Vec3, arg, out

_PIXELS = {"low": 16, "high": limits.PICTURE_PIXELS}


@frozen
class CameraPose:
    eye: Vec3 = out("The camera's position in the world frame, in m.")
    target: Vec3 = out("The point that it looks at, in the world frame, in m.")


@frozen
class CameraArguments(Command):
    """The arguments of a tool that aims a camera."""

    eye: Vec3 = arg("The camera's position [x, y, z] in the world frame, in m. Z is up.", **POINT)
    target: Vec3 = arg("The point [x, y, z] to look at, in the world frame, in m.", **POINT)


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
class Screenshot(Command, tool="sim_screenshot", result=Picture, effect="read", shows="file"):
    """Take a picture of the scene from the viewport camera, at 960 by 720 pixels. Use it for a quick look at the robot.
    sim_set_camera moves this camera. For another size, use sim_capture.
    """


@frozen
class Framing(CameraPose):
    radius: float = out("The radius of a sphere around what was framed, in m.")


@frozen
class PictureSizeArguments(Command):
    """The arguments of a tool that needs the size of a picture."""

    width: int = arg("The picture's width, in pixels.", 640, **_PIXELS)
    height: int = arg("The picture's height, in pixels.", 480, **_PIXELS)


@frozen
class FrameRobot(PictureSizeArguments, tool="sim_frame_robot", result=Framing, effect="write"):
    """Aim the capture camera so that the robot, in its present pose, fills the picture. Call it before sim_capture or
    sim_record_start, with the same `width` and `height`. It takes no picture, and the camera does not follow the robot
    afterwards. With several robots, it frames them all. Returns the camera's new pose.
    """

    robot: str | None = arg("The name of one robot to frame. If omitted, all the robots are framed.", None)
    direction: Vec3 | None = arg(
        "A vector from the robot towards the camera, in the world frame, such as [1, -1, 0.5]. If omitted, the camera "
        "keeps its present direction.",
        None,
        **POINT,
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
class CapturedPicture(Picture):
    """A picture, and what is needed to measure with it. A colour picture from the capture camera adds nothing."""

    path: str | None = out(
        "An .npy file of shape (height, width). For depth, it holds float32 metres along the camera's z, and infinity "
        "where nothing is seen. For segmentation, it holds int32 labels, and 0 where nothing is seen.",
        optional=True,
    )
    intrinsics: list[list[float]] | None = out(
        "The camera matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], in pixels. The centre of the pixel in column u and "
        "row v is at (u, v), as in OpenCV, so it shows the point depth * ((u - cx) / fx, (v - cy) / fy, 1).",
        optional=True,
    )
    pos: Vec3 | None = out("The camera's position in the world frame, in m.", optional=True)
    rot: Quat | None = out(
        "The camera's orientation in the world frame, as a quaternion w, x, y, z. It looks along its +z, with +x to "
        "the right and +y down the picture.",
        optional=True,
    )
    depth_range: tuple[float, float] | None = out("The least and the greatest depth that is seen, in m.", optional=True)
    color_range: tuple[float, float] | None = out(
        "The depths that the picture shows as yellow and as dark violet, in m. The scale between them is logarithmic. "
        "What is farther is dark violet too, and black is nothing.",
        optional=True,
    )
    labels: dict[str, str] | None = out("The link, prop or floor that each label in the file means.", optional=True)
    colors: dict[str, str] | None = out("The colour of each label in the picture, as #rrggbb.", optional=True)
    hidden: list[str] | None = out(
        "The links or props of which some shapes were left out, because they enclose the camera that they carry.",
        optional=True,
    )
    warnings: list[str] | None = out("Says where the picture is not what a real camera would give.", optional=True)


@frozen
class Capture(PictureSizeArguments, tool="sim_capture", result=CapturedPicture, effect="read", shows="file"):
    """Take a colour, depth or segmentation picture, at a size that you choose, from the capture camera or from a camera
    sensor on a link. Aim the capture camera with sim_frame_robot or sim_set_capture_camera. Depth and segmentation also
    give an .npy file, with the camera's intrinsics and pose. Pictures show the visual shapes, which can differ from
    those that collide, and have no noise or lens distortion.
    """

    camera: str | None = arg(
        "The name of a sensor of kind camera, from sim_add_sensor, the robot JSON or the model file. If omitted, the "
        "capture camera is used.",
        None,
    )
    kind: Literal["color", "depth", "segmentation"] = arg(
        "What each pixel holds: its colour, its depth along the camera's z, or the link or prop that it shows.", "color"
    )


@frozen
class Recording:
    recording: bool = out("Always true: the recording is open.")
    every: int = out("The number of physics steps between frames.")
    warnings: list[str] | None = out("Problems with the caption, such as characters that no font has.", optional=True)


@frozen
class RecordStart(PictureSizeArguments, tool="sim_record_start", result=Recording, effect="write"):
    """Start recording a GIF through the capture camera or a camera sensor. Frames are taken only while physics
    advances, as in sim_step, sim_play or sim_wave. Call sim_record_stop to save the GIF. A recording holds at most
    3,000 frames.
    """

    camera: str | None = arg(
        "The name of a sensor of kind camera to record through. If omitted, the capture camera is used.", None
    )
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
class RecordStop(Command, tool="sim_record_stop", result=SavedRecording, effect="destroy", shows="file"):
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
