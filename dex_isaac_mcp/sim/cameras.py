"""The viewport camera, the capture camera and the backdrop."""

import numpy as np

from dex_isaac_mcp.config.robot import CameraConfig
from dex_isaac_mcp.media.camera import THREE_QUARTER, Camera, bounding_sphere, frame_points
from dex_isaac_mcp.media.drawable import Backdrop, Color
from dex_isaac_mcp.models.transforms import Array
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
        self.backdrop: Backdrop | None = None
        self._drawn_inputs: object = None  # All that decided the last picture.

    def robot_points(self) -> Array:
        """The points of the robot's visible shapes as it is posed now: (points, 3), in the world frame, in metres."""
        self._rig.raise_if_diverged()
        engine = self._rig.engine
        return engine.scene().points(engine.body_poses(), len(self._rig.setup.model.links))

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
