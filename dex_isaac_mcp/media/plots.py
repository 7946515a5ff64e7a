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
    "text.parse_math": False,  # A name with dollar signs is text.
    "axes.formatter.use_mathtext": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}
_MOST_PANELS = 24
_MOST_LABELS = 16
_LOOKS = {
    "asked": {"color": "0.25", "linestyle": "--", "linewidth": 0.8},
    "before": {"color": "tab:orange", "linewidth": 1.1},
    "result": {"color": "tab:blue", "linewidth": 1.4},
}


def png(chart: Chart) -> bytes:
    with rc_context(STYLE):
        figure = _curves(chart) if isinstance(chart, Curves) else _heat_map(chart)
        figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
    return picture.getvalue()


def _curves(chart: Curves) -> Figure:
    """The margins are set by hand: matplotlib's own layout would draw it all twice."""
    panels = chart.panels[:_MOST_PANELS]
    columns = min(len(panels), 2 if len(panels) == 4 else 3 if len(panels) < 7 else 4)
    columns = (1 if len(panels) < 5 else 2) if chart.is_long else columns
    rows, each = math.ceil(len(panels) / columns), 7 if chart.is_long else 3.3
    width, height = (7.5, 4.4) if len(panels) == 1 else (each * columns + 0.2, 2.3 * rows + 1)
    figure = Figure((width, height))
    legend: dict[str, Any] = {}
    figure.subplots_adjust(0.75 / width, 0.85 / height, 1 - 0.2 / width, 1 - 0.8 / height, 1.25 / each, 0.52)
    more = f" (the first {len(panels)} of {len(chart.panels)})" * (len(panels) < len(chart.panels))
    figure.suptitle(chart.title + more, y=1 - 0.1 / height)
    for number, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, number + 1)
        _panel(axes, panel)
        if chart.log_x:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        if number >= len(panels) - columns:
            axes.set_xlabel(chart.x_label)
        legend |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(legend.values(), list(legend), loc="lower center", ncols=len(legend), frameon=False)
    return figure


def _panel(axes: Any, panel: Panel) -> None:
    axes.set_title(panel.title, fontsize=9, y=1)
    axes.set_ylabel(panel.y_label)
    axes.locator_params(nbins=5)
    for line in panel.lines:
        marker = "o" if np.size(line.x) < 20 and line.role == "result" else None
        axes.plot(line.x, line.y, label=line.label, marker=marker, **_LOOKS[line.role])
    if panel.band:
        axes.axhspan(*panel.band[1:], color="tab:green", alpha=0.2, linewidth=0, label=panel.band[0])
    if panel.shaded:
        axes.axvspan(*panel.shaded[1:], color="0.5", alpha=0.15, linewidth=0, label=panel.shaded[0])
    if panel.mark:
        axes.axvline(panel.mark[1], color="tab:green", linestyle=":", label=panel.mark[0])
    if panel.y_range:
        axes.set_ylim(panel.y_range)


def _heat_map(chart: HeatMap) -> Figure:
    values = np.ma.masked_invalid(np.array(chart.values, float).T)
    figure = Figure((7.5, 5.5), layout="constrained")
    axes = figure.add_subplot(title=chart.title, xlabel=chart.x[0], ylabel=chart.y[0], facecolor="0.85")
    low, high = (values.min(), values.max()) if values.count() else (0, 1)
    scale = LogNorm(low, high) if 0 < 10 * low < high else Normalize(low, high)
    image = axes.imshow(values, "viridis" + "_r" * chart.lower_is_better, scale, aspect="auto", origin="lower")
    figure.colorbar(
        image, format="{x:.2g}", ticks=scale.inverse(np.linspace(0, 1, 5)) if low < high else None
    ).minorticks_off()
    axes.grid(False)
    for axis, ticks in ((axes.xaxis, chart.x[1]), (axes.yaxis, chart.y[1])):
        shown = range(0, len(ticks), math.ceil(len(ticks) / _MOST_LABELS))
        axis.set_ticks(list(shown), [f"{ticks[index]:.4g}" for index in shown])
    for (row, column), value in np.ndenumerate(values.filled(np.nan)) if max(values.shape) <= 12 else ():
        is_dark = not math.isnan(value) and (scale(value) > 0.5) == chart.lower_is_better
        text = "none" if math.isnan(value) else f"{value:.3g}"
        axes.text(column, row, text, ha="center", va="center", color="white" if is_dark else "black", fontsize=8)
    if chart.best:
        axes.add_patch(
            Rectangle((chart.best[0] - 0.5, chart.best[1] - 0.5), 1, 1, fill=False, color="red", linewidth=2)
        )
    return figure
