"""Handles exp_propose, which checks a proposal and puts it on record."""

import os
from collections.abc import Iterator
from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadArgumentError, LimitError, WrongStateError, join_names
from dex_isaac_mcp.experiments.host.goals import check_metrics
from dex_isaac_mcp.experiments.host.record import journal, next_step, snapshot
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, signature
from dex_isaac_mcp.experiments.host.record.records import Experiment, Proposal, id_of
from dex_isaac_mcp.experiments.host.record.run_settings import CODE, RunSettings, declared_files, training_settings
from dex_isaac_mcp.experiments.host.workspace import Workspace, storable_settings
from dex_isaac_mcp.experiments.tools.conditions import Criterion, StopCondition
from dex_isaac_mcp.experiments.tools.loop import Propose
from dex_isaac_mcp.experiments.tools.results import ProposalResult, SettingValue
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.overrides import defines_evaluation, is_env_override


def propose(command: Propose, call: Call) -> ProposalResult:
    """Record a proposal under the next free number."""
    ledger = Ledger.find(call.settings, command.goal)
    state = GoalState(ledger)
    require_not_stopped(state)
    _require_no_retrospective_due(state)
    parent = named_parent(command.parent, state) if command.parent else _default_parent(command, state)
    _check_start(command, state, parent)
    changes = _effective_changes(command, state, parent)
    expect = Criterion.from_text(command.expect) if command.expect else None
    if command.stop_if:
        StopCondition.from_text(command.stop_if)
    if not (command.hypothesis.strip() and command.prediction.strip()):
        hint = "Give what you think is wrong as `hypothesis`, and what you expect to see as `prediction`."
        raise BadArgumentError("the hypothesis or the prediction is blank", hint)

    settings = state.settings_from(parent, changes)
    workspace = Workspace(ledger, state.goal, call)
    checked = None
    warnings: list[str] = []
    if CODE not in changes:  # An edit that is still to be made may bring new keys and metrics.
        checked, warnings = workspace.dry_run(settings)
        check_metrics([expect] if expect else [], state.goal, checked, state.reported_metrics())
    uses_own_script = checked.trainer.is_users_script if checked else call.settings.train.script
    if command.start == "fine_tune" and uses_own_script:
        raise BadArgumentError(
            "start=fine_tune cannot be used with your own script, which decides what it loads from a checkpoint",
            "Give start=resume, which passes --checkpoint to the script. If the script has a flag for fine-tuning, set "
            "that in `changes`.",
        )
    warnings += _change_warnings(command, changes, settings)
    if command.start != "evaluate":
        warnings += _code_drift_warnings(state, parent, workspace)

    number = record_proposal(
        ledger,
        hypothesis=command.hypothesis,
        prediction=command.prediction,
        changes=changes,
        start=command.start or "scratch",
        parent=parent.number if parent else None,
        observation=command.observation,
        falsifier=command.falsifier,
        risk=command.risk,
        expect=expect,
        stop_if=command.stop_if,
        why_several=command.why_several,
    )
    state = journal.refresh(ledger)
    return ProposalResult(
        state.experiments[number].id, id_of(parent), settings, next_step.due(state), warnings=warnings
    )


def record_proposal(ledger: Ledger, **fields: Any) -> int:
    """Put a `Proposal` with these fields on record, and give its number."""
    with ledger.locked():
        number = max(ledger.numbers(), default=0) + 1
        if number > limits.EXPERIMENTS:
            message = f"a goal can hold at most {limits.EXPERIMENTS} experiments"
            raise LimitError(message, "Create a new goal with exp_goal, and continue there.")
        ledger.save(number, Proposal(**signature(), token=os.urandom(4).hex(), **fields))
    return number


def named_parent(name: str, state: GoalState) -> Experiment | None:
    """The experiment of this goal that has this id or number. None for "none"."""
    if name.casefold() == "none":
        return None
    parent_id = f"{state.name}-{name}" if name.isdecimal() else name
    ledger, number = Ledger.find_experiment(state.ledger.settings, parent_id)
    if ledger.name != state.name:
        hint = f'Give an experiment of {state.name} as `parent`, or "none" to start from the goal\'s settings.'
        raise BadArgumentError(f"{name} belongs to another goal", hint)
    return state.experiments.get(number) or ledger.experiment(number)


def require_not_stopped(state: GoalState) -> None:
    """Refuse new work on a goal that the user has stopped."""
    if next_step.stop_note(state):
        raise WrongStateError(f"work on the goal {state.name} has been stopped", next_step.due(state).how)


