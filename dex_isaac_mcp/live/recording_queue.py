"""The recordings that are under way. The run only collects poses; another process draws them."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dex_isaac_mcp.errors import InternalError, LimitError, WorkbenchError, to_workbench_error
from dex_isaac_mcp.live.changes import ChangeLog
from dex_isaac_mcp.live.recordings import Filming, Tracing, pick_env
from dex_isaac_mcp.live.tools.watching import Look
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.settings import LAUNCH
from dex_isaac_mcp.tasks.added_rewards import described

_AT_ONCE = 8
_PROGRESS_SECONDS = 4
_ABANDONED_SECONDS = 1200


class PendingRecording(NamedTuple):
    """Once it is written, `done` is called on the scribe's thread, with None or with what went wrong."""

    recording: Filming | Tracing
    name: str
    deadline: float
    done: Callable[[WorkbenchError | None], None]


class RecordingQueue:
    def __init__(self, course: ChangeLog) -> None:
        self._course, self._folder = course, course.scribe.folder / mailbox.MEDIA
        self.takes: list[PendingRecording] = []
        self.schedule: Look | None = None
        self._is_busy = False
        self._clip: Path | None = None
        self._painter: subprocess.Popen[bytes] | None = None

    def start(self, take: PendingRecording) -> None:
        if len(self.takes) >= _AT_ONCE:
            raise LimitError(f"{_AT_ONCE} recordings are under way, which is the limit", "Wait for one to end.")
        self.takes.append(take)

    def stepped(self, action: Any, dones: Any, terminated: Any) -> None:
        for take in list(self.takes):
            try:
                if time.monotonic() > take.deadline:
                    self.drop(take, LimitError("the recording outlasted its timeout", "Give a longer one."))
                elif not take.recording.stepped(action, dones, terminated):
                    self.takes.remove(take)
                    self.finish(take)
            except WorkbenchError as error:
                self.drop(take, error)
            except Exception as error:
                self.drop(take, InternalError(f"the recording failed: {described(error)}", "Training goes on."))

    def drop(self, take: PendingRecording, error: WorkbenchError) -> None:
        self.takes.remove(take)
        take.done(error)

    def finish(self, take: PendingRecording) -> None:
        def write() -> None:
            try:
                self._sweep()
                take.recording.write(self._folder / take.name)
            except Exception as error:
                take.done(to_workbench_error(error))
            else:
                take.done(None)

        self._course.scribe.later(write)

    def keep_schedule(self) -> None:
        """A clip whose turn comes while the last is still being made is left out."""
        course, look = self._course, self.schedule
        if not (look and look.every) or course.iteration % look.every or self._is_busy:
            return
        if self._painter and self._painter.poll() is None:
            return
        if self._clip and not self._clip.exists():
            course.report_once("A progress clip was not kept: it is over budget_mb, or could not be drawn or written.")
        name, clip = reel_name(), self._folder / mailbox.PROGRESS / f"iteration_{course.iteration:07}.gif"

        def done(error: WorkbenchError | None) -> None:
            self._is_busy = False
            if error:
                course.report_once(f"A progress clip was not made: {error}")
            else:
                self._paint(self._folder / name, clip, look.budget_mb)

        try:
            filming = Filming(course, pick_env(course, look.env)[0], look.seconds or _PROGRESS_SECONDS)
            self.start(PendingRecording(filming, name, float("inf"), done))
            self._is_busy = True
        except WorkbenchError as error:
            done(error)

    def _paint(self, reel: Path, clip: Path, budget_mb: float) -> None:
        command, quiet = [sys.executable, str(LAUNCH), "live.film"], subprocess.DEVNULL
        self._painter, self._clip = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet), clip
        with self._painter.stdin as pipe:  # type: ignore[union-attr]
            pipe.write(json.dumps({"reel": str(reel), "path": str(clip), "budget_mb": budget_mb}).encode())

    def _sweep(self) -> None:
        """Whoever asked for a reel deletes it, unless they were killed."""
        for path in self._folder.glob("reel-*.npz"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()


def reel_name() -> str:
    return f"reel-{mailbox.new_id()}.npz"
