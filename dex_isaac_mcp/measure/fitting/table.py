"""A CSV file as people save it, into named columns of numbers."""

import csv
import math
import re
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadFileError, LimitError, shown
from dex_isaac_mcp.models.transforms import Array

_SEPARATORS = (",", ";", "\t", "|", " ")
_MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
_HEADER_WITHIN = 100  # lines
_CLOCK = re.compile(r"(?:(\d{4})[-/](\d\d)[-/](\d\d)[T ])?(\d+):(\d\d):(\d\d(?:[.,]\d+)?)(?:Z|[+-]\d\d:?\d\d)?")


class Table(NamedTuple):
    """`rows` have their line numbers. A row of units under the header is joined to it, as in `time (ms)`."""

    path: Path
    header: list[str]
    rows: list[tuple[int, list[str]]]

    def numbers(self, column: int) -> Array:
        """An empty cell is NaN. A date or a time of day is in seconds."""
        values = np.full(len(self.rows), math.nan)
        for index, (line, cells) in enumerate(self.rows):
            text = cells[column].strip() if column < len(cells) else ""
            if text.lower() not in _MISSING:
                if (number := _number(text)) is None:
                    message = f"{self.path}, line {line}: {shown(text)} in {shown(self.header[column])} is not a number"
                    raise BadFileError(message, "Correct it, or leave the cell empty.")
                values[index] = number
        return values


def read_table(path: Path, is_header: Callable[[Sequence[str]], bool], hint: str) -> Table:
    """The header is the first line that `is_header` takes, with whichever separator that needs."""
    if path.stat().st_size > limits.LOG_BYTES:
        raise LimitError(f"{path} is over the limit of {limits.LOG_BYTES >> 20} MiB", "Keep a minute or two of it.")
    raw = path.read_bytes()
    text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    lines = re.split(r"\r\n?|\n", text.replace("\x1a", ""))
    try:
        for start, line in enumerate(lines[:_HEADER_WITHIN]):
            for separator in _SEPARATORS:
                header = [cell.strip() for cell in _cells(line.lstrip("#% "), separator)]
                if is_header(header):
                    return _body(
                        path, header, [(n, _cells(each, separator)) for n, each in enumerate(lines, 1)][start + 1 :]
                    )
    except csv.Error as error:
        raise BadFileError(f"{path} is not a CSV file ({error})", hint) from None
    first = next((line for line in lines if line.strip()), "")
    raise BadFileError(f"{path} has no header that names the columns needed; it begins {shown(first, 160)}", hint)


def _cells(line: str, separator: str) -> list[str]:
    return next(
        csv.reader([line.strip() if separator == " " else line], delimiter=separator, skipinitialspace=True), []
    )


def _body(path: Path, header: list[str], lines: list[tuple[int, list[str]]]) -> Table:
    """A row with no number in it is a note, a blank or the header again. A cut-off last row is dropped."""
    filled = [(line, cells) for line, cells in lines if any(map(str.strip, cells)) and not cells[0].startswith("#")]
    rows = [(line, cells) for line, cells in filled if any(_number(cell.strip()) is not None for cell in cells)]
    if rows and filled[0] != rows[0]:
        units = [*filled[0][1], *[""] * len(header)]
        header = [
            f"{name} ({unit.strip(' ()[]')})" if unit.strip() else name
            for name, unit in zip(header, units, strict=False)
        ]
    if len(rows) > 1 and len(rows[-1][1]) < len(rows[-2][1]):
        rows.pop()
    for line, cells in rows:
        if any(map(str.strip, cells[len(header) :])):
            message = f"{path}, line {line}: there are {len(cells)} cells under a header of {len(header)}"
            raise BadFileError(message, "With decimal commas, separate the cells by semicolons.")
    return Table(path, header, rows)


def _number(text: str) -> float | None:
    try:
        return float(text.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        if not (clock := _CLOCK.fullmatch(text)):
            return None
    year, month, day, hours, minutes = (int(part or 0) for part in clock.groups()[:5])
    try:
        midnight = datetime(year, month, day, tzinfo=timezone.utc).timestamp() if year else 0.0
    except ValueError:
        return None
    return midnight + 3600 * hours + 60 * minutes + float(clock[6].replace(",", "."))
