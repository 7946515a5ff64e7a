"""Shows a scene in the browser, through viser, on loopback only."""

import contextlib
import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from dex_isaac_mcp.media.camera import FOV_DEGREES, Camera
from dex_isaac_mcp.media.drawable import GRID_METRES, RenderScene
from dex_isaac_mcp.media.view_server import start_server
from dex_isaac_mcp.models.transforms import Array

_SLIDER_NOTCHES = 1000
_SECTION_METRES = 4 * GRID_METRES


class Slider(NamedTuple):
    """A slider that a view offers."""

    label: str
    low: float
    high: float


class View(Protocol):
    """A window or a page in which a person watches a scene and moves sliders."""

    @property
    def url(self) -> str | None:
        """The address of the page, or None for a window."""

    @property
    def refresh_seconds(self) -> float | None:
        """How often `show` must be called even if nothing changes, or None if it need not be."""

    def set_controls(self, title: str, sliders: Sequence[Slider], buttons: Sequence[str] = ()) -> None:
        """Replace the title and the controls. A click on a button counts as a slide, numbered after the sliders."""

    def show_controls(self, values: Sequence[float], playing: bool, state: str) -> None:
        """Update the sliders' values, the Play checkbox and the line of status."""

    def aim(self, camera: Camera) -> None:
        """Move the view's camera."""

    def show(self, scene: RenderScene, positions: Array, quaternions: Sequence[Array], travel: ArrayLike = 0) -> None:
        """Show the scene with its bodies at these world poses. Quaternions are w, x, y, z.

        Args:
            travel: How far the camera has gone along with a robot since it was aimed, in the world frame.
        """

    def close(self) -> None:
        """Close the window, or stop serving the page."""


class Viewer:
    """The `View` in the browser.

    `on_slide(index, value)` and `on_play(playing)` are called on viser's threads, and only for a person's input.
    """

    refresh_seconds = None

    def __init__(self, on_slide: Callable[[int, float], None], on_play: Callable[[bool], None]) -> None:
        self._server = start_server()
        self._server.scene.set_up_direction("+z")
        self.url = f"http://127.0.0.1:{self._server.get_port()}"
        self._on_slide = on_slide
        self._on_play = on_play
        self._scene: RenderScene | None = None
        self._frames: list[Any] = []

    @property
    def is_watched(self) -> bool:
        """Whether a browser is connected."""
        return bool(self._server.get_clients())

    def set_controls(self, title: str, sliders: Sequence[Slider], buttons: Sequence[str] = ()) -> None:
        gui = self._server.gui
        gui.reset()
        gui.configure_theme(show_share_button=False, show_logo=False, control_width="large")
        gui.add_text("Robot", title, disabled=True)
        self._state = gui.add_text("State", "", disabled=True)
        self._playing = gui.add_checkbox("Play", False)
        # An update has a client only if a person made it, and not if `show_controls` did.
        self._playing.on_update(lambda event: event.client and self._on_play(event.target.value))
        self._sliders = []
        for index, spec in enumerate(sliders):
            notch = float(10 ** np.floor(np.log10(max(spec.high - spec.low, 1e-6) / _SLIDER_NOTCHES)))
            slider = gui.add_slider(
                spec.label, min=spec.low, max=spec.high, step=notch, initial_value=spec.low, marks=()
            )
            slider.on_update(lambda event, index=index: event.client and self._on_slide(index, event.target.value))
            self._sliders.append(slider)
        for index, label in enumerate(buttons, len(sliders)):
            gui.add_button(label).on_click(lambda _, index=index: self._on_slide(index, 1.0))

    def show_controls(self, values: Sequence[float], playing: bool, state: str) -> None:
        for control, value in zip([*self._sliders, self._playing, self._state], [*values, playing, state], strict=True):
            if control.value != value:
                control.value = value

    def aim(self, camera: Camera) -> None:
        for view in (self._server.initial_camera, *(client.camera for client in self._server.get_clients().values())):
            view.position, view.look_at = camera.eye, camera.target
            view.fov, view.near = float(np.radians(FOV_DEGREES)), camera.near

    def show(self, scene: RenderScene, positions: Array, quaternions: Sequence[Array], travel: ArrayLike = 0) -> None:
        """The world moves instead of the camera, so that a person can go on turning that."""
        if scene is not self._scene:
            self._build(scene, len(positions))
        with self._server.atomic():
            if scene.ground:
                self._floor.position = -np.broadcast_to(travel, 3) % _SECTION_METRES
            for frame, position, quaternion in zip(self._frames, positions - travel, quaternions, strict=True):
                frame.position, frame.wxyz = position, quaternion

    def show_picture(self, picture: Array) -> None:
        """Show a finished picture instead of a scene."""
        self._server.scene.set_background_image(picture)

    def close(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            self._server.stop()

    def _build(self, scene: RenderScene, bodies: int) -> None:
        world = self._server.scene
        world.reset()
        if scene.ground:
            self._floor = world.add_grid("/floor", 20, 20, cell_size=GRID_METRES, section_size=_SECTION_METRES)
        self._frames = [world.add_frame(f"/body{body}", show_axes=False) for body in range(bodies)]
        for index, part in enumerate(scene.parts):
            color = tuple(round(255 * channel) for channel in part.color)
            name = f"/body{part.body % bodies}/part{index}"
            world.add_mesh_simple(name, part.vertices, part.faces, color=color, flat_shading=True, side="double")
        self._scene = scene
