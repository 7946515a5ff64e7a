"""Drives one experiment from its audit to its evaluation. Usage: driver ORDERS.json.

Each step is written down before it is taken, so that after a kill another driver goes on from the record.
"""

import math
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import JobFailedError, NotFoundError, UnsupportedError, to_workbench_error
from dex_isaac_mcp.experiments.host.auditing import audit_of
from dex_isaac_mcp.experiments.host.evaluator import Evaluator
from dex_isaac_mcp.experiments.host.monitor import ExperimentAborted, wait_for_runs
from dex_isaac_mcp.experiments.host.record import changes, journal, verdicts
from dex_isaac_mcp.experiments.host.record.analysis import analyse
from dex_isaac_mcp.experiments.host.record.differences import chosen
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState, is_same_test
from dex_isaac_mcp.experiments.host.record.ledger import CLIP, PARAMETERS, Ledger, now, read, write
from dex_isaac_mcp.experiments.host.record.records import Cause, Ending, Training
from dex_isaac_mcp.experiments.host.record.scores import Evaluations
from dex_isaac_mcp.experiments.host.workspace import Workspace
from dex_isaac_mcp.experiments.tools.conditions import StopCondition
from dex_isaac_mcp.live.host.record import all_events
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host import evaluation, start
from dex_isaac_mcp.train.host.metrics.history import History
from dex_isaac_mcp.train.host.read_metrics import history_of
from dex_isaac_mcp.train.host.runs import sessions
from dex_isaac_mcp.train.host.runs.episodes import read_episodes
from dex_isaac_mcp.train.host.runs.store import Store

_OF_THE_MACHINE = ("docker", "slurm", "start_failed", "os_error", "consent", "dependency_missing", "internal")
_FILMED = ("evaluated", "worse", "guard", "falsifier")


