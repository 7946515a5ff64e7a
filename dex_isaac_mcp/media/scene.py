"""The import path under which env adapters know `RenderScene` and its parts."""

from dex_isaac_mcp.media.drawable import Part, RenderScene

Scene = RenderScene

__all__ = ["Part", "Scene"]
