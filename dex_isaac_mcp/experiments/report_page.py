"""The worker that writes a goal's report: one HTML page that needs no other file, no script and no network."""

import base64
import io
from collections import Counter
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageSequence, features

from dex_isaac_mcp.experiments.host.record import (
    caveats,
    differences,
    next_step,
    outcomes,
    run_settings,
    scores,
    seed_noise,
)
from dex_isaac_mcp.experiments.host.record.ancestry import ancestry, score_axis
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import CLIP, DIFF, Ledger
from dex_isaac_mcp.experiments.host.record.records import Experiment
from dex_isaac_mcp.experiments.host.report import WriteGoalPage
from dex_isaac_mcp.experiments.search_page import search_section
from dex_isaac_mcp.experiments.tools.results import ReportResult
from dex_isaac_mcp.media.pages import write_html

_CLIP_SIZE = (360, 270)
_CLIP_BUDGET_BYTES = 30 << 20
_MOST_PARAMETERS = 80
_DIFF_CHARACTERS = 40_000


def write_page(request: WriteGoalPage) -> ReportResult:
    """Write report.html in the goal's folder."""
    state = GoalState(Ledger.find(request.settings, request.goal_name))
    by_status = Counter(map(state.status_word, state.experiments.values()))
    counts = ", ".join(f"{count} {status}" for status, count in by_status.items()) or "none yet"
    standing = f"Met by {state.standing.winner.id}" if state.standing.winner else "Not met"
    headline = f"{standing}. Experiments: {counts}."
    limits = caveats.of_goal(state)
    tree = list(ancestry(state))
    path = state.ledger.folder / "report.html"
    write_html(
        Path(__file__).with_suffix(".html"),
        path,
        state=state,
        headline=headline,
        caveats=limits,
        noise=seed_noise.measure(state),
        searches=[search_section(state, search) for search in state.searches.values()],
        robots=request.robots,
        curves=request.curves,
        missing_curves=request.missing_curves,
        ancestry=tree,
        axis=score_axis(state, tree),
        parameters=_differing_parameters(state),
        clips=_clips(state),
        diff_of=lambda experiment: _code_diff(state, experiment),
        next_step=next_step,
        differences=differences,
        outcomes=outcomes,
        run_settings=run_settings,
        scores=scores,
    )
    return ReportResult(str(path), bool(state.standing.winner), " ".join([headline, *limits]))


def _differing_parameters(state: GoalState) -> dict[str, dict[int, str | None]]:
    """Each parameter that is not the same in all experiments, with its value by experiment number.

    None is a value that was not set. An experiment whose trainer saved nothing has no entry for a saved parameter.
    """
    given = {}
    saved = {}
    for number, experiment in state.experiments.items():
        if experiment.progress:
            given[number] = differences.settings_as_text(experiment.progress.settings)
            if experiment.parameters:
                saved[number] = experiment.parameters
    rows = {}
    for key in dict.fromkeys(key for values in (*given.values(), *saved.values()) for key in values):
        is_saved = any(key in values for values in saved.values())
        row = {number: values.get(key) for number, values in given.items() if key in values or not is_saved}
        if is_saved:
            row.update({number: values.get(key) for number, values in saved.items()})
        if len(set(row.values())) > 1:
            rows[key] = row
    return dict(list(rows.items())[:_MOST_PARAMETERS])


def _clips(state: GoalState) -> dict[int, str]:
    """The clips as data URLs: the best experiment's, and then the newest ones for as long as there is room."""
    clips: dict[int, str] = {}
    room = _CLIP_BUDGET_BYTES
    for experiment in (state.standing.best, *reversed(state.experiments.values())):
        if room > 0 and experiment and experiment.ending and experiment.number not in clips:
            with suppress(OSError):
                clips[experiment.number] = _clip_data_url(state.ledger.folder_of(experiment.number) / CLIP)
                room -= len(clips[experiment.number])
    return clips


def _clip_data_url(path: Path) -> str:
    """A GIF as a data URL, or a scaled-down WebP of it where that is smaller."""
    kind, data = "gif", path.read_bytes()
    with Image.open(path) as gif:
        if features.check("webp"):
            webp = _as_small_webp(gif)
            if len(webp) < len(data):
                kind, data = "webp", webp
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _as_small_webp(gif: Image.Image) -> bytes:
    frames = []
    durations = []
    for frame in ImageSequence.Iterator(gif):
        durations.append(frame.info.get("duration", 40))
        frames.append(frame.convert("RGB"))
        frames[-1].thumbnail(_CLIP_SIZE)
    webp = io.BytesIO()
    frames[0].save(webp, "WEBP", save_all=True, append_images=frames[1:], duration=durations, quality=60, method=2)
    return webp.getvalue()


def _code_diff(state: GoalState, experiment: Experiment) -> str:
    try:
        text = (state.ledger.folder_of(experiment.number) / DIFF).read_text("utf-8", "replace")
    except FileNotFoundError:
        return ""
    return f"{text[:_DIFF_CHARACTERS]}\nThe rest is in {DIFF}." if len(text) > _DIFF_CHARACTERS else text
