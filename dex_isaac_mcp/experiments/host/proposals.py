"""exp_propose."""

import os
from collections.abc import Iterator

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadArgumentError, LimitError, WrongStateError, join_names
from dex_isaac_mcp.experiments.host.goals import check_metrics
from dex_isaac_mcp.experiments.host.record import journal, next_step, snapshot
from dex_isaac_mcp.experiments.host.record.changes import CODE, Values, declared_files, unplaced
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, signed
from dex_isaac_mcp.experiments.host.record.records import Experiment, Proposal, id_of
from dex_isaac_mcp.experiments.host.workspace import Workspace, portable
from dex_isaac_mcp.experiments.tools.conditions import Criterion, StopCondition
from dex_isaac_mcp.experiments.tools.loop import Propose
from dex_isaac_mcp.experiments.tools.results import Proposed, Value
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.overrides import defines_evaluation, is_env_override


def propose(command: Propose, call: Call) -> Proposed:
    ledger = Ledger.find(call.settings, command.goal)
    board = GoalState(ledger)
    _require_open(board)
    parent = _parent(command, board)
    changes = _changes(command, board, parent)
    expect = Criterion.from_text(command.expect) if command.expect else None
    if command.stop_if:
        StopCondition.from_text(command.stop_if)
    if not (command.hypothesis.strip() and command.prediction.strip()):
        raise BadArgumentError(
            "the hypothesis or the prediction is blank", "Say what you think, and what will be seen."
        )
    settings, place = board.settings_from(parent, changes), Workspace(ledger, board.goal, call)
    checked, warnings = None, list[str]()
    if CODE not in changes:  # An edit that is still to be made may bring new keys and metrics.
        checked, warnings = place.rehearse(settings)
        check_metrics(filter(None, [expect]), board.goal, checked, board.metrics())
    if command.start == "fine_tune" and (checked.choice.profile == "script" if checked else call.settings.train.script):
        hint = "Give start=resume, which passes it --checkpoint; and if it has a flag for fine-tuning, change that."
        raise BadArgumentError("your own script decides what it loads from a checkpoint", hint)
    warnings += _caveats(command, changes, settings)
    warnings += _drift(board, parent, place) if command.start != "evaluate" else []
    told = {name: getattr(command, name) for name in ("observation", "falsifier", "risk", "stop_if", "why_several")}
    with ledger.locked():
        if (number := max(ledger.numbers(), default=0) + 1) > limits.EXPERIMENTS:
            raise LimitError(f"a goal holds {limits.EXPERIMENTS} experiments", "Go on under a new goal.")
        proposal = Proposal(
            **signed(),
            token=os.urandom(4).hex(),
            hypothesis=command.hypothesis,
            prediction=command.prediction,
            changes=changes,
            start=command.start or "scratch",
            parent=parent.number if parent else None,
            expect=expect,
            **told,
        )
        ledger.save(number, proposal)
    board = journal.refresh(ledger)
    return Proposed(board.experiments[number].id, id_of(parent), settings, next_step.due(board), warnings=warnings)


def require_unstopped(board: GoalState) -> None:
    if next_step.stopped(board):
        raise WrongStateError(f"the loop of {board.name} is stopped", next_step.due(board).how)


def _caveats(command: Propose, changes: Values, settings: Values) -> Iterator[str]:
    if shaping := list(filter(defines_evaluation, changes)):
        yield f"{join_names(shaping)} changes training only: the evaluation keeps the goal's env and reward."
    if reaching := [key for key in changes if is_env_override(key) and not defines_evaluation(key)]:
        yield f"{join_names(reaching)} changes the evaluation too, since the policy cannot act without it."
    if "robot" in changes:
        yield "It is evaluated on that robot, and meets the goal only once the goal names that one."
    if command.start not in (None, "scratch") and unplaced(changes):
        yield "It also trains for longer, which alone may help. Compare a sibling that only trains on."
    yield from (
        f"{key} is an override, and leaves the flag --{key} as it is." for key in changes if f"--{key}" in settings
    )


def _drift(board: GoalState, parent: Experiment | None, place: Workspace) -> list[str]:
    """A run takes the code as it finds it, so an edit is inherited only by being left in place."""
    if not (parent and parent.code and place.folder):
        return []
    if not (edited := snapshot.edited(board.ledger.manifest(parent.number), place.manifest())):
        return []
    where = board.ledger.settings.logs / parent.code.snapshot
    return [f"The code already differs from that of {parent.id}, in {join_names(edited)}. Its snapshot is {where}."]


def _require_open(board: GoalState) -> None:
    require_unstopped(board)
    if failures := next_step.no_gos(board):
        hint = "Step back: write what they share, and what you will do otherwise, with exp_note kind=retrospective."
        raise WrongStateError(
            f"a retrospective is due: {join_names(e.id for e in failures)} were No-Gos in a row", hint
        )


def _parent(command: Propose, board: GoalState) -> Experiment | None:
    """By default the best; or before any evaluation, the baseline."""
    if not (wanted := command.parent):
        last = next((each for each in reversed(board.experiments.values()) if board.judged(each)), None)
        parent = (
            board.best
            or (last if command.start == "evaluate" else None)
            or next((each for each in board.experiments.values() if not each.proposal.changes), None)
        )
    elif wanted.casefold() == "none":
        parent = None
    else:
        ledger, number = Ledger.of_experiment(
            board.ledger.settings, f"{board.name}-{wanted}" if wanted.isdecimal() else wanted
        )
        if ledger.name != board.name:
            raise BadArgumentError(f"{wanted} is of another goal", f"Give a proposal of {board.name}, or none.")
        parent = board.experiments.get(number) or ledger.experiment(number)
    if command.start not in (None, "scratch") and not (parent and parent.progress and parent.progress.runs):
        hint = "Give a `parent` that has had its full run, or leave `start` out."
        raise BadArgumentError(f"there is no checkpoint to {str(command.start).replace('_', '-')}", hint)
    if (
        command.start == "evaluate"
        and parent
        and (command.changes or not board.evaluations(parent, board.goal_of(parent)))
    ):
        raise BadArgumentError(
            "start=evaluate only scores an evaluated parent again", "Give such a one, and no changes."
        )
    if command.start == "evaluate" and parent and board.goal_of(parent).task != board.goal.task:
        raise BadArgumentError(f"{parent.id} was trained on another task", "Train it anew: leave `start` out.")
    return parent


def _changes(command: Propose, board: GoalState, parent: Experiment | None) -> dict[str, Value]:
    """Those that differ from the parent's settings. Where a run is placed is no axis."""
    inherited = board.settings_from(parent, {})
    changes = {
        key: value for key, value in portable(board.ledger, command.changes).items() if inherited.get(key) != value
    }
    if command.changes and not changes:
        hint = "Give another value or another `parent`. To repeat a run, give no changes."
        raise BadArgumentError(f"{parent.id if parent else 'the goal'} has these settings already", hint)
    if len(axes := unplaced(changes)) > 1 and not (command.why_several or "").strip():
        hint = "Its result could not say which one mattered. Propose each alone, or record a reason as why_several."
        raise BadArgumentError(f"the proposal changes {len(axes)} axes at once: {join_names(axes)}", hint)
    if CODE in changes and not board.goal.code:
        raise BadArgumentError("the goal has no code folder to compare", "Give exp_goal that folder as `code`.")
    if CODE in changes and (changes[CODE] is True or not all(declared_files(changes))):
        raise BadArgumentError("the edit of code names no file", 'Give them as in {"code": "rewards.py envs/*.py"}.')
    return changes
