"""Finds runs, event files and checkpoints in the folders that skrl, rsl_rl, rl_games, SB3 and W&B write."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dex_isaac_mcp.protocol import mailbox

_DEEPEST = 6
_TIME = r"(?:\d{2,4}-\d\d-\d\d[_T]|[A-Z][a-z]{2}\d\d_)\d\d-\d\d-\d\d(?:-\d{6})?|\d{8}[-_]\d{6}"
_SKRL_FOLDER = re.compile(rf"(?:{_TIME})_[a-z0-9]+_(?:torch|jax|jax-numpy|warp)_(.+)")
_TIMED_FOLDER = re.compile(rf"(?:{_TIME})_(.+)")
_PARTS_OF_A_RUN = ("checkpoints", "nn", "summaries")
_SB3_EVENTS = re.compile(r"(?:PPO|SAC|TD3|A2C|DQN|DDPG|TQC|TRPO|RecurrentPPO)_\d+")
_NO_RUNS_INSIDE = re.compile(r"\..*|params|videos|git|exported|rank_\d+|torchrunx|wandb_checkpoints")
_CHECKPOINTS = (
    ("skrl", re.compile(r"checkpoints/(?:agent_(\d+)|best_agent)\.(?:pt|pickle)")),
    ("rsl_rl", re.compile(r"model_(\d+)\.pt")),
    ("rl_games", re.compile(r"nn/(?:.*_ep_(\d+)(?:\D.*)?|.*)\.pth")),
    ("sb3", re.compile(r"(?:checkpoints/)?(?:(?:.*_)?model_(\d+)_steps|(?:best_)?model)\.zip")),
    (None, re.compile(r"checkpoints/(?:(?:.*\D)?(\d+)\D*|\D*)\.(?:pt|pth|ckpt|safetensors|zip|pkl|npz)")),
    (None, re.compile(r"(?:(?:.*\D)?(\d+)\D*|\D*)\.(?:pt|pth|ckpt|safetensors)")),
)


class Checkpoint(NamedTuple):
    path: Path
    step: int | None
    size: int
    time: float
    library: str | None


def checkpoints_in(folder: Path) -> list[Checkpoint]:
    """By step. Those that have none, such as the best one, come first."""
    found = []
    for relative, entry in _files(folder):
        for library, pattern in _CHECKPOINTS:
            if match := pattern.fullmatch(relative):
                with suppress(FileNotFoundError):
                    status, step = entry.stat(), int(match[1]) if match[1] else None
                    found.append(Checkpoint(Path(entry.path), step, status.st_size, status.st_mtime, library))
                break
    return sorted(found, key=lambda each: (-1 if each.step is None else each.step, each.path))


def library_of(checkpoint: Path) -> str | None:
    return next((library for library, _ in _matches(checkpoint)), None)


def step_of(checkpoint: Path) -> int | None:
    """The number in its name."""
    return next((int(match[1]) if match[1] else None for _, match in _matches(checkpoint)), None)


def _matches(checkpoint: Path) -> Iterator[tuple[str | None, re.Match[str]]]:
    names = checkpoint.name, f"{checkpoint.parent.name}/{checkpoint.name}", f"checkpoints/{checkpoint.name}"
    return (
        (library, match) for library, pattern in _CHECKPOINTS for name in names if (match := pattern.fullmatch(name))
    )


def metric_files(folder: Path) -> list[Path]:
    """Oldest first. W&B's files count only where there are no event files, which they would repeat."""
    paths = [Path(entry.path) for _, entry in _files(folder)]
    events = [path for path in paths if "tfevents" in path.name and not path.name.startswith(".")]
    offline = [path for path in paths if path.suffix == ".wandb"] or folder.glob("wandb/*run-*/*.wandb")
    return sorted(events, key=lambda path: _natural(f"{path.name} {path.parent.name}")) or sorted(offline)


def run_folders(root: Path, skipped: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Those at or under `root` that hold metrics or checkpoints. Links are followed, but never in a circle."""
    pending, seen = [(root, 0)], set()
    while pending:
        folder, depth = pending.pop()
        if folder in skipped or (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        is_run = any(_is_run_file(relative) for relative, _ in _files(folder))
        if is_run:
            yield folder
        entries = _entries(folder) if depth < _DEEPEST else []
        parts = _parts(entries) if is_run else []
        for entry in entries:
            is_part = entry.name in parts or (entry.name.startswith(mailbox.FOLDER) and mailbox.is_session(Path(entry)))
            if entry.is_dir() and not (is_part or _NO_RUNS_INSIDE.fullmatch(entry.name) or entry.name == "latest-run"):
                pending.append((Path(entry.path), depth + 1))


def name_of(folder: Path) -> str:
    """The run name in a folder's name: all that follows the library's prefix, so `a` is never read from `big_a`."""
    by_skrl = None if "rsl_rl" in folder.parts[-3:-1] else _SKRL_FOLDER.fullmatch(folder.name)
    match = by_skrl or _TIMED_FOLDER.fullmatch(folder.name)
    return match[1] if match else folder.name


def _is_run_file(relative: str) -> bool:
    is_metrics = "tfevents" in relative or relative.endswith(".wandb")
    return is_metrics or any(pattern.fullmatch(relative) for _, pattern in _CHECKPOINTS)


def _files(folder: Path) -> Iterator[tuple[str, "os.DirEntry[str]"]]:
    parts = _parts(entries := _entries(folder))
    for entry in entries:
        if not entry.is_dir():
            yield entry.name, entry
        elif entry.name in parts:
            yield from ((f"{entry.name}/{inner.name}", inner) for inner in _entries(entry.path) if not inner.is_dir())


def _parts(entries: list["os.DirEntry[str]"]) -> list[str]:
    """The subfolders that are not runs of their own. Several of SB3's, side by side, are several runs."""
    by_sb3 = [entry.name for entry in entries if _SB3_EVENTS.fullmatch(entry.name)]
    return [*_PARTS_OF_A_RUN, *(by_sb3 if len(by_sb3) == 1 else ())]


def _entries(folder: Path | str) -> list["os.DirEntry[str]"]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name, reverse=True)
    except OSError:
        return []


def _natural(text: str) -> list[tuple[int, str]]:
    return [(int(digits or 0), rest) for digits, rest in re.findall(r"([0-9]*)([^0-9]*)", text)]
