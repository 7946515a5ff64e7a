"""A job's output: its last lines, and what they say of how it ended."""

import os
import re
from pathlib import Path

_MOST_BYTES = 16 << 20
_LONGEST_LINE = 2000
_JUDGED_BYTES = 1 << 18
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):|Fatal Python error: ")
_EXCEPTION = re.compile(r"(?:^|\]:? |\| )((?:\w+\.)*[A-Z]\w*(?:: .*)?)$")
_BAR = re.compile(r"\d+%\|.*\| *(\d+)/(\d+) ")
_WORK = re.compile(
    r"^\W*(?:\w+\W+){0,2}(?:iter\w*|epoch|(?:time)?steps?|episode|update)\W+\d"
    r"|\b(?:finished|completed?|done|succe(?:ss|eded|ssfully))\b|^Training time:",
    re.IGNORECASE,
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


def head(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(4 * _JUDGED_BYTES).decode(errors="replace")
    except FileNotFoundError:
        return ""


class Ending:
    """The end of the output, for judging."""

    def __init__(self, path: Path) -> None:
        lines = (line.rstrip()[:_LONGEST_LINE] for line in _last(path, _JUDGED_BYTES).splitlines())
        self.lines = [line for line in lines if line and not line.startswith(("[the process ", "[the container "))]

    def exception(self) -> str | None:
        """That of a last traceback after which no more work was done. Only Python's own clean-up errors are let off."""
        lines = self.lines
        starts = [index for index, line in enumerate(lines) if _TRACEBACK.search(line)]
        starts = [index for index in starts if not (index and lines[index - 1].startswith("Exception ignored"))]
        if not starts:
            return None
        rest = lines[starts[-1] :]
        if "Fatal Python error" in rest[0]:
            return rest[0].strip()[:300]
        at, found = next(((i, m) for i, line in enumerate(rest) if (m := _EXCEPTION.search(line))), (0, None))
        if _shows_work(rest[at + 1 :]) and found:
            return None
        return (found[1] if found else rest[-1]).strip()[:300]

    def says_finished(self) -> bool:
        counts = [match for line in self.lines if (match := _ITERATION.search(line))]
        is_last = bool(counts) and int(counts[-1][1]) + 1 >= int(counts[-1][2])
        return is_last or any(_FINISHED.search(line) for line in self.lines)

    def out_of_memory(self) -> str | None:
        return self.last_with(_OUT_OF_MEMORY, among=40)

    def last_with(self, pattern: re.Pattern[str], among: int = 200) -> str | None:
        return next((line.strip()[:300] for line in reversed(self.lines[-among:]) if pattern.search(line)), None)


def _shows_work(lines: list[str]) -> bool:
    """A progress bar draws itself once more as it is closed, so one that stands still is no sign of work."""
    bars = [(match[1], match[2]) for line in lines if (match := _BAR.search(line))]
    if len(set(bars)) > 1:
        return True
    return any(_WORK.search(line) and not (_WINDING_DOWN.search(line) or _BAR.search(line)) for line in lines)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _last(path: Path, size: int) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return _ESCAPE.sub("", file.read(size).decode(errors="replace"))
    except FileNotFoundError:
        return ""
