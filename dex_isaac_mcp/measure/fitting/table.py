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
from dex_isaac_mcp.errors import BadFileError, LimitError, shown
from dex_isaac_mcp.models.transforms import Array

_SEPARATORS = (",", ";", "\t", "|", " ")
_MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
_HEADER_WITHIN = 100  # lines
_CLOCK = re.compile(r"(?:(\d{4})[-/](\d\d)[-/](\d\d)[T ])?(\d+):(\d\d):(\d\d(?:[.,]\d+)?)(?:Z|[+-]\d\d:?\d\d)?")


class Table(NamedTuple):
    """A row of units under the header is joined to it, as in `time (ms)`.

    `lines` are the rows' line numbers. `faults` has, by column, the first line and text that is no number.
    """

    path: Path
    header: list[str]
    lines: Sequence[int]
    values: Array
    faults: dict[int, tuple[int, str]]

    def numbers(self, column: int) -> Array:
        """An empty cell is NaN. A date or a time of day is in seconds."""
        if column in self.faults:
            line, text = self.faults[column]
            message = f"{self.path}, line {line}: {shown(text)} in {shown(self.header[column])} is not a number"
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
                    return _body(path, header, ((number, _cells(each, separator)) for number, each in below))
    except csv.Error as error:
        raise BadFileError(f"{path} is not a CSV file ({error})", hint) from None
    first = next((line for line in lines if line.strip()), "")
    raise BadFileError(f"{path} has no header that names the columns needed; it begins {shown(first, 160)}", hint)


def _cells(line: str, separator: str) -> list[str]:
    return next(
        csv.reader([line.strip() if separator == " " else line], delimiter=separator, skipinitialspace=True), []
    )


def _body(path: Path, header: list[str], lines: Iterable[tuple[int, list[str]]]) -> Table:
    """A row with no number in it is a note, a blank or the header again. A cut-off last row is dropped."""
    width, units = len(header), None
    rows, values, faults, lengths = array("q"), array("d"), dict[int, tuple[int, str]](), deque[int](maxlen=2)
    for line, cells in lines:
        if not any(texts := [cell.strip() for cell in cells]) or cells[0].startswith("#"):
            continue
        numbers = [_number(text) for text in texts]
        if all(number is None for number in numbers):
            units = units if units or rows else texts
            continue
        if any(texts[width:]):
            message = f"{path}, line {line}: there are {len(cells)} cells under a header of {width}"
            raise BadFileError(message, "With decimal commas, separate the cells by semicolons.")
        for column, (text, number) in enumerate(zip(texts, numbers, strict=True)):
            if number is None and text.lower() not in _MISSING:
                faults.setdefault(column, (line, text))
        values.extend([*(math.nan if each is None else each for each in numbers), *[math.nan] * width][:width])
        rows.append(line)
        lengths.append(len(cells))
    if len(rows) > 1 and lengths[1] < lengths[0]:
        cut_off = rows.pop()
        faults = {column: fault for column, fault in faults.items() if fault[0] != cut_off}
    if rows and units:
        named = zip(header, [*units, *[""] * width], strict=False)
        header = [f"{name} ({unit.strip(' ()[]')})" if unit else name for name, unit in named]
    return Table(path, header, rows, np.reshape(values, (-1, width))[: len(rows)], faults)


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
