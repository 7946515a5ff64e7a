"""Kit's own window as the live view, with the sliders in an omni.ui panel. This module has never been run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import RenderScene
from dex_isaac_mcp.media.viewer import Slider
from dex_isaac_mcp.models.transforms import Array

if TYPE_CHECKING:
    from isaaclab.sim import SimulationContext


class KitPanel:
    """The `View` for Kit's window. Its callbacks run on the main thread, inside `show`."""

    url = None
    refresh_seconds = 1 / 30  # A window that is not updated freezes.
    sim: "SimulationContext"

    def __init__(self, sim: Any, on_slide: Callable[[int, float], None], on_play: Callable[[bool], None]) -> None:
        self.sim = sim
        self._on_slide = on_slide
        self._on_play = on_play
        self._is_updating = False

    def set_controls(self, title: str, sliders: Sequence[Slider], buttons: Sequence[str] = ()) -> None:
        """The window has no buttons."""
        import omni.ui as ui

        self._window = ui.Window(title, width=420, height=90 + 26 * len(sliders))
        self._playing = ui.SimpleBoolModel()
        self._playing.add_value_changed_fn(partial(self._on_change, None))
        self._values = [ui.SimpleFloatModel() for _ in sliders]
        with self._window.frame, ui.VStack(spacing=4):
            self._state = ui.Label("")
            with ui.HStack():
                ui.Label("Play", width=160)
                ui.CheckBox(model=self._playing)
            for index, (label, low, high) in enumerate(sliders):
                self._values[index].add_value_changed_fn(partial(self._on_change, index))
                with ui.HStack():
                    ui.Label(label, width=160)
                    ui.FloatSlider(self._values[index], min=low, max=high)

    def show_controls(self, values: Sequence[float], playing: bool, state: str) -> None:
        self._is_updating = True  # Setting a model calls back, as a person's input does.
        for model, value in zip([*self._values, self._playing], [*values, playing], strict=True):
            model.set_value(value)
        self._state.text = state
        self._is_updating = False

    def aim(self, camera: Camera) -> None:
        self.sim.set_camera_view(eye=camera.eye, target=camera.target)

    def show(self, scene: RenderScene, positions: Array, quaternions: Sequence[Array], travel: ArrayLike = 0) -> None:
        self.sim.render()

    def close(self) -> None:
        """Do nothing: the window closes when the process ends."""

    def _on_change(self, index: int | None, model: Any) -> None:
        if self._is_updating:
            return
        if index is None:
            self._on_play(model.get_value_as_bool())
        else:
            self._on_slide(index, model.get_value_as_float())
