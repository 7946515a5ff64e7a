"""What the files of a goal's folder hold.

docs/reference/formats.md describes them. No file holds a verdict or a score.
"""

from dataclasses import field
from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.experiments.tools.loop import Beginning, NoteKind
from dex_isaac_mcp.experiments.tools.results import Analysis, Audited, Value
from dex_isaac_mcp.limits import EVALUATION_SEED

Stage = Literal["audit", "smoke", "train", "evaluate"]
Cause = Literal["evaluated", "crash", "unmeasured", "nan", "worse", "guard", "falsifier", "infrastructure", "stopped"]


@frozen
class Signed:
    time: str
    by: str


@frozen
class Revision(Signed):
    task: str
    criteria: tuple[Criterion, ...]
    guards: tuple[Criterion, ...]
    episodes: int
    settings: dict[str, Value]
    code: str | None = None
    eval_script: str | None = None
    eval_digest: str | None = None
    why: str | None = None


@frozen
class Goal:
    revisions: tuple[Revision, ...]


@frozen
class Note(Signed):
    kind: NoteKind
    text: str


@frozen
class KeptAudit(Signed):
    overrides: tuple[str, ...]
    audit: Audited


@frozen
class Proposal(Signed):
    """`token` keeps its files in the logs folder apart from those of any other record."""

    token: str
    hypothesis: str
    prediction: str
    changes: dict[str, Value]
    start: Beginning
    parent: int | None = None
    observation: str | None = None
    falsifier: str | None = None
    risk: str | None = None
    expect: Criterion | None = None
    stop_if: str | None = None
    why_several: str | None = None


@frozen
class Training:
    """`digest` is that of its episodes, once it has been evaluated."""

    name: str
    seed: int
    evaluation_seed: int
    digest: str | None = None

    @classmethod
    def of(cls, name: str, seed: int, experiment: int, place: int) -> "Training":
        """Each evaluation has seeds of its own, above any training seed, so that none can be tuned to."""
        return cls(name, seed, EVALUATION_SEED + (experiment * 2 * limits.SEEDS + place) * limits.EPISODES)


@frozen
class Ending:
    time: str
    stage: Stage
    cause: Cause
    why: str


@frozen
class Progress(Signed):
    """`revision` counts from 1. `go` is why the smoke run was let through. `setbacks` ended the earlier tries."""

    revision: int
    settings: dict[str, Value]
    seeds: tuple[int, ...]
    stage: Stage = "audit"
    checkpoint: str | None = None
    audit: Audited | None = None
    smoke: Training | None = None
    go: str | None = None
    runs: tuple[Training, ...] = ()
    analysis: Analysis | None = None
    warnings: tuple[str, ...] = ()
    setbacks: tuple[Ending, ...] = ()
    ending: Ending | None = None

    @property
    def unevaluated(self) -> list[str]:
        """The names of the runs that may still be at work."""
        return [each.name for each in (self.smoke, *self.runs) if each and not each.digest]


@frozen
class Code:
    """`snapshot` is the copy's folder, under the logs. `edited` are the files that differ from the parent's."""

    folder: str
    snapshot: str
    digest: str
    edited: tuple[str, ...]
    commit: str | None = None


@frozen
class Conclusion(Signed):
    text: str


@frozen
class Experiment:
    """All that is on file for one proposal. `episodes` are by run, for those that match their digest."""

    goal: str
    number: int
    proposal: Proposal
    progress: Progress | None = None
    code: Code | None = None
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
    def learnt(self) -> str | None:
        return self.conclusion.text if self.conclusion else None


def id_of(experiment: Experiment | None) -> str | None:
    return experiment.id if experiment else None
