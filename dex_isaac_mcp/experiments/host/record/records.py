"""What the files in a goal's folder hold. docs/reference/formats.md describes them for users.

The fields of these classes are the stored keys, so they cannot be renamed. No file holds a verdict or a score.
"""

from dataclasses import field
from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.experiments.tools.loop import NoteKind, StartMode
from dex_isaac_mcp.experiments.tools.results import AuditResult, RunAnalysis, SettingValue
from dex_isaac_mcp.limits import EVALUATION_SEED

Stage = Literal["audit", "smoke", "train", "evaluate", "compare", "confirm"]
Cause = Literal["evaluated", "crash", "unmeasured", "nan", "worse", "guard", "falsifier", "infrastructure", "stopped"]

DEFAULT_SEEDS = 3
CONTROL_SLOT = 1 + limits.SEEDS
CONFIRMATION_SLOT = CONTROL_SLOT + limits.SEEDS

# Each experiment has a block of evaluation seeds, with a slot for each run, and the rest for confirmations.
_SEEDS_OF_AN_EXPERIMENT = 1_600_000
_SEEDS_OF_A_SLOT = 20_000
_BUDGET_PER_SEED = 4


@frozen
class Signed:
    """The base of a record that says when it was written, and by whom."""

    time: str
    by: str


@frozen
class Revision(Signed):
    """One version of a goal.

    Attributes:
        eval_digest: The fingerprint that the evaluation script had then.
        seeds: None in a revision from version 1 of the record.
        max_seeds: None for the default of `seed_budget`.
    """

    task: str
    criteria: tuple[Criterion, ...]
    guards: tuple[Criterion, ...]
    episodes: int
    settings: dict[str, SettingValue]
    code: str | None = None
    eval_script: str | None = None
    eval_digest: str | None = None
    why: str | None = None
    seeds: int | None = None
    max_seeds: int | None = None

    @property
    def first_seeds(self) -> int:
        """How many seeds an experiment begins with."""
        return self.seeds or DEFAULT_SEEDS

    @property
    def seed_budget(self) -> int:
        """The most seeds that an experiment trains. A goal of one or two seeds is meant to be cheap, and adds none."""
        seeds = self.first_seeds
        default = min(_BUDGET_PER_SEED * seeds, limits.SEEDS) if seeds > 2 else seeds
        return max(seeds, self.max_seeds or default)


@frozen
class Goal:
    """Every version of a goal, oldest first."""

    revisions: tuple[Revision, ...]


@frozen
class Note(Signed):
    """A note from exp_note."""

    kind: NoteKind
    text: str


@frozen
class StoredAudit(Signed):
    """A reward audit, with the overrides that it was run with."""

    overrides: tuple[str, ...]
    audit: AuditResult


@frozen
class Proposal(Signed):
    """An experiment as it was proposed.

    Attributes:
        token: It keeps its files in the logs folder apart from any other record's.
        search: The number of the search that proposed it.
    """

    token: str
    hypothesis: str
    prediction: str
    changes: dict[str, SettingValue]
    start: StartMode
    parent: int | None = None
    observation: str | None = None
    falsifier: str | None = None
    risk: str | None = None
    expect: Criterion | None = None
    stop_if: str | None = None
    why_several: str | None = None
    search: int | None = None


@frozen
class ExperimentRun:
    """One training run of an experiment, and one evaluation of it.

    Attributes:
        digest: That of the evaluation's episodes, once it has been evaluated.
        weights: The digest of the weights that were evaluated.
    """

    name: str
    seed: int
    evaluation_seed: int
    digest: str | None = None
    weights: str | None = None

    @classmethod
    def create(cls, name: str, seed: int, experiment_number: int, slot: int) -> "ExperimentRun":
        """Make a run with evaluation seeds of its own, above any training seed, so that no policy is tuned to them.

        Args:
            slot: 0 for the smoke run, from 1 for the full runs, and from `CONTROL_SLOT` for the controls.
        """
        return cls(name, seed, EVALUATION_SEED + experiment_number * _SEEDS_OF_AN_EXPERIMENT + slot * _SEEDS_OF_A_SLOT)


@frozen
class Ending:
    """When, where and why an attempt at an experiment ended."""

    time: str
    stage: Stage
    cause: Cause
    why: str


