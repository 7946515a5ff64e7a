"""Results as tables, and progress as a bar, for a person at a terminal. Users' text is never read as markup."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dex_isaac_mcp.protocol.frames import Progress

_COLORS = {
    "ok": "green",
    "short": "yellow",
    "jammed": "red",
    "absent": "yellow",
    "problem": "red",
    "error": "red",
    "warning": "yellow",
}
_NAME_COLUMNS = {
    "names": ("pos", "vel", "unit"),
    "driven_names": ("driven_unit", "driven_target", "driven_lower", "driven_upper"),
}


def show(result: Mapping[str, Any]) -> None:
    console, rest = Console(highlight=False), deepcopy(dict(result))
    if set(rest) == {"run_name", "text"}:
        console.print(_cell(rest["text"].expandtabs()), soft_wrap=True)
        return
    warnings = rest.pop("warnings", [])
    tables = [*_columns_by_name(rest)]
    for key in ("latest_metrics", "metrics"):
        tables += [_table([{"metric": name, **row} for name, row in rest.pop(key).items()])] if key in rest else []
    notes, findings = rest.pop("notes", []), rest.pop("findings", [])
    if "total_mass_kg" in rest:
        notes = [*notes, *(note for joint in rest["joints"] for note in _take_remarks(joint))]
    if "differences" in rest and len(runs := [curve["run_name"] for curve in rest["curves"]]) > 1:
        rows = [row for row in rest["differences"] if len(row["values"]) == len(runs)]
        if len(rows) == len(rest["differences"]):
            rest["differences"] = [{"key": row["key"], **dict(zip(runs, row["values"], strict=True))} for row in rows]
    if "command" in rest:
        rest["command"] = shlex.join(rest["command"])
    rest.update(rest.pop("params", {}))
    for key, value in list(rest.items()):
        if value and isinstance(value, list) and isinstance(value[0], dict):
            tables.append(_table(rest.pop(key)))
    by_joint = {
        key: rest.pop(key) for key in ("stiffness", "damping", "effort", "velocity") if isinstance(rest.get(key), dict)
    }
    if by_joint:
        joints = next(iter(by_joint.values()))
        tables.append(
            _table([{"joint": name, **{key: gain[name] for key, gain in by_joint.items()}} for name in joints])
        )
    summary = Table.grid(padding=(0, 2))
    summary.add_column(style="bold")
    summary.add_column(overflow="fold")
    for key, value in rest.items():
        summary.add_row(Text(key), _cell(value))
    for table in (summary, *tables):
        if table.row_count:
            console.print(table)
    for note in notes:
        console.print(_cell(note))
    for each in findings:
        label = Text(f"{each['severity']} {each['code']}: ", _COLORS.get(each["severity"], "bold"))
        console.print(label + _cell(f"{each['message']} {each['fix']}"))
    for warning in warnings:
        console.print(Text("warning: ", "yellow") + _cell(warning))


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


def _columns_by_name(result: dict[str, Any]) -> Iterator[Table]:
    for names, keys in _NAME_COLUMNS.items():
        if names in result:
            columns = {"joint": result.pop(names), **{key: result.pop(key) for key in keys if key in result}}
            yield _table([dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])


def _take_remarks(joint: dict[str, Any]) -> Iterator[str]:
    """What only a few of robot_check's joints have would make its table too wide, so it is said below that."""
    name, is_passive = joint["name"], joint.pop("passive", False)
    if mimic := joint.pop("mimic", None):
        yield f"{name} = {mimic['multiplier']:g} * {mimic['leader']} + {mimic['offset']:g}"
    elif is_passive:
        yield f"{name} is passive."
    if joint.pop("drive_type", None):
        yield f"{name} has an acceleration drive, as stiff as {joint.pop('equivalent_force_stiffness', 0):g} in force."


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
        is_whole = numeric or key.endswith("trend") or key == "type"
        table.add_column(Text(key), justify="right" if numeric else "left", overflow="fold", no_wrap=is_whole)
    for row in rows:
        table.add_row(*(_cell(row.get(key), colored=key == "status") for key in keys))
    return table


def _cell(value: Any, colored: bool = False) -> Text:
    text = "".join(c if c.isprintable() or c == "\n" else "?" for c in _words(value))
    return Text(text, _COLORS.get(text, "") if colored else "")


def _words(value: Any) -> str:
    if isinstance(value, dict):
        separator = "\n" if any(isinstance(item, dict | list) for item in value.values()) else ", "
        return separator.join(f"{key}: {_words(item)}" for key, item in value.items()) or "-"
    if isinstance(value, list):
        return ", ".join(map(_words, value)) or "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)
