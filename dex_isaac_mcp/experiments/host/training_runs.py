"""Follows an experiment's training runs to their end, and evaluates and films them in the goal's env."""

import math
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from dex_isaac_mcp.errors import DockerError, NotFoundError, SlurmError, UnsupportedError
from dex_isaac_mcp.experiments.host.record import run_settings
from dex_isaac_mcp.experiments.host.record.records import Cause, ExperimentRun, Revision
from dex_isaac_mcp.experiments.host.workspace import Workspace
from dex_isaac_mcp.experiments.tools.conditions import StopCondition
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.metrics.history import History
from dex_isaac_mcp.train.host.overrides import defines_evaluation
from dex_isaac_mcp.train.host.runs.state import JobStatus
from dex_isaac_mcp.train.host.runs.store import Run
from dex_isaac_mcp.train.host.service import MachineFailedError, Runs
from dex_isaac_mcp.train.tools.policies import Evaluate, Evaluation, PlayPolicy, Unfinished

T = TypeVar("T")

_REWARD_OR_LOSS = re.compile(r"(?i)loss|reward|return")
_POINTS_IN_A_ROW = 3  # One point may be noise, so `stop_if` must hold for this many.
_SECONDS_BETWEEN_STALL_CHECKS = 60


class ExperimentAborted(Exception):
    """The experiment ends here, with no evaluation of a full run."""

    def __init__(self, cause: Cause, why: str) -> None:
        super().__init__(why)
        self.cause = cause
        self.why = why


def wait_for_runs(names: Sequence[str], stop_if: StopCondition | None, call: Call) -> None:
    """Wait until every run has ended, and raise `ExperimentAborted` unless all of them finished their training.

    A NaN in any run, or `stop_if` in all of them, stops them all. After any other fault, the rest go on to their end.
    """
    runs = Runs(call)
    context = Context(call, math.inf)
    last_answer = time.monotonic()
    ended: dict[str, ExperimentAborted | None] = {}
    stop_evidence: dict[str, str] = {}
    while waiting := [name for name in names if name not in ended]:
        for name in waiting:
            try:
                snapshot = runs.snapshot(name)
            except (DockerError, SlurmError):  # The runner's controller may only be restarting.
                if time.monotonic() - last_answer > call.settings.train.stall_seconds:
                    raise
                continue
            last_answer = time.monotonic()
            job = snapshot.job
            assert job
            if divergence := _divergence(snapshot.run, job, snapshot.history):
                stop_runs(names, runs)
                raise ExperimentAborted("nan", f"The run {name} diverged. {divergence}")
            evidence = _stop_evidence(stop_if, snapshot.history) if stop_if else None
            if evidence:
                stop_evidence[name] = evidence
            if len(stop_evidence) == len(names):
                stop_runs(names, runs)
                why = f"It was stopped early, because its `stop_if` condition held: {stop_evidence[name]}."
                raise ExperimentAborted("falsifier", why)
            is_stuck = job.hung or job.has_stalled
            if is_stuck:
                stop_runs([name], runs)
            if is_stuck or not job.is_alive:
                ended[name] = _fault(name, job)
        if len(ended) < len(names):
            context.pause("", "slurm" if call.settings.runner == "slurm" else "local")
    if faults := [fault for fault in ended.values() if fault]:
        raise next((fault for fault in faults if fault.cause == "crash"), faults[0])


def stop_runs(names: Sequence[str], runs: Runs) -> None:
    """Stop those of the named runs that exist."""
    for name in names:
        with suppress(NotFoundError):
            runs.stop(name)


