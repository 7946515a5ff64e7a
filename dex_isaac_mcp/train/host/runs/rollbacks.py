"""Works out, from a live session's events, which iterations of a run a rollback threw away.

A trainer goes on counting after a rollback, so its log and its checkpoints do not show that those were undone.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.train.host.runs.store import Run
from dex_isaac_mcp.train.host.trainers.libraries import LIBRARIES

# How the `what` of a rollback event begins. Stored runs have this text too.
_TARGET = re.compile(r"to (?:(?P<checkpoint>\S+), of )?iteration (?P<iteration>\d+)")


@frozen
class UndoneSpan:
    """The part of a run that one rollback undid. Each pair means: after the first number, up to and with the second.

    Attributes:
        steps: As the trainer's log counts them. None where that is not known.
        mixed_until: The last step at which the trainer's means over episodes still included episodes from this span.
            It is infinite while they still do, and None where the run did not record it.
        time: When the rollback was made, in seconds since the epoch.
    """

    iterations: tuple[int, int]
    steps: tuple[int, int] | None
    mixed_until: float | None
    time: float


def events_of(session: Path) -> list[Record]:
    """Read the events that the run itself wrote, in the order in which they happened."""
    rows = [row for row in mailbox.rows_backwards(session / mailbox.EVENTS) if {"iteration", "kind"} <= set(row)]
    return rows[::-1]


def undone_spans(events: Sequence[Record]) -> list[UndoneSpan]:
    """Find the spans that did not lead to the run as it is. Going back to a checkpoint in one makes it count again."""
    current: list[UndoneSpan] = []
    at_checkpoint: dict[str, list[UndoneSpan]] = {}
    recoveries = [event for event in events if event["kind"] == "recovered"]
    for event in events:
        if event["kind"] == "checkpoint":
            at_checkpoint[event["what"]] = current
        elif event["kind"] == "rollback" and (target := _TARGET.match(event["what"])):
            back_to = int(target["iteration"])
            earlier = [span for span in current if span.iterations[1] <= back_to]
            current = at_checkpoint.get(target["checkpoint"], earlier)
            if back_to < event["iteration"]:
                current = [*current, _span_of(event, back_to, recoveries)]
    return current


def undone_in(run: Run, first_step: int) -> list[UndoneSpan]:
    """Find the undone spans of all a run's sessions.

    A restart in the same folder sets the last session aside, and writes over that session's later steps.

    Args:
        first_step: The first that the latest session logged, for events that have no steps of their own.
    """
    latest = run.session_folder()
    if not latest:
        return []
    set_aside = [folder for folder in latest.parent.glob(f"{mailbox.FOLDER}-*") if mailbox.is_session(folder)]
    set_aside.sort(key=lambda folder: (len(folder.name), folder.name))
    found: list[UndoneSpan] = []
    for session in [*set_aside, latest]:
        events = events_of(session)
        start = events[0].get("step", -1) if events else -1
        found = [_cut_at(start, span) for span in found if span.steps and span.steps[0] < start]
        found += undone_spans(events)
    return [span if span.steps else _with_steps(span, run, latest, first_step) for span in found]


def explain(undone_spans: Sequence[UndoneSpan]) -> list[str]:
    """Tell a reader of the run's log what the rollbacks mean for it: one warning, or none."""
    sentences = []
    if located := [span for span in undone_spans if span.steps]:
        sentences.append(f"A rollback undid {describe_spans(located)}, so what was logged in them is left out.")
        if located[-1].mixed_until == math.inf:
            sentences.append(
                "All means over episodes since then are left out too, because they still include episodes from before "
                "the rollback."
            )
        elif any(span.mixed_until is None for span in located):
            sentences.append("The means over episodes just after the rollback may still include earlier episodes.")
        else:
            sentences.append(
                "The means over episodes just after the rollback are left out too, because they included earlier "
                "episodes."
            )
    if unlocated := [span for span in undone_spans if not span.steps]:
        sentences.append(
            f"A rollback undid {describe_spans(unlocated)}, but the log's steps for those iterations are not known, "
            "so its figures include them. live_metrics leaves them out."
        )
    return [" ".join(sentences)] if sentences else []


def describe_spans(undone_spans: Sequence[UndoneSpan]) -> str:
    """Name the iterations for a message, as in `iterations 11 to 30`."""
    ranges = [f"{span.iterations[0] + 1} to {span.iterations[1]}" for span in undone_spans]
    return f"iterations {join_names(ranges, 4)}"


def _span_of(rollback: Record, back_to: int, recoveries: list[Record]) -> UndoneSpan:
    iterations = (back_to, rollback["iteration"])
    if rollback.get("to_step") is None:
        return UndoneSpan(iterations, steps=None, mixed_until=None, time=rollback["time"])
    recovered = next((event["step"] for event in recoveries if event["iteration"] > rollback["iteration"]), math.inf)
    return UndoneSpan(iterations, (rollback["to_step"], rollback["step"]), recovered, rollback["time"])


def _cut_at(step: int, span: UndoneSpan) -> UndoneSpan:
    assert span.steps
    after, until = span.steps
    return replace(span, steps=(after, min(until, step)), mixed_until=min(span.mixed_until or step, step))


def _with_steps(span: UndoneSpan, run: Run, session: Path, first_step: int) -> UndoneSpan:
    """Add the log's steps to a span whose event has none, if the session's library tells how it counts them."""
    adapters = mailbox.read(session / mailbox.SESSION).get("adapters", ())
    params = (run.log_dir or session.parent) / "params"
    for library in LIBRARIES:
        if library.name in adapters and (scale := library.logged_scale(params, first_step)):
            after, until = span.iterations
            return replace(span, steps=(scale.step_at(after), scale.step_at(until)))
    return span
