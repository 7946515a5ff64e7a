"""What the commands that draw a plot have in common."""

from dataclasses import KW_ONLY

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out


@frozen
class PlottedResult:
    """The base of a result that can carry a plot. `sim.plotting.with_plot` fills these fields in."""

    _: KW_ONLY
    plot: str | None = out("The path of the plot, a PNG. The next call of this tool replaces it.", optional=True)
    png_base64: str | None = out("The same PNG, in base64. An MCP client gets an image instead.", optional=True)
    warnings: list[str] | None = out("Problems and limits to keep in mind when you read this result.", optional=True)


@frozen
class PlottingCommand(Command):
    """The base of a command whose plot can be turned off."""

    plot: bool = arg("Whether to draw a plot of the result, which is saved as a PNG and returned as an image.", True)
