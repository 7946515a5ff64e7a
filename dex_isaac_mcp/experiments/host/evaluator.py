"""Scores and films an experiment's run in the goal's env, whatever env it was trained in."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.experiments.host.monitor import ExperimentAborted
from dex_isaac_mcp.experiments.host.record import changes
from dex_isaac_mcp.experiments.host.record.records import Revision, Training
from dex_isaac_mcp.experiments.host.workspace import Workspace
from dex_isaac_mcp.train.host import evaluation
from dex_isaac_mcp.train.host.overrides import defines_evaluation
from dex_isaac_mcp.train.host.runs import state
from dex_isaac_mcp.train.host.runs.store import Store
from dex_isaac_mcp.train.tools.policies import Evaluate, Evaluation, Play, Unfinished

T = TypeVar("T")

_SECONDS_BETWEEN_LOOKS = 60


class Evaluator:
    def __init__(self, goal: Revision, settings: changes.Values, place: Workspace) -> None:
        self._test, self._trained = changes.test_of(goal.settings), changes.test_of(settings)
        self._place, self._call = place, place.call
        self._timeout = min(_SECONDS_BETWEEN_LOOKS, max(place.call.settings.train.stall_seconds, 1))

    def evaluate(self, training: Training, episodes: int) -> Evaluation:
        script = self._place.eval_script()
        without, words = ([], ()) if script else self._put_back(training.name)
        request = Evaluate(
            run_name=training.name,
            seed=training.evaluation_seed,
            episodes=episodes,
            script=script,
            extra_args=words,
            timeout=self._timeout,
        )
        try:
            return self._finished(lambda: evaluation.evaluate(request, self._call, without))
        except UnsupportedError as error:
            raise ExperimentAborted(
                "crash", f"{error.message}. Give exp_goal your own eval_script, then run again."
            ) from None
        except evaluation.MachineFailedError as error:
            raise ExperimentAborted(
                "infrastructure", f"The machine failed the evaluation of {training.name}: {error}"
            ) from None

    def film(self, training: Training) -> Path:
        without, words = self._put_back(training.name)
        request = Play(run_name=training.name, seed=training.evaluation_seed, extra_args=words, timeout=self._timeout)
        return Path(self._finished(lambda: evaluation.play(request, self._call, without)).path)

    def _put_back(self, name: str) -> tuple[list[str], tuple[str, ...]]:
        """The run's keys that shape the test, changed at its start or live; and the goal's own words for them."""
        live = filter(defines_evaluation, Store(self._call.settings).find(name).steering().get("changed", ()))
        without = sorted({key for key, value in self._trained.items() if value != self._test.get(key)} | set(live))
        return without, tuple(changes.words_of({key: self._test[key] for key in without if key in self._test}))

    def _finished(self, ask: Callable[[], T | Unfinished]) -> T:
        while isinstance(result := ask(), Unfinished):
            folder, settings = Path(result.job_dir), self._call.settings
            if (now := state.standing(folder, settings, [folder / evaluation.EPISODES])).has_stalled:
                state.stop(folder, settings, now)
                raise evaluation.MachineFailedError(
                    str(now.reason), "If it is only slow, raise ISAAC_MCP_STALL_SECONDS."
                )
        return result
