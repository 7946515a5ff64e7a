"""Trains one set of settings with any seed, and evaluates and films the runs in the goal's env."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from dex_isaac_mcp.core.files import file_lock
from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.experiments.host.record import run_settings
from dex_isaac_mcp.experiments.host.record.records import ExperimentRun, Revision
from dex_isaac_mcp.experiments.host.training_runs import ExperimentAborted, run_names
from dex_isaac_mcp.experiments.host.workspace import Workspace
from dex_isaac_mcp.train.host.overrides import defines_evaluation
from dex_isaac_mcp.train.host.service import MachineFailedError
from dex_isaac_mcp.train.tools.policies import Evaluate, Evaluation, PlayPolicy, Unfinished

T = TypeVar("T")

_SECONDS_BETWEEN_STALL_CHECKS = 60


class TrainingSetup:
    """The code and the settings of an experiment, of its control, or of a trial.

    Args:
        checkpoints: Those that its seeds continue from, in turn. With none, they start from scratch.
    """

    def __init__(
        self,
        workspace: Workspace,
        goal: Revision,
        settings: run_settings.RunSettings,
        checkpoints: Sequence[str] = (),
        fine_tune: bool = False,
    ) -> None:
        self.workspace = workspace
        self.evaluator = Evaluator(goal, settings, workspace)
        self._runs = workspace.runs
        self._settings = settings
        self._checkpoints = checkpoints
        self._fine_tune = fine_tune

    @cached_property
    def side_by_side(self) -> int:
        """How many of its runs the runner has room for at once."""
        return self._runs.check(self.workspace.start_request(self._settings)).environment.side_by_side

    def start(self, name: str, seed: int, index: int = 0, **arguments: Any) -> None:
        """Start a run. `index` is its place among the seeds, and `arguments` are further ones of train_start."""
        checkpoint = self._checkpoints[index % len(self._checkpoints)] if self._checkpoints else None
        request = self.workspace.start_request(
            self._settings, run_name=name, seed=seed, checkpoint=checkpoint, fine_tune=self._fine_tune, **arguments
        )
        self._runs.start(request)

    def adopt_or_start(self, stem: str, seed: int) -> str:
        """Give the name of the run that has this stem, and start it if there is none, so that it is trained only once.

        A run that was stopped, or that the machine ended, is replaced by another.
        """
        with file_lock(self.workspace.call.settings.logs / ".experiments" / "starting-runs.lock"):
            for name in run_names(stem):
                if not self._runs.is_name_taken(name):
                    self.start(name, seed)
                    break
                job = self._runs.job_status(self._runs.find(name))
                if job and (job.has_finished or not (job.blames_machine or job.state == "stopped")):
                    break
        return name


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
