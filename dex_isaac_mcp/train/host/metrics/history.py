"""All the scalars of a run, from however many files."""

import math
import re
from bisect import bisect_left
from dataclasses import dataclass, field
from pathlib import Path

from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.errors import NotFoundError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.runners.worker import Ask
from dex_isaac_mcp.train.host.metrics.digest import Digest, cache_path, read_events, size_and_time
from dex_isaac_mcp.train.host.metrics.series import Series, attempts, latest, spelled
from dex_isaac_mcp.train.host.runs.rollbacks import Stretch, session_of, undone_in
from dex_isaac_mcp.train.host.runs.store import ONLINE, Run
from dex_isaac_mcp.train.tools.runs import Point

NO_SCALARS = "It has written no scalars yet."

# Of skrl, rsl_rl, rl_games and SB3.
REWARD_TAGS = ("Reward / Total reward (mean)", "Train/mean_reward", "rewards/iter", "rollout/ep_rew_mean")
_SLIP = 0.8  # How alike two words are, by difflib.
_WORD = re.compile(r"\d+|[^\W\d_]+")
_NO_EPISODE_REWARD = re.compile(r"(?i)instantaneous|episode_reward/|^episode/|^info /|rnd|shaped")
_NOT_OF_EPISODES = re.compile(r"(?i)^(loss|policy|learning|perf|stats)\b|instantaneous")


