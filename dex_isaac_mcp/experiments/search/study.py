"""A search's Optuna study, in a journal that survives a kill at any moment."""

import json
import math
import os
import random
import threading
from itertools import product
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState

from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.experiments.host.record import searches
from dex_isaac_mcp.experiments.host.record.records import Revision
from dex_isaac_mcp.experiments.host.record.searches import JOURNAL, TRIAL_ATTRIBUTE, Search, Trial
from dex_isaac_mcp.experiments.search.early_stopping import REDUCTION_FACTOR, RungReport
from dex_isaac_mcp.experiments.tools.results import SettingValue
from dex_isaac_mcp.experiments.tools.space import Dimension

_DIGITS = 4  # Of a drawn value, so that people can read it.
_RANDOM_TRIALS_PER_KEY = 3  # Those that TPE draws before it begins to learn.
_TRIALS_PER_SCOUT = 3  # At least.
_FULL_LENGTH = "full_length"
_FEWEST_FOR_IMPORTANCES, _FEWEST_GOOD = 10, 3
# To the sampler, a trial with no evaluation breaks a constraint by more than any evaluated one does.
_NOT_EVALUATED = 1e6
_STATES = {"evaluated": TrialState.COMPLETE, "stopped_early": TrialState.PRUNED, "failed": TrialState.PRUNED}


class _SoleWriter(JournalFileOpenLock):
    """The driver's own lock keeps other writers out. Optuna's would be left behind by a kill, and block a restart."""

    def __init__(self, journal: Path) -> None:
        self._journal = journal

    def acquire(self) -> bool:
        """Drop a line that a kill or a full disk cut off. Optuna would append to it, and then fail to read it."""
        with self._journal.open("a+b") as file:
            size = file.tell()
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
        return True

    def release(self) -> None:
        pass


