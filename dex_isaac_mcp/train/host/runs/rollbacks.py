"""The stretches of a run that a rollback threw away, from its session's events.

A trainer goes on counting after a rollback, so its log and its checkpoints do not show that the stretch was undone.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.runners.base import read_record
from dex_isaac_mcp.train.host.runs import output
from dex_isaac_mcp.train.host.runs.store import Run

_TARGET = re.compile(r"to (?:(?P<checkpoint>\S+), of )?iteration (?P<iteration>\d+)")


@dataclass(frozen=True)
class Stretch:
    """What lies after the first number of a pair, up to and with the second.

    Attributes:
        steps: As the trainer's log counts them. None where that is not known.
        mixed_until: The last step at which the trainer's means over episodes still had some from the stretch.
            Infinite while they still have, and None where the run did not record it.
        time: Of the rollback.
    """

    iterations: tuple[int, int]
    steps: tuple[int, int] | None
    mixed_until: float | None
    time: float


def events_of(session: Path) -> list[Record]:
    """Those that the run itself wrote, in the order in which they happened."""
    rows = [row for row in mailbox.rows_backwards(session / mailbox.EVENTS) if {"iteration", "kind"} <= set(row)]
    return rows[::-1]


def undone(events: Sequence[Record]) -> list[Stretch]:
    """The stretches that did not lead to the run as it is. Going back to a checkpoint in one makes it count again."""
    stretches: list[Stretch] = []
    behind: dict[str, list[Stretch]] = {}
    recoveries = [event for event in events if event["kind"] == "recovered"]
    for event in events:
        if event["kind"] == "checkpoint":
            behind[event["what"]] = stretches
        elif event["kind"] == "rollback" and (target := _TARGET.match(event["what"])):
            iterations = int(target["iteration"]), event["iteration"]
            earlier = [each for each in stretches if each.iterations[1] <= iterations[0]]
            stretches = behind.get(target["checkpoint"], earlier)
            if iterations[0] < iterations[1]:
                stretches = [*stretches, _stretch(iterations, event, recoveries)]
    return stretches


def _stretch(iterations: tuple[int, int], rollback: Record, recoveries: list[Record]) -> Stretch:
    if rollback.get("to_step") is None:
        return Stretch(iterations, None, None, rollback["time"])
    recovered = next((each["step"] for each in recoveries if each["iteration"] > iterations[1]), math.inf)
    return Stretch(iterations, (rollback["to_step"], rollback["step"]), recovered, rollback["time"])


def session_of(run: Run) -> Path | None:
    """The folder of its latest live session."""
    return next(filter(mailbox.is_session, run.session_folders()), None)


def undone_in(run: Run, first_step: int) -> list[Stretch]:
    """Of all its sessions: a restart in the same folder sets the last one aside, and writes over its later steps.

    Args:
        first_step: The first that the latest session logged, for events that have no steps of their own.
    """
    if not (latest := session_of(run)):
        return []
    stretches: list[Stretch] = []
    set_aside = [each for each in latest.parent.glob(f"{mailbox.FOLDER}-*") if mailbox.is_session(each)]
    for session in [*sorted(set_aside, key=lambda each: (len(each.name), each.name)), latest]:
        events = events_of(session)
        start = events[0].get("step", -1) if events else -1
        stretches = [_cut_at(start, each) for each in stretches if each.steps and each.steps[0] < start]
        stretches += undone(events)
    return [each if each.steps else _with_steps(each, run, latest, first_step) for each in stretches]


def _cut_at(step: int, stretch: Stretch) -> Stretch:
    assert stretch.steps
    steps = stretch.steps[0], min(stretch.steps[1], step)
    return replace(stretch, steps=steps, mixed_until=min(stretch.mixed_until or step, step))


def _with_steps(stretch: Stretch, run: Run, session: Path, first_step: int) -> Stretch:
    """rsl_rl's log counts iterations. skrl's counts `rollouts` for each, from 0 but in the built-in trainer."""
    adapters = mailbox.read(session / mailbox.SESSION).get("adapters", ())
    params = (run.log_dir or session.parent) / "params"
    if "rsl_rl" in adapters:
        start, stride = first_step - 1, 1
    elif "skrl" in adapters and (stride := read_record(params, "config.json").get("agent.rollouts", 0)):
        start = first_step - stride
    elif "skrl" in adapters and (saved := re.search(r"(?m)^\s+rollouts: (\d+)", output.head(params / "agent.yaml"))):
        start, stride = 0, int(saved[1])
    else:
        return stretch
    after, until = stretch.iterations
    return replace(stretch, steps=(start + stride * after, start + stride * until))


def in_words(stretches: Sequence[Stretch]) -> list[str]:
    """What a reader of the run's log has to know of them."""
    told = []
    if placed := [each for each in stretches if each.steps]:
        told.append(f"A rollback undid {spans(placed)}, so what was logged in them is left out.")
        if placed[-1].mixed_until == math.inf:
            told.append("So are the means over episodes since then, which all have episodes from before the rollback.")
        elif any(each.mixed_until is None for each in placed):
            told.append("The means over episodes just after it may still have episodes from before the rollback.")
        else:
            told.append("So are the means over episodes just after it, which had episodes from before the rollback.")
    if unplaced := [each for each in stretches if not each.steps]:
        told.append(
            f"A rollback undid {spans(unplaced)}, but the log's steps for them are not known, so its figures include "
            "them. live_metrics leaves them out."
        )
    return [" ".join(told)] if told else []


def spans(stretches: Sequence[Stretch]) -> str:
    """As in `iterations 11 to 30`."""
    return "iterations " + join_names((f"{each.iterations[0] + 1} to {each.iterations[1]}" for each in stretches), 4)
