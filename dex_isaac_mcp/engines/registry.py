"""Starts the engine that the user named, and never another."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from dex_isaac_mcp.engines.base import Engine, Setup
from dex_isaac_mcp.media.viewer import View, Viewer
from dex_isaac_mcp.models.load import locate_model
from dex_isaac_mcp.settings import Settings


class Backend(Protocol):
    """What lives as long as the process. Unless it `reloads`, it can create only one engine."""

    reloads: bool

    def locate(self, reference: str, folders: Sequence[Path]) -> Path | str:
        """A model's file, or its URL where the engine can open one."""
        ...

    def create(self, setup: Setup) -> Engine: ...

    def open_view(self, on_slide: Callable[[int, float], None], on_play: Callable[[bool], None]) -> View: ...


class EmbeddedBackend:
    reloads = True

    def __init__(self, create: Callable[[Setup], Engine], settings: Settings) -> None:
        self._create, self._cache = create, settings.cache

    def locate(self, reference: str, folders: Sequence[Path]) -> Path | str:
        return locate_model(reference, folders, self._cache)

    def create(self, setup: Setup) -> Engine:
        return self._create(setup)

    def open_view(self, on_slide: Callable[[int, float], None], on_play: Callable[[bool], None]) -> View:
        return Viewer(on_slide, on_play)


def start_backend(name: str, device: str | None, gui: bool, settings: Settings, scratch: Path) -> Backend:
    """`scratch` is a folder for the backend alone."""
    if name == "mujoco":
        from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine

        return EmbeddedBackend(MujocoEngine, settings)
    if name == "physx":
        from dex_isaac_mcp.engines.physx.engine import PhysxEngine

        return EmbeddedBackend(PhysxEngine, settings)
    from dex_isaac_mcp.engines.isaac.backend import IsaacBackend

    return IsaacBackend(device, gui, settings, scratch)