@frozen
class ExperimentProgress(Signed):
    """How far the latest attempt at an experiment has got.

    Attributes:
        revision: The version of the goal that it runs under, counted from 1.
        go: Why the smoke run was allowed to go on to the full run.
        setbacks: How the earlier attempts ended.
        seeds: Those that it has trained or is to train, so far.
        looks: The numbers of seeds at which it is judged. Version 1 of the record has none.
        has_controls: Whether what it is compared with is given as many seeds as it has.
        checkpoints: Those that its seeds continue from, in turn. `checkpoint` is the first.
        controls: Further seeds of the experiment numbered `control_of`, trained for this comparison.
        failed_seeds: Those that diverged, or for which `stop_if` held.
        confirmations: The evaluations of its best policy on fresh episodes.
    """

    revision: int
    settings: dict[str, SettingValue]
    seeds: tuple[int, ...]
    stage: Stage = "audit"
    checkpoint: str | None = None
    audit: AuditResult | None = None
    smoke: ExperimentRun | None = None
    go: str | None = None
    runs: tuple[ExperimentRun, ...] = ()
    analysis: RunAnalysis | None = None
    warnings: tuple[str, ...] = ()
    setbacks: tuple[Ending, ...] = ()
    ending: Ending | None = None
    looks: tuple[int, ...] = ()
    has_controls: bool = False
    checkpoints: tuple[str, ...] = ()
    controls: tuple[ExperimentRun, ...] = ()
    control_of: int | None = None
    failed_seeds: tuple[int, ...] = ()
    confirmations: tuple[ExperimentRun, ...] = ()

    @property
    def own_runs(self) -> tuple[ExperimentRun, ...]:
        """The smoke run, if there is one, and then the full runs."""
        return (self.smoke, *self.runs) if self.smoke else self.runs

    @property
    def all_runs(self) -> tuple[ExperimentRun, ...]:
        return (*self.own_runs, *self.controls)

    @property
    def unevaluated(self) -> list[str]:
        """The names of the runs that may still be training, or have an evaluation under way."""
        return [run.name for run in (*self.all_runs, *self.confirmations) if not run.digest]


@frozen
class CodeRecord:
    """The user's code as an experiment ran it.

    Attributes:
        snapshot: The folder of the copy, relative to the logs folder.
        edited: The files that differ from the parent's.
    """

    folder: str
    snapshot: str
    digest: str
    edited: tuple[str, ...]
    commit: str | None = None


@frozen
class Conclusion(Signed):
    """What was learnt from an experiment."""

    text: str


@frozen
class Experiment:
    """All that is on file for one proposal.

    Attributes:
        parameters: What the trainer saved in the smoke run.
        episodes: The evaluation's episodes by run name, for the runs whose episodes match their digest.
        fresh_episodes: Likewise, those of its confirmations.
    """

    goal: str
    number: int
    proposal: Proposal
    progress: ExperimentProgress | None = None
    code: CodeRecord | None = None
    conclusion: Conclusion | None = None
    parameters: dict[str, str] = field(default_factory=dict)
    episodes: dict[str, list[dict[str, float]]] = field(default_factory=dict)
    fresh_episodes: dict[str, list[dict[str, float]]] = field(default_factory=dict)
    is_running: bool = False

    @property
    def id(self) -> str:
        return f"{self.goal}-{self.number:03}"

    @property
    def ending(self) -> Ending | None:
        return self.progress.ending if self.progress else None

    @property
    def end_time(self) -> str:
        """When it ended. Until then this is empty, which sorts before any time."""
        return self.ending.time if self.ending else ""

    @property
    def full_runs(self) -> tuple[ExperimentRun, ...]:
        return self.progress.runs if self.progress else ()

    @property
    def controls(self) -> tuple[ExperimentRun, ...]:
        return self.progress.controls if self.progress else ()

    @property
    def is_version_1(self) -> bool:
        """Whether it was run under version 1 of the record, and so is judged by the rules that it was run for."""
        return bool(self.progress and not self.progress.looks)

    @property
    def is_no_go(self) -> bool:
        """Whether it ended at its smoke run, other than by a fault of the machine or by being stopped."""
        ending = self.ending
        return bool(ending and ending.stage == "smoke" and ending.cause not in ("infrastructure", "stopped"))

    @property
    def conclusion_text(self) -> str | None:
        return self.conclusion.text if self.conclusion else None


def id_of(experiment: Experiment | None) -> str | None:
    """The id of an experiment that may be missing, such as a parent."""
    return experiment.id if experiment else None
