"""URDF into the neutral model."""

from dex_isaac_mcp.models.urdf.robot import read_urdf

__all__ = ["read_urdf"]
