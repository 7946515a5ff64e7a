"""Writes a goal's report: one HTML page that needs no other file, no script and no network."""

import base64
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, ImageSequence, features

from dex_isaac_mcp.experiments.host.record import changes, differences, next_step, outcomes, scores
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import CLIP, DIFF, Ledger
from dex_isaac_mcp.experiments.host.record.records import Experiment
from dex_isaac_mcp.experiments.tools.results import Score
from dex_isaac_mcp.media.pages import write_html
from dex_isaac_mcp.runners.worker_process import serve
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.overrides import override_text

_CLIP_SIZE, _CLIP_BYTES = (360, 270), 30 << 20
_MOST_PARAMETERS, _DIFF_CHARACTERS = 80, 40_000


class Node(NamedTuple):
    """A row of the ancestry tree. `above` is its parent's row, and `score` its standing on the first criterion."""

    experiment: Experiment
    depth: int
    above: int | None
    score: Score | None


def write_page(request: dict[str, Any]) -> dict[str, Any]:
    board = GoalState(Ledger.find(Settings.restored(request["settings"]), request["goal"]))
    tally = Counter(board.state(each).partition(":")[0] for each in board.experiments.values())
    counts = ", ".join(f"{count} {state}" for state, count in tally.items()) or "none yet"
    summary = f"{f'Met by {board.winner.id}' if board.winner else 'Not met'}. Experiments: {counts}."
    nodes = list(_tree(board))
    write_html(
        Path(__file__).with_suffix(".html"),
        Path(request["path"]),
        board=board,
        summary=summary,
        robots=request["robots"],
        curves=request["curves"],
        unread=request["unread"],
        nodes=nodes,
        axis=_axis(board, nodes),
        parameters=_parameters(board),
        clips=_clips(board),
        diff_of=lambda experiment: _diff(board, experiment),
        agenda=next_step,
        changes=changes,
        differences=differences,
        outcomes=outcomes,
        scores=scores,
    )
    return {"met": bool(board.winner), "summary": summary}


def _tree(board: GoalState) -> Iterator[Node]:
    """Depth first, so that each branch stays together."""
    children: dict[int, list[Experiment]] = {}
    for each in reversed(board.experiments.values()):
        children.setdefault(parent.number if (parent := board.parent_of(each)) else 0, []).append(each)
    waiting: list[tuple[Experiment, int, int | None]] = [(each, 0, None) for each in children.get(0, ())]
    for row in range(len(board.experiments)):
        experiment, depth, above = waiting.pop()
        yield Node(experiment, depth, above, next(iter(board.distance(experiment)), None))
        waiting += [(each, depth + 1, row) for each in children.get(experiment.number, ())]


def _axis(board: GoalState, nodes: list[Node]) -> tuple[float, float]:
    ends = [board.goal.criteria[0].target]
    for score in (node.score for node in nodes if node.score and node.score.value is not None):
        ends += score.interval or [score.value or 0]
    return (min(ends), max(ends)) if max(ends) > min(ends) else (ends[0] - 1, ends[0] + 1)


def _parameters(board: GoalState) -> dict[str, dict[int, str | None]]:
    """Those that differ, by experiment. None is a value that was not set; an experiment that saved none is absent."""
    begun = [each for each in board.experiments.values() if each.progress]
    given = {e.number: {k: override_text(v) for k, v in e.progress.settings.items()} for e in begun if e.progress}
    saved = {each.number: each.parameters for each in begun if each.parameters}
    rows = {}
    for key in dict.fromkeys(key for values in (*given.values(), *saved.values()) for key in values):
        is_saved = any(key in values for values in saved.values())
        row = {number: values.get(key) for number, values in given.items() if key in values or not is_saved}
        row |= {number: values.get(key) for number, values in saved.items() if is_saved}
        if len(set(row.values())) > 1:
            rows[key] = row
    return dict(list(rows.items())[:_MOST_PARAMETERS])


def _clips(board: GoalState) -> dict[int, str]:
    """As data URLs, the best and then the newest, for as long as there is room."""
    clips, room = dict[int, str](), _CLIP_BYTES
    for each in (*filter(None, [board.best]), *reversed(board.experiments.values())):
        if room > 0 and each.number not in clips and each.ending:
            with suppress(OSError):
                clips[each.number] = _shrunk(board.ledger.folder_of(each.number) / CLIP)
                room -= len(clips[each.number])
    return clips


def _shrunk(path: Path) -> str:
    kind, data = "gif", path.read_bytes()
    with Image.open(path) as gif:
        if features.check("webp"):
            frames, delays, small = [], [], io.BytesIO()
            for frame in ImageSequence.Iterator(gif):
                delays.append(frame.info.get("duration", 40))
                frames.append(frame.convert("RGB"))
                frames[-1].thumbnail(_CLIP_SIZE)
            frames[0].save(
                small, "WEBP", save_all=True, append_images=frames[1:], duration=delays, quality=60, method=2
            )
            kind, data = min((kind, data), ("webp", small.getvalue()), key=lambda each: len(each[1]))
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _diff(board: GoalState, experiment: Experiment) -> str:
    with suppress(FileNotFoundError):
        text = (board.ledger.folder_of(experiment.number) / DIFF).read_text("utf-8", "replace")
        return text[:_DIFF_CHARACTERS] + f"\nThe rest is in {DIFF}." * (len(text) > _DIFF_CHARACTERS)
    return ""


if __name__ == "__main__":
    serve(write_page)
