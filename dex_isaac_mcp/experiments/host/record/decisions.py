"""The verdict of an experiment in any state: under way, ended early, or evaluated."""

from typing import TYPE_CHECKING

from dex_isaac_mcp.experiments.host.record import verdicts, verdicts_v1
from dex_isaac_mcp.experiments.host.record.evidence import FEWEST_SEEDS
from dex_isaac_mcp.experiments.host.record.records import Ending, Experiment, ExperimentProgress
from dex_isaac_mcp.experiments.host.record.run_settings import training_settings
from dex_isaac_mcp.experiments.host.record.verdicts import Decision

if TYPE_CHECKING:
    from dex_isaac_mcp.experiments.host.record.goal_state import GoalState

_DRIVER_GONE = (
    "The background process that was running this experiment is gone. Nothing is lost: exp_run continues from where "
    "it stopped."
)
_EPISODES_CHANGED = (
    "Its stored episodes are missing, or differ from those that the evaluation wrote. exp_run evaluates it again."
)


def decide(state: "GoalState", experiment: Experiment) -> Decision:
    """Judge an experiment against the goal as it was when it ran."""
    progress, ending = experiment.progress, experiment.ending
    if not progress or experiment.is_running or state.awaited_ancestor(experiment):
        return Decision(None, None)
    if not ending:
        return Decision("interrupted", _DRIVER_GONE)
    if ending.cause != "evaluated":
        return _after_an_early_end(experiment, progress, ending)
    checks = state.checks(experiment)
    if not checks:
        return Decision("interrupted", _EPISODES_CHANGED)

    start = experiment.proposal.start
    reference = state.reference(experiment)
    is_against_parent = reference is not None and reference is state.parent_of(experiment)
    changes_training = bool(training_settings(experiment.proposal.changes))
    is_repeat = start == "evaluate" or (is_against_parent and start == "scratch" and not changes_training)
    if experiment.is_version_1:
        decision = Decision(*verdicts_v1.verdict(checks, is_repeat))
    elif reference and not is_repeat and state.has_same_weights(experiment, reference):
        why = f"The change does nothing to training: each seed gave the very weights that it gave in {reference.id}."
        decision = Decision("inconclusive", why)
    else:
        decision = verdicts.judge(checks, experiment.number, progress.looks, len(progress.runs), is_repeat)
    if reference and not is_against_parent:
        note = f"Its parent has no comparable evaluation, so it is compared with its ancestor {reference.id}."
        return decision._replace(why=f"{decision.why} {note}")
    return decision


def _after_an_early_end(experiment: Experiment, progress: ExperimentProgress, ending: Ending) -> Decision:
    if ending.cause in ("nan", "falsifier"):
        if experiment.is_version_1 or len(progress.failed_seeds) >= FEWEST_SEEDS:
            return Decision("falsified", ending.why)
        return Decision("inconclusive", ending.why, lead="worse")
    if ending.cause in ("worse", "guard"):
        return Decision("inconclusive", ending.why, lead="worse")
    return Decision("interrupted", ending.why)
