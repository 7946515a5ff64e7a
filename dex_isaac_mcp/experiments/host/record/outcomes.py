"""An experiment, and a goal, as they are told to a reader."""

from dex_isaac_mcp.experiments.host.record.changes import in_words
from dex_isaac_mcp.experiments.host.record.differences import undeclared
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState, is_no_go
from dex_isaac_mcp.experiments.host.record.records import Experiment, Revision, id_of
from dex_isaac_mcp.experiments.tools.results import Outcome, Row

_STARTS = {"fine_tune": "fine-tuned", "resume": "resumed", "evaluate": "evaluated again"}
_ONE_SEED = "This compares two policies. With one seed of each, the luck of training is not in the intervals."
_UNSURE = "It meets the goal, but a seed's interval does not. To tell, propose start=evaluate: that adds episodes."


def goal_in_words(goal: Revision) -> str:
    guards = f", guarded by {', '.join(map(str, goal.guards))}" if goal.guards else ""
    return f"On {goal.task}: {', '.join(map(str, goal.criteria))}{guards}, over {goal.episodes} episodes."


def lineage(board: GoalState, experiment: Experiment) -> str | None:
    how = _STARTS.get(experiment.proposal.start)
    return parent.id + f", {how}" * bool(how) if (parent := board.parent_of(experiment)) else None


def change_in_words(experiment: Experiment) -> str:
    proposal = experiment.proposal
    return ", ".join(filter(None, [in_words(proposal.changes), _STARTS.get(proposal.start)])) or "no change"


def row_of(board: GoalState, experiment: Experiment) -> Row:
    return Row(
        experiment.id,
        id_of(board.parent_of(experiment)),
        change_in_words(experiment),
        board.state(experiment),
        score=next((row.now.value for row in board.judged(experiment)), None),
        hypothesis=None if experiment.conclusion else experiment.proposal.hypothesis,
        conclusion=experiment.learnt,
    )


def outcome_of(board: GoalState, experiment: Experiment) -> Outcome:
    verdict, why = board.verdict(experiment)
    if not (progress := experiment.progress):
        return Outcome(experiment.id, board.state(experiment), verdict)
    scores, reference = [row.now for row in board.judged(experiment)], board.reference(experiment)
    warnings, theirs = list(progress.warnings), reference.progress.runs if reference and reference.progress else ()
    if scores and len(progress.runs) == len(theirs) == 1 and experiment.proposal.start != "evaluate":
        warnings.append(_ONE_SEED)
    meets_goal = board.meets_goal(experiment)
    if meets_goal and not all(each.sure for each in board.distance(experiment)):
        warnings.append(_UNSURE)
    if scores and not meets_goal and all(each.passes for each in scores if each.role != "expect"):
        warnings.append(str(board.shortfall(experiment)))
    warnings += [f"An earlier try ended in its {each.stage} stage: {each.why}" for each in progress.setbacks[-3:]]
    return Outcome(
        experiment.id,
        board.state(experiment),
        verdict,
        why=why,
        meets_goal=meets_goal if verdict else None,
        smoke="No-Go." if is_no_go(experiment) else progress.go and f"Go. {progress.go}",
        scores=scores,
        runs=[run.name for run in (progress.smoke, *progress.runs) if run],
        undeclared=undeclared(board, experiment),
        findings=list(progress.audit.findings) if progress.audit else None,
        analysis=progress.analysis,
        warnings=warnings,
    )
