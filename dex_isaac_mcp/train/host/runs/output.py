"""Reads a job's output: its last lines, and what they say about how the job ended."""

import os
import re
from pathlib import Path
from typing import NamedTuple

_MOST_BYTES = 16 << 20
_USUAL_LINE = 200
_LONGEST_LINE = 2000
_LONGEST_QUOTE = 300
_JUDGED_BYTES = 1 << 18
# These are compiled only when they are used, because most calls of the CLI need few of them.
_ESCAPE = r"\x1b\[[0-9;?]*[ -/]*[@-~]"
_TRACEBACK = r"Traceback \(most recent call last\):|Fatal Python error: "
_STACK_FRAME = r"(?:^|\]:?|\|)(?:\s{2,}|\s*File \")"  # Also behind a prefix such as [rank0]:.
_EXIT_LINE = r"\[the (?:process|container) (?:exited with status (\d+)|was killed by signal (\d+))"
_RANK = r"\[rank\d+\]:"
_PROGRESS_BAR = r"\d+%\|.*\| *\d+/\d+ "
_ITERATION_OR_DONE = r"(?i)^\W*(?:\w+\W+){0,2}(?:iter\w*|epoch)\W+\d|^\W*(?:all )?(?:done|finished|complete)\W*$"
_COUNTER = r"(?i)^\W*(?:\w+\W+){0,2}(?:(?:time)?steps?|episodes?|updates?)\W+(\d+)|(?<![\d/])(\d+)/\d+(?![\d/])"
_WINDING_DOWN = r"(?i)shut|clos(e|ing)|clean|exit|destroy|unload|warn|error|fail|^wandb:|^\[[\d.]+s\]"
_FINISHED = r"(?i)^Training time: |^\W*training (?:is |has )?(?:finished|completed?|done)\b"
_RSL_RL_ITERATION = r"Learning iteration (\d+)/(\d+)"
_OUT_OF_MEMORY = (
    r"(?i)out[ -]of[ -]memory|OutOfMemory|MemoryError|oom[-_ ]kill|bad_alloc|can(?:no|')t allocate memory"
    r"|failed to allocate|exceeded (?:job )?memory limit"
)


def tail(path: Path, lines: int) -> str:
    """Read the last lines as a terminal would show them: no colour codes, and only the last state of a progress bar."""
    size = 1 << 16
    text = _read_end(path, size)
    while text.count("\n") <= lines and size < min(_MOST_BYTES, _file_size(path)):
        size *= 4
        text = _read_end(path, size)
    shown = [line.rstrip("\r").rpartition("\r")[2] for line in text.removesuffix("\n").split("\n")[-lines:]]
    return "\n".join(line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + " [cut]" for line in shown)


def readable_tail(path: Path, lines: int) -> str:
    """Read the last lines, but fewer where they are long, so that the size of the text follows from `lines`."""
    text = tail(path, lines)
    most_characters = max(lines * _USUAL_LINE, 2 * _LONGEST_LINE)
    if len(text) <= most_characters:
        return text
    kept = text[-most_characters:].partition("\n")[2]
    return f"[The lines are long, so earlier ones are left out. All are in {path}]\n{kept}"


def head(path: Path) -> str:
    """Read the first MiB of a text file, or nothing where there is no such file."""
    try:
        with path.open("rb") as file:
            return file.read(1 << 20).decode(errors="replace")
    except FileNotFoundError:
        return ""


class Traceback(NamedTuple):
    """A Python traceback in a job's output.

    Attributes:
        error: The line with its exception, quoted to end a sentence.
        is_final: Whether the output shows no work after it.
        lines: The output from its first line to the end.
    """

    error: str
    is_final: bool
    lines: list[str]


