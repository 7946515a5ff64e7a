"""Creates the engine that the user named, and never another."""

from dex_isaac_mcp.engines.base import Engine, Setup
from dex_isaac_mcp.errors import UnsupportedError


def check_engine(name: str) -> None:
    if name != "mujoco":
        raise UnsupportedError(f"this release has no {name!r} engine", "Use the embedded engine, 'mujoco'.")


def create_engine(name: str, setup: Setup) -> Engine:
    check_engine(name)
    from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine

    return MujocoEngine(setup)
