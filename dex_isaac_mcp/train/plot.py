"""The worker that draws panels of training curves into a PNG."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.media.plots import STYLE
from dex_isaac_mcp.train.host.worker_requests import DrawPlot, PlotLine, PlotPanel

_LARGEST_VALUE = 1e300  # Beyond it, matplotlib overflows in laying out an axis.
_MOST_POINTS_WITH_MARKERS = 29


def draw_plot(request: DrawPlot) -> None:
    """Lay the panels out in up to three columns, and save the figure."""
    count = len(request.panels)
    columns = {1: 1, 2: 2, 4: 2}.get(count, 3)
    rows = math.ceil(count / columns)
    inches = (8, 4.5) if count == 1 else (3.7 * columns, 2.7 * rows + 0.3)
    with rc_context(STYLE):
        figure = Figure(inches, layout="constrained")
        figure.suptitle(request.title)
        for number, panel in enumerate(request.panels, 1):
            _draw_panel(figure.add_subplot(rows, columns, number), panel, has_legend=not request.title)
        with atomic_write(Path(request.path)) as partial:
            figure.savefig(partial, format="png", dpi=100)


def _draw_panel(axes: Any, panel: PlotPanel, has_legend: bool) -> None:
    axes.set_title(panel.title, fontsize=9)
    axes.set_xlabel(panel.x_label)
    for x, kind in panel.marks:
        axes.axvline(x + 0.5, color="tab:red" if kind in ("rollback", "undo") else "0.3", linestyle=":", linewidth=1)
        axes.set_xlabel(f"{panel.x_label} (dotted: a change; red: a rollback)")
    for line in panel.replaced:
        axes.plot(line.x, _clamped(line.y), linewidth=0.9, color="0.7")
        axes.set_xlabel("step (grey: before a restart)")
    handles = [_draw_line(axes, panel, line) for line in panel.lines]
    if has_legend:
        axes.legend(handles, [line.label for line in panel.lines], frameon=False)


def _draw_line(axes: Any, panel: PlotPanel, line: PlotLine) -> Any:
    steps, values = list(line.x), _clamped(line.y)
    for part in line.rolled_back:
        if part.x:  # A NaN leaves a gap in the line where the rolled-back part was.
            index = bisect_left(steps, part.x[0])
            steps.insert(index, part.x[0])
            values.insert(index, math.nan)
    marker = "." if len(values) <= _MOST_POINTS_WITH_MARKERS else None
    (handle,) = axes.plot(steps, values, linewidth=1.1, marker=marker)
    for part in line.rolled_back:
        axes.plot(part.x, _clamped(part.y), ".--", linewidth=0.8, markersize=2, color=handle.get_color(), alpha=0.35)
        axes.set_title(f"{panel.title}\n(faint: rolled back)", fontsize=9)
    if line.non_finite:
        top = [1] * len(line.non_finite)
        axes.plot(line.non_finite, top, "x", color="red", clip_on=False, transform=axes.get_xaxis_transform())
        axes.set_xlabel(f"{panel.x_label} (red crosses: NaN or infinite)")
    return handle


def _clamped(values: Sequence[float]) -> list[float]:
    return [min(max(value, -_LARGEST_VALUE), _LARGEST_VALUE) for value in values]
