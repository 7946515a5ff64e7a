"""Starts the engine that the user named, and never another."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from dex_isaac_mcp.engines.base import Engine, Setup
from dex_isaac_mcp.media.viewer import View, Viewer
from dex_isaac_mcp.models.load import locate_model
from dex_isaac_mcp.settings import Settings


class Backend(Protocol):
    """The part of an engine that lives as long as the process, and makes an `Engine` for each robot.

    Attributes:
        reloads: Whether `create` can be called more than once.
    """

    reloads: bool

    def locate(self, reference: str, folders: Sequence[Path]) -> Path | str:
        """Find a model's file in these folders, or give its URL if the engine can open that by itself."""
        ...

    def create(self, setup: Setup) -> Engine:
        """Make an engine with this robot at its start pose."""
        ...

    def open_view(self, on_slide: Callable[[int, float], None], on_play: Callable[[bool], None]) -> View:
        """Open the live view. It calls `on_slide` with a slider's index and value, and `on_play` to play or pause."""
        ...


class EmbeddedBackend:
    """The `Backend` of `mujoco` and `physx`, which are libraries that need no start-up."""

    reloads = True

    def __init__(self, create: Callable[[Setup], Engine], settings: Settings) -> None:
        self._create = create
        self._cache = settings.cache

    def locate(self, reference: str, folders: Sequence[Path]) -> Path | str:
        return locate_model(reference, folders, self._cache)

    def create(self, setup: Setup) -> Engine:
        return self._create(setup)

    def open_view(self, on_slide: Callable[[int, float], None], on_play: Callable[[bool], None]) -> View:
        return Viewer(on_slide, on_play)


def start_backend(name: str, device: str | None, gui: bool, settings: Settings, scratch: Path) -> Backend:
    """Import the named engine and start its backend. `scratch` is a folder that only this backend uses."""
    if name == "mujoco":
        from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine

        return EmbeddedBackend(MujocoEngine, settings)
    if name == "physx":
        from dex_isaac_mcp.engines.physx.engine import PhysxEngine

        return EmbeddedBackend(PhysxEngine, settings)
    from dex_isaac_mcp.engines.isaac.backend import IsaacBackend

    return IsaacBackend(device, gui, settings, scratch)
