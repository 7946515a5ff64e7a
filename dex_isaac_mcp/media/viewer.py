"""Shows a scene in the browser, through viser, on loopback only."""

import contextlib
import io
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import RenderScene
from dex_isaac_mcp.media.scene_drawing import SceneDrawing
from dex_isaac_mcp.media.view_server import start_server
from dex_isaac_mcp.models.transforms import Array

_SLIDER_NOTCHES = 1000
_SECONDS_TO_SEND = 0.2
_ENDED = "**This view has ended.** For one that outlasts its simulator or run, use `dex-isaac ui`."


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
        self._drawing = SceneDrawing(self._server)
        self.url = f"http://127.0.0.1:{self._server.get_port()}"
        self._on_slide = on_slide
        self._on_play = on_play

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
        self._drawing.aim(camera)

    def show(self, scene: RenderScene, positions: Array, quaternions: Sequence[Array], travel: ArrayLike = 0) -> None:
        self._drawing.show(scene, positions, quaternions, travel)

    def show_picture(self, picture: Array) -> None:
        """Show a finished picture instead of a scene."""
        self._server.scene.set_background_image(picture)

    def close(self) -> None:
        """A browser goes on trying to connect, so it is first told that there is nothing to wait for."""
        if self.is_watched:
            self._server.gui.reset()
            self._server.gui.add_markdown(_ENDED)
            self._server.flush()
            time.sleep(_SECONDS_TO_SEND)
        with contextlib.redirect_stdout(io.StringIO()):
            self._server.stop()
