"""A job's output: its last lines, and what they say of how it ended."""

import os
import re
from pathlib import Path
from typing import NamedTuple

_MOST_BYTES = 16 << 20
_USUAL_LINE, _LONGEST_LINE = 200, 2000
_JUDGED_BYTES = 1 << 18
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):|Fatal Python error: ")
_FRAME = re.compile(r"(?:^|\]:?|\|)(?:\s{2,}|\s*File \")")  # Also behind a prefix such as [rank0]:.
_CLOSING = re.compile(r"\[the (?:process|container) (?:exited with status (\d+)|was killed by signal (\d+))")
_RANK = re.compile(r"\[rank\d+\]:")
_BAR = re.compile(r"\d+%\|.*\| *\d+/\d+ ")
_ITERATES = re.compile(r"^\W*(?:\w+\W+){0,2}(?:iter\w*|epoch)\W+\d|^\W*(?:all )?(?:done|finished|complete)\W*$", re.I)
_COUNTS = re.compile(
    r"^\W*(?:\w+\W+){0,2}(?:(?:time)?steps?|episodes?|updates?)\W+(\d+)|(?<![\d/])(\d+)/\d+(?![\d/])", re.I
)
_WINDING_DOWN = re.compile(r"shut|clos(e|ing)|clean|exit|destroy|unload|warn|error|fail|^wandb:|^\[[\d.]+s\]", re.I)
_FINISHED = re.compile(r"^Training time: |^\W*training (?:is |has )?(?:finished|completed?|done)\b", re.I)
_ITERATION = re.compile(r"Learning iteration (\d+)/(\d+)")
_OUT_OF_MEMORY = re.compile(
    r"out[ -]of[ -]memory|OutOfMemory|MemoryError|oom[-_ ]kill|bad_alloc|can(?:no|')t allocate memory"
    r"|failed to allocate|exceeded (?:job )?memory limit",
    re.IGNORECASE,
)


def tail(path: Path, lines: int) -> str:
    """As a terminal would show it: no colour codes, and only the last state of a progress bar."""
    size = 1 << 16
    while (text := _last(path, size)).count("\n") <= lines and size < min(_MOST_BYTES, _size(path)):
        size *= 4
    shown = [line.rstrip("\r").rpartition("\r")[2] for line in text.removesuffix("\n").split("\n")[-lines:]]
    return "\n".join(line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + " [cut]" for line in shown)


def readable_tail(path: Path, lines: int) -> str:
    """Fewer lines where they are long, so that the size follows from what was asked."""
    text, most = tail(path, lines), max(lines * _USUAL_LINE, 2 * _LONGEST_LINE)
    if len(text) <= most:
        return text
    kept = text[-most:].partition("\n")[2]
    return f"[The lines are long, so earlier ones are left out. All are in {path}]\n{kept}"


def head(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(4 * _JUDGED_BYTES).decode(errors="replace")
    except FileNotFoundError:
        return ""


class Traceback(NamedTuple):
    """`is_final` is whether the output shows no work after it. `lines` are from it to the end."""

    error: str
    is_final: bool
    lines: list[str]


class Ending:
    """The end of the output, for judging."""

    def __init__(self, path: Path) -> None:
        lines = [line.rstrip()[:_LONGEST_LINE] for line in _last(path, _JUDGED_BYTES).splitlines()]
        self._last_line = lines[-1] if lines else ""
        lines = [line for line in lines if line and not line.startswith(("[the process ", "[the container "))]
        self.lines = _of_first_failure(lines)

    def exit_code(self) -> int | None:
        """The one in the line with which the supervisor closes the output."""
        if not (match := _CLOSING.match(self._last_line)):
            return None
        return int(match[1]) if match[1] else -int(match[2])

    def traceback(self) -> Traceback | None:
        """The last one. Python's own complaints in cleaning up do not count."""
        lines = self.lines
        starts = [index for index, line in enumerate(lines) if _TRACEBACK.search(line)]
        starts = [index for index in starts if not (index and lines[index - 1].startswith("Exception ignored"))]
        if not starts:
            return None
        rest = lines[starts[-1] :]
        if "Fatal Python error" in rest[0]:
            return Traceback(quoted(rest[0]), True, rest)
        at = next((index for index, line in enumerate(rest) if index and not _FRAME.search(line)), len(rest) - 1)
        return Traceback(quoted(rest[at]), not _shows_work(rest[at + 1 :]), rest)

    def exception(self) -> str | None:
        """That of a traceback after which no more work was done."""
        last = self.traceback()
        return last.error if last and last.is_final else None

    def says_finished(self) -> bool:
        """And no more work follows, as it would after one stage of several."""
        for index in reversed(range(len(self.lines))):
            count = _ITERATION.search(line := self.lines[index])
            if _FINISHED.search(line) or (count and int(count[1]) + 1 >= int(count[2])):
                return not any(_ITERATES.search(later) and re.search(r"\d", later) for later in self.lines[index + 1 :])
        return False

    def out_of_memory(self) -> str | None:
        """One that was got over, before a final traceback of another kind, does not count."""
        last = self.traceback()
        lines = last.lines if last and last.is_final else self.lines[-40:]
        return next((quoted(line) for line in reversed(lines) if _OUT_OF_MEMORY.search(line)), None)

    def last_words(self) -> str:
        return "".join(f" Its last output: {quoted(line)}" for line in self.lines[-1:])

    def last_with(self, pattern: re.Pattern[str]) -> str | None:
        return next((line.strip()[:300] for line in reversed(self.lines[-200:]) if pattern.search(line)), None)


def quoted(line: str) -> str:
    """To end one of our sentences with."""
    return f"`{line.strip()[:300]}`."


def _of_first_failure(lines: list[str]) -> list[str]:
    """torch.distributed.run ends in a traceback of its own, and the other ranks fail for want of the first that did."""
    report = next((index for index, line in enumerate(lines) if "errors.ChildFailedError" in line), None)
    if report is None:
        return lines
    lines = lines[: max((index for index in range(report) if _TRACEBACK.search(lines[index])), default=report)]
    first = next((match[0] for line in lines if _TRACEBACK.search(line) and (match := _RANK.match(line))), None)
    return [line for line in lines if line.startswith(first)] if first else lines


def _shows_work(lines: list[str]) -> bool:
    """One count is no sign: a message may hold one, and a progress bar draws itself once more as it is closed."""
    lines = [line for line in lines if not _WINDING_DOWN.search(line)]
    counts = {match[1] or match[2] for line in lines if (match := _COUNTS.search(line))}
    return len(counts) > 1 or any((_ITERATES.search(x) or _FINISHED.search(x)) and not _BAR.search(x) for x in lines)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _last(path: Path, size: int) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return _ESCAPE.sub("", file.read(size).decode(errors="replace"))
    except FileNotFoundError:
        return ""