def _require_no_retrospective_due(state: GoalState) -> None:
    if no_gos := next_step.no_gos_to_review(state):
        names = join_names(experiment.id for experiment in no_gos)
        raise WrongStateError(
            f"a retrospective is due, because {names} were No-Gos in a row",
            "Record what they had in common, and what you will do differently, with exp_note kind=retrospective. Then "
            "propose again.",
        )


def _default_parent(command: Propose, state: GoalState) -> Experiment | None:
    """The best experiment; or, for start=evaluate, the last one evaluated under any test; or else the baseline."""
    if state.standing.best:
        return state.standing.best
    experiments = state.experiments.values()
    if command.start == "evaluate":
        for experiment in reversed(experiments):
            if state.checks(experiment):
                return experiment
    return next((experiment for experiment in experiments if not experiment.proposal.changes), None)


def _check_start(command: Propose, state: GoalState, parent: Experiment | None) -> None:
    if command.start is None or command.start == "scratch":
        return
    if not (parent and parent.full_runs):
        hint = "Give a `parent` that has had its full run, or leave out `start` to train a new policy."
        raise BadArgumentError(f"there is no checkpoint to {command.start.replace('_', '-')}", hint)
    if command.start != "evaluate":
        return
    if command.changes or not state.evaluations(parent, state.goal_of(parent)):
        hint = "Give a `parent` whose full run has been evaluated, and leave out `changes`."
        raise BadArgumentError("start=evaluate only repeats the evaluation of its parent, with no changes", hint)
    if state.goal_of(parent).task != state.goal.task:
        message = f"{parent.id} was trained on another task than the goal's"
        raise BadArgumentError(message, "Leave out `start` to train a new policy.")


def _effective_changes(command: Propose, state: GoalState, parent: Experiment | None) -> dict[str, SettingValue]:
    """The changes that differ from the parent's settings. Where a run is placed does not count as the one change."""
    inherited = state.settings_from(parent, {})
    requested = storable_settings(state.ledger, command.changes)
    changes = {key: value for key, value in requested.items() if inherited.get(key) != value}
    if command.changes and not changes:
        hint = "Give another value, or another `parent`. To repeat an experiment, leave out `changes`."
        raise BadArgumentError(f"{parent.id if parent else 'the goal'} has these settings already", hint)
    counted = training_settings(changes)
    if len(counted) > 1 and not (command.why_several or "").strip():
        raise BadArgumentError(
            f"the proposal changes {len(counted)} things at once: {join_names(counted)}",
            "Its result could not show which one mattered. Propose each change alone, or give your reason for "
            "combining them as `why_several`.",
        )
    if CODE in changes and not state.goal.code:
        message = "the proposal edits code, but the goal has no code folder in which to record the edit"
        raise BadArgumentError(message, "Give that folder to exp_goal as `code`.")
    if CODE in changes and (changes[CODE] is True or not all(declared_files(changes))):
        hint = 'Name the files that you will edit, as in {"code": "rewards.py envs/*.py"}.'
        raise BadArgumentError("the `code` change names no file", hint)
    return changes


def _change_warnings(command: Propose, changes: RunSettings, settings: RunSettings) -> Iterator[str]:
    if training_only := [key for key in changes if defines_evaluation(key)]:
        yield (
            f"Changing {join_names(training_only)} affects only training. The evaluation keeps the goal's env and "
            "reward."
        )
    if needed_to_act := [key for key in changes if is_env_override(key) and not defines_evaluation(key)]:
        yield (
            f"Changing {join_names(needed_to_act)} affects the evaluation too, because the policy must observe and act "
            "as it did in training."
        )
    if "robot" in changes:
        yield (
            "This experiment is also evaluated on the new robot. It can meet the goal only once the goal's `robot` "
            "setting names that robot."
        )
    if command.start not in (None, "scratch") and training_settings(changes):
        yield (
            "This experiment makes a change and also trains for longer, which alone may help. To tell the two apart, "
            "propose another that continues from the same parent with no changes."
        )
    for key in changes:
        if f"--{key}" in settings:
            yield f"{key} and the flag --{key} are separate settings. To change the flag, give --{key} as the key."


def _code_drift_warnings(state: GoalState, parent: Experiment | None, workspace: Workspace) -> list[str]:
    """A run takes the code as it finds it, so an edit is inherited only by being left in place."""
    if not (parent and parent.code and workspace.folder):
        return []
    edited = snapshot.edited_files(state.ledger.manifest(parent.number), workspace.manifest())
    if not edited:
        return []
    parent_copy = state.ledger.settings.logs / parent.code.snapshot
    return [
        f"The code already differs from that of {parent.id}, in {join_names(edited)}. This experiment will run the "
        f"code as it is when you call exp_run. The parent's version was saved in {parent_copy}."
    ]
