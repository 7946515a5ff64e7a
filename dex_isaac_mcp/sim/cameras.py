"""The viewport camera, the capture camera and the backdrop."""

import numpy as np

from dex_isaac_mcp.config.robot import CameraConfig
from dex_isaac_mcp.media.camera import THREE_QUARTER, Camera, bounding_sphere, frame_points
from dex_isaac_mcp.media.drawable import Array, Backdrop, Color
from dex_isaac_mcp.scene.rig import Rig

VIEWPORT_SIZE = (960, 720)

_ROOM_TO_MOVE = 1.5


class Cameras:
    def __init__(self, rig: Rig, config: CameraConfig) -> None:
        self._rig = rig
        fitted = frame_points(self.robot_points(), THREE_QUARTER, 4 / 3, _ROOM_TO_MOVE)
        self.viewport = self.capture = Camera(config.eye or fitted.eye, config.target or fitted.target)
        self.backdrop: Backdrop | None = None
        self._subject: object = None

    def robot_points(self) -> Array:
        self._rig.require_sane()
        engine = self._rig.engine
        return engine.scene().points(engine.body_poses(), len(self._rig.setup.model.links))

    def set_backdrop(self, color: Color, size: float) -> None:
        """Far enough back that a robot which stretches out stays in front of it."""
        centre, radius = bounding_sphere(self.robot_points())
        self.backdrop = Backdrop(color, size, centre, 2 * radius)

    def picture(self, camera: Camera, size: tuple[int, int]) -> tuple[Array, str]:
        """The picture and its renderer. Much of a recording shows a robot at rest, which is not drawn twice."""
        self._rig.require_sane()
        engine = self._rig.engine
        subject = camera, size, self.backdrop, engine.scene(), (engine.body_poses().round(5) + 0.0).tobytes()
        if subject != self._subject:
            with np.errstate(all="ignore"):  # A body far out of view may overflow on its way to being culled.
                self._picture = engine.render(camera, size, self.backdrop)
            self._subject = subject
        return self._picture
