"""A run's state, progress and main figures, from its job and its live session, without reading its curves."""

import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dex_isaac_mcp.config.task_names import without_folder
from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.errors import DockerError, NotFoundError, SlurmError
from dex_isaac_mcp.protocol.mailbox import ALIVE
from dex_isaac_mcp.train.host.runs import sessions
from dex_isaac_mcp.train.host.runs.saved_config import read_saved_config
from dex_isaac_mcp.train.host.runs.sessions import SessionStatus
from dex_isaac_mcp.train.host.runs.state import run_status
from dex_isaac_mcp.train.host.runs.store import Run, Store


class RunSummary(NamedTuple):
    """One line of the list of runs.

    Attributes:
        state: That of train_status, or of live_status where that says more, as `paused` does.
        started: In seconds since the epoch.
        planned: The iteration at which it is to end, where that is known for sure.
        mean_return: This and `success` are means over the last ten iterations of training. Either may be NaN.
        seconds_left: At its recent pace.
    """

    run: Run
    state: str
    reason: str | None = None
    started: float = 0.0
    task: str = ""
    robot: str = ""
    iteration: int | None = None
    planned: int | None = None
    mean_return: float | None = None
    success: float | None = None
    seconds_left: float | None = None

    @property
    def is_alive(self) -> bool:
        return self.state in (*ALIVE, "pending", "hung")


def summarise_run(run: Run, store: Store) -> RunSummary:
    """Read a run's record, its job's state and its session's status."""
    session = None
    if run.session_folder():
        with suppress(NotFoundError, DockerError, SlurmError):
            session = sessions.of_run(run, store.settings).read_status()
    state, reason = _state_of(run, store, session)
    status = session.status if session else {}
    headline = {name: math.nan if value is None else value for name, value in status.get("headline", {}).items()}
    iteration, pace = status.get("iteration"), status.get("seconds_per_iteration")
    # A user's script may end its session's iterations wherever it likes.
    counts_alike = run.folder and run.trainer.is_always_steerable
    planned = read_saved_config(run.log_dir).max_iterations if counts_alike and run.log_dir else None
    seconds_left = None
    if state == "running" and planned and pace and iteration is not None:
        seconds_left = max(planned - iteration, 0) * pace
    return RunSummary(
        run=run,
        state=state,
        reason=reason,
        started=store.start_time(run),
        task=without_folder(run.record.get("task") or (session and session.info.get("task")) or ""),
        robot=Path(run.record.get("robot") or "").stem,
        iteration=iteration,
        planned=planned,
        mean_return=headline.get("mean_return"),
        success=headline.get(find_metric("success", headline) or ""),
        seconds_left=seconds_left,
    )


def _state_of(run: Run, store: Store, session: SessionStatus | None) -> tuple[str, str | None]:
    try:
        job = run_status(run, store.settings)
    except (DockerError, SlurmError) as error:
        return "unknown", f"{error.message}, so the run's state is not known."
    if not job:
        return (session.state, session.reason) if session else ("unknown", "It was not started by train_start.")
    if job.hung:
        return "hung", job.reason
    if job.state == "running" and session and session.state in ("starting", "paused", "stalled"):
        return session.state, session.reason
    return "stalled" if job.has_stalled else job.state, job.reason
