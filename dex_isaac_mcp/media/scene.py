"""The import path under which adapters know `RenderScene`."""

from dex_isaac_mcp.media.drawable import Part, Scene

__all__ = ["Part", "Scene"]
