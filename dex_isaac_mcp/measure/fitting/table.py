"""Reads a CSV file as people really save it, into named columns of numbers."""

import csv
import math
import re
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timezone
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadFileError, LimitError, join_names, short_repr
from dex_isaac_mcp.models.transforms import Array

_SEPARATORS = (",", ";", "\t", "|", " ")
_MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
_NUMBER_ENDS = tuple("0123456789.eE+-")
_HEADER_WITHIN_LINES = 100
_MOST_SHORT_ROWS = 0.05  # As a fraction of all rows.
_COMPARED_ROWS = 20  # The file's last number is compared with this many above it, to see if it is cut short.
# An ISO date is read. Any other date may have its month or its day first, so only the time of day is taken from it.
_CLOCK = re.compile(
    r"(?:(?P<year>\d{4})[-/](?P<month>\d\d)[-/](?P<day>\d\d)[T ]|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?,? +)?"
    r"(?:(?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>\d\d(?:[.,]\d+)?)"
    r"(?:\s*(?P<half>[AP])M|Z|[+-]\d\d:?\d\d)?",
    re.IGNORECASE,
)


class CsvTable(NamedTuple):
    """The numbers of a CSV file.

    Attributes:
        header: The columns' titles. A row of units under the header is joined to them, as in `time (ms)`.
        line_numbers: The line of the file that each row of `values` came from.
        first_non_numbers: By column, the line and the text of its first cell that is neither a number nor empty.
        warnings: What was left out.
    """

    path: Path
    header: list[str]
    line_numbers: Array
    values: Array
    first_non_numbers: dict[int, tuple[int, str]]
    warnings: list[str]

    def numbers(self, column: int) -> Array:
        """A column's numbers. An empty or infinite cell is NaN, a date or time is in seconds, and text is an error."""
        if column in self.first_non_numbers:
            line, text = self.first_non_numbers[column]
            message = (
                f"{self.path}, line {line}: {short_repr(text)} in {short_repr(self.header[column])} is not a number"
            )
            raise BadFileError(message, "Correct it, or leave the cell empty.")
        values = self.values[:, column]
        return np.where(np.isfinite(values), values, np.nan)


