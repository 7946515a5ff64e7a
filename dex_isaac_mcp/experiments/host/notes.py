"""exp_conclude and exp_note: the only words that go on record after a proposal. None can claim what is not so."""

import re

from dex_isaac_mcp.errors import BadArgumentError, WrongStateError
from dex_isaac_mcp.experiments.host import running
from dex_isaac_mcp.experiments.host.auditing import stop_audits
from dex_isaac_mcp.experiments.host.record import journal, next_step
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, signed
from dex_isaac_mcp.experiments.host.record.records import Conclusion, Note
from dex_isaac_mcp.experiments.tools.loop import AddNote, Conclude
from dex_isaac_mcp.experiments.tools.results import Due, Ran
from dex_isaac_mcp.runners.call import Call

_CLAIM = re.compile(
    r"\bgoal[\s_:-]+((is|was|has been|now|finally|fully)\s+)*(met|achieved|reached|satisfied)\b"
    r"|\b(meets|met|achieve[sd]|satisfie[sd])\s+((the|our|its)\s+)?goal\b"
)
_DOUBT = re.compile(
    r"\b(not|no|never|nor|neither|none|nothing|almost|nearly|would|could|if|until|unless|before)\b|n['\u2019]t\b"
)


def conclude(command: Conclude, call: Call) -> Ran:
    ledger, number = Ledger.of_experiment(call.settings, command.id)
    if not (text := " ".join(command.conclusion.split())):
        raise BadArgumentError("the conclusion is blank", "Write the one line that was learnt.")
    with running.turn(ledger, number) as board:
        experiment = board.experiments[number]
        if not board.verdict(experiment)[0]:
            hint = "exp_run it, with `wait`. To give it up instead, exp_run it with stop=true first."
            raise WrongStateError(f"{experiment.id} has not been evaluated: it is {board.state(experiment)}", hint)
        if experiment.conclusion and experiment.conclusion.text != text:
            raise WrongStateError(
                f"{experiment.id} is concluded: {experiment.conclusion.text!r}", "That stays as it is."
            )
        if claims_success(text) and (shortfall := board.shortfall(experiment)):
            raise WrongStateError(
                f"the conclusion says that the goal is met, but {shortfall}", "Write what was learnt."
            )
        if not experiment.conclusion:
            running.stop(board, experiment, call, "Its driver was lost, and it was given up.")
            ledger.save(number, Conclusion(**signed(), text=text))
    return running.ran(journal.refresh(ledger), number)


def add_note(command: AddNote, call: Call) -> Due:
    ledger = Ledger.find(call.settings, command.goal)
    if not command.text.strip():
        raise BadArgumentError("the note is blank", "Give its text.")
    with ledger.locked():
        _check(command, board := GoalState(ledger))
        ledger.add_note(Note(**signed(), kind=command.kind, text=command.text))
    if command.kind == "stop":
        _stop_all(board, call)
    return next_step.due(journal.refresh(ledger))


def claims_success(text: str) -> bool:
    """A clause that says so, with no doubt before it. It catches a slip; `met` never depends on words."""
    clauses = re.split(r"[,;]|\.(?!\d)|\bbut\b", text.lower())
    return any((claim := _CLAIM.search(each)) and not _DOUBT.search(each[: claim.start()]) for each in clauses)


def _stop_all(board: GoalState, call: Call) -> None:
    for number in board.experiments:
        with running.locked(board.ledger, number):
            if (experiment := board.ledger.experiment(number)).progress and not experiment.conclusion:
                running.stop(board, experiment, call, "The user stopped the loop.")
    stop_audits(board.ledger)


def _check(command: AddNote, board: GoalState) -> None:
    if command.kind == "summary" and not board.winner:
        nearest = board.best or next(reversed(board.experiments.values()), None)
        why = board.shortfall(nearest) if nearest else "Nothing has been run."
        hint = "Go on with the loop. If you cannot, say what the user must decide, with kind=blocked."
        raise WrongStateError(f"a summary closes a goal that is met, and {board.name} is not. {why}", hint)
    if command.kind == "answer" and not next_step.unanswered(board):
        raise WrongStateError("no feedback is waiting for an answer", "Record the user's words with kind=feedback.")
    if command.kind == "resume" and not (next_step.stopped(board) or next_step.blocked(board)):
        raise WrongStateError("the loop is neither stopped nor blocked", next_step.due(board).how)