@dataclass
class History:
    """`cut` names the files that end in mid-record, which is no fault while they are being written."""

    pieces: dict[str, list[Series]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    cut: list[str] = field(default_factory=list)
    undone: list[Stretch] = field(default_factory=list)

    def add(self, name: str, digest: Digest) -> None:
        for tag, pieces in digest.scalars.pieces.items():
            self.pieces.setdefault(tag, []).extend(pieces)
        self.problems += [f"{name} {problem}." for problem in digest.problems()]
        self.cut += [name] * digest.is_cut()

    def reward_tag(self) -> str | None:
        """Or else a tag named like it. A library logs other reward tags before its first episode ends."""
        plain = sorted((tag for tag in self.pieces if not _NO_EPISODE_REWARD.search(tag)), key=len)
        by_name = (tag for word in ("return", "reward") for tag in plain if word in tag.lower())
        return next((tag for tag in REWARD_TAGS if tag in self.pieces), next(by_name, None))

    def tag(self, wanted: str | None) -> str:
        """The tag itself, in any spelling. No tag, or `reward`, means the library's episode reward."""
        is_alias = (wanted or "").lower() == "reward" and "reward" not in map(str.lower, self.pieces)
        if wanted and not is_alias and (found := find_metric(wanted, self.pieces)):
            return found
        if (wanted or "reward").lower() in ("reward", "return", "mean_return") and (reward := self.reward_tag()):
            return reward
        if not self.pieces:
            raise NotFoundError("the run has no scalars yet", "train_status says whether more may come.")
        near = [tag for tag in self.pieces if wanted and wanted.casefold() in tag.casefold()]
        hint = (
            f"{did_you_mean(wanted or '', [*self.pieces, 'reward'])}Give one of: {join_names(near or self.pieces, 12)}."
        )
        raise NotFoundError(f"the run has no tag {short_repr(wanted)}" if wanted else "the run has no reward tag", hint)

    def has_misspelt(self, wanted: str | None) -> bool:
        """For a tag that is not there: whether it is a slip for one that is, and so not worth waiting for."""
        return any(_is_slip(wanted or "", tag) for tag in self.pieces)

    def series(self, tag: str) -> Series:
        """The run as it counts: without what a restart has replaced, or a rollback has undone. It may be empty."""
        return self.logged(tag).without(self._undone_spans(tag))

    def logged(self, tag: str) -> Series:
        """With what a rollback has undone."""
        return latest(self.pieces[tag])

    def rolled_back(self, tag: str) -> list[Series]:
        """What `series` leaves out of `logged`."""
        return [part for span in self._undone_spans(tag) if (part := self.logged(tag).between(*span))]

    def _undone_spans(self, tag: str) -> list[tuple[float, float]]:
        """A point of a mean over episodes covers all the steps since the point before it."""
        if not self.undone or tag.endswith("/time"):  # rsl_rl logs those by the second.
            return []
        steps, spans = self.logged(tag).steps, list[tuple[float, float]]()
        for stretch in self.undone:
            if not stretch.steps:
                continue
            if stretch.mixed_until is None or _NOT_OF_EPISODES.search(tag):
                spans.append(stretch.steps)
            else:
                spans.append((stretch.steps[0], steps[min(bisect_left(steps, stretch.mixed_until), len(steps) - 1)]))
        return spans

    def non_finite(self) -> str | None:
        """In words. What a restart has replaced, or a rollback has undone, does not count."""
        suspects = {tag: self.series(tag) for tag, pieces in self.pieces.items() if any(p.odd for p in pieces)}
        found = sorted(((s.steps[s.odd[0]], tag, s) for tag, s in suspects.items() if s.odd), key=lambda f: f[:2])
        if not found:
            return None
        step, tag, series = found[0]
        since = "" if series.odd[-1] == len(series) - 1 else ", and is finite again"
        kind = spelled(series.values[series.odd[0]])
        others = f" So did: {join_names((tag for _, tag, _ in found[1:]), 3)}." if found[1:] else ""
        return f"{tag!r} became {kind if kind == 'NaN' else f'infinite ({kind})'} at step {step}{since}.{others}"


def point(series: Series, index: int) -> Point:
    value = series.values[index]
    return Point(series.steps[index], value, non_finite=None if math.isfinite(value) else spelled(value))


def restarts(tries: list[Series]) -> str:
    replaced = sum(map(len, tries)) - len(latest(tries))
    return (
        f"The steps go back {len(tries) - 1} time(s), as at a restart, and {replaced} earlier points are replaced by "
        "later ones. `attempt` of train_metrics reads each alone."
    )


def read_history(run: Run, cache: Path, ask: Ask | None = None) -> History:
    """Without `ask`, which reaches the workers, what is on W&B or in its files is not read."""
    if ask and run.name.startswith(ONLINE):
        return _read_online(run.name.removeprefix(ONLINE), cache, ask)
    history = History()
    for path in run.metric_files():
        try:
            if path.suffix != ".wandb":
                history.add(path.name, read_events(path, cache))
            elif ask:
                history.add(path.name, _read_wandb(path, cache, ask))
        except OSError as error:
            history.problems.append(f"{path.name} cannot be read: {error.strerror}.")
    if session_of(run):
        history.undone = undone_in(run, _first_step(history))
    return history


def _first_step(history: History) -> int:
    """Of the latest attempt. Losses are logged from the first iteration on."""
    losses = [pieces for tag, pieces in history.pieces.items() if tag.startswith("Loss")]
    return min((list(attempts(pieces))[-1].steps[0] for pieces in losses), default=0)


def _read_online(address: str, cache: Path, ask: Ask) -> History:
    history, kept = History(), cache_path(address, cache)
    ask("train.wandb_history", {"online": address, "out": str(kept)})
    history.add(address, Digest.load(kept))
    return history


def _read_wandb(path: Path, cache: Path, ask: Ask) -> Digest:
    if (digest := Digest.load(kept := cache_path(path, cache))).seen == size_and_time(path):
        return digest
    ask("train.wandb_history", {"offline": str(path), "out": str(kept)})
    return Digest.load(kept)


def _is_slip(wanted: str, tag: str) -> bool:
    """One word is nearly right, and the rest the same. Another number or axis makes another tag."""
    from difflib import SequenceMatcher

    ours, theirs = (_WORD.findall(each.casefold()) for each in (wanted, tag))
    if len(ours) != len(theirs):
        return False
    unlike = [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]]
    return len(unlike) == 1 and unlike[0][0].isalpha() and SequenceMatcher(None, *unlike[0]).ratio() > _SLIP