class Study:
    """Draws trials, and records what becomes of them. Several threads may use it.

    Attributes:
        trials: By number, as they are on record.
    """

    def __init__(self, search: Search, goal: Revision) -> None:
        self._plan = search.plan
        self._goal = goal
        self._lock = threading.RLock()
        journal = search.folder / JOURNAL
        self.trials = {trial.number: trial for trial in search.trials}
        self._storage = JournalStorage(JournalFileBackend(str(journal), _SoleWriter(journal)))
        is_scouting = self._plan.early_stopping and self._plan.sampler == "tpe"
        self._random_trials = _RANDOM_TRIALS_PER_KEY * len(self._plan.space)
        self._scouts = min(self._random_trials, self._plan.trials // _TRIALS_PER_SCOUT) if is_scouting else 0
        self._sign = goal.criteria[searches.objective_index(goal)].sign
        self._study = optuna.create_study(
            storage=self._storage,
            study_name=search.id,
            direction="maximize" if self._sign > 0 else "minimize",
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=REDUCTION_FACTOR),
            load_if_exists=True,
        )
        self._study_id = self._storage.get_study_id_from_name(search.id)

    def unfinished(self) -> list[Trial]:
        """The trials that an earlier driver began and did not close. One that it was still drawing is drawn in full."""
        numbers = [trial.number for trial in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING])]
        return [self.trials.get(number) or self._draw_values(number) for number in numbers]

    def recorded(self) -> list[Trial]:
        with self._lock:
            return list(self.trials.values())

    def draw(self) -> Trial:
        """Begin a new trial."""
        with self._lock:
            return self._draw_values(self._study.ask().number)

    def draw_if_only_scouts(self) -> Trial | None:
        """When time is up, still train the best scout in full, unless some trial has been or is being trained so."""
        with self._lock:
            trials = self.recorded()
            if any(trial.state in ("running", "evaluated") for trial in trials) or not self._best_scout():
                return None
            return self._draw_values(self._study.ask().number, is_last=True)

    def save(self, trial: Trial) -> Trial:
        with self._lock:
            self._handle(trial.number).set_user_attr(TRIAL_ATTRIBUTE, dump(trial))
            self.trials[trial.number] = trial
        return trial

    def full_length(self, known: int | None) -> int | None:
        """The step at which a trial ends. The first that is `known` is kept, so that all have their rungs alike."""
        with self._lock:
            if known and not self._study.user_attrs.get(_FULL_LENGTH):
                self._study.set_user_attr(_FULL_LENGTH, known)
            return self._study.user_attrs.get(_FULL_LENGTH)

    def should_stop(self, number: int, report: RungReport) -> bool:
        """Record how a trial stands at a rung, and tell whether it is too far behind the others to go on.

        Successive halving lets a trial go on if no better one came before it, so it would train the first in full,
        however poor. So the first are scouts, which must also be on pace. If none is, the best is repeated in full.
        """
        with self._lock:
            handle = self._handle(number)
            if report.rung not in self._storage.get_trial(self._trial_id(number)).intermediate_values:
                handle.report(-self._sign * report.gap, report.rung)
            is_behind = handle.should_prune()
            is_scout = number < self._scouts and all(trial.state != "evaluated" for trial in self.trials.values())
            return (is_behind or (is_scout and not report.is_on_pace)) and self.trials[number].repeats is None

    def close(self, trial: Trial) -> None:
        """Tell the sampler of a trial that has ended. A failed one counts as pruned, or it would not be learnt from."""
        with self._lock:
            handle = self._handle(trial.number)
            for name, violation in self._constraints(trial).items():
                if name not in handle.constraints:
                    handle.set_constraint(name, violation)
            value = trial.values[searches.objective_index(self._goal)] if trial.state == "evaluated" else None
            self._study.tell(trial.number, value, _STATES[trial.state])

    def importances(self) -> dict[str, float]:
        """How much each setting tells the best trials from the rest, by PED-ANOVA on the ranks of all that ended."""
        with self._lock:
            drawn = {trial.number: trial for trial in self._study.get_trials(deepcopy=False)}
            ended = [trial for trial in self.trials.values() if trial.state != "running"]
        keys = {trial.number: self._last_known_gap(trial) for trial in ended}
        ranks = {key: rank for rank, key in enumerate(sorted(set(keys.values())))}
        varied = [
            key
            for key, dimension in self._plan.space.items()
            if dimension.choices is None or len(dimension.choices) > 1
        ]
        if len(ended) < _FEWEST_FOR_IMPORTANCES or len(varied) < 2:
            return {}
        good = min(len(ended) // 3, sum(key < max(ranks) for key in keys.values()))  # Many may tie for the worst.
        if good < _FEWEST_GOOD:
            return {}
        ranked = optuna.create_study(direction="minimize")
        for number, key in keys.items():
            params, distributions = drawn[number].params, drawn[number].distributions
            ranked.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=ranks[key]))
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=(good - 0.5) / len(ended))
        shares = optuna.importance.get_param_importances(ranked, evaluator=evaluator, params=varied)
        return {key: round(float(share), 2) for key, share in shares.items()}

    def _last_known_gap(self, trial: Trial) -> float:
        """One scale for all: a trial that was stopped late in a search may be better than one evaluated early in it."""
        if trial.state != "evaluated":
            return math.inf if trial.logged_gap is None else trial.logged_gap
        return sum(searches.rank_key(self._goal, trial))

    def _constraints(self, trial: Trial) -> dict[str, float]:
        if trial.state != "evaluated":
            return {"evaluated": _NOT_EVALUATED + min(self._last_known_gap(trial), _NOT_EVALUATED)}
        return searches.constraint_violations(self._goal, trial)

    def _draw_values(self, number: int, is_last: bool = False) -> Trial:
        """Each trial has a sampler seeded for it, so that after a restart the first draws are not made again."""
        sampler = self._sampler(number)
        is_scouting = number < self._scouts or any(
            each.number < self._scouts and each.state == "running" for each in self.recorded()
        )
        scout = self._best_scout() if is_last or number == self._plan.trials - 1 or not is_scouting else None
        if scout:
            sampler = optuna.samplers.PartialFixedSampler(self._handle(scout.number).params, sampler)
        self._study.sampler = sampler
        handle = self._handle(number)
        settings = {key: _suggest(handle, key, dimension) for key, dimension in self._plan.space.items()}
        return self.save(Trial(number, settings, repeats=scout.number if scout else None))

    def _best_scout(self) -> Trial | None:
        """None if it has been repeated, or if some scout was trained in full."""
        scouts = [trial for trial in self.trials.values() if trial.number < self._scouts]
        is_needless = any(scout.state == "evaluated" for scout in scouts)
        if is_needless or any(trial.repeats is not None for trial in self.trials.values()):
            return None
        stopped = (scout for scout in scouts if scout.state == "stopped_early")
        return min(stopped, key=self._last_known_gap, default=None)

    def _sampler(self, number: int) -> optuna.samplers.BaseSampler:
        plan = self._plan
        seed = random.Random(f"{plan.seed} {number}").getrandbits(31)
        if plan.sampler == "tpe":
            return optuna.samplers.TPESampler(seed=seed, n_startup_trials=self._random_trials)
        if plan.sampler == "random":
            return optuna.samplers.RandomSampler(seed)
        # Optuna's GridSampler works only inside Study.optimize, which cannot take up a trial that is under way.
        points = list(product(*(map(json.dumps, dimension.choices or ()) for dimension in plan.space.values())))
        random.Random(plan.seed).shuffle(points)
        point = dict(zip(plan.space, points[number], strict=True))
        return optuna.samplers.PartialFixedSampler(point, optuna.samplers.RandomSampler(seed))

    def _trial_id(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._study_id, number)

    def _handle(self, number: int) -> optuna.trial.Trial:
        return optuna.trial.Trial(self._study, self._trial_id(number))


def _suggest(handle: optuna.trial.Trial, key: str, dimension: Dimension) -> SettingValue:
    """Optuna takes only plain values and positive log scales, so it draws choices as JSON and logs as magnitudes."""
    if dimension.choices is not None:
        by_text = {json.dumps(choice): choice for choice in dimension.choices}
        return by_text[handle.suggest_categorical(key, list(by_text))]
    log = bool(dimension.log)
    sign = -1 if log and dimension.ends[0] < 0 else 1
    low, high = sorted(sign * end for end in dimension.ends)
    if dimension.integer:
        return sign * handle.suggest_int(key, math.ceil(low), math.floor(high), log=log)
    drawn = handle.suggest_float(key, low, high, log=log)
    is_wide = high - low > 0.1 * max(abs(low), abs(high))
    return sign * (min(max(significant(drawn, _DIGITS), low), high) if is_wide else drawn)
