"""Chooses between OpenGL and the rasteriser.

A broken driver can take the process down with it, so a back end is first tried in a child process: this module,
run as a program.
"""

import ctypes.util
import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import numpy as np

from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Renderer, RenderScene
from dex_isaac_mcp.media.raster import Rasteriser
from dex_isaac_mcp.settings import LAUNCH

log = logging.getLogger(__name__)


# Software OpenGL takes about 1 kB of memory a triangle, five times what the rasteriser does.
_MOST_SOFTWARE_TRIANGLES = 180_000
_SOFTWARE_DRIVERS = ("llvmpipe", "softpipe", "software")


def choose_renderer(setting: str, scene: RenderScene) -> Renderer:
    """Give the renderer for a scene, by the setting "gl", "raster" or "auto".

    "auto" takes OpenGL if it works, unless it runs in software and the scene has very many triangles.
    """
    found = None if setting == "raster" else _find_gl()
    if found is None and setting == "gl":
        hint = "Install EGL (Debian: libegl1 and libgl1-mesa-dri), or unset ISAAC_MCP_RENDERER."
        raise UnsupportedError("ISAAC_MCP_RENDERER is gl, but no OpenGL context can be created", hint)
    if found is None:
        return _renderer(None)
    backend, driver = found
    is_heavy = sum(len(part.faces) for part in scene.parts) > _MOST_SOFTWARE_TRIANGLES
    is_software = any(word in driver for word in _SOFTWARE_DRIVERS)
    if setting == "auto" and is_heavy and is_software:
        return _renderer(None)
    return _renderer(backend)


def choose_renderer_beside_engine(setting: str, scene: RenderScene) -> Renderer:
    """Give the renderer for pictures that are drawn outside the engine, whichever engine this process runs.

    Beside Isaac it is the rasteriser: MuJoCo may be missing there, and the graphics driver is Kit's.
    """
    return choose_renderer("raster" if "isaaclab" in sys.modules else setting, scene)


@cache
def _renderer(backend: str | None) -> Renderer:
    """The process's one renderer for this OpenGL back end, or its rasteriser for None."""
    log.info("drawing with %s", backend or "the rasteriser")
    if backend is None:
        return Rasteriser()
    from dex_isaac_mcp.engines.mujoco.gl import GlRenderer

    return GlRenderer(backend)


@cache
def _find_gl() -> tuple[str, str] | None:
    """The first back end that works, and the name of its driver."""
    env = {**os.environ, "MUJOCO_GL": "disable"}
    for backend in _backends():
        command = [sys.executable, str(LAUNCH), __name__.partition(".")[2], backend]
        with suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=30, check=True)
            return backend, done.stdout.lower()
    return None


def _backends() -> Iterator[str]:
    if sys.platform == "darwin":
        yield "cgl"
    else:
        yield from (name.lower() for name in ("EGL", "OSMesa") if ctypes.util.find_library(name))


def _probe_backend(backend: str) -> None:
    """Draw a small picture and print the driver's name, or exit with an error."""
    from dex_isaac_mcp.engines.mujoco.gl import GlRenderer

    renderer = GlRenderer(backend)
    if not renderer.render(RenderScene((), True), np.eye(4)[None], Camera((1, 0, 1), (0, 0, 0)), (16, 16), None).any():
        raise SystemExit("the picture is black")
    from OpenGL import GL  # Imported late, after the back end has chosen PyOpenGL's platform.

    print(GL.glGetString(GL.GL_RENDERER))


if __name__ == "__main__":
    _probe_backend(sys.argv[1])
