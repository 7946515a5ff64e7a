"""Shows results as tables and progress as a bar, for a person at a terminal. No text is ever read as markup."""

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
from dex_isaac_mcp.protocol.frames import ProgressReport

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
# These would make a table too wide. The JSON output has them.
_HIDDEN_COLUMNS = ("joints", "params", "verdict", "skipped", "file", "log_dir", "running", "container_status")


def show(result: Mapping[str, Any]) -> None:
    """Print a tool's result."""
    console = Console(highlight=False)
    if set(result) == {"run_name", "text"}:  # A run's log.
        console.print(_cell(result["text"].expandtabs()), soft_wrap=True)
        return
    if "env" in result and "text" in result:  # An env rendered as text. Its colours are part of the picture.
        console.print(Text.from_ansi(result["text"]))
        result = {key: value for key, value in result.items() if key != "text"}
    layout = Layout(result)
    summary = Table.grid(padding=(0, 2))
    summary.add_column(style="bold")
    summary.add_column(overflow="fold")
    for key, value in layout.values.items():
        summary.add_row(Text(key), _cell(value))
    for table in (summary, *map(_table, layout.tables)):
        if table.row_count:
            Console(highlight=False, width=max(console.width, _minimum_width(table))).print(table)
    for note in layout.notes:
        style = _COLORS.get(note.label.partition(" ")[0], "bold")
        console.print(Text(f"{note.label}: " if note.label else "", style) + _cell(note.text))


def open_on_desktop(path_or_url: str | None) -> None:
    """Open a file or a page in the desktop's own viewer, if there is a desktop."""
    has_desktop = sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if not (path_or_url and has_desktop):
        return
    if opener := shutil.which("open" if sys.platform == "darwin" else "xdg-open"):
        quiet = subprocess.DEVNULL
        subprocess.Popen([opener, path_or_url], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)


@contextmanager
def progress_bar() -> Iterator[Any]:
    """Yield a progress callback. The bar appears at the first report, so a quick call shows none."""
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True)
    task = bar.add_task("", total=None)

    def update(report: ProgressReport) -> None:
        bar.update(task, completed=report.done, total=report.total, description=report.message)
        bar.start()

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()


def _minimum_width(table: Table) -> int:
    """Return the width that cuts no number short. It is better to exceed the terminal's width, and let lines wrap."""
    total = 2
    for column in table.columns:
        width = max(len(str(cell)) for cell in (column.header, *column.cells))
        total += 2 + (width if column.no_wrap else min(width, 6))
    return total


def _table(rows: Sequence[Mapping[str, Any]]) -> Table:
    keys = list(dict.fromkeys(key for row in rows for key in row if key not in _HIDDEN_COLUMNS))
    keys = [key for key in keys if any(row.get(key) is not None for row in rows)]
    if "tag" in keys:  # Curves share their run or their tag. Keep only a column that tells them apart.
        keys = [key for key in keys if key not in ("run_name", "tag") or len({row[key] for row in rows}) == len(rows)]
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    for key in keys:
        numeric = any(type(row.get(key)) in (int, float) for row in rows)
        no_wrap = numeric or key.endswith("trend") or key in ("type", "joint")
        table.add_column(Text(key), justify="right" if numeric else "left", overflow="fold", no_wrap=no_wrap)
    for row in rows:
        table.add_row(*(_cell(row.get(key), colored=key == "status") for key in keys))
    return table


def _cell(value: Any, colored: bool = False) -> Text:
    text = "".join(char if char.isprintable() or char == "\n" else "?" for char in _format_value(value))
    return Text(text, _COLORS.get(text, "") if colored else "")


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        separator = "\n" if any(isinstance(item, dict | list) or " " in str(item) for item in value.values()) else ", "
        return separator.join(f"{key}: {_format_value(item)}" for key, item in value.items()) or "-"
    if isinstance(value, list):
        return ", ".join(map(_format_value, value)) or "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.5g}"
    return "-" if value is None else str(value)
