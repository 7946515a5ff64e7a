"""Draws a scene's bodies in a viser server, for the live views and the dashboard."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dex_isaac_mcp.media.camera import FOV_DEGREES, Camera
from dex_isaac_mcp.media.drawable import GRID_METRES, Color, RenderScene
from dex_isaac_mcp.models.transforms import Array

_SECTION_METRES = 4 * GRID_METRES
_MARKED = (0.9, 0.15, 0.15)


class SceneDrawing:
    """The floor and the bodies. Whatever else is in the server's scene is left alone."""

    def __init__(self, server: Any) -> None:
        self._server = server
        self._scene: RenderScene | None = None
        self._root: Any = None
        self._builds = 0
        server.scene.set_up_direction("+z")

    def aim(self, camera: Camera) -> None:
        """Move the camera of every browser, and of those that connect later."""
        for view in (self._server.initial_camera, *(client.camera for client in self._server.get_clients().values())):
            view.position, view.look_at = camera.eye, camera.target
            view.fov, view.near = float(np.radians(FOV_DEGREES)), camera.near

    def show(self, scene: RenderScene, positions: Array, quaternions: Sequence[Array], travel: ArrayLike = 0) -> None:
        """Put the bodies at these world poses. Quaternions are w, x, y, z.

        Args:
            travel: How far the camera should have gone along with a robot. The world moves back by that instead, so
                that a person can go on turning the camera.
        """
        if scene is not self._scene:
            self._build(scene, len(positions))
        with self._server.atomic():
            if scene.ground:
                self._floor.position = -np.broadcast_to(travel, 3) % _SECTION_METRES
            for frame, position, quaternion in zip(self._frames, positions - travel, quaternions, strict=True):
                frame.position, frame.wxyz = position, quaternion

    def mark(self, bodies: Collection[int]) -> None:
        """Paint these bodies red, and all others in their own colours."""
        for part, mesh in zip(self._scene.parts, self._meshes, strict=True) if self._scene else ():
            mesh.color = _as_bytes(_MARKED if part.body in bodies else part.color)

    def clear(self) -> None:
        """Draw nothing until the next `show`."""
        if self._root:
            self._root.remove()
        self._root = self._scene = None

    def _build(self, scene: RenderScene, bodies: int) -> None:
        """Each build has new names. A browser keeps a removed node's pose, and gives it to a new one of that name."""
        self.clear()
        self._builds += 1
        world, root = self._server.scene, f"/scene{self._builds}"
        self._root = world.add_frame(root, show_axes=False)
        if scene.ground:
            self._floor = world.add_grid(f"{root}/floor", 20, 20, cell_size=GRID_METRES, section_size=_SECTION_METRES)
        self._frames = [world.add_frame(f"{root}/body{body}", show_axes=False) for body in range(bodies)]
        self._meshes = [
            world.add_mesh_simple(
                f"{root}/body{part.body % bodies}/part{index}",
                part.vertices,
                part.faces,
                color=_as_bytes(part.color),
                flat_shading=True,
                side="double",
            )
            for index, part in enumerate(scene.parts)
        ]
        self._scene = scene


def _as_bytes(color: Color) -> tuple[int, ...]:
    return tuple(round(255 * channel) for channel in color)
