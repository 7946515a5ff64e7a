"""Frozen dataclasses to and from JSON, with checks and a JSON Schema, for commands and for the robot JSON.

This is written by hand, not with pydantic, because the CLI and the daemon may import only the standard library
for it. Modules that declare such classes must not postpone annotations: the field types are read as objects.
"""

from dex_isaac_mcp.typed.dump import dump
from dex_isaac_mcp.typed.fields import Color, Json, Quat, Rule, Vec3, arg, out, rule_of
from dex_isaac_mcp.typed.parse import parse

__all__ = ["Color", "Json", "Quat", "Rule", "Vec3", "arg", "dump", "out", "parse", "rule_of"]
