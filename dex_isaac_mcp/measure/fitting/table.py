"""A CSV file as people save it, into named columns of numbers."""

import csv
import math
import re
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timezone
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadFileError, LimitError, join_names, short_repr
from dex_isaac_mcp.models.transforms import Array

_SEPARATORS = (",", ";", "\t", "|", " ")
_MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
_NUMBER_ENDS = tuple("0123456789.eE+-")
_HEADER_WITHIN = 100  # lines
_MOST_SHORT_ROWS = 0.05  # Of all rows.
_COMPARED_ROWS = 20
# An ISO date counts. Any other may have its month or its day first, so only the time of day is taken from it.
_CLOCK = re.compile(
    r"(?:(?P<year>\d{4})[-/](?P<month>\d\d)[-/](?P<day>\d\d)[T ]|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?,? +)?"
    r"(?:(?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>\d\d(?:[.,]\d+)?)"
    r"(?:\s*(?P<half>[AP])M|Z|[+-]\d\d:?\d\d)?",
    re.IGNORECASE,
)


class Table(NamedTuple):
    """A row of units under the header is joined to it, as in `time (ms)`.

    `lines` are the rows' line numbers. `faults` has, by column, the first line and text that is no number.
    `warnings` say what was left out.
    """

    path: Path
    header: list[str]
    lines: Array
    values: Array
    faults: dict[int, tuple[int, str]]
    warnings: list[str]

    def numbers(self, column: int) -> Array:
        """An empty cell is NaN. A date or a time of day is in seconds."""
        if column in self.faults:
            line, text = self.faults[column]
            message = (
                f"{self.path}, line {line}: {short_repr(text)} in {short_repr(self.header[column])} is not a number"
            )
            raise BadFileError(message, "Correct it, or leave the cell empty.")
        return self.values[:, column]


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
                    below = enumerate(islice(lines, start + 1, None), start + 2)
                    cells = ((number, _cells(each, separator)) for number, each in below)
                    return _body(path, header, cells, open_line=len(lines) if lines[-1][-1:] in _NUMBER_ENDS else None)
    except csv.Error as error:
        raise BadFileError(f"{path} is not a CSV file ({error})", hint) from None
    first = next((line for line in lines if line.strip()), "")
    raise BadFileError(f"{path} has no header that names the columns needed; it begins {short_repr(first, 160)}", hint)


def _cells(line: str, separator: str) -> list[str]:
    return next(
        csv.reader([line.strip() if separator == " " else line], delimiter=separator, skipinitialspace=True), []
    )


def _body(path: Path, header: list[str], lines: Iterable[tuple[int, list[str]]], open_line: int | None) -> Table:
    """A row with no number in it is a note, a blank or the header again.

    `open_line` is the last one, if the file ends in the middle of a number for all that can be told.
    """
    width, units, warnings = len(header), None, []
    rows, lengths, values = array("q"), array("q"), array("d")
    not_numbers: list[tuple[int, int, str]] = []
    recent = deque[list[str]](maxlen=_COMPARED_ROWS)
    for line, cells in lines:
        if not any(texts := [cell.strip() for cell in cells]) or cells[0].startswith("#"):
            continue
        if line == open_line and _looks_cut(texts, recent):
            warnings.append(f"The file ends in {short_repr(texts[-1])}, which may be cut short, so that is left out.")
            texts[-1] = ""
        numbers = [_number(text) for text in texts]
        if all(number is None for number in numbers):
            units = units if units or rows else texts
            continue
        if any(texts[width:]):
            message = f"{path}, line {line}: there are {len(cells)} cells under a header of {width}"
            raise BadFileError(message, "With decimal commas, separate the cells by semicolons.")
        for column, (text, number) in enumerate(zip(texts, numbers, strict=True)):
            if number is None and text.lower() not in _MISSING:
                not_numbers.append((len(rows), column, text))
        values.extend([*(math.nan if each is None else each for each in numbers), *[math.nan] * width][:width])
        rows.append(line)
        lengths.append(len(cells))
        recent.append(texts)
    is_whole = _whole_rows(path, np.array(rows), np.array(lengths), warnings)
    faults = {column: (rows[row], text) for row, column, text in reversed(not_numbers) if is_whole[row]}
    if rows and units:
        named = zip(header, [*units, *[""] * width], strict=False)
        header = [f"{name} ({unit.strip(' ()[]')})" if unit else name for name, unit in named]
    return Table(path, header, np.array(rows)[is_whole], np.reshape(values, (-1, width))[is_whole], faults, warnings)


def _looks_cut(texts: list[str], rows_above: Iterable[list[str]]) -> bool:
    """Whether the last cell is shorter than one above it."""
    column = len(texts) - 1
    return any(len(row[column].lstrip("+-")) > len(texts[-1].lstrip("+-")) for row in rows_above if len(row) > column)


def _whole_rows(path: Path, lines: Array, lengths: Array, warnings: list[str]) -> Array:
    """Which rows have as many cells as most do. In a shorter one, nothing tells which cell was lost."""
    usual = int(np.bincount(lengths).argmax()) if len(lengths) else 0
    short = lines[lengths < usual]
    if len(short) > max(1, _MOST_SHORT_ROWS * len(lines)):
        message = f"{path}, line {short[0]}: {len(short):,} rows have fewer cells than the usual {usual}"
        raise BadFileError(message, "Where a value is missing, leave its cell empty between the separators.")
    if len(short):
        warnings.append(f"Rows that have lost a cell are left out, at line(s) {join_names(map(str, short), 6)}.")
    return np.asarray(lengths >= usual)


def _number(text: str) -> float | None:
    try:
        return float(text.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        if not (clock := _CLOCK.fullmatch(text)):
            return None
    year, month, day, hours, minutes = (int(clock[name] or 0) for name in ("year", "month", "day", "hours", "minutes"))
    if clock["half"]:
        hours = hours % 12 + (12 if clock["half"].upper() == "P" else 0)
    try:
        midnight = datetime(year, month, day, tzinfo=timezone.utc).timestamp() if year else 0.0
    except ValueError:
        return None
    return midnight + 3600 * hours + 60 * minutes + float(clock["seconds"].replace(",", "."))
