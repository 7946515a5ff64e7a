"""All the scalars of a run, from however many files."""

import math
import re
from bisect import bisect_left
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.errors import NotFoundError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.train.host.metrics.digest import Digest, cache_path, read_events, size_and_time
from dex_isaac_mcp.train.host.metrics.names import find_reward_tag, is_misspelling, match_metrics
from dex_isaac_mcp.train.host.metrics.series import Series, merge_pieces, non_finite_text, split_attempts
from dex_isaac_mcp.train.host.runs.rollbacks import UndoneSpan, undone_in
from dex_isaac_mcp.train.host.runs.store import ONLINE, Run
from dex_isaac_mcp.train.tools.runs import Point

if TYPE_CHECKING:
    from dex_isaac_mcp.runners.worker import RunWorker

NO_SCALARS = "The run has written no scalars yet."

_NOT_A_MEAN_OVER_EPISODES = re.compile(r"(?i)^(loss|policy|learning|perf|stats)\b|instantaneous")


@dataclass
class History:
    """A run's scalars by tag, with what is known of damage, restarts and rollbacks.

    Attributes:
        pieces: For each tag, its points as they were logged. A new piece begins with each file, and wherever the step
            goes back.
        problems: Sentences about files that are damaged or cannot be read.
        cut: The names of files that end in mid-record, which is no fault while they are being written.
        undone: The parts of the run that rollbacks undid.
    """

    pieces: dict[str, list[Series]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    cut: list[str] = field(default_factory=list)
    undone: list[UndoneSpan] = field(default_factory=list)

    def add(self, file_name: str, digest: Digest) -> None:
        """Append what one file holds."""
        for tag, pieces in digest.scalars.pieces.items():
            self.pieces.setdefault(tag, []).extend(pieces)
        self.problems += [f"{file_name} {problem}." for problem in digest.problems()]
        if digest.is_cut():
            self.cut.append(file_name)

    def reward_tag(self) -> str | None:
        """Find the tag of the mean reward of an episode."""
        return find_reward_tag(self.pieces)

    def tag(self, wanted: str | None) -> str:
        """Find a tag by any spelling of it, or raise. None, and `reward`, mean the library's episode reward."""
        if wanted and not self._is_reward_alias(wanted) and (found := find_metric(wanted, self.pieces)):
            return found
        if (wanted or "reward").lower() in ("reward", "return", "mean_return") and (reward := self.reward_tag()):
            return reward
        if not self.pieces:
            raise no_scalars_error()
        containing = [tag for tag in self.pieces if wanted and wanted.casefold() in tag.casefold()]
        guess = did_you_mean(wanted or "", [*self.pieces, "reward"])
        message = f"the run has no tag {short_repr(wanted)}" if wanted else "the run has no reward tag"
        raise NotFoundError(message, f"{guess}Give one of: {join_names(containing or self.pieces, 12)}.")

    def matching(self, pattern: str) -> list[str]:
        """Find the tags that a name or a pattern stands for, by the rule of `match_metrics`, or raise."""
        tags = [] if self._is_reward_alias(pattern) else match_metrics(pattern, self.pieces)
        return tags or [self.tag(pattern)]

    def has_misspelt(self, wanted: str | None) -> bool:
        """Whether a missing tag is a misspelling of one that is logged, and so is not worth waiting for."""
        return any(is_misspelling(wanted or "", tag) for tag in self.pieces)

    def series(self, tag: str) -> Series:
        """Give the points that count: without what a restart replaced or a rollback undid. There may be none."""
        return self.logged(tag).without(self._undone_steps(tag))

    def logged(self, tag: str) -> Series:
        """Give the points without what a restart replaced, but with what a rollback undid."""
        return merge_pieces(self.pieces[tag])

    def rolled_back(self, tag: str) -> list[Series]:
        """Give the parts of `logged` that `series` leaves out."""
        parts = [self.logged(tag).between(after, until) for after, until in self._undone_steps(tag)]
        return [part for part in parts if part]

    def attempts(self, tag: str) -> list[Series]:
        """Give the points as they were logged: one series for the first start, and one for each restart."""
        return list(split_attempts(self.pieces[tag]))

    def restart_warning(self, tag: str) -> str | None:
        """Say what restarts did to a tag's points. None where there was no restart."""
        attempts = self.attempts(tag)
        if len(attempts) < 2:
            return None
        replaced = sum(map(len, attempts)) - len(merge_pieces(attempts))
        return (
            f"The logged steps go back {len(attempts) - 1} time(s), as after a restart, and {replaced} earlier points "
            "are replaced by later ones. To read one attempt alone, give `attempt` to train_metrics."
        )

    def non_finite(self) -> str | None:
        """Say which tag became NaN or infinite first. What a restart replaced or a rollback undid does not count."""
        faults = []
        for tag, pieces in self.pieces.items():
            if any(piece.non_finite for piece in pieces):
                series = self.series(tag)
                if series.non_finite:
                    faults.append((series.steps[series.non_finite[0]], tag))
        if not faults:
            return None
        (step, tag), *later = sorted(faults)
        series = self.series(tag)
        value = series.values[series.non_finite[0]]
        kind = "NaN" if math.isnan(value) else f"infinite ({non_finite_text(value)})"
        text = f"{tag!r} became {kind} at step {step}"
        text += "." if series.non_finite[-1] == len(series) - 1 else ", and is finite again."
        if later:
            text += f" These tags became NaN or infinite too: {join_names((other for _, other in later), 3)}."
        return text

    def _is_reward_alias(self, wanted: str) -> bool:
        return wanted.lower() == "reward" and "reward" not in map(str.lower, self.pieces)

    def _undone_steps(self, tag: str) -> list[tuple[float, float]]:
        """Give the ranges of steps to leave out. A mean over episodes covers all steps since the point before it."""
        if not self.undone or tag.endswith("/time"):  # rsl_rl logs those against seconds, not steps.
            return []
        steps = self.logged(tag).steps
        ranges: list[tuple[float, float]] = []
        for span in self.undone:
            if not span.steps:
                continue
            if span.mixed_until is None or _NOT_A_MEAN_OVER_EPISODES.search(tag):
                ranges.append(span.steps)
            else:
                last_mixed = min(bisect_left(steps, span.mixed_until), len(steps) - 1)
                ranges.append((span.steps[0], steps[last_mixed]))
        return ranges


def read_history(run: Run, cache: Path, run_worker: "RunWorker | None" = None) -> History:
    """Read all a run's scalars. W&B's files and its API need a worker, so are skipped without `run_worker`."""
    history = History()
    if run_worker and run.name.startswith(ONLINE):
        address = run.name.removeprefix(ONLINE)
        history.add(address, _read_wandb(address, cache, run_worker, is_online=True))
        return history
    for path in run.metric_files():
        try:
            if path.suffix != ".wandb":
                history.add(path.name, read_events(path, cache))
            elif run_worker:
                digest = Digest.load(cache_path(path, cache))
                if digest.seen != size_and_time(path):
                    digest = _read_wandb(str(path), cache, run_worker, is_online=False)
                history.add(path.name, digest)
        except OSError as error:
            history.problems.append(f"{path.name} cannot be read: {error.strerror}.")
    if run.session_folder():
        history.undone = undone_in(run, _first_step(history))
    return history


def point_at(series: Series, index: int) -> Point:
    """Give one point of a series as a tool reports it."""
    value = series.values[index]
    return Point(series.steps[index], value, non_finite=None if math.isfinite(value) else non_finite_text(value))


def no_scalars_error() -> NotFoundError:
    """Make the error for a metric that is asked of a run which has logged none."""
    return NotFoundError("the run has no scalars yet", "train_status says whether the run is still going.")


def _first_step(history: History) -> int:
    """Give the first step of the latest attempt. Losses tell it: they are logged from the first iteration on."""
    return min((history.attempts(tag)[-1].steps[0] for tag in history.pieces if tag.startswith("Loss")), default=0)


def _read_wandb(source: str, cache: Path, run_worker: "RunWorker", is_online: bool) -> Digest:
    from dex_isaac_mcp.train.host.worker_requests import ReadWandbRun  # Few runs need what it imports.

    digest_path = cache_path(source, cache)
    run_worker(ReadWandbRun(source, is_online, str(digest_path)))
    return Digest.load(digest_path)