class Evaluator:
    """Evaluates and films an experiment's runs in the goal's env, whatever env they were trained in.

    Args:
        settings: Those that the runs were trained with.
    """

    def __init__(self, goal: Revision, settings: run_settings.RunSettings, workspace: Workspace) -> None:
        self._goal_env = run_settings.evaluation_settings(goal.settings)
        self._trained_env = run_settings.evaluation_settings(settings)
        self._workspace = workspace
        self._runs = workspace.runs
        self._timeout = min(_SECONDS_BETWEEN_STALL_CHECKS, max(workspace.call.settings.train.stall_seconds, 1))

    def evaluate(self, run: ExperimentRun, episodes: int) -> Evaluation:
        """Evaluate a run's last checkpoint. The user's own evaluation script gets no overrides."""
        script = self._workspace.verified_eval_script()
        changed_keys = [] if script else self._changed_keys(run.name)
        request = Evaluate(
            run_name=run.name,
            seed=run.evaluation_seed,
            episodes=episodes,
            script=script,
            extra_args=self._goal_overrides(changed_keys),
            timeout=self._timeout,
        )
        try:
            return self._wait_for(lambda: self._runs.evaluate(request, without=changed_keys))
        except UnsupportedError as error:
            why = f"{error.message}. Give exp_goal your own `eval_script`, then call exp_run again."
            raise ExperimentAborted("crash", why) from None
        except MachineFailedError as error:
            why = f"The evaluation of {run.name} failed for a reason outside the experiment: {error}"
            raise ExperimentAborted("infrastructure", why) from None

    def film(self, run: ExperimentRun) -> Path:
        """Record a run's last checkpoint, and give the path of the GIF."""
        changed_keys = self._changed_keys(run.name)
        overrides = self._goal_overrides(changed_keys)
        request = PlayPolicy(run_name=run.name, seed=run.evaluation_seed, extra_args=overrides, timeout=self._timeout)
        return Path(self._wait_for(lambda: self._runs.play(request, without=changed_keys)).path)

    def _changed_keys(self, run_name: str) -> list[str]:
        """The keys of the env and its reward that a run changed from the goal's, at its start or live."""
        at_start = {key for key, value in self._trained_env.items() if value != self._goal_env.get(key)}
        live = filter(defines_evaluation, self._runs.find(run_name).steering().get("changed", ()))
        return sorted(at_start.union(live))

    def _goal_overrides(self, keys: list[str]) -> tuple[str, ...]:
        """The overrides that put these keys back to the goal's values."""
        return tuple(run_settings.extra_args({key: self._goal_env[key] for key in keys if key in self._goal_env}))

    def _wait_for(self, poll: Callable[[], T | Unfinished]) -> T:
        while isinstance(result := poll(), Unfinished):
            self._runs.fail_if_stalled(result)
        return result


def _stop_evidence(stop_if: StopCondition, history: History) -> str | None:
    """The point of the log at which `stop_if` had held for long enough, in words, or None if there is none."""
    try:
        tag = history.tag(stop_if.test.metric)
        series = history.series(tag)
    except NotFoundError:
        return None
    streak = 0
    for step, value in zip(series.steps, series.values, strict=True):
        streak = streak + 1 if step >= stop_if.after and stop_if.test.holds_for(value) else 0
        if streak == _POINTS_IN_A_ROW:
            return f"{tag} was {value:.4g} at step {step}"
    return None


def _divergence(run: Run, job: JobStatus, history: History) -> str | None:
    """Any NaN, in words. Some libraries log NaN for a mean over no episodes, so only rewards and losses count."""
    if rescues := run.steering().get("rescues"):
        return f"The watchdog rolled it back {rescues} time(s) after a NaN."
    rewards_and_losses = History({tag: pieces for tag, pieces in history.pieces.items() if _REWARD_OR_LOSS.search(tag)})
    if non_finite := rewards_and_losses.non_finite():
        return non_finite
    if job.state == "failed" and re.search(r"(?i)\bnan\b", job.reason or ""):
        return job.reason
    return None


def _fault(name: str, job: JobStatus) -> ExperimentAborted | None:
    """Why an ended run did not finish. This tells a fault of the machine from a fault of the experiment."""
    if job.has_finished:
        return None
    if job.blames_machine or job.has_stalled:
        why = f"The run {name} was killed, lost or stalled, which says nothing about the hypothesis. {job.reason}"
        return ExperimentAborted("infrastructure", why)
    if job.state == "stopped":
        return ExperimentAborted("stopped", f"The run {name} was stopped before its end. {job.reason or ''}".strip())
    return ExperimentAborted("crash", f"The run {name} crashed. {job.reason} Read its output with train_logs.")
