"""The viewport camera, the capture camera and the backdrop."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from dex_isaac_mcp.config.robot import CameraConfig
from dex_isaac_mcp.engines.base import RobotSpan
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.media.camera import THREE_QUARTER, Camera, bounding_sphere, frame_points
from dex_isaac_mcp.media.drawable import Backdrop, Color
from dex_isaac_mcp.media.recorder import Recorder
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.pictures import color_picture, sensor_camera
from dex_isaac_mcp.scene.rig import Rig

VIEWPORT_SIZE = (960, 720)

_ROOM_TO_MOVE = 1.5  # The margin around the robot when its JSON gives no camera.


class Cameras:
    """Takes pictures of a rig.

    Attributes:
        viewport: The camera of sim_screenshot and of the live view.
        capture: The camera of sim_capture and of recordings. It starts where `viewport` does.
        backdrop: The panel behind the robot, if there is one.
    """

    def __init__(self, rig: Rig, config: CameraConfig) -> None:
        self._rig = rig
        fitted = frame_points(self.robot_points(), THREE_QUARTER, 4 / 3, _ROOM_TO_MOVE)
        self.viewport = self.capture = Camera(config.eye or fitted.eye, config.target or fitted.target)
        self._unaimed = self.viewport
        self.backdrop: Backdrop | None = None
        self._drawn_inputs: object = None  # All that decided the last picture.

    def widen_to_all_robots(self) -> None:
        """Fit each camera to all the robots, unless it has been aimed since the load."""
        fitted = frame_points(self.robot_points(), np.subtract(self._unaimed.eye, self._unaimed.target), 4 / 3, 1.2)
        if self.viewport is self._unaimed:
            self.viewport = fitted
        if self.capture is self._unaimed:
            self.capture = fitted
        self._unaimed = fitted

    def robot_points(self, robot: RobotSpan | None = None) -> Array:
        """The points of one robot's visible shapes, or of all robots': (points, 3), in the world frame, in metres."""
        self._rig.raise_if_diverged()
        engine = self._rig.engine
        links = robot.links if robot else range(len(self._rig.setup.model.links))
        return engine.scene().points(engine.body_poses(), len(links), links.start)

    def set_backdrop(self, color: Color, size: float) -> None:
        """Put a panel `size` metres wide behind the robot, far enough back that the robot can stretch out."""
        centre, radius = bounding_sphere(self.robot_points())
        self.backdrop = Backdrop(color, size, centre, 2 * radius)

    def picture(self, camera: Camera, size: tuple[int, int]) -> tuple[Array, str]:
        """Draw the scene at (width, height), and give the RGB pixels and the name of the renderer.

        Much of a recording shows a robot at rest, so a picture that would be the same as the last is not drawn again.
        """
        self._rig.raise_if_diverged()
        engine = self._rig.engine
        poses = engine.body_poses().round(5) + 0.0  # Adding 0.0 turns -0.0 into 0.0, whose bytes differ.
        inputs = camera, size, self.backdrop, engine.scene(), poses.tobytes()
        if inputs != self._drawn_inputs:
            with np.errstate(all="ignore"):  # A body far out of view may overflow on its way to being culled.
                self._picture = engine.render(camera, size, self.backdrop)
            self._drawn_inputs = inputs
        return self._picture


class SensorRecorder(Recorder):
    """A recording through a camera sensor, and not through the capture camera. It ends if that sensor goes."""

    def __init__(
        self, folder: Path, size: tuple[int, int], every: int, caption: str, sensor: str, rig: Callable[[], Rig]
    ) -> None:
        """Open the recording. `rig` gives the present rig, since a recording continues across a load."""
        super().__init__(folder, size, every, caption)
        self._sensor = sensor
        self._rig = rig

    def stepped(self, steps: int, take_picture: Callable[[tuple[int, int]], Array]) -> None:
        """Count steps that have passed, and take a frame from the sensor if one is due."""
        try:
            super().stepped(steps, self._take_picture)
        except WorkbenchError as error:
            self.cut_short = f"its camera {self._sensor!r} could no longer be used ({error.message})"

    def _take_picture(self, size: tuple[int, int]) -> Array:
        rig = self._rig()
        return color_picture(rig, sensor_camera(rig, self._sensor), size).pixels
