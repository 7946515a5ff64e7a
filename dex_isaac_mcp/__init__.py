"""The robot workbench for AI agents."""

TYPE_CHECKING = False  # Importing `typing` for it would slow each launch.
if TYPE_CHECKING:
    from dex_isaac_mcp.live.attach import wrap
    from dex_isaac_mcp.live.session import TrainingStopped
    from dex_isaac_mcp.scene.standalone import load_scene

__version__ = "0.2.0"
__all__ = ["TrainingStopped", "load_scene", "wrap"]


def __getattr__(name: str) -> object:
    """Import an exported name on first use, because it needs numpy, which the CLI must not import."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "load_scene":
        from dex_isaac_mcp.scene.standalone import load_scene

        return load_scene
    from dex_isaac_mcp.live.attach import wrap
    from dex_isaac_mcp.live.session import TrainingStopped

    return wrap if name == "wrap" else TrainingStopped
