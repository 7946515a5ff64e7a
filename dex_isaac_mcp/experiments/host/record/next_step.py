"""The step that is due, which follows from the record alone."""

from itertools import takewhile

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.experiments.host.record.changes import CODE, declared_files
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState, is_no_go
from dex_isaac_mcp.experiments.host.record.records import Experiment, Note
from dex_isaac_mcp.experiments.host.record.verdicts import OVERRULABLE
from dex_isaac_mcp.experiments.tools.results import Due

NO_GOS = 3


def due(board: GoalState) -> Due:
    if stop := stopped(board):
        return Due("stopped", f"The user stopped the loop: {stop.text!r}. Only on their word, exp_note kind=resume.")
    if waiting := unanswered(board):
        return Due("answer", f"Act on the user's feedback {waiting[0].text!r}, then exp_note kind=answer.")
    if block := blocked(board):
        return Due("ask_user", f"The user must decide: {block.text!r}. Record what they say: exp_note kind=feedback.")
    by_state: dict[str, list[Experiment]] = {}
    for each in board.experiments.values():
        if not each.conclusion:
            by_state.setdefault(board.state(each).partition(":")[0], []).append(each)
    if judged := [each for state in ("validated", "falsified", "inconclusive") for each in by_state.get(state, ())]:
        return Due(
            "conclude", f"exp_conclude {judged[0].id}, with the one line that was learnt.{_or_overrule(judged[0])}"
        )
    running = by_state.get("running", [])
    if board.winner:
        return _closing(board, board.winner, running)
    if broken := by_state.get("interrupted"):
        first, cause = broken[0], (board.verdict(broken[0])[1] or "").partition("\n")[0][:300]
        told = f"{first.id}: {cause} Once any cause is mended, exp_run it with no `wait`; or give it up: exp_conclude."
        return Due("retry", told + _or_overrule(first))
    if failures := no_gos(board):
        told = f"{_ids(failures)} were No-Gos in a row. What do they share? Write that: exp_note kind=retrospective."
        return Due("retrospective", told)
    if proposed := by_state.get("proposed"):
        files = join_names(declared_files(changes := proposed[0].proposal.changes))
        edit = f"Edit {files} as its hypothesis says, then " if CODE in changes else ""
        return Due("run", f"{edit}exp_run {proposed[0].id}.")
    if running:
        return Due("wait", f"exp_run {running[0].id} with `wait`. The live_* tools show its runs meanwhile.")
    if not board.experiments:
        first_step = "" if board.ledger.last_audit() else "exp_audit the reward, then "
        return Due("propose", f"{first_step}exp_propose a baseline with no changes, or a first change.")
    return Due("propose", "Read the last run in exp_status, choose one hypothesis, and exp_propose it.")


def stopped(board: GoalState) -> Note | None:
    last = _last(board, "stop", "resume")
    return last if last and last.kind == "stop" else None


def blocked(board: GoalState) -> Note | None:
    last = _last(board, "blocked", "feedback", "resume")
    return last if last and last.kind == "blocked" else None


def unanswered(board: GoalState) -> list[Note]:
    """An answer is to the oldest feedback that has none."""
    waiting: list[Note] = []
    for note in board.notes:
        waiting = [*waiting, note] if note.kind == "feedback" else waiting[note.kind == "answer" :]
    return waiting


def no_gos(board: GoalState) -> list[Experiment]:
    """Those in a row since the last retrospective, where they are enough to call for another."""
    since = note.time if (note := _last(board, "retrospective")) else ""
    gated = [each for each in board.experiments.values() if is_no_go(each) or (each.progress and each.progress.go)]
    gated.sort(key=lambda each: each.progress.time if each.progress else "")
    streak = [each for each in takewhile(is_no_go, reversed(gated)) if ended_at(each) > since]
    return streak[::-1] if len(streak) >= NO_GOS else []


def summary(board: GoalState) -> Note | None:
    """The one that was written since the goal was met as it now stands."""
    note = _last(board, "summary")
    met_at = min((ended_at(each) for each in board.experiments.values() if board.meets_goal(each)), default=None)
    return note if note and met_at and note.time >= max(met_at, board.goal.time) else None


def ended_at(experiment: Experiment) -> str:
    return experiment.ending.time if experiment.ending else ""


def _or_overrule(experiment: Experiment) -> str:
    is_open = experiment.ending and experiment.ending.cause in OVERRULABLE
    return " Or overrule its No-Go: exp_run with `despite`." if is_open else ""


def _closing(board: GoalState, winner: Experiment, running: list[Experiment]) -> Due:
    still = f" {_ids(running)} still runs: exp_run with stop=true ends it." if running else ""
    if summary(board):
        return Due("done", f"{winner.id} meets the goal. exp_report writes the page for the user.{still}")
    return Due("summarise", f"{winner.id} meets the goal. Say how with exp_note kind=summary.{still}")


def _last(board: GoalState, *kinds: str) -> Note | None:
    return next((note for note in reversed(board.notes) if note.kind in kinds), None)


def _ids(experiments: list[Experiment]) -> str:
    return join_names(each.id for each in experiments)
