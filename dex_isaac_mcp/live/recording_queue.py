"""The recordings that are under way in a run. The run only collects poses, and another process draws them."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dex_isaac_mcp.errors import InternalError, LimitError, WorkbenchError, to_workbench_error
from dex_isaac_mcp.live.recordings import FrameRecorder, TraceRecorder, pick_env
from dex_isaac_mcp.live.steered_run import SteeredRun
from dex_isaac_mcp.live.tools.watching import Look
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.settings import LAUNCH
from dex_isaac_mcp.tasks.added_rewards import describe_error

_MOST_AT_ONCE = 8
_PROGRESS_CLIP_SECONDS = 4
_ABANDONED_SECONDS = 1200
_UNASKED = Look(seconds=2)
_UNASKED_SHARE = 0.02  # Of the run's time. Recording the frames adds a fifth to that.
_FIRST_COST_SECONDS = 1.1  # What drawing a draft is expected to take, until one has been drawn.
_SPACING = 1.5  # An unasked clip comes no sooner than at this many times the last one's iteration.


class PendingRecording(NamedTuple):
    """A recording that has begun, and has not been written yet.

    Attributes:
        deadline: When to give up, on the monotonic clock.
        on_done: Called with None once the file is written, or with the error. It may run on the writer's thread.
    """

    recorder: FrameRecorder | TraceRecorder
    file_name: str
    deadline: float
    on_done: Callable[[WorkbenchError | None], None]


class FilmingBudget:
    """Says when a run can afford a clip that nobody asked for.

    Drawing is counted by its CPU time, as if it held up the training for all of that.
    """

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._cpu_before = self._children_cpu()
        self._clips = 0
        self._last_iteration = 0

    def spend_if_due(self, iteration: int) -> bool:
        """Whether to make a clip now. Call it only while none is being drawn."""
        spent = self._children_cpu() - self._cpu_before
        next_cost = spent / self._clips if self._clips else _FIRST_COST_SECONDS
        is_affordable = spent + next_cost <= _UNASKED_SHARE * (time.monotonic() - self._began)
        if not (is_affordable and iteration >= _SPACING * self._last_iteration):
            return False
        self._clips += 1
        self._last_iteration = iteration
        return True

    @staticmethod
    def _children_cpu() -> float:
        times = os.times()
        return times.children_user + times.children_system


class RecordingQueue:
    """Feeds each step to the recordings that are under way, and starts the progress clips.

    Attributes:
        schedule: The live_look command that asked for progress clips, while they are on.
        time_budget: Set while the run films its progress unasked.
    """

    def __init__(self, run: SteeredRun) -> None:
        self.pending: list[PendingRecording] = []
        self.schedule: Look | None = None
        self.time_budget: FilmingBudget | None = None
        self._run = run
        self._folder = run.writer.folder / mailbox.MEDIA
        self._is_recording_progress_clip = False
        self._last_progress_clip: Path | None = None
        self._drawing_process: subprocess.Popen[bytes] | None = None

    def film_unasked(self) -> None:
        """Make small progress clips now and then, until live_look gives `every`."""
        self.time_budget = FilmingBudget()

    def start(self, recording: PendingRecording) -> None:
        """Record from the next step on."""
        if len(self.pending) >= _MOST_AT_ONCE:
            message = f"{_MOST_AT_ONCE} recordings are under way, which is the limit"
            raise LimitError(message, "Try again when one of them has ended.")
        self.pending.append(recording)

    def record_step(self, action: Any, dones: Any, terminated: Any) -> None:
        """Give a step to each recording, and finish those that are complete."""
        for recording in list(self.pending):
            try:
                if time.monotonic() > recording.deadline:
                    hint = "Give a longer `timeout`, or fewer `seconds`."
                    self.abort(recording, LimitError("the recording took longer than its timeout", hint))
                elif not recording.recorder.record_step(action, dones, terminated):
                    self.pending.remove(recording)
                    self.finish(recording)
            except WorkbenchError as error:
                self.abort(recording, error)
            except Exception as error:
                self.abort(
                    recording, InternalError(f"the recording failed: {describe_error(error)}", "Training continues.")
                )

    def abort(self, recording: PendingRecording, error: WorkbenchError) -> None:
        """End a recording with an error."""
        self.pending.remove(recording)
        recording.on_done(error)

    def finish(self, recording: PendingRecording) -> None:
        """Write a complete recording's file, in the background."""

        def write() -> None:
            try:
                self._delete_abandoned_files()
                recording.recorder.write(self._folder / recording.file_name)
            except Exception as error:
                recording.on_done(to_workbench_error(error))
            else:
                recording.on_done(None)

        self._run.writer.run_in_background(write)

    def start_progress_clip_if_due(self) -> None:
        """Call this after each iteration. A clip that is due while the last is still being made is skipped."""
        run, schedule, budget = self._run, self.schedule or _UNASKED, self.time_budget
        is_drawing = self._drawing_process and self._drawing_process.poll() is None
        if self._is_recording_progress_clip or is_drawing:
            return
        is_due = (
            run.iteration % schedule.every == 0 if schedule.every else budget and budget.spend_if_due(run.iteration)
        )
        if not is_due:
            return
        if self._last_progress_clip and not self._last_progress_clip.exists():
            run.log_problem_once(
                "A progress clip is missing: it was larger than `budget_mb`, or could not be drawn or written."
            )
        file_name = new_frames_file_name()
        clip = self._folder / mailbox.PROGRESS / f"iteration_{run.iteration:07}.gif"

        def on_done(error: WorkbenchError | None) -> None:
            self._is_recording_progress_clip = False
            if error:
                run.log_problem_once(f"A progress clip was not made: {error}")
            else:
                self._start_drawing(self._folder / file_name, clip, schedule)

        try:
            index, _ = pick_env(run, schedule.env)
            recorder = FrameRecorder(run, index, schedule.seconds or _PROGRESS_CLIP_SECONDS)
            self.start(PendingRecording(recorder, file_name, float("inf"), on_done))
            self._is_recording_progress_clip = True
        except WorkbenchError as error:
            on_done(error)

    def _start_drawing(self, frames_file: Path, clip: Path, schedule: Look) -> None:
        argv = [sys.executable, str(LAUNCH), "live.film"]
        process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self._drawing_process = process
        self._last_progress_clip = clip
        assert process.stdin
        with process.stdin as pipe:
            request = {"reel": str(frames_file), "path": str(clip), "budget_mb": schedule.budget_mb}
            pipe.write(json.dumps({**request, "draft": schedule is _UNASKED}).encode())

    def _delete_abandoned_files(self) -> None:
        """Whoever asks for frames deletes their file after drawing them, unless that process is killed first."""
        for path in self._folder.glob("reel-*.npz"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()


def new_frames_file_name() -> str:
    """A name for the file in which recorded frames wait to be drawn."""
    return f"reel-{mailbox.new_id()}.npz"
