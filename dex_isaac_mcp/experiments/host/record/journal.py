"""Writes iterations.md: a goal's whole record as one text, for a reader of the repository."""

import re
from collections.abc import Iterator

from dex_isaac_mcp.experiments.host.record import (
    caveats,
    differences,
    next_step,
    outcomes,
    scores,
    search_outcomes,
    seed_noise,
)
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, write_text
from dex_isaac_mcp.experiments.host.record.records import Experiment
from dex_isaac_mcp.experiments.host.record.run_settings import describe_settings
from dex_isaac_mcp.experiments.tools.results import ConfirmedPolicy, SearchSummary

_FILE = "iterations.md"
_MOST_LISTED = 20

# What could begin a tag, a link, code or emphasis. An underscore within a word cannot.
_MARKUP = re.compile(r"[\\`*\[\]|~$&#]|<(?![ =])|(?<![^\W_])_|_(?![^\W_])")


def refresh(ledger: Ledger) -> GoalState:
    """Rewrite the journal after a change to the record, and give the new state. The caller must not hold the lock."""
    with ledger.locked():
        state = GoalState(ledger)
        write_text(ledger.folder / _FILE, to_markdown(state))
    return state


def to_markdown(state: GoalState) -> str:
    """The journal, in Markdown."""
    lines = [
        f"# {_escape(state.name)}",
        "",
        "This file is generated from the JSON files in this folder. Any edit to it will be overwritten.",
        "",
        _bullet("Goal", outcomes.describe_goal(state.goal)),
    ]
    if state.goal.settings:
        lines.append(_bullet("Settings", describe_settings(state.goal.settings)))
    lines += [_bullet("Changed", revision) for revision in outcomes.goal_history(state)]
    winner = state.standing.winner
    lines.append(_bullet("Met", f"yes, by {winner.id}" if winner else "no"))
    lines += [_bullet("Caveat", caveat) for caveat in caveats.of_goal(state)]
    if noise := seed_noise.measure(state):
        lines.append(_bullet("Noise", noise.note))
    lines.append(_bullet("Next", next_step.due(state).how))
    for experiment in state.experiments.values():
        lines += ["", f"## {_escape(experiment.id)}: {state.status_of(experiment)}", ""]
        lines += [_bullet(label, text) for label, text in _facts(state, experiment) if text]
    for search in state.searches.values():
        summary = search_outcomes.summary_of(state, search)
        lines += ["", f"## {_escape(search.id)}: {search.state}", ""]
        lines += [_bullet(label, text) for label, text in _search_facts(summary) if text]
    if state.notes:
        lines += ["", "## Notes", ""]
        lines += [_bullet(f"{note.kind.capitalize()}, {note.time[:10]}", note.text) for note in state.notes]
    return "\n".join(lines) + "\n"


def _facts(state: GoalState, experiment: Experiment) -> Iterator[tuple[str, str | None]]:
    proposal = experiment.proposal
    outcome = outcomes.outcome_of(state, experiment)
    yield "Parent", outcomes.describe_parent(state, experiment)
    yield "Observation", proposal.observation
    yield "Hypothesis", proposal.hypothesis
    yield "Change", outcomes.describe_change(experiment)
    yield "Why several changes", proposal.why_several
    yield "Prediction", proposal.prediction
    yield "Expects", str(proposal.expect or "")
    yield "Falsifier", proposal.falsifier
    yield "Stops if", proposal.stop_if
    yield "Risk", proposal.risk
    yield "Parameters", "; ".join(map(str, differences.parameter_changes(state, experiment)[:_MOST_LISTED]))
    yield "Not declared", "; ".join((outcome.undeclared or [])[:_MOST_LISTED])
    for finding in outcome.findings or ():
        yield "Audit", finding.message
    yield "Smoke run", outcome.smoke
    for score in outcome.scores or ():
        yield score.role.capitalize(), scores.describe_score(score) + scores.describe_seeds(score)
    yield "Verdict", outcome.why
    yield "Meets the goal", _describe_policy(outcome.policy) if outcome.policy else None
    yield "Does not meet the goal", outcomes.hidden_shortfall(state, experiment)
    for caveat in outcome.caveats or ():
        yield "Caveat", caveat
    yield "Learnt", experiment.conclusion_text


def _describe_policy(policy: ConfirmedPolicy) -> str:
    return f"{policy.run_name}, on {policy.episodes} fresh episodes: {scores.describe_scores(policy.scores)}"


def _search_facts(search: SearchSummary) -> Iterator[tuple[str, str | None]]:
    yield "Space", "; ".join(f"{key}: {values}" for key, values in search.space.items())
    yield "Trials", ", ".join(f"{count} {state.replace('_', ' ')}" for state, count in search.trials.items())
    yield "Best trial", describe_settings(search.best.settings) if search.best else None
    yield "What mattered", ", ".join(f"{key} {share:.0%}" for key, share in (search.importances or {}).items())
    yield "Result", search.why
    for caveat in (*(search.caveats or ()), *(search.warnings or ())):
        yield "Caveat", caveat


def _bullet(label: str, text: str) -> str:
    return f"- **{label}:** {_escape(text)}"


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
