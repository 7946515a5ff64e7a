"""The steps of the loop. None takes a score: verdicts are computed."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.experiments.tools.results import Audited, Due, Fixed, Goals, Proposed, Ran, Reported, Status, Value
from dex_isaac_mcp.limits import EVALUATION_SEED

Beginning = Literal["scratch", "fine_tune", "resume", "evaluate"]
NoteKind = Literal["feedback", "answer", "retrospective", "blocked", "summary", "stop", "resume"]

_COMPUTED = dict.fromkeys(("verdict", "score", "metrics", "met"), "That is computed from the evaluation.")


@frozen
class SetGoal(Command, tool="exp_goal", host=True, result=Fixed, effect="write"):
    """Fix a goal on train_eval's metrics, or revise it on the record."""

    name: str = arg("New, or to revise.", fewest=1)
    task: str | None = arg("To train.", None, fewest=1)
    criteria: tuple[Criterion, ...] | None = arg("On the mean, or in a share of episodes.", None, most=limits.CRITERIA)
    guards: tuple[Criterion, ...] | None = arg("Like criteria; against reward hacks.", None, most=limits.CRITERIA)
    episodes: int | None = arg("Default 50.", None, low=2, high=limits.EPISODES)
    settings: dict[str, Value] | None = arg("train_start arguments and overrides.", None)
    code: str | None = arg("Folder to snapshot.", None)
    eval_script: str | None = arg("Your own.", None, is_path=True)
    why: str | None = arg("To revise.", None)


@frozen
class OfGoal(Command):
    goal: str = arg("Its name.", fewest=1)


@frozen
class Audit(OfGoal, tool="exp_audit", host=True, result=Audited, effect="write"):
    """Does idling, acting at random or quitting outscore progress?"""

    changes: dict[str, Value] = arg("To try.", {})


@frozen
class Propose(OfGoal, tool="exp_propose", host=True, result=Proposed, effect="write"):
    """Record a hypothesis before changing anything."""

    hypothesis: str = arg("The cause.", fewest=1)
    prediction: str = arg("The effect.", fewest=1)
    changes: dict[str, Value] = arg("One setting, or code: FILES. None for a baseline.", {})
    parent: str | None = arg("Default: the best.", None, fewest=1)
    observation: str | None = arg("What you saw.", None)
    falsifier: str | None = arg("In words.", None)
    risk: str | None = arg("In words.", None)
    expect: str | None = arg("Checked, as success > 0.5.", None)
    stop_if: str | None = arg("TAG < X after STEP.", None)
    start: Beginning | None = arg("From the parent's policy.", None)
    why_several: str | None = arg("Allows more changes.", None)


@frozen
class OfExperiment(Command):
    id: str = arg("From exp_propose.", fewest=1)


@frozen
class Run(OfExperiment, tool="exp_run", host=True, result=Ran, effect="write"):
    """Smoke run, Go or No-Go, full run, evaluation. Detached. Again: with wait it waits, without it retries."""

    wait: float = arg("Seconds.", 0, low=0, high=limits.WAIT_SECONDS)
    seeds: tuple[int, ...] = arg("Default 42.", (), low=0, high=EVALUATION_SEED - 1, most=limits.SEEDS)
    despite: str | None = arg("Why to overrule a No-Go.", None)
    stop: bool | None = arg("End it.", None)


@frozen
class Conclude(OfExperiment, tool="exp_conclude", host=True, result=Ran, effect="write", refused=_COMPUTED):
    """Add what was learnt to the computed verdict."""

    conclusion: str = arg("One line.", fewest=1)


@frozen
class AddNote(OfGoal, tool="exp_note", host=True, result=Due, effect="write"):
    """Record the user's word, or yours."""

    kind: NoteKind = arg("Of note.")
    text: str = arg("The note.", fewest=1)


@frozen
class GetStatus(Command, tool="exp_status", host=True, result=Status | Goals, effect="read"):
    """Distance to the goal, the last run analysed, and the step due."""

    goal: str | None = arg("Default: list them.", None, fewest=1)


@frozen
class Report(OfGoal, tool="exp_report", host=True, result=Reported, effect="write"):
    """Write the goal's offline HTML page."""
