"""What the commands that draw a plot have in common."""

from dataclasses import KW_ONLY

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out


@frozen
class PlottedResult:
    _: KW_ONLY
    plot: str | None = out("A PNG, which the next such call replaces.", optional=True)
    png_base64: str | None = out("The same. MCP gives it as an image.", optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class PlottingCommand(Command):
    plot: bool = arg("Draw.", True)