class Driver:
    def __init__(self, settings: Settings, goal: str, number: int) -> None:
        self._ledger, self._number = Ledger.find(settings, goal), number
        board = GoalState(self._ledger)
        self._experiment = experiment = board.experiments[number]
        assert experiment.progress
        self._progress, self._goal, self._proposal = experiment.progress, board.goal_of(experiment), experiment.proposal
        self._copy = settings.logs / experiment.code.snapshot if experiment.code and self._goal.code else None
        self._wire = StopCondition.from_text(self._proposal.stop_if) if self._proposal.stop_if else None
        self._call = Call(settings)

    def drive(self) -> None:
        cause, why = self._outcome()
        shown = next(iter(self._progress.runs), self._progress.smoke)
        with self._as_warning("analysis"):
            if shown:
                self._analyse(shown)
        self._note(ending=Ending(now(), self._progress.stage, cause, _fit(why)))
        journal.refresh(self._ledger)
        with self._as_warning("clip"):
            if shown and cause in _FILMED:
                with atomic_write(self._ledger.folder_of(self._number) / CLIP) as partial:
                    partial.write_bytes(self._examiner.film(shown).read_bytes())

    def _outcome(self) -> tuple[Cause, str]:
        try:
            self._place = Workspace(self._ledger, self._goal, self._call, self._copy)
            self._call, self._examiner = self._place.call, Evaluator(self._goal, self._progress.settings, self._place)
            if not self._progress.go:
                self._audit()
                self._smoke()
            self._full()
        except ExperimentAborted as setback:
            return setback.cause, setback.why
        except Exception as caught:
            traceback.print_exc()
            return "infrastructure" if (error := to_workbench_error(caught)).code in _OF_THE_MACHINE else "crash", str(
                error
            )
        return "evaluated", ""

    def _audit(self) -> None:
        """It informs, and stops nothing: a baseline may be meant to show the flaw."""
        if self._progress.audit or self._progress.smoke:
            return
        code, settings = self._experiment.code.digest if self._experiment.code else None, self._progress.settings
        try:
            self._note(audit=audit_of(self._ledger, self._goal, self._place, settings, code, math.inf))
        except JobFailedError as error:
            self._warn(error.message)

    def _smoke(self) -> None:
        iterations = changes.smoke_iterations(self._goal.settings, self._progress.settings)
        if not (smoke := self._progress.smoke):
            self._note(stage="smoke", smoke=(smoke := self._named("smoke", self._progress.seeds[0], 0)))
            self._start(smoke, max_iterations=iterations)
        if not smoke.digest:
            self._note(stage="smoke")
            wait_for_runs([smoke.name], self._wire, self._call)
            self._keep_parameters(smoke.name)
            self._check_wire(history_of(Store(self._call.settings).find(smoke.name), Context(self._call)), False)
            self._note(smoke=self._evaluated(smoke, min(self._goal.episodes, verdicts.SMOKE_EPISODES)))
        board = GoalState(self._ledger)
        own = [board.experiments[self._number].episodes[smoke.name]]
        cause, why = verdicts.gate(self._goal, self._proposal.expect, own, self._yardstick(board, iterations))
        if cause:
            raise ExperimentAborted(cause, why)
        self._note(go=_fit(why))

    def _yardstick(self, board: GoalState, iterations: int) -> Evaluations | None:
        """What a smoke run is held to: the policy that it starts from, or else the parent's own smoke run.

        A repeat is held to nothing: that it does worse is what it is there to find out.
        """
        if not ((parent := board.parent_of(self._experiment)) and parent.progress):
            return None
        if self._proposal.start != "scratch":
            return board.evaluations(parent, self._goal)
        if not changes.unplaced(self._proposal.changes):
            return None
        goal, smoke = board.goal_of(parent), parent.progress.smoke
        is_alike = parent.proposal.start == "scratch" and is_same_test(goal, self._goal)
        is_alike &= changes.smoke_iterations(goal.settings, parent.progress.settings) == iterations
        return [parent.episodes[smoke.name]] if is_alike and smoke and smoke.name in parent.episodes else None

    def _full(self) -> None:
        self._note(stage="train")
        for place, seed in enumerate(self._progress.seeds, 1):
            if seed not in (each.seed for each in self._progress.runs):
                self._note(runs=(*self._progress.runs, training := self._named(f"s{seed}", seed, place)))
                self._start(training)
        wait_for_runs([each.name for each in self._progress.runs if not each.digest], self._wire, self._call)
        self._note(stage="evaluate")
        for training in self._progress.runs:
            done = training if training.digest else self._evaluated(training, self._goal.episodes)
            self._note(runs=tuple(done if each == training else each for each in self._progress.runs))

    def _named(self, kind: str, seed: int, place: int) -> Training:
        store, stem = Store(self._call.settings), f"{self._experiment.id}-{kind}"
        name = next(name for n in count(1) if not store.is_taken(name := f"{stem}.{n}" if n > 1 else stem))
        return Training.of(name, seed, self._number, place)

    def _start(self, training: Training, **more: Any) -> None:
        more |= {"checkpoint": self._progress.checkpoint, "fine_tune": self._proposal.start == "fine_tune"}
        request = self._place.start_of(self._progress.settings, run_name=training.name, seed=training.seed, **more)
        start.start(request, self._call)

    def _evaluated(self, training: Training, episodes: int) -> Training:
        result = self._examiner.evaluate(training, episodes)
        for warning in (result.warnings or ()) if self._progress.go else ():
            self._warn(warning)
        played = read_episodes(Path(result.job_dir) / evaluation.EPISODES)
        return replace(training, digest=self._ledger.save_episodes(self._number, training.name, played))

    def _keep_parameters(self, name: str) -> None:
        files = Store(self._call.settings).find(name).parameter_files()
        saved = Context(self._call).ask("train.parameters", {"files": files}) if files else {}
        if self._copy:
            saved = {key: value.replace(str(self._copy), str(self._place.folder)) for key, value in saved.items()}
        write(self._ledger.folder_of(self._number) / PARAMETERS, {"parameters": chosen(saved)})

    @contextmanager
    def _as_warning(self, product: str) -> Iterator[None]:
        """For what the verdict does not depend on."""
        try:
            with suppress(NotFoundError, UnsupportedError):
                yield
        except Exception as error:
            self._warn(f"It has no {product}: {to_workbench_error(error).message}")

    def _analyse(self, training: Training) -> None:
        store, settings = Store(self._call.settings), self._call.settings
        history = history_of(store.find(training.name), Context(self._call))
        runs = [store.find(each.name) for each in self._progress.runs or [training]]
        events = [event for run in runs for event in all_events(sessions.of_run(run, settings))]
        episodes = self._ledger.experiment(self._number).episodes.get(training.name, [])
        self._note(analysis=analyse(training.name, history, episodes, events))
        self._check_wire(history, is_final=True)

    def _check_wire(self, history: History, is_final: bool) -> None:
        """Until the end, a tag that is not there may yet come."""
        try:
            if self._wire:
                history.tag(self._wire.test.metric)
        except NotFoundError as error:
            if is_final or (self._wire and history.has_misspelt(self._wire.test.metric)):
                self._warn(f"stop_if could not fire: {error}")

    def _note(self, **values: Any) -> None:
        self._progress = replace(self._progress, **values)
        self._ledger.save(self._number, self._progress)

    def _warn(self, warning: str) -> None:
        self._note(warnings=tuple(dict.fromkeys((*self._progress.warnings, _fit(warning))))[-20:])


def _fit(text: str) -> str:
    """For the record, which takes no NUL and no long text."""
    return text.replace("\0", "").encode(errors="replace").decode()[:2000]


if __name__ == "__main__":
    orders = read(Path(sys.argv[1]))
    Driver(Settings.restored(orders["settings"]), orders["goal"], orders["number"]).drive()
