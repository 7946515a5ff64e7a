"""Draws a reel that a training run recorded, and deletes it."""

import os
from pathlib import Path
from typing import Any

from dex_isaac_mcp.media.clip import ClipBuffer
from dex_isaac_mcp.runners.worker_process import serve


def film(request: dict[str, Any]) -> float | None:
    """Returns the seconds of a clip. One with `budget_mb` is a progress clip, made beside the training."""
    source, path, budget = Path(request["reel"]), Path(request["path"]), request.get("budget_mb")
    reel = ClipBuffer.load(source)
    source.unlink()
    if path.suffix == ".png":
        reel.write_picture(path)
        return None
    if budget:
        os.nice(10)
    seconds = reel.write_clip(path, sheet=not budget)
    if budget:
        thin_out(path.parent, budget * 1e6)
    return seconds


def thin_out(folder: Path, budget: float) -> None:
    """Those that are closest together go first, so that what stays spans the run. The newest goes last."""
    clips = sorted((int(path.stem.rpartition("_")[2]), path) for path in folder.glob("iteration_*.gif"))
    while clips and sum(path.stat().st_size for _, path in clips) > budget:
        place = min(range(1, len(clips) - 1), key=lambda i: clips[i + 1][0] - clips[i - 1][0], default=0)
        clips.pop(place)[1].unlink()


if __name__ == "__main__":
    serve(film)
