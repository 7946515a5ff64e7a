"""Works out which step of the loop is due, from the record alone."""

from collections import defaultdict
from itertools import takewhile

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.experiments.host.record import caveats
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.records import Experiment, Note
from dex_isaac_mcp.experiments.host.record.run_settings import CODE, declared_files
from dex_isaac_mcp.experiments.host.record.smoke import OVERRULABLE_CAUSES
from dex_isaac_mcp.experiments.tools.results import NextStep

_NO_GOS_BEFORE_RETROSPECTIVE = 3
_REASON_CHARACTERS = 400


def due(state: GoalState) -> NextStep:
    """The step to take next. What the user has said comes before any experiment."""
    return _step_for_user(state) or _step_for_searches(state) or _step_for_experiments(state)


def stop_note(state: GoalState) -> Note | None:
    """The note by which the user stopped the loop, unless it has been resumed since."""
    last = _last_note(state, "stop", "resume")
    return last if last and last.kind == "stop" else None


def blocked_note(state: GoalState) -> Note | None:
    """The note that asks the user for a decision, unless they have replied since."""
    last = _last_note(state, "blocked", "feedback", "resume")
    return last if last and last.kind == "blocked" else None


def summary_note(state: GoalState) -> Note | None:
    """The summary, if one was written after the goal, as it is now, was met."""
    note = _last_note(state, "summary")
    winners = [experiment for experiment in state.experiments.values() if state.standing.meets_goal(experiment)]
    met_at = min((winner.end_time for winner in winners), default=None)
    return note if note and met_at and note.time >= max(met_at, state.goal.time) else None


def unanswered_feedback(state: GoalState) -> list[Note]:
    """The feedback that has no answer, oldest first. An answer is to the oldest feedback that has none."""
    waiting: list[Note] = []
    for note in state.notes:
        if note.kind == "feedback":
            waiting.append(note)
        elif note.kind == "answer" and waiting:
            del waiting[0]
    return waiting


def no_gos_to_review(state: GoalState) -> list[Experiment]:
    """The No-Gos in a row since the last retrospective, if there are enough of them to call for another."""
    retrospective = _last_note(state, "retrospective")
    since = retrospective.time if retrospective else ""
    decided = [
        experiment
        for experiment in state.experiments.values()
        if experiment.is_no_go or (experiment.progress and experiment.progress.go)
    ]
    decided.sort(key=lambda experiment: experiment.progress.time if experiment.progress else "")
    latest_no_gos = takewhile(lambda experiment: experiment.is_no_go, reversed(decided))
    streak = [experiment for experiment in latest_no_gos if experiment.end_time > since]
    return streak[::-1] if len(streak) >= _NO_GOS_BEFORE_RETROSPECTIVE else []


def _step_for_user(state: GoalState) -> NextStep | None:
    if stop := stop_note(state):
        how = f"The user stopped the loop: {stop.text!r}. Call exp_note with kind=resume only if they ask you to go on."
        return NextStep("stopped", how)
    if feedback := unanswered_feedback(state):
        how = f"Act on the user's feedback: {feedback[0].text!r}. Then record what you did with exp_note kind=answer."
        return NextStep("answer", how)
    if blocked := blocked_note(state):
        how = f"Ask the user to decide this: {blocked.text!r}. Record their reply with exp_note kind=feedback."
        return NextStep("ask_user", how)
    return None


def _step_for_searches(state: GoalState) -> NextStep | None:
    """A search runs its own experiments, so nothing is due of them until it has ended."""
    searches = list(state.searches.values())
    if running := [search.id for search in searches if search.is_running]:
        return NextStep("wait", f"Call exp_search with id={running[0]} and `wait`, in seconds, to get its result.")
    if searches and searches[-1].state == "interrupted":  # An earlier one has been replaced.
        reason = (searches[-1].progress.why or "Its background process is gone.")[:_REASON_CHARACTERS]
        how = f"{searches[-1].id} was interrupted: {reason} exp_search continues it, or with stop=true gives it up."
        return NextStep("retry", how)
    return None


def _step_for_experiments(state: GoalState) -> NextStep:
    unconcluded: defaultdict[str, list[Experiment]] = defaultdict(list)
    for experiment in state.experiments.values():
        if not experiment.conclusion:
            unconcluded[state.status_word(experiment)].append(experiment)

    if judged := unconcluded["validated"] + unconcluded["falsified"] + unconcluded["inconclusive"]:
        how = f"Call exp_conclude for {judged[0].id}, with one line on what you learnt."
        return NextStep("conclude", how + _overrule_advice(judged[0]))
    if winner := state.standing.winner:
        return _closing_step(state, winner, unconcluded["running"])
    if interrupted := unconcluded["interrupted"]:
        return _retry_step(state, interrupted[0])
    if no_gos := no_gos_to_review(state):
        return NextStep(
            "retrospective",
            f"{_ids(no_gos)} were No-Gos in a row: none got past its smoke run. Before you propose again, record what "
            "they had in common with exp_note kind=retrospective.",
        )
    if proposed := unconcluded["proposed"]:
        return _run_step(proposed[0])
    if running := unconcluded["running"]:
        return NextStep(
            "wait",
            f"Call exp_run for {running[0].id} with `wait`, in seconds, to get its verdict. Meanwhile, the live_* "
            "tools show its runs.",
        )
    if state.experiments:
        return NextStep(
            "propose",
            "Read the last experiment's scores and analysis in exp_status. Choose one hypothesis about what is wrong, "
            "and call exp_propose with the change that tests it. To tune numbers, call exp_search instead.",
        )
    how = "exp_propose, either with no changes for a baseline, or with a first change."
    if state.ledger.last_audit():
        return NextStep("propose", f"Call {how}")
    return NextStep("propose", f"Call exp_audit to check that the reward cannot be gamed. Then call {how}")


def _run_step(experiment: Experiment) -> NextStep:
    changes = experiment.proposal.changes
    if CODE not in changes:
        return NextStep("run", f"Call exp_run for {experiment.id}.")
    files = join_names(declared_files(changes))
    return NextStep("run", f"Edit {files} as the hypothesis requires. Then call exp_run for {experiment.id}.")


def _retry_step(state: GoalState, experiment: Experiment) -> NextStep:
    reason = (state.decision(experiment).why or "").partition("\n")[0][:_REASON_CHARACTERS]
    how = (
        f"{experiment.id} was interrupted: {reason} To retry it, fix any cause and call exp_run without `wait`. To "
        "give it up, call exp_conclude."
    )
    return NextStep("retry", how + _overrule_advice(experiment))


def _closing_step(state: GoalState, winner: Experiment, running: list[Experiment]) -> NextStep:
    reminder = f" Still running: {_ids(running)}. To end one, call exp_run with stop=true." if running else ""
    if limits := caveats.of_goal(state):
        reminder += f" Tell the user this too: {' '.join(limits)}"
    if summary_note(state):
        return NextStep("done", f"{winner.id} meets the goal. Call exp_report to write a page for the user.{reminder}")
    return NextStep("summarise", f"{winner.id} meets the goal. Record how, with exp_note kind=summary.{reminder}")


def _overrule_advice(experiment: Experiment) -> str:
    if experiment.ending and experiment.ending.cause in OVERRULABLE_CAUSES:
        return " Or, to overrule its No-Go and start the full run, call exp_run with your reason as `despite`."
    return ""


def _last_note(state: GoalState, *kinds: str) -> Note | None:
    return next((note for note in reversed(state.notes) if note.kind in kinds), None)


def _ids(experiments: list[Experiment]) -> str:
    return join_names(experiment.id for experiment in experiments)
