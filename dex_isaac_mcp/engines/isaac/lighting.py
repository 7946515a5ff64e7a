"""The lights, the camera and the backdrop for RTX, in plain USD."""

from typing import Any

import numpy as np
from pxr import Gf, UsdGeom, UsdLux

from dex_isaac_mcp.media.camera import HALF_HEIGHT, Camera
from dex_isaac_mcp.media.drawable import SKY, TO_SUN, Backdrop
from dex_isaac_mcp.models.transforms import Array, transform

_FOCAL_LENGTH = 24.0


class Lighting:
    """Adds a sky, a sun, a camera at `camera_path` and a hidden backdrop panel to a USD stage."""

    camera_path = "/World/Studio/camera"

    def __init__(self, stage: Any) -> None:
        sky = UsdLux.DomeLight.Define(stage, "/World/Studio/sky")
        sun = UsdLux.DistantLight.Define(stage, "/World/Studio/sun")
        sky.CreateIntensityAttr(1000.0)
        sky.CreateColorAttr(Gf.Vec3f(*SKY))
        sun.CreateIntensityAttr(2000.0)
        _set_transform(sun.AddTransformOp(), _usd_camera_pose(Camera(tuple(TO_SUN.tolist()), (0, 0, 0))))
        self._camera = UsdGeom.Camera.Define(stage, self.camera_path)
        self._camera.CreateFocalLengthAttr(_FOCAL_LENGTH)
        self._camera.CreateVerticalApertureAttr(2 * _FOCAL_LENGTH * HALF_HEIGHT)
        self._panel = UsdGeom.Cube.Define(stage, "/World/Studio/backdrop")
        self._panel.CreateSizeAttr(1.0)
        self._panel.CreateVisibilityAttr("invisible")
        self._camera_pose = self._camera.AddTransformOp()
        self._panel_pose = self._panel.AddTransformOp()

    def arrange(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> None:
        """Place the camera and the backdrop for a picture of (width, height).

        RTX takes the field of view from the horizontal aperture, so that is set from the picture's shape.
        """
        pose = _usd_camera_pose(camera)
        _set_transform(self._camera_pose, pose)
        self._camera.CreateHorizontalApertureAttr(2 * _FOCAL_LENGTH * HALF_HEIGHT * size[0] / size[1])
        self._camera.CreateClippingRangeAttr(Gf.Vec2f(camera.near, 1e5))
        self._panel.CreateVisibilityAttr("inherited" if backdrop else "invisible")
        if backdrop:
            self._panel.CreateDisplayColorAttr([Gf.Vec3f(*(channel**2.2 for channel in backdrop.color))])
            _set_transform(
                self._panel_pose,
                transform(backdrop.middle(camera), pose[:3, :3] * (backdrop.size, backdrop.size, 1e-3)),
            )


def _usd_camera_pose(camera: Camera) -> Array:
    """The pose of a USD camera or light, which looks along its own -z axis."""
    return transform(camera.eye, camera.axes().T * (1, 1, -1))


def _set_transform(operation: Any, matrix: Array) -> None:
    operation.Set(Gf.Matrix4d(np.transpose(matrix).tolist()))
