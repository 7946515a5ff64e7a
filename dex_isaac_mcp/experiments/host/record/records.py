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

Stage = Literal["audit", "smoke", "train", "evaluate"]
Cause = Literal["evaluated", "crash", "unmeasured", "nan", "worse", "guard", "falsifier", "infrastructure", "stopped"]


@frozen
class Signed:
    """The base of a record that says when it was written, and by whom."""

    time: str
    by: str


@frozen
class Revision(Signed):
    """One version of a goal. `eval_digest` is the fingerprint that the evaluation script had then."""

    task: str
    criteria: tuple[Criterion, ...]
    guards: tuple[Criterion, ...]
    episodes: int
    settings: dict[str, SettingValue]
    code: str | None = None
    eval_script: str | None = None
    eval_digest: str | None = None
    why: str | None = None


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
    """An experiment as it was proposed. `token` keeps its files in the logs folder apart from any other record's."""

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


@frozen
class ExperimentRun:
    """One training run of an experiment. `digest` is that of its evaluation's episodes, once it has been evaluated."""

    name: str
    seed: int
    evaluation_seed: int
    digest: str | None = None

    @classmethod
    def create(cls, name: str, seed: int, experiment_number: int, index: int) -> "ExperimentRun":
        """Make a run with evaluation seeds of its own, above any training seed, so that no policy is tuned to them.

        Args:
            index: 0 for the smoke run, and from 1 for the full runs.
        """
        block = experiment_number * 2 * limits.SEEDS + index
        return cls(name, seed, EVALUATION_SEED + block * limits.EPISODES)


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

    @property
    def all_runs(self) -> tuple[ExperimentRun, ...]:
        """The smoke run, if there is one, and then the full runs."""
        return (self.smoke, *self.runs) if self.smoke else self.runs

    @property
    def unevaluated(self) -> list[str]:
        """The names of the runs that may still be training."""
        return [run.name for run in self.all_runs if not run.digest]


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
    """

    goal: str
    number: int
    proposal: Proposal
    progress: ExperimentProgress | None = None
    code: CodeRecord | None = None
    conclusion: Conclusion | None = None
    parameters: dict[str, str] = field(default_factory=dict)
    episodes: dict[str, list[dict[str, float]]] = field(default_factory=dict)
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
