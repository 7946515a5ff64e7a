"""Draws panels of curves into a PNG."""

import math
from bisect import bisect_left
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.media.plots import STYLE
from dex_isaac_mcp.runners.worker_process import serve

_HUGE = 1e300  # Beyond it, matplotlib overflows in laying out an axis.


def draw(request: dict[str, Any]) -> None:
    """Each line has `label`, `x`, `y`, and `odd`: the x at which it is NaN or infinite.

    A line's `rolled_back` are lines too. A panel may name its `x`, and have `marks`: pairs of an x and what was done
    after it.
    """
    panels, path = request["panels"], Path(request["path"])
    columns = 1 if len(panels) == 1 else 2 if len(panels) in (2, 4) else 3
    rows = math.ceil(len(panels) / columns)
    with rc_context(STYLE):
        figure = Figure((8, 4.5) if len(panels) == 1 else (3.7 * columns, 2.7 * rows + 0.3), layout="constrained")
        figure.suptitle(request["title"])
        for number, panel in enumerate(panels, 1):
            _panel(figure.add_subplot(rows, columns, number), panel, has_legend=not request["title"])
        with atomic_write(path) as partial:
            figure.savefig(partial, format="png", dpi=100)


def _panel(axes: Any, panel: dict[str, Any], has_legend: bool) -> None:
    axes.set_title(panel["title"], fontsize=9)
    axes.set_xlabel(unit := panel.get("x", "step"))
    for x, kind in panel.get("marks", ()):
        axes.axvline(x + 0.5, color="tab:red" if kind in ("rollback", "undo") else "0.3", linestyle=":", linewidth=1)
        axes.set_xlabel(f"{unit} (dotted: a change; red: a rollback)")
    for line in panel.get("replaced", ()):
        axes.plot(line["x"], [min(max(value, -_HUGE), _HUGE) for value in line["y"]], linewidth=0.9, color="0.7")
        axes.set_xlabel("step (grey: before a restart)")
    drawn = []
    for line in panel["lines"]:
        values = [min(max(value, -_HUGE), _HUGE) for value in line["y"]]
        steps, undone = list(line["x"]), line.get("rolled_back", ())
        for gap in (part["x"][0] for part in undone if part["x"]):  # NaN breaks the line there.
            values.insert(place := bisect_left(steps, gap), math.nan)
            steps.insert(place, gap)
        drawn += axes.plot(steps, values, linewidth=1.1, marker="." if len(values) < 30 else None)
        for part in undone:
            heights = [min(max(value, -_HUGE), _HUGE) for value in part["y"]]
            axes.plot(part["x"], heights, ".--", linewidth=0.8, markersize=2, color=drawn[-1].get_color(), alpha=0.35)
            axes.set_title(f"{panel['title']}\n(faint: rolled back)", fontsize=9)
        if line["odd"]:
            axes.plot(
                line["odd"],
                [1] * len(line["odd"]),
                "x",
                color="red",
                clip_on=False,
                transform=axes.get_xaxis_transform(),
            )
            axes.set_xlabel(f"{unit} (red crosses: NaN or infinite)")
    if has_legend:
        axes.legend(drawn, [line["label"] for line in panel["lines"]], frameon=False)


if __name__ == "__main__":
    serve(draw)
