"""Starts whichever Isaac Lab this interpreter has. With Kit, USD can be imported only after that."""

import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from dex_isaac_mcp.config.paths import is_remote
from dex_isaac_mcp.engines.base import Engine, Setup
from dex_isaac_mcp.engines.isaac.kit import KitLab
from dex_isaac_mcp.engines.isaac.kit_panel import KitPanel
from dex_isaac_mcp.engines.isaac.newton import NewtonLab
from dex_isaac_mcp.errors import DependencyMissingError
from dex_isaac_mcp.media.viewer import View, Viewer
from dex_isaac_mcp.models.load import locate_model
from dex_isaac_mcp.models.model_files import is_usd
from dex_isaac_mcp.settings import Settings


class IsaacBackend:
    """The `Backend` of the isaac engine. It uses Newton if this Python has it, and otherwise Kit."""

    def __init__(self, device: str | None, gui: bool, settings: Settings, scratch: Path) -> None:
        if find_spec("isaaclab") is None:
            hint = "Set ISAAC_MCP_PYTHON to the Python of your Isaac Lab, or unset it to use the container."
            raise DependencyMissingError(f"{sys.executable} has no Isaac Lab", hint)
        self._lab = NewtonLab(device) if find_spec("isaaclab_newton") else KitLab(device, gui, settings)
        self.reloads = not self._lab.is_kit
        self._scratch = scratch
        self._cache = settings.cache
        shutil.rmtree(scratch, ignore_errors=True)

    def locate(self, reference: str, folders: Sequence[Path]) -> Path | str:
        """Expand Isaac Lab's asset folders in the name, and find the model. Kit opens the URL of a USD by itself."""
        from isaaclab.utils.assets import ISAAC_NUCLEUS_DIR, ISAACLAB_NUCLEUS_DIR

        reference = reference.replace("{ISAAC_NUCLEUS_DIR}", ISAAC_NUCLEUS_DIR)
        reference = reference.replace("{ISAACLAB_NUCLEUS_DIR}", ISAACLAB_NUCLEUS_DIR)
        if self._lab.is_kit and is_remote(reference) and is_usd(reference):
            return reference
        return locate_model(reference, folders, self._cache)

    def create(self, setup: Setup) -> Engine:
        """Make an engine, with a folder for its USD files that is deleted when `setup` is no longer in use."""
        from dex_isaac_mcp.engines.isaac.engine import IsaacEngine

        self._scratch.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        weakref.finalize(setup, shutil.rmtree, folder, ignore_errors=True)
        return IsaacEngine(self._lab, setup, folder)

    def open_view(self, on_slide: Callable[[int, float], None], on_play: Callable[[bool], None]) -> View:
        if isinstance(self._lab, KitLab):
            return KitPanel(self._lab.sim, on_slide, on_play)
        return Viewer(on_slide, on_play)
