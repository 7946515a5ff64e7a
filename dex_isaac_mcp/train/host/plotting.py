"""Turns series of metrics into a PNG, for any feature that shows training curves."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.metrics.series import Series
from dex_isaac_mcp.train.host.worker_requests import DrawPlot, PlotLine, PlotPanel

_MOST_POINTS_DRAWN = 2000


class PlotImage(NamedTuple):
    """A PNG in the cache folder, and its content."""

    path: str
    png_base64: str


def line_of(label: str, series: Series, rolled_back: Sequence[Series] = ()) -> PlotLine:
    """Thin a series to a line that is quick to draw and keeps its spikes."""
    finite = series.finite()
    indices = finite.thinned(_MOST_POINTS_DRAWN)
    stride = len(series.non_finite) // _MOST_POINTS_DRAWN + 1
    return PlotLine(
        label,
        x=[finite.steps[index] for index in indices],
        y=[finite.values[index] for index in indices],
        non_finite=[series.steps[index] for index in series.non_finite[::stride]],
        rolled_back=[line_of("", part) for part in rolled_back],
    )


def draw_panels(context: Context, title: str, panels: Sequence[PlotPanel]) -> PlotImage:
    """Draw panels in a worker. The file is named after what it shows, so the same plot again replaces it."""
    subject = [title, *((panel.title, panel.x_label, [line.label for line in panel.lines]) for panel in panels)]
    path = context.settings.cache / "plots" / f"{hashlib.sha256(ascii(subject).encode()).hexdigest()[:12]}.png"
    context.run_worker(DrawPlot(title, panels, str(path)))
    return PlotImage(str(path), base64.b64encode(Path(path).read_bytes()).decode())
