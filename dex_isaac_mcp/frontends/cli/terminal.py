"""Results as tables, and progress as a bar, for a person at a terminal. Users' text is never read as markup."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dex_isaac_mcp.frontends.cli.layout import Layout
from dex_isaac_mcp.protocol.frames import Progress

_COLORS = {
    "ok": "green",
    "short": "yellow",
    "jammed": "red",
    "blocked": "yellow",
    "absent": "yellow",
    "problem": "red",
    "error": "red",
    "warning": "yellow",
}


def show(result: Mapping[str, Any]) -> None:
    console = Console(highlight=False)
    if set(result) == {"run_name", "text"}:
        console.print(_cell(result["text"].expandtabs()), soft_wrap=True)
        return
    if "env" in result and "text" in result:  # A picture in text, whose colours say where things are.
        console.print(Text.from_ansi(result["text"]))
        result = {key: value for key, value in result.items() if key != "text"}
    layout, summary = Layout(result), Table.grid(padding=(0, 2))
    summary.add_column(style="bold")
    summary.add_column(overflow="fold")
    for key, value in layout.values.items():
        summary.add_row(Text(key), _cell(value))
    for table in (summary, *map(_table, layout.tables)):
        if table.row_count:
            Console(highlight=False, width=max(console.width, _least_width(table))).print(table)
    for label, note in layout.notes:
        console.print(Text(f"{label}: " * bool(label), _COLORS.get(label.partition(" ")[0], "bold")) + _cell(note))


def open_for_person(target: str | None) -> None:
    """With the desktop's own viewer, where there is a desktop."""
    has_desktop = sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if target and has_desktop and (opener := shutil.which("open" if sys.platform == "darwin" else "xdg-open")):
        quiet = subprocess.DEVNULL
        subprocess.Popen([opener, target], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)


@contextmanager
def progress_bar() -> Iterator[Any]:
    """Gives the callback. The bar appears at the first report, so a quick call shows none."""
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True)
    task = bar.add_task("", total=None)

    def update(report: Progress) -> None:
        bar.update(task, completed=report.done, total=report.total, description=report.message)
        bar.start()

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()


def _least_width(table: Table) -> int:
    """Lines that the terminal wraps are better than numbers that are cut short."""
    widths = [max(len(str(cell)) for cell in (each.header, *each.cells)) for each in table.columns]
    return 2 + sum(2 + (w if each.no_wrap else min(w, 6)) for w, each in zip(widths, table.columns, strict=True))


def _table(rows: Sequence[Mapping[str, Any]]) -> Table:
    """What is nested in a row is too much for a table. A pipe gets it all."""
    nested = ("joints", "params", "verdict", "skipped", "file", "log_dir", "running", "container_status")
    keys = list(dict.fromkeys(key for row in rows for key in row if key not in nested))
    keys = [key for key in keys if any(row.get(key) is not None for row in rows)]
    if "tag" in keys:  # Curves are of one run, or of one tag.
        keys = [key for key in keys if key not in ("run_name", "tag") or len({row[key] for row in rows}) == len(rows)]
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    for key in keys:
        numeric = any(type(row.get(key)) in (int, float) for row in rows)
        is_whole = numeric or key.endswith("trend") or key in ("type", "joint")
        table.add_column(Text(key), justify="right" if numeric else "left", overflow="fold", no_wrap=is_whole)
    for row in rows:
        table.add_row(*(_cell(row.get(key), colored=key == "status") for key in keys))
    return table


def _cell(value: Any, colored: bool = False) -> Text:
    text = "".join(c if c.isprintable() or c == "\n" else "?" for c in _words(value))
    return Text(text, _COLORS.get(text, "") if colored else "")


def _words(value: Any) -> str:
    if isinstance(value, dict):
        separator = "\n" if any(isinstance(item, dict | list) or " " in str(item) for item in value.values()) else ", "
        return separator.join(f"{key}: {_words(item)}" for key, item in value.items()) or "-"
    if isinstance(value, list):
        return ", ".join(map(_words, value)) or "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)
