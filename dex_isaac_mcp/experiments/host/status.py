"""exp_status."""

from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.experiments.host.record import differences, next_step
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, names
from dex_isaac_mcp.experiments.host.record.outcomes import goal_in_words, outcome_of, row_of
from dex_isaac_mcp.experiments.tools.loop import GetStatus
from dex_isaac_mcp.experiments.tools.results import Goals, Status
from dex_isaac_mcp.runners.call import Call

_ROWS, _NOTES = 10, 3


def status(command: GetStatus, call: Call) -> Status | Goals:
    if not command.goal:
        steps = {name: _step(Ledger(call.settings, name)) for name in names(call.settings)}
        return Goals(steps, str(call.settings.experiments))
    board = GoalState(Ledger.find(call.settings, command.goal))
    begun, best = [each for each in board.experiments.values() if each.progress], board.best
    last = (
        outcome_of(
            board, max(reversed(begun), key=lambda each: next_step.ended_at(each) or ("" if each.is_running else "now"))
        )
        if begun
        else None
    )
    is_hidden = best and all(each.passes for each in board.distance(best))
    audit, older = None if begun else board.ledger.last_audit(), board.notes[:-_NOTES]
    notes = [*[note for note in older if note.kind == "feedback"][-_ROWS:], *board.notes[-_NOTES:]]
    return Status(
        board.name,
        goal_in_words(board.goal),
        bool(board.winner),
        next_step.due(board),
        settings=board.goal.settings,
        code=board.goal.code and board.ledger.located(board.goal.code),
        eval_script=board.goal.eval_script and board.ledger.located(board.goal.eval_script),
        shortfall=board.shortfall(best) if best and is_hidden else None,
        findings=audit.findings if audit else None,
        goal_changes=differences.goal_changes(board),
        best=best.id if best else None,
        distance=board.distance(best) if best else None,
        last=last,
        experiments=[row_of(board, each) for each in list(board.experiments.values())[-_ROWS:]],
        unanswered=[note.text for note in next_step.unanswered(board)],
        notes=[f"{note.kind}: {note.text}" for note in notes],
        folder=str(board.ledger.folder),
    )


def _step(ledger: Ledger) -> str:
    try:
        return next_step.due(GoalState(ledger)).next
    except BadFileError as error:
        return str(error)
