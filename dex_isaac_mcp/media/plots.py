"""Draws charts with matplotlib."""

import io
import math
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from dex_isaac_mcp.media.charts import Chart, Curves, HeatMap, Panel

STYLE: Any = {
    "text.parse_math": False,  # A name with dollar signs is plain text, not a formula.
    "axes.formatter.use_mathtext": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}
_MOST_PANELS = 24
_MOST_TICKS = 16
_MOST_CELLS_WITH_NUMBERS = 12  # Along one side of a heat map.
_LINE_STYLES = {
    "reference": {"color": "0.25", "linestyle": "--", "linewidth": 0.8},
    "before": {"color": "tab:orange", "linewidth": 1.1},
    "result": {"color": "tab:blue", "linewidth": 1.4},
    "x": {"color": "tab:red", "linewidth": 1.1},
    "y": {"color": "tab:green", "linewidth": 1.1},
    "z": {"color": "navy", "linewidth": 1.1},
}


def chart_to_png(chart: Chart) -> bytes:
    """Draw a chart, and return the bytes of its PNG file."""
    file = io.BytesIO()
    with rc_context(STYLE):
        figure = _draw_curves(chart) if isinstance(chart, Curves) else _draw_heat_map(chart)
        figure.savefig(file, format="png", dpi=100)
    return file.getvalue()


def _column_count(panel_count: int, wide_panels: bool) -> int:
    if wide_panels:
        return 1 if panel_count < 5 else 2
    if panel_count == 4:
        return 2
    return min(panel_count, 3) if panel_count < 7 else 4


def _draw_curves(chart: Curves) -> Figure:
    """The margins are set by hand, in inches, because matplotlib's automatic layout would draw everything twice."""
    panels = chart.panels[:_MOST_PANELS]
    columns = _column_count(len(panels), chart.wide_panels)
    rows = math.ceil(len(panels) / columns)
    panel_width = 7 if chart.wide_panels else 3.3
    width, height = (7.5, 4.4) if len(panels) == 1 else (panel_width * columns + 0.2, 2.3 * rows + 1)
    figure = Figure((width, height))
    figure.subplots_adjust(
        left=0.75 / width,
        bottom=0.85 / height,
        right=1 - 0.2 / width,
        top=1 - 0.8 / height,
        wspace=1.25 / panel_width,
        hspace=0.52,
    )
    title = chart.title
    if len(panels) < len(chart.panels):
        title += f" (the first {len(panels)} of {len(chart.panels)})"
    figure.suptitle(title, y=1 - 0.1 / height)
    legend: dict[str, Any] = {}
    for number, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, number + 1)
        _draw_panel(axes, panel)
        if chart.log_x:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        if number >= len(panels) - columns:
            axes.set_xlabel(chart.x_label)
        handles, labels = axes.get_legend_handles_labels()
        legend.update(zip(labels, handles, strict=True))
    figure.legend(legend.values(), list(legend), loc="lower center", ncols=len(legend), frameon=False)
    return figure


def _draw_panel(axes: Any, panel: Panel) -> None:
    axes.set_title(panel.title, fontsize=9, y=1)
    axes.set_ylabel(panel.y_label)
    axes.locator_params(nbins=5)
    for line in panel.lines:
        dots = "o" if np.size(line.x) < 20 and line.role == "result" else None
        axes.plot(line.x, line.y, label=line.label, marker=dots, **_LINE_STYLES[line.role])
    if span := panel.y_span:
        axes.axhspan(span.low, span.high, color="tab:green", alpha=0.2, linewidth=0, label=span.label)
    if span := panel.x_span:
        axes.axvspan(span.low, span.high, color="0.5", alpha=0.15, linewidth=0, label=span.label)
    if panel.marker:
        axes.axvline(panel.marker.x, color="tab:green", linestyle=":", label=panel.marker.label)
    if panel.y_range:
        axes.set_ylim(panel.y_range)


def _draw_heat_map(chart: HeatMap) -> Figure:
    """The better values are the brighter ones. Values that span more than a factor of 10 get a logarithmic scale."""
    values = np.ma.masked_invalid(np.array(chart.values, float).T)
    figure = Figure((7.5, 5.5), layout="constrained")
    axes = figure.add_subplot(title=chart.title, xlabel=chart.x.label, ylabel=chart.y.label, facecolor="0.85")
    axes.grid(False)
    low, high = (values.min(), values.max()) if values.count() else (0, 1)
    scale = LogNorm(low, high) if 0 < 10 * low < high else Normalize(low, high)
    colormap = "viridis_r" if chart.lower_is_better else "viridis"
    image = axes.imshow(values, colormap, scale, aspect="auto", origin="lower")
    color_ticks = scale.inverse(np.linspace(0, 1, 5)) if low < high else None
    figure.colorbar(image, format="{x:.2g}", ticks=color_ticks).minorticks_off()
    for axis, ticks in ((axes.xaxis, chart.x.ticks), (axes.yaxis, chart.y.ticks)):
        shown = range(0, len(ticks), math.ceil(len(ticks) / _MOST_TICKS))
        axis.set_ticks(list(shown), [f"{ticks[index]:.4g}" for index in shown])
    if max(values.shape) <= _MOST_CELLS_WITH_NUMBERS:
        for (row, column), value in np.ndenumerate(values.filled(np.nan)):
            is_dark = not math.isnan(value) and (scale(value) > 0.5) == chart.lower_is_better
            text = "none" if math.isnan(value) else f"{value:.3g}"
            axes.text(column, row, text, ha="center", va="center", color="white" if is_dark else "black", fontsize=8)
    if chart.best:
        x, y = chart.best
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, color="red", linewidth=2))
    return figure
