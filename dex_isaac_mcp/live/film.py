"""Draws the frames that a training run recorded, as a picture or a clip.

The host calls `draw_recording` in a worker. A training process launches this module as a program, to draw a progress
clip without waiting for it. That process may have begun before an upgrade, so the program's JSON must stay as it is.
"""

import json
import os
import sys
from pathlib import Path

from dex_isaac_mcp.errors import WorkbenchError, to_workbench_error
from dex_isaac_mcp.live.host.worker_requests import DrawRecording
from dex_isaac_mcp.media.clip import ClipBuffer


def draw_recording(request: DrawRecording, is_draft: bool = False) -> float | None:
    """Draw a recording and delete it. Returns the length of a clip in seconds, or None for a picture."""
    buffer = ClipBuffer.load(request.recording)
    request.recording.unlink()
    if request.path.suffix == ".png":
        buffer.write_picture(request.path)
        return None
    if not request.budget_mb:
        return buffer.write_clip(request.path, sheet=True)
    os.nice(10)  # A progress clip is drawn on the machine that trains.
    seconds = (buffer.as_draft() if is_draft else buffer).write_clip(request.path, sheet=False)
    thin_out(request.path.parent, request.budget_mb * 1e6)
    return seconds


def thin_out(folder: Path, budget_bytes: float) -> None:
    """Delete progress clips until the rest fit the budget.

    Those that are closest together go first, so that the rest still span the run. The newest goes last.
    """
    clips = sorted((int(path.stem.rpartition("_")[2]), path) for path in folder.glob("iteration_*.gif"))
    iterations = [iteration for iteration, _ in clips]
    paths = [path for _, path in clips]
    while paths and sum(path.stat().st_size for path in paths) > budget_bytes:
        index = min(range(1, len(paths) - 1), key=lambda i: iterations[i + 1] - iterations[i - 1], default=0)
        del iterations[index]
        paths.pop(index).unlink()


def main() -> None:
    """Read `{"reel", "path", "budget_mb", "draft"}` from standard input, and write `{"result"}` or an error as JSON."""
    with os.fdopen(os.dup(1), "w") as reply:
        os.dup2(2, 1)  # Whatever a library prints must not spoil the reply.
        try:
            given = json.load(sys.stdin)
            request = DrawRecording(Path(given["reel"]), Path(given["path"]), given.get("budget_mb"))
            json.dump({"result": draw_recording(request, given.get("draft", False))}, reply)
        except (WorkbenchError, OSError, MemoryError) as error:
            json.dump(to_workbench_error(error).to_json(), reply)


if __name__ == "__main__":
    main()
