"""What a search's folder holds, and how its trials are ranked.

The trials are in Optuna's journal, which is their only record. Each carries a `Trial` as one attribute, so that the
host can read them with the standard library.
"""

import json
import math
from dataclasses import field
from functools import cached_property
from pathlib import Path
from typing import Any

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.core.schema import dump, parse
from dex_isaac_mcp.errors import BadArgumentError, BadFileError
from dex_isaac_mcp.experiments.host.record.evidence import ROUNDING
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, is_starting_or_running, load_record, write_versioned
from dex_isaac_mcp.experiments.host.record.records import Revision, Signed
from dex_isaac_mcp.experiments.host.record.scores import margin
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.experiments.tools.results import SearchState, SettingValue, TrialState
from dex_isaac_mcp.experiments.tools.search import SamplerName
from dex_isaac_mcp.experiments.tools.space import Dimension

JOURNAL = "journal.jsonl"
TRIAL_ATTRIBUTE = "trial"

_PLAN = "search.json"
_PROGRESS = "progress.json"


@frozen
class SearchPlan(Signed):
    """A search as it was asked for, with its defaults filled in.

    Attributes:
        token: It keeps its runs apart from any other record's.
        request: A digest of the call's arguments, by which the same call again finds this search.
        settings: Those that every trial has, unless the space sets them.
        code_digest: That of the snapshot of the user's code, which is in the search's work folder.
    """

    token: str
    request: str
    revision: int
    settings: dict[str, SettingValue]
    space: dict[str, Dimension]
    sampler: SamplerName
    trials: int
    parallel: int
    early_stopping: bool
    until_met: bool
    seed: int
    seconds: float | None = None
    parent: int | None = None
    code_digest: str | None = None


@frozen
class SearchProgress:
    """How far a search has got. A `running` or `confirming` one whose driver is gone counts as interrupted."""

    state: SearchState = "running"
    why: str | None = None
    importances: dict[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


@frozen
class Trial:
    """One draw from the space, and what came of it.

    Attributes:
        settings: The values that were drawn.
        values: Its evaluation's value on each of the goal's criteria and then each guard.
        logged_gap: How far from the goal its training log was when it was stopped early.
        is_logged: Whether its finished training logged the objective, which early stopping needs.
        is_cut_short: Whether it was evaluated before its end, because its log passed the goal.
        repeats: The number of the scout whose values it trains in full.
    """

    number: int
    settings: dict[str, SettingValue]
    state: TrialState = "running"
    run_name: str | None = None
    values: tuple[float, ...] = ()
    logged_gap: float | None = None
    is_logged: bool = False
    is_cut_short: bool = False
    repeats: int | None = None
    env_steps: int | None = None
    seconds: float = 0.0
    why: str | None = None


class Search:
    """All that is on file for one search. Its journal is read only when its trials are asked for."""

    def __init__(self, ledger: Ledger, number: int, plan: SearchPlan) -> None:
        self.number = number
        self.plan = plan
        self.id = f"{ledger.name}-search-{number}"
        self.folder = ledger.folder / "searches" / f"{number:03}"
        self.work_folder = ledger.settings.logs / ".experiments" / f"{self.id}-{Path(plan.token).name}"
        was_alive = is_starting_or_running(self.work_folder)  # It may start or end while its progress is read.
        self.progress = load_record(SearchProgress, self.folder / _PROGRESS) or SearchProgress()
        self.is_driver_alive = was_alive or is_starting_or_running(self.work_folder)

    @property
    def state(self) -> SearchState:
        state = self.progress.state
        return "interrupted" if state in ("running", "confirming") and not self.is_driver_alive else state

    @property
    def is_running(self) -> bool:
        return self.state in ("running", "confirming")

    @property
    def snapshot(self) -> Path | None:
        """The copy of the user's code that its trials run from."""
        return self.work_folder / "code" if self.plan.code_digest else None

    @cached_property
    def trials(self) -> list[Trial]:
        """In the order in which they were drawn."""
        return _read_trials(self.folder / JOURNAL)

    def run_stem(self, number: int) -> str:
        """The name of a trial's first run."""
        return f"{self.id}-{self.plan.token[:4]}-t{number}"

    def save_plan(self) -> None:
        write_versioned(self.folder / _PLAN, dump(self.plan))

    def save_progress(self, progress: SearchProgress) -> None:
        self.progress = progress
        write_versioned(self.folder / _PROGRESS, dump(progress))


def read_searches(ledger: Ledger) -> dict[int, Search]:
    """A goal's searches by number, oldest first."""
    files = sorted(ledger.folder.glob(f"searches/[0-9][0-9][0-9]/{_PLAN}"))
    plans = {int(file.parent.name): load_record(SearchPlan, file) for file in files}
    return {number: Search(ledger, number, plan) for number, plan in plans.items() if plan}


def is_return(criterion: Criterion) -> bool:
    """Whether a criterion is on the reward or one of its terms, whose scale changes with the weights."""
    return bool(find_metric(criterion.metric, ["return"])) or "reward/" in criterion.metric.casefold()


def objective_index(goal: Revision) -> int:
    """Which criterion a search improves: the first that is not on return, if there is one. The rest constrain it."""
    return next((index for index, criterion in enumerate(goal.criteria) if not is_return(criterion)), 0)


def constraint_violations(goal: Revision, trial: Trial) -> dict[str, float]:
    """The guards and other criteria that an evaluated trial fails, each with its gap as a share of the target."""
    scored = list(zip((*goal.criteria, *goal.guards), trial.values, strict=True))
    del scored[objective_index(goal)]
    return {str(test): max(-margin(test, value), ROUNDING) for test, value in scored if not test.is_met_by(value)}


def passes_goal(goal: Revision, trial: Trial) -> bool:
    tests = (*goal.criteria, *goal.guards)
    return trial.state == "evaluated" and all(map(Criterion.is_met_by, tests, trial.values))


def rank_key(goal: Revision, trial: Trial) -> tuple[float, float]:
    """Sorts evaluated trials, best first: by how far they are from their constraints, and then from their objective."""
    index = objective_index(goal)
    return math.fsum(constraint_violations(goal, trial).values()), -margin(goal.criteria[index], trial.values[index])


def best_trial(goal: Revision, trials: list[Trial]) -> Trial | None:
    """The evaluated trial that ranks first."""
    evaluated = (trial for trial in trials if trial.state == "evaluated")
    return min(evaluated, key=lambda trial: rank_key(goal, trial), default=None)


def _read_trials(journal: Path) -> list[Trial]:
    """A last line with no end is being written, or was cut off by a kill."""
    try:
        lines = journal.read_bytes().split(b"\n")[:-1]
    except FileNotFoundError:
        return []
    latest: dict[int, Any] = {}
    try:
        for entry in (json.loads(line) for line in lines if b'"user_attr"' in line):
            if stored := entry["user_attr"].get(TRIAL_ATTRIBUTE):
                latest[stored["number"]] = stored
        return [parse(Trial, latest[number], "key") for number in sorted(latest)]
    except (ValueError, LookupError, BadArgumentError) as error:
        raise BadFileError(f"{journal} is damaged: {error}", "Restore the file from git.") from None
