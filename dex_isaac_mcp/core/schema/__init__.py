"""Frozen dataclasses to and from JSON, with checks and a JSON Schema, for commands and for the robot JSON.

This is written by hand, not with pydantic, because the CLI and the daemon may import only the standard library
for it. Modules that declare such classes must not postpone annotations: the field types are read as objects.
"""

from dex_isaac_mcp.core.schema.dumping import dump
from dex_isaac_mcp.core.schema.fields import Color, Json, Quat, Rule, Vec3, arg, out, rule_of
from dex_isaac_mcp.core.schema.parsing import parse

__all__ = ["Color", "Json", "Quat", "Rule", "Vec3", "arg", "dump", "out", "parse", "rule_of"]
