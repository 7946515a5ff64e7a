"""Adds a plot or a picture to a result."""

import base64
from dataclasses import replace
from typing import TypeVar

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.media.charts import Chart
from dex_isaac_mcp.sim.tools.plotted import PlottedResult, PlottingCommand
from dex_isaac_mcp.sim.workbench import Workbench

Result = TypeVar("Result", bound=PlottedResult)


def with_plot(result: Result, chart: Chart | bytes | None, command: Command, bench: Workbench) -> Result:
    """Save a chart, or a ready PNG, in the cache, and give the result with its `plot` and `png_base64` set.

    If that fails, the result gets a warning instead, so the measurement is not lost. Isaac brings matplotlib, but a
    user's own image may not.
    """
    if not chart or (isinstance(command, PlottingCommand) and not command.plot):
        return result
    path = bench.settings.outputs / "plots" / f"{command.spec.wire}.png"
    try:
        picture = chart if isinstance(chart, bytes) else _render_chart(chart)
        with atomic_write(path) as partial:
            partial.write_bytes(picture)
    except (ImportError, OSError) as error:
        return replace(result, warnings=[*(result.warnings or ()), f"The plot could not be made: {error}."])
    return replace(result, plot=str(path), png_base64=base64.b64encode(picture).decode())


def _render_chart(chart: Chart) -> bytes:
    from dex_isaac_mcp.media.plots import chart_to_png

    return chart_to_png(chart)