class OutputEnd:
    """The last part of a job's output, read once, to judge how the job ended."""

    def __init__(self, path: Path) -> None:
        lines = [line.rstrip()[:_LONGEST_LINE] for line in _read_end(path, _JUDGED_BYTES).splitlines()]
        self._last_line = lines[-1] if lines else ""
        own_lines = [line for line in lines if line and not line.startswith(("[the process ", "[the container "))]
        self._lines = _lines_of_first_failure(own_lines)

    def exit_code(self) -> int | None:
        """Read the exit status from the line with which the supervisor closes the output. A signal is negative."""
        match = re.match(_EXIT_LINE, self._last_line)
        if not match:
            return None
        return int(match[1]) if match[1] else -int(match[2])

    def traceback(self) -> Traceback | None:
        """Find the last traceback. Those that Python ignores while it cleans up do not count."""
        lines = self._lines
        starts = [index for index, line in enumerate(lines) if re.search(_TRACEBACK, line)]
        starts = [index for index in starts if index == 0 or not lines[index - 1].startswith("Exception ignored")]
        if not starts:
            return None
        rest = lines[starts[-1] :]
        if "Fatal Python error" in rest[0]:
            return Traceback(_quote(rest[0]), True, rest)
        after_frames = (index for index in range(1, len(rest)) if not re.search(_STACK_FRAME, rest[index]))
        error_index = next(after_frames, len(rest) - 1)
        return Traceback(_quote(rest[error_index]), not _shows_work(rest[error_index + 1 :]), rest)

    def exception(self) -> str | None:
        """Quote the exception of a traceback after which no more work was done."""
        last = self.traceback()
        return last.error if last and last.is_final else None

    def says_finished(self) -> bool:
        """Whether a line says that training is over, and no iteration follows, as one would after a first stage."""
        for index in reversed(range(len(self._lines))):
            line = self._lines[index]
            iteration = re.search(_RSL_RL_ITERATION, line)
            is_last_iteration = iteration and int(iteration[1]) + 1 >= int(iteration[2])
            if is_last_iteration or re.search(_FINISHED, line):
                following = self._lines[index + 1 :]
                return not any(re.search(_ITERATION_OR_DONE, later) and re.search(r"\d", later) for later in following)
        return False

    def out_of_memory(self) -> str | None:
        """Quote a line that reports a lack of memory. One before a final traceback of another kind does not count."""
        last = self.traceback()
        lines = last.lines if last and last.is_final else self._lines[-40:]
        return next((_quote(line) for line in reversed(lines) if re.search(_OUT_OF_MEMORY, line)), None)

    def last_line_note(self) -> str:
        """Quote the job's last line in a sentence that begins with a space. It is empty if the job printed nothing."""
        return f" Its last output: {_quote(self._lines[-1])}" if self._lines else ""

    def last_line_with(self, pattern: re.Pattern[str]) -> str | None:
        """Find the last line that matches a pattern, among the last 200."""
        matching = (line for line in reversed(self._lines[-200:]) if pattern.search(line))
        return next((line.strip()[:_LONGEST_QUOTE] for line in matching), None)


def _quote(line: str) -> str:
    """Quote a line so that it ends a sentence."""
    return f"`{line.strip()[:_LONGEST_QUOTE]}`."


def _lines_of_first_failure(lines: list[str]) -> list[str]:
    """Of a distributed run that failed, keep only the lines of the rank that failed first.

    The other ranks fail because that one is gone, and torch.distributed.run then ends in a traceback of its own.
    """
    report = next((index for index, line in enumerate(lines) if "errors.ChildFailedError" in line), None)
    if report is None:
        return lines
    launcher_traceback = max((index for index in range(report) if re.search(_TRACEBACK, lines[index])), default=report)
    lines = lines[:launcher_traceback]
    for line in lines:
        if re.search(_TRACEBACK, line) and (rank := re.match(_RANK, line)):
            return [other for other in lines if other.startswith(rank[0])]
    return lines


def _shows_work(lines: list[str]) -> bool:
    """Whether these lines count an iteration, say that training is done, or have a counter that moves.

    A single count proves nothing: a message may hold one, and a progress bar draws itself once more as it is closed.
    """
    counts = set()
    for line in lines:
        if re.search(_WINDING_DOWN, line):
            continue
        if (re.search(_ITERATION_OR_DONE, line) or re.search(_FINISHED, line)) and not re.search(_PROGRESS_BAR, line):
            return True
        if counter := re.search(_COUNTER, line):
            counts.add(counter[1] or counter[2])
    return len(counts) > 1


def _file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _read_end(path: Path, size: int) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return re.sub(_ESCAPE, "", file.read(size).decode(errors="replace"))
    except FileNotFoundError:
        return ""
