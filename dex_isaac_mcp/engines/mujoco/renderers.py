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
from functools import cache

import numpy as np

from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.raster import Rasteriser
from dex_isaac_mcp.media.scene import Renderer, Scene

log = logging.getLogger(__name__)


@cache
def choose_renderer(setting: str) -> Renderer:
    if setting != "raster":
        for backend in _backends():
            if _works(backend):
                from dex_isaac_mcp.engines.mujoco.gl import GlRenderer

                log.info("drawing with OpenGL (%s)", backend)
                return GlRenderer(backend)
    if setting == "gl":
        hint = "Install EGL (Debian: libegl1 and libgl1-mesa-dri), or unset ISAAC_MCP_RENDERER."
        raise UnsupportedError("ISAAC_MCP_RENDERER is gl, but no OpenGL context can be had", hint)
    log.info("drawing with the rasteriser")
    return Rasteriser()


def _backends() -> Iterator[str]:
    if sys.platform == "darwin":
        yield "cgl"
    else:
        yield from (name.lower() for name in ("EGL", "OSMesa") if ctypes.util.find_library(name))


def _works(backend: str) -> bool:
    env = {**os.environ, "MUJOCO_GL": "disable"}
    try:
        return not subprocess.run(
            [sys.executable, "-m", __name__, backend], env=env, capture_output=True, timeout=30
        ).returncode
    except (OSError, subprocess.TimeoutExpired):
        return False


def _draws_a_floor(backend: str) -> bool:
    from dex_isaac_mcp.engines.mujoco.gl import GlRenderer

    camera = Camera((1, 0, 1), (0, 0, 0))
    return bool(GlRenderer(backend).render(Scene((), True), np.eye(4)[None], camera, (16, 16), None).any())


if __name__ == "__main__":
    raise SystemExit(not _draws_a_floor(sys.argv[1]))
