"""Handles exp_conclude and exp_note. They add words to the record, and refuse words that falsely claim success."""

import re

from dex_isaac_mcp.errors import BadArgumentError, WrongStateError
from dex_isaac_mcp.experiments.host.auditing import stop_audits
from dex_isaac_mcp.experiments.host.record import journal, next_step
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, signature
from dex_isaac_mcp.experiments.host.record.outcomes import result_of
from dex_isaac_mcp.experiments.host.record.records import Conclusion, Experiment, Note
from dex_isaac_mcp.experiments.host.record.searches import read_searches
from dex_isaac_mcp.experiments.host.running import stop_experiment
from dex_isaac_mcp.experiments.host.searching import searches_locked, stop_search
from dex_isaac_mcp.experiments.tools.loop import AddNote, Conclude
from dex_isaac_mcp.experiments.tools.results import ExperimentResult, NextStep
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.service import Runs

_STOPPED_BY_USER = "The user stopped the loop."
_SUCCESS_CLAIM = re.compile(
    r"\bgoal[\s_:-]+((is|was|has been|now|finally|fully)\s+)*(met|achieved|reached|satisfied)\b"
    r"|\b(meets|met|achieve[sd]|satisfie[sd])\s+((the|our|its)\s+)?goal\b"
)
_NEGATION = re.compile(
    r"\b(not|no|never|nor|neither|none|nothing|almost|nearly|would|could|if|until|unless|before)\b|n['\u2019]t\b"
)


def conclude(command: Conclude, call: Call) -> ExperimentResult:
    """Record what was learnt from an experiment. Giving the same conclusion again changes nothing."""
    ledger, number = Ledger.find_experiment(call.settings, command.id)
    text = " ".join(command.conclusion.split())
    if not text:
        raise BadArgumentError("the conclusion is blank", "Write one line on what you learnt.")
    with ledger.experiment_locked(number):
        state = GoalState(ledger)
        experiment = state.experiments[number]
        _check_conclusion(text, state, experiment)
        if not experiment.conclusion:
            stop_experiment(state, experiment, call, "Its background process was lost, and it was then given up.")
            ledger.save(number, Conclusion(**signature(), text=text))
    return result_of(journal.refresh(ledger), number)


def add_note(command: AddNote, call: Call) -> NextStep:
    """Record a note. One of the kind `stop` also stops all of the goal's experiments, searches and audits."""
    ledger = Ledger.find(call.settings, command.goal)
    if not command.text.strip():
        raise BadArgumentError("the note is blank", "Give its words as `text`.")
    with ledger.locked():
        state = GoalState(ledger)
        _check_note(command, state)
        ledger.add_note(Note(**signature(), kind=command.kind, text=command.text))
    if command.kind == "stop":
        _stop_everything(state, call)
    return next_step.due(journal.refresh(ledger))


def claims_success(text: str) -> bool:
    """Whether a clause of the text says that the goal is met, with no negation or condition before it.

    This only catches a slip: whether the goal is met never depends on words.
    """
    for clause in re.split(r"[,;]|\.(?!\d)|\bbut\b", text.lower()):
        claim = _SUCCESS_CLAIM.search(clause)
        if claim and not _NEGATION.search(clause[: claim.start()]):
            return True
    return False


def _check_conclusion(text: str, state: GoalState, experiment: Experiment) -> None:
    if not state.decision(experiment).verdict:
        raise WrongStateError(
            f"{experiment.id} has not been evaluated: it is {state.status_of(experiment)}",
            "Call exp_run with `wait` to get its verdict. To give it up instead, call exp_run with stop=true first.",
        )
    if experiment.conclusion and experiment.conclusion.text != text:
        message = f"{experiment.id} already has the conclusion {experiment.conclusion.text!r}"
        raise WrongStateError(message, "A conclusion cannot be changed.")
    shortfall = state.standing.shortfall(experiment) if claims_success(text) else None
    if shortfall:
        message = f"the conclusion says that the goal is met, but {shortfall}"
        raise WrongStateError(message, "Write what you learnt, without that claim.")


def _check_note(command: AddNote, state: GoalState) -> None:
    if command.kind == "summary" and not state.standing.winner:
        nearest = state.standing.best or next(reversed(state.experiments.values()), None)
        reason = state.standing.shortfall(nearest) if nearest else "Nothing has been run."
        raise WrongStateError(
            f"a summary is only for a goal that is met, and {state.name} is not. {reason}",
            "Continue with experiments. If you cannot, record what the user must decide with kind=blocked.",
        )
    if command.kind == "answer" and not next_step.unanswered_feedback(state):
        raise WrongStateError(
            "no feedback is waiting for an answer", "Record the user's words first, with kind=feedback."
        )
    if command.kind == "resume" and not (next_step.stop_note(state) or next_step.blocked_note(state)):
        message = f"there is nothing to resume: the goal {state.name} is neither stopped nor blocked"
        raise WrongStateError(message, next_step.due(state).how)


def _stop_everything(state: GoalState, call: Call) -> None:
    ledger = state.ledger
    with searches_locked(ledger):
        for search in read_searches(ledger).values():
            if search.state != "stopped":
                stop_search(state, search, call, _STOPPED_BY_USER)
    state = GoalState(ledger)
    for number in state.experiments:
        with ledger.experiment_locked(number):
            experiment = ledger.experiment(number)
            if experiment.progress and not experiment.conclusion:
                stop_experiment(state, experiment, call, _STOPPED_BY_USER)
    stop_audits(ledger, Runs(call))