def read_table(path: Path, is_header: Callable[[Sequence[str]], bool], hint: str) -> CsvTable:
    """Read a CSV file whose encoding, separator and header line are unknown.

    Args:
        is_header: Whether these cells are the header. The first line that it accepts, with any separator, is used.
        hint: The hint of the error if there is no such line.
    """
    if path.stat().st_size > limits.LOG_BYTES:
        message = f"{path} is over the limit of {limits.LOG_BYTES >> 20} MiB"
        raise LimitError(message, "Cut the log down to a minute or two.")
    raw = path.read_bytes()
    text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    lines = re.split(r"\r\n?|\n", text.replace("\x1a", ""))
    unfinished_line = len(lines) if lines[-1][-1:] in _NUMBER_ENDS else None
    try:
        for index, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
            for separator in _SEPARATORS:
                header = [cell.strip() for cell in _cells(line.lstrip("#% "), separator)]
                if is_header(header):
                    below = enumerate(islice(lines, index + 1, None), index + 2)
                    rows = ((number, _cells(row, separator)) for number, row in below)
                    return _read_rows(path, header, rows, unfinished_line)
    except csv.Error as error:
        raise BadFileError(f"{path} is not a CSV file ({error})", hint) from None
    first = next((line for line in lines if line.strip()), "")
    raise BadFileError(f"{path} has no header that names the columns needed; it begins {short_repr(first, 160)}", hint)


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.strip()
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _read_rows(
    path: Path, header: list[str], rows: Iterable[tuple[int, list[str]]], unfinished_line: int | None
) -> CsvTable:
    """Read the rows under the header. A row with no number in it is the units, a note or the header again.

    Args:
        rows: Each line's number, with its cells.
        unfinished_line: The number of the last line, if the file may end in the middle of a number.
    """
    width = len(header)
    units: list[str] | None = None
    warnings = []
    line_numbers, cell_counts, values = array("q"), array("q"), array("d")  # A long log would be too large in lists.
    non_numbers: list[tuple[int, int, str]] = []
    recent_rows = deque[list[str]](maxlen=_COMPARED_ROWS)
    for line, cells in rows:
        texts = [cell.strip() for cell in cells]
        if not any(texts) or cells[0].startswith("#"):
            continue
        if line == unfinished_line and _looks_cut_short(texts, recent_rows):
            warnings.append(f"The file ends in {short_repr(texts[-1])}, which may be cut short, so that is left out.")
            texts[-1] = ""
        numbers = [_number(text) for text in texts]
        if all(number is None for number in numbers):
            if not units and not line_numbers:
                units = texts
            continue
        if any(texts[width:]):
            message = f"{path}, line {line}: the row has {len(cells)} cells, but the header has {width}"
            raise BadFileError(message, "If the numbers have decimal commas, separate the cells by semicolons.")
        for column, (text, number) in enumerate(zip(texts, numbers, strict=True)):
            if number is None and text.lower() not in _MISSING:
                non_numbers.append((len(line_numbers), column, text))
        values.extend([math.nan if number is None else number for number in numbers[:width]])
        values.extend([math.nan] * (width - len(numbers)))
        line_numbers.append(line)
        cell_counts.append(len(cells))
        recent_rows.append(texts)

    is_whole = _whole_rows(path, np.array(line_numbers), np.array(cell_counts), warnings)
    first_non_numbers: dict[int, tuple[int, str]] = {}
    for row, column, text in non_numbers:
        if is_whole[row]:
            first_non_numbers.setdefault(column, (line_numbers[row], text))
    if line_numbers and units:
        titles_and_units = zip_longest(header, units[:width], fillvalue="")
        header = [f"{title} ({unit.strip(' ()[]')})" if unit else title for title, unit in titles_and_units]
    table_values = np.reshape(values, (-1, width))[is_whole]
    return CsvTable(path, header, np.array(line_numbers)[is_whole], table_values, first_non_numbers, warnings)


def _looks_cut_short(texts: list[str], rows_above: Iterable[list[str]]) -> bool:
    """Whether the last cell is shorter than one above it."""
    column = len(texts) - 1
    return any(len(row[column].lstrip("+-")) > len(texts[-1].lstrip("+-")) for row in rows_above if len(row) > column)


def _whole_rows(path: Path, line_numbers: Array, cell_counts: Array, warnings: list[str]) -> Array:
    """Which rows have at least as many cells as most rows do. In a shorter row, nothing shows which cell was lost."""
    usual = int(np.bincount(cell_counts).argmax()) if len(cell_counts) else 0
    short = line_numbers[cell_counts < usual]
    if len(short) > max(1, _MOST_SHORT_ROWS * len(line_numbers)):
        message = f"{path}, line {short[0]}: {len(short):,} rows have fewer cells than the usual {usual}"
        raise BadFileError(message, "Where a value is missing, leave its cell empty between the separators.")
    if len(short):
        warnings.append(f"Rows that have lost a cell are left out, at line(s) {join_names(map(str, short), 6)}.")
    return np.asarray(cell_counts >= usual)


def _number(text: str) -> float | None:
    """The number in a cell, or None. A date or a time of day becomes seconds."""
    try:
        return float(text.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        clock = _CLOCK.fullmatch(text)
    if not clock:
        return None
    year, month, day, hours, minutes = (int(clock[name] or 0) for name in ("year", "month", "day", "hours", "minutes"))
    if clock["half"]:
        hours = hours % 12 + (12 if clock["half"].upper() == "P" else 0)
    try:
        midnight = datetime(year, month, day, tzinfo=timezone.utc).timestamp() if year else 0.0
    except ValueError:
        return None
    return midnight + 3600 * hours + 60 * minutes + float(clock["seconds"].replace(",", "."))
