"""iterations.md: the record as one text, for a reader of the repository."""

import re
from collections.abc import Iterator

from dex_isaac_mcp.experiments.host.record import next_step
from dex_isaac_mcp.experiments.host.record.changes import in_words
from dex_isaac_mcp.experiments.host.record.differences import goal_changes, parameters
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, write_text
from dex_isaac_mcp.experiments.host.record.outcomes import change_in_words, goal_in_words, lineage, outcome_of
from dex_isaac_mcp.experiments.host.record.records import Experiment
from dex_isaac_mcp.experiments.host.record.scores import in_words as score_in_words

FILE = "iterations.md"

# What could begin a tag, a link, code or emphasis. An underscore within a word does not.
_MARKUP = re.compile(r"[\\`*\[\]|~$&#]|<(?![ =])|(?<![^\W_])_|_(?![^\W_])")


def refresh(ledger: Ledger) -> GoalState:
    """For whoever has written to the record, and holds no lock on it."""
    with ledger.locked():
        board = GoalState(ledger)
        write_text(ledger.folder / FILE, text_of(board))
    return board


def text_of(board: GoalState) -> str:
    return "\n".join(_lines(board)) + "\n"


def _lines(board: GoalState) -> Iterator[str]:
    yield from (f"# {_text(board.name)}", "", "This file is generated from the JSON files here. An edit is lost.", "")
    yield _item("Goal", goal_in_words(board.goal))
    yield from [_item("Settings", in_words(board.goal.settings))] * bool(board.goal.settings)
    yield from (_item("Changed", change) for change in goal_changes(board))
    yield _item("Met", f"yes, by {board.winner.id}" if board.winner else "no")
    yield _item("Next", next_step.due(board).how)
    for experiment in board.experiments.values():
        yield from ("", f"## {_text(experiment.id)}: {board.state(experiment)}", "")
        yield from (_item(label, text) for label, text in _facts(board, experiment) if text)
    yield from ("", "## Notes", "") * bool(board.notes)
    yield from (_item(f"{note.kind.capitalize()}, {note.time[:10]}", note.text) for note in board.notes)


def _facts(board: GoalState, experiment: Experiment) -> Iterator[tuple[str, str | None]]:
    proposal, outcome = experiment.proposal, outcome_of(board, experiment)
    yield "Parent", lineage(board, experiment)
    yield from (("Observation", proposal.observation), ("Hypothesis", proposal.hypothesis))
    yield from (("Change", change_in_words(experiment)), ("Why several", proposal.why_several))
    yield from (("Prediction", proposal.prediction), ("Expects", str(proposal.expect or "")))
    yield from (("Falsifier", proposal.falsifier), ("Stops if", proposal.stop_if), ("Risk", proposal.risk))
    yield "Parameters", "; ".join(map(str, parameters(board, experiment)[:20]))
    yield "Not declared", "; ".join((outcome.undeclared or [])[:20])
    yield from (("Audit", finding.message) for finding in outcome.findings or ())
    yield "Smoke run", outcome.smoke
    yield from ((each.role.capitalize(), score_in_words(each)) for each in outcome.scores or ())
    yield from (("Verdict", outcome.why), ("Learnt", experiment.learnt))


def _item(label: str, text: str) -> str:
    return f"- **{label}:** {_text(text)}"


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
