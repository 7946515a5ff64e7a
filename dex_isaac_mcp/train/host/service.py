"""The Python interface to training runs, for the `train_*` tools and for any other feature that runs them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dex_isaac_mcp.core.files import is_locked
from dex_isaac_mcp.errors import DockerError, SlurmError
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.runners.registry import runner_of
from dex_isaac_mcp.train.host.runs import output, progress, state
from dex_isaac_mcp.train.host.runs.state import JobStatus, MachineFailedError
from dex_isaac_mcp.train.host.runs.store import RECORD, Run, Store
from dex_isaac_mcp.train.tools.runs import (
    DEFAULT_SEED,
    CheckpointRow,
    RunList,
    RunStatus,
    Start,
    Started,
    Stopped,
    Wait,
    Waited,
)

if TYPE_CHECKING:
    from dex_isaac_mcp.train.host.metrics.history import History
    from dex_isaac_mcp.train.host.monitoring import RunSnapshot
    from dex_isaac_mcp.train.host.runs.episodes import Episode
    from dex_isaac_mcp.train.host.submission import CheckedStart
    from dex_isaac_mcp.train.tools.policies import Clip, Evaluate, Evaluation, PlayPolicy, Unfinished

__all__ = ["DEFAULT_SEED", "MachineFailedError", "Runs"]

_SECONDS_TO_WAIT_FOR_SUBMISSION = 600


class Runs:
    """Starts, follows, stops and evaluates the training runs in one logs folder.

    It keeps no state: each method reads the run folders afresh, so one instance can serve a long loop. A method that
    takes a run's name raises `NotFoundError` where there is no such run. Methods import what they need when they are
    called, so that listing runs does not load the trainers or the metrics reader.

    Args:
        call: Gives the settings, takes progress reports, and can cancel any method that waits.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self._settings = call.settings

    def all(self) -> list[Run]:
        """List every run, newest first, including those that were not started by this package."""
        return Store(self._settings).all()

    def overview(self) -> RunList:
        """List every run with its state, as train_list does. A runner that cannot be reached gives a warning."""
        rows = []
        unreachable: dict[str | None, str] = {}
        for run in self.all():
            runner = run.record.get("runner")
            has_exited = run.folder and (run.folder / supervisor.EXIT).exists()
            status = None
            if has_exited or runner not in unreachable:
                try:
                    status = self.job_status(run)
                except (DockerError, SlurmError) as error:
                    unreachable[runner] = f"{error.message}, so the state of its unfinished runs is not known."
            rows.append(progress.run_row(run, status))
        return RunList(rows, warnings=list(unreachable.values()))

    def find(self, name: str) -> Run:
        """Find a run by its name, or by its path under the logs folder."""
        return Store(self._settings).find(name)

    def is_name_taken(self, name: str) -> bool:
        """Whether a new run with this name would be refused."""
        return Store(self._settings).is_taken(name)

    def check(self, request: Start) -> "CheckedStart":
        """Make every check that `start` makes and fill in the defaults, without starting anything."""
        from dex_isaac_mcp.train.host.submission import check_start

        return check_start(request, self._call)

    def start(self, request: Start) -> Started:
        """Start a run, and return once its job has begun or is in Slurm's queue."""
        from dex_isaac_mcp.train.host.submission import start_run

        return start_run(request, self._call)

    def job_status(self, run: Run) -> JobStatus | None:
        """Tell the state of a run's job without reading its metrics. None for a run that was started elsewhere.

        Raises `DockerError` or `SlurmError` where the job's runner cannot be reached.
        """
        return state.run_status(run, self._settings)

    def snapshot(self, name: str) -> "RunSnapshot":
        """Read a run's record, job status and metrics together, for a caller that polls."""
        from dex_isaac_mcp.train.host.monitoring import take_snapshot

        return take_snapshot(name, Context(self._call))

    def status(self, name: str) -> RunStatus:
        """Sum up a run's state, problems, last checkpoints and latest metrics, as train_status does."""
        return self.snapshot(name).status

    def wait(self, request: Wait) -> Waited:
        """Block until a run ends or hangs, a metric crosses a value, or the request's timeout is over."""
        from dex_isaac_mcp.train.host.monitoring import wait_for_run

        return wait_for_run(request, self._call)

    def stop(self, name: str) -> Stopped:
        """Stop a run's job, and any of its evaluations and clips that are under way."""
        store = Store(self._settings)
        run = store.find(name)
        alive = []
        for record in store.evals_of(run).glob(f"*/{RECORD}"):
            status = self.side_job_status(record.parent)
            if status.is_alive:
                alive.append((record.parent, status))
        if not alive:
            run.require_folder("cannot be stopped from here")
        if run.folder:
            context = Context(self._call, _SECONDS_TO_WAIT_FOR_SUBMISSION)
            while is_locked(run.folder / state.START_LOCK) and context.pause("waiting for the job to be submitted", ""):
                pass
            before = self.job_status(run)
            if before and before.is_alive:
                alive.append((run.folder, before))
        for folder, status in alive:
            state.stop(folder, self._settings, status)
        folder = run.folder or alive[0][0]
        handle = runner_of(folder, self._settings).handle(folder)
        after = self.job_status(run)
        return Stopped(run.name, handle, stopped=bool(alive), state=after.state if after else None)

    def output(self, run: Run, lines: int) -> str:
        """Read the last lines that a run's job printed."""
        return output.readable_tail(run.require_folder("has no output to read here") / supervisor.LOG, lines)

    def checkpoints(self, run: Run) -> list[CheckpointRow]:
        """List a run's checkpoints in the order of their steps."""
        from dex_isaac_mcp.train.host.monitoring import list_checkpoints

        return list_checkpoints(run, Context(self._call))

    def checkpoint_file(self, run: Run, which: str | None = None) -> Path:
        """Find one checkpoint of a run by its name, its step or "best", and check that the file is whole.

        Args:
            which: None for the last checkpoint that no rollback undid.
        """
        from dex_isaac_mcp.train.host.runs.checkpoints import checkpoint_of

        return checkpoint_of(run, which, Store(self._settings))

    def history(self, run: Run) -> "History":
        """Read all the scalars that a run has logged."""
        from dex_isaac_mcp.train.host.metrics.history import read_history

        return read_history(run, self._settings.cache, Context(self._call).run_worker)

    def saved_parameters(self, run: Run) -> dict[str, str]:
        """Read the configuration that a run's trainer saved, as dotted keys with their values as text."""
        from dex_isaac_mcp.train.host.worker_requests import ReadParameters

        files = run.parameter_files()
        return Context(self._call).run_worker(ReadParameters(files)) if files else {}

    def evaluate(self, request: "Evaluate", without: Sequence[str] = ()) -> "Evaluation | Unfinished":
        """Score a checkpoint in a job. If the request's timeout is over first, the same call again goes on waiting.

        Raises `MachineFailedError` where the job was killed or lost, and `JobFailedError` where it failed by itself.

        Args:
            without: The keys of the run's overrides and live changes that the env is to be made without.
        """
        from dex_isaac_mcp.train.host.replay_jobs import evaluate_checkpoint

        return evaluate_checkpoint(request, self._call, without)

    def episodes(self, evaluation: "Evaluation") -> "list[Episode]":
        """Read the numbers of each episode of a finished evaluation."""
        from dex_isaac_mcp.train.host.runs.episodes import EPISODES, read_episodes

        return read_episodes(Path(evaluation.job_dir) / EPISODES)

    def weights_digest(self, evaluation: "Evaluation") -> str:
        """Give a digest of the weights that a finished evaluation was of."""
        from dex_isaac_mcp.train.host.runs.integrity import weights_digest

        return weights_digest(Path(evaluation.checkpoint))

    def play(self, request: "PlayPolicy", without: Sequence[str] = ()) -> "Clip | Unfinished":
        """Record a checkpoint to a GIF in a job. It waits and fails as `evaluate` does, and `without` is the same."""
        from dex_isaac_mcp.train.host.replay_jobs import record_clip

        return record_clip(request, self._call, without)

    def play_live(self, request: "PlayPolicy") -> int:
        """Show a checkpoint in a browser, in the foreground until Ctrl-C. Give the exit status of the process."""
        from dex_isaac_mcp.train.host.replay_jobs import serve_live_view

        return serve_live_view(request, self._call)

    def fail_if_stalled(self, job: "Unfinished") -> None:
        """Stop an unfinished evaluation or clip that has stalled, and raise `MachineFailedError` for it."""
        from dex_isaac_mcp.train.host.runs.episodes import EPISODES

        folder = Path(job.job_dir)
        status = state.job_status(folder, self._settings, [folder / EPISODES])
        if status.has_stalled:
            state.stop(folder, self._settings, status)
            raise MachineFailedError(str(status.reason), "If the job is only slow, raise ISAAC_MCP_STALL_SECONDS.")

    def start_audit(self, checked: "CheckedStart", result: Path, metric: str, lower_is_better: bool) -> None:
        """Start a job that plays untrained policies on a task, to test its reward. Needs `checked.can_audit`.

        Nothing is started if the job's folder exists already. Follow the job with `side_job_status`.

        Args:
            result: The JSON file that the job writes, with `episodes` and `method`. Its parent is the job's folder.
            metric: The episode metric that progress is measured by.
        """
        from dex_isaac_mcp.train.host.submission import submit_audit

        submit_audit(checked, result, metric, lower_is_better, Context(self._call))

    def side_job_status(self, folder: Path) -> JobStatus:
        """Tell the state of the evaluation, clip or audit job in a folder."""
        return state.job_status(folder, self._settings)

    def stop_side_job(self, folder: Path, status: JobStatus) -> None:
        """Stop the evaluation, clip or audit job in a folder. `status` is the last that was read of it."""
        state.stop(folder, self._settings, status)
