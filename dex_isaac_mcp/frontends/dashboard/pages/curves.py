"""Reads a run's curves, and thins them into the charts that static/charts.js draws.

A live session's metrics are written every iteration, and count iterations as its events do. A trainer's own log may
be written only every ten seconds or more, so it is used where there is no session, or when it is asked for.
"""

import json
import math
import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.core.rounding import significant_or_none
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.figures import log_warnings, main_tags
from dex_isaac_mcp.train.host.metrics.digest import size_and_time
from dex_isaac_mcp.train.host.metrics.series import Series, add_point, merge_pieces
from dex_isaac_mcp.train.host.runs import rollbacks
from dex_isaac_mcp.train.host.runs.store import Run
from dex_isaac_mcp.train.host.service import Runs

Chart = dict[str, Any]

_POINTS = 600
_POINTS_IN_A_CHART = 4000
_DIGITS = 5
_RUNS_KEPT = 16
_REWARD_TERM = re.compile(r"(?i)(?:^|/ ?)episode_reward/(.+)")


@dataclass
class Curves:
    """What a run has logged.

    Attributes:
        series: By metric, without what a rollback undid or a restart replaced.
        main: The metrics to show first.
        undone: The spans of steps that a rollback undid, as (after, until). No line is drawn across them.
        notes: What a reader must know about the curves.
    """

    x_label: str
    series: dict[str, Series] = field(default_factory=dict)
    main: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    undone: Sequence[tuple[int, int]] = ()
    _thinned: dict[tuple[str, int], Chart] = field(default_factory=dict)

    def line(self, metric: str, label: str, points: int = _POINTS) -> Chart:
        """A metric's points, thinned so that spikes stay. `last` is null if its last value is NaN or infinite."""
        if (metric, points) not in self._thinned:
            series = self.series[metric]
            finite = series.finite()
            indices = finite.thinned(points)
            self._thinned[metric, points] = {
                "x": [finite.steps[index] for index in indices],
                "y": [significant_or_none(finite.values[index], _DIGITS) for index in indices],
                "breaks": [until for _, until in self.undone],
                "last": significant_or_none(series.values[-1], _DIGITS) if series else None,
                "gaps": len(series.non_finite),
            }
        return {"label": label, **self._thinned[metric, points]}

    def chart(self, title: str, labels: Mapping[str, str]) -> Chart:
        """A chart of the metrics that are the keys of `labels`."""
        points = min(_POINTS, max(_POINTS_IN_A_CHART // len(labels), 50))
        lines = [self.line(metric, label, points) for metric, label in labels.items()]
        return {"title": title, "x_label": self.x_label, "lines": lines}

    def reward_terms(self) -> dict[str, str]:
        """The metrics that are terms of the reward, each with the term's name."""
        return {metric: match[1] for metric in sorted(self.series) if (match := _REWARD_TERM.search(metric))}


def curves_of(run: Run, settings: Settings, from_session: bool) -> Curves:
    """Read what is new in a run's live session, or else in its trainer's log."""
    session = run.session_folder()
    if from_session and session:
        return _session_reader(session, mailbox.read(session / mailbox.SESSION).get("time")).read()
    events = [session / mailbox.EVENTS] if session else []
    return _logged_curves(run.name, settings, _versions([*run.metric_files(), *events]))


def overlaid_chart(runs: Mapping[str, Curves], wanted: str | None) -> tuple[Chart | None, list[str]]:
    """One metric of several runs, with all the metrics to choose from. Each library may spell it in its own way."""
    main = [metric for curves in runs.values() for metric in curves.main]
    metrics = list(dict.fromkeys([*main, *sorted(metric for curves in runs.values() for metric in curves.series)]))
    if not metrics:
        return None, []
    wanted = wanted or metrics[0]
    found = {name: find_metric(wanted, curves.series) for name, curves in runs.items()}
    chart = {
        "title": wanted,
        "x_label": next(iter(runs.values())).x_label,
        "lines": [runs[name].line(metric, name) for name, metric in found.items() if metric],
        "missing": [name for name, metric in found.items() if not metric],
    }
    return chart, metrics


class _SessionReader:
    """Follows a session's metrics.jsonl, and parses each line once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._offset = 0
        self._pieces: dict[str, list[Series]] = {}
        self._read_versions: tuple[object, ...] = ()
        self._curves = Curves("iteration")

    def read(self) -> Curves:
        with self._lock:
            versions = _versions([self._folder / mailbox.METRICS, self._folder / mailbox.EVENTS])
            if versions != self._read_versions:
                self._read_new_lines()
                self._curves, self._read_versions = self._as_curves(), versions
            return self._curves

    def _read_new_lines(self) -> None:
        with suppress(FileNotFoundError), (self._folder / mailbox.METRICS).open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):  # The run is still writing it.
                    return
                self._offset += len(line)
                with suppress(ValueError, KeyError, TypeError):
                    row = json.loads(line)
                    for name, value in row["metrics"].items():
                        pieces = self._pieces.setdefault(name, [])
                        add_point(pieces, row["iteration"], math.nan if value is None else value)

    def _as_curves(self) -> Curves:
        """The series are copies, because another request may be drawing them while the next lines are read."""
        spans = rollbacks.undone_spans(rollbacks.events_of(self._folder))
        undone = [span.iterations for span in spans]
        series = {
            name: merge_pieces(pieces).between(-math.inf, math.inf).without(undone)
            for name, pieces in self._pieces.items()
            if pieces
        }
        main = [metric for name in ("success", "mean_return", "mean_length") if (metric := find_metric(name, series))]
        notes = [f"A rollback undid {rollbacks.describe_spans(spans)}, which are left out."] if spans else []
        return Curves("iteration", series, main or sorted(series)[:2], notes, undone)


@lru_cache(maxsize=_RUNS_KEPT)
def _session_reader(folder: Path, began: float | None) -> _SessionReader:
    """A new session in the same folder began at another time, and so gets a new reader."""
    return _SessionReader(folder)


@lru_cache(maxsize=_RUNS_KEPT)
def _logged_curves(name: str, settings: Settings, versions: tuple[object, ...]) -> Curves:
    runs = Runs(Call(settings))
    history = runs.history(runs.find(name))
    if not history.pieces:
        return Curves("step", notes=history.problems)
    main = main_tags(history)
    series = {tag: history.series(tag) for tag in history.pieces}
    undone = [span.steps for span in history.undone if span.steps]
    return Curves("step", series, main, log_warnings(history, main[0]), undone)


def _versions(paths: Sequence[Path]) -> tuple[object, ...]:
    """A value that changes whenever one of these files does."""
    return tuple((path, *size_and_time(path)) for path in paths if path.exists())
