"""What the commands that draw a plot have in common."""

from dataclasses import dataclass

from dex_isaac_mcp.commands.base import Command
from dex_isaac_mcp.typed import arg, out


@dataclass(frozen=True, kw_only=True)
class Plotted:
    plot: str | None = out("A PNG, which the next such call replaces.", optional=True)
    png_base64: str | None = out("The same. MCP gives it as an image.", optional=True)
    warnings: list[str] | None = out(optional=True)


@dataclass(frozen=True)
class Plots(Command):
    plot: bool = arg("Draw.", True)
