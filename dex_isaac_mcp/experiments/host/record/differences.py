"""How an experiment differs from its parent, and a goal from its last revision."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from dex_isaac_mcp.experiments.host.record.changes import CODE, PLACE, SMOKE, declared_files, is_named
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.records import Experiment, Revision
from dex_isaac_mcp.train.host.overrides import override_text

# What the loop itself sets for each run, or what follows from where it runs.
_NO_CHOICE = re.compile(
    r"(^|\.)(seed|max_iterations|timesteps|resume|load_run|load_checkpoint|checkpoint|device|run_name|experiment_name"
    r"|log_dir|directory|io_descriptors_output_dir)$"
)


class Difference(NamedTuple):
    key: str
    before: str | None
    after: str | None
    is_declared: bool = True

    def __str__(self) -> str:
        before, after = ("not set" if each is None else each[:100] for each in (self.before, self.after))
        return f"{self.key}: {before} → {after}"


def chosen(parameters: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in sorted(parameters.items()) if not _NO_CHOICE.search(key)}


def parameters(board: GoalState, experiment: Experiment) -> list[Difference]:
    """By what the trainers saved, and by what they were given. An edit of code may account for any saved value."""
    parent = next((each for each in board.ancestors(experiment) if each.progress), None)
    if not (experiment.progress and parent and parent.progress) or experiment.proposal.start == "evaluate":
        return []
    between = [experiment, *(each for each in board.ancestors(experiment) if each.number > parent.number)]
    declared = {key for each in between for key in each.proposal.changes} | {*PLACE, SMOKE}
    given = (
        {key: override_text(value) for key, value in each.settings.items()}
        for each in (parent.progress, experiment.progress)
    )
    rows = {row.key: row._replace(is_declared=row.key in declared) for row in _between(*given)}
    if experiment.parameters and parent.parameters:
        for row in _between(parent.parameters, experiment.parameters):
            rows[row.key] = row._replace(is_declared=CODE in declared or any(_sets(key, row.key) for key in declared))
    return list(rows.values())


def undeclared(board: GoalState, experiment: Experiment) -> list[str]:
    found = [str(row) for row in parameters(board, experiment) if not row.is_declared]
    unrun = [each for each in board.ancestors(experiment) if not each.code]
    patterns = [name for each in (experiment, *unrun) for name in declared_files(each.proposal.changes)]
    found += [
        f"The file {name}"
        for name in (experiment.code.edited if experiment.code else ())
        if not is_named(name, patterns)
    ]
    analysis = experiment.progress and experiment.progress.analysis
    if analysis and analysis.interventions:
        found.append("It was steered while it ran: see its interventions.")
    return found


def revised(before: Revision, after: Revision) -> list[str]:
    def terms(goal: Revision) -> dict[str, str]:
        told = {"task": goal.task, "episodes": goal.episodes, "code": goal.code, "eval_script": goal.eval_script}
        told |= {"criteria": ", ".join(map(str, goal.criteria)), "guards": ", ".join(map(str, goal.guards))}
        told |= {"eval_script's content": goal.eval_digest}
        return {key: override_text(value) for key, value in (told | goal.settings).items() if value not in (None, "")}

    return [
        f"{key}: {old or 'not set'} → {new or 'not set'}" for key, old, new, _ in _between(terms(before), terms(after))
    ]


def goal_changes(board: GoalState) -> list[str]:
    return [
        f"Revision {number}, {after.time[:10]}: {'; '.join(revised(before, after))}. Why: {after.why or 'not given'}"
        for number, (before, after) in enumerate(pairwise(board.revisions), 2)
    ]


def _between(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[Difference]:
    for key in {**before, **after}:
        if before.get(key) != after.get(key):
            yield Difference(key, before.get(key), after.get(key))


def _sets(given: str, saved: str) -> bool:
    """`num_envs` sets env.scene.num_envs, `--learning-rate` agent.learning_rate, and `robot` all of robot.*."""
    return f".{given.lstrip('+~-').replace('-', '_')}." in f".{saved}."
