"""Finds runs, event files and checkpoints in the folders that skrl, rsl_rl, rl_games, SB3 and W&B write."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.train.host.trainers.libraries import LIBRARIES, RSL_RL, Library

_DEEPEST = 6
_TIME = r"(?:\d{2,4}-\d\d-\d\d[_T]|[A-Z][a-z]{2}\d\d_)\d\d-\d\d-\d\d(?:-\d{6})?|\d{8}[-_]\d{6}"
_SKRL_FOLDER = re.compile(rf"(?:{_TIME})_[a-z0-9]+_(?:torch|jax|jax-numpy|warp)_(.+)")
_TIMED_FOLDER = re.compile(rf"(?:{_TIME})_(.+)")
_SUBFOLDERS_OF_A_RUN = ("checkpoints", "nn", "summaries")
_SB3_EVENTS = re.compile(r"(?:PPO|SAC|TD3|A2C|DQN|DDPG|TQC|TRPO|RecurrentPPO)_\d+")
_NO_RUNS_INSIDE = re.compile(r"\..*|params|videos|git|exported|rank_\d+|torchrunx|wandb_checkpoints|latest-run")
# The last two are for a user's own script. The last number in a file's name is taken as its step.
_CHECKPOINT_NAMES: tuple[tuple[Library | None, re.Pattern[str]], ...] = (
    *((library, library.checkpoint_name) for library in LIBRARIES),
    (None, re.compile(r"checkpoints/(?:(?:.*\D)?(\d+)\D*|\D*)\.(?:pt|pth|ckpt|safetensors|zip|pkl|npz)")),
    (None, re.compile(r"(?:(?:.*\D)?(\d+)\D*|\D*)\.(?:pt|pth|ckpt|safetensors)")),
)


class Checkpoint(NamedTuple):
    """A checkpoint file.

    Attributes:
        step: The number in its name, in its library's unit.
        size: In bytes.
        time: When it was written, in seconds since the epoch.
    """

    path: Path
    step: int | None
    size: int
    time: float
    library: Library | None


class _ParsedName(NamedTuple):
    library: Library | None
    step: int | None


def checkpoints_in(folder: Path) -> list[Checkpoint]:
    """List a log folder's checkpoints by step. Those that have none, such as the best one, come first."""
    found = []
    for relative, entry in _files(folder):
        if parsed := _parse_name(relative):
            with suppress(FileNotFoundError):
                stat = entry.stat()
                found.append(Checkpoint(Path(entry.path), parsed.step, stat.st_size, stat.st_mtime, parsed.library))
    return sorted(found, key=lambda checkpoint: (-1 if checkpoint.step is None else checkpoint.step, checkpoint.path))


def library_of(checkpoint: Path) -> Library | None:
    """Tell from a checkpoint's name which library wrote it."""
    return _parse_path(checkpoint).library


def step_of(checkpoint: Path) -> int | None:
    """Give the step in a checkpoint's name."""
    return _parse_path(checkpoint).step


def metric_files(folder: Path) -> list[Path]:
    """List a log folder's event files, oldest first. W&B's files repeat them, so count only where there are none."""
    paths = [Path(entry.path) for _, entry in _files(folder)]
    if events := [path for path in paths if "tfevents" in path.name and not path.name.startswith(".")]:
        return sorted(events, key=lambda path: _natural_order(f"{path.name} {path.parent.name}"))
    return sorted([path for path in paths if path.suffix == ".wandb"] or folder.glob("wandb/*run-*/*.wandb"))


def run_folders(root: Path, skipped: Collection[Path] = ()) -> Iterator[Path]:
    """Find the folders at or under `root` that hold metrics or checkpoints. It follows links, but not in circles."""
    pending = [(root, 0)]
    seen = set()
    while pending:
        folder, depth = pending.pop()
        if folder in skipped:
            continue
        real_path = os.path.realpath(folder)
        if real_path in seen:
            continue
        seen.add(real_path)
        is_run = any(_is_run_file(relative) for relative, _ in _files(folder))
        if is_run:
            yield folder
        entries = _entries(folder) if depth < _DEEPEST else []
        own_subfolders = _own_subfolders(entries) if is_run else []
        for entry in entries:
            if not entry.is_dir() or entry.name in own_subfolders or _NO_RUNS_INSIDE.fullmatch(entry.name):
                continue
            if not (entry.name.startswith(mailbox.FOLDER) and mailbox.is_session(Path(entry))):
                pending.append((Path(entry.path), depth + 1))


def name_of(folder: Path) -> str:
    """Give the run name in a folder's name: all that follows the library's prefix, so `big_a` never gives `a`."""
    is_under_rsl_rl = RSL_RL.name in folder.parts[-3:-1]
    match = None if is_under_rsl_rl else _SKRL_FOLDER.fullmatch(folder.name)
    match = match or _TIMED_FOLDER.fullmatch(folder.name)
    return match[1] if match else folder.name


def _parse_path(checkpoint: Path) -> _ParsedName:
    """The file may have been copied out of the subfolder that its library keeps it in."""
    name = checkpoint.name
    return _parse_name(name, f"{checkpoint.parent.name}/{name}", f"checkpoints/{name}") or _ParsedName(None, None)


def _parse_name(*spellings: str) -> _ParsedName | None:
    """Read a path relative to a log folder. None if no spelling of it is a checkpoint's."""
    for library, pattern in _CHECKPOINT_NAMES:
        for spelling in spellings:
            if match := pattern.fullmatch(spelling):
                return _ParsedName(library, int(match[1]) if match[1] else None)
    return None


def _is_run_file(relative: str) -> bool:
    return "tfevents" in relative or relative.endswith(".wandb") or _parse_name(relative) is not None


def _files(folder: Path) -> Iterator[tuple[str, "os.DirEntry[str]"]]:
    """Give the files in a folder and in its own subfolders, each with its path relative to the folder."""
    entries = _entries(folder)
    own_subfolders = _own_subfolders(entries)
    for entry in entries:
        if not entry.is_dir():
            yield entry.name, entry
        elif entry.name in own_subfolders:
            yield from ((f"{entry.name}/{inner.name}", inner) for inner in _entries(entry.path) if not inner.is_dir())


def _own_subfolders(entries: list["os.DirEntry[str]"]) -> list[str]:
    """Name the subfolders that are not runs of their own. Several of SB3's, side by side, are several runs."""
    of_sb3 = [entry.name for entry in entries if _SB3_EVENTS.fullmatch(entry.name)]
    return [*_SUBFOLDERS_OF_A_RUN, *(of_sb3 if len(of_sb3) == 1 else ())]


def _entries(folder: Path | str) -> list["os.DirEntry[str]"]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name, reverse=True)
    except OSError:
        return []


def _natural_order(text: str) -> list[tuple[int, str]]:
    """A sort key that puts 999 before 1000."""
    return [(int(digits or 0), rest) for digits, rest in re.findall(r"([0-9]*)([^0-9]*)", text)]
