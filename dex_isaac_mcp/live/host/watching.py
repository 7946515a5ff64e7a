"""The handlers of live_look and live_diagnose. The run only records; a worker on this machine draws or diagnoses."""

import base64
import hashlib
import json
import re
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from dex_isaac_mcp.core.files import is_locked
from dex_isaac_mcp.errors import BadArgumentError, DependencyMissingError, StartError
from dex_isaac_mcp.live.host.client import send
from dex_isaac_mcp.live.host.record import is_changeable, read_knobs
from dex_isaac_mcp.live.host.worker_requests import DiagnoseTrace, DrawRecording
from dex_isaac_mcp.live.tools.record import KnobRow
from dex_isaac_mcp.live.tools.watching import Diagnose, Diagnosis, Look, LookResult, MotionFinding
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.settings import LAUNCH
from dex_isaac_mcp.train.host.runs import output, sessions
from dex_isaac_mcp.train.host.runs.sessions import Session

_CLIPS_LISTED = 5
_SECONDS_TO_START_VIEW = 60
_KNOBS_PER_FINDING = 4
# For each kind of fault, a pattern for the names of the knobs that may help.
_RELATED_KNOBS = {
    "chatter": r"action_(rate|acc)|smooth|ema_alpha",
    "jerk": r"action_(rate|acc)|(joint|dof)_acc",
    "oscillation": r"(joint|dof)_(vel|speed).*weight|action_rate",
    "saturated": r"^action\..*scale|action_scale|(torque|effort|ctrl|action_l2).*(weight|scale)",
    "tracking": r"track.*weight",
    "posture": r"(upright|orientation).*weight",
    "contact": r"air_time",
    "falls": r"(upright|orientation|alive|terminat).*(weight|scale)|healthy_reward",
    "idle": r"(alive|action_rate|joint_speed).*weight|healthy_reward|ctrl_cost|forward_reward",
}


def look(command: Look, call: Call) -> LookResult:
    """Take a picture or a clip, schedule progress clips, or open or close the browser view."""
    session = sessions.find(command.run_name, call.settings)
    context = Context(call, command.timeout)
    if command.browser is not None:
        return _open_view(session, command, context) if command.browser else _close_view(session, context)
    reply = send(session, command, context.tick)
    media = session.folder / mailbox.MEDIA
    clips = sorted(map(str, (media / mailbox.PROGRESS).glob("iteration_*.gif")))[-_CLIPS_LISTED:]
    if command.every is not None:
        note = f"A clip will be saved in {media / mailbox.PROGRESS} every {command.every} iterations."
        notes = [note if command.every else "Progress clips are off."]
        return LookResult(reply["iteration"], progress_clips=clips, notes=notes)

    recording = media / reply["file"]
    suffix = "gif" if command.seconds else "png"
    path = media / f"iteration_{reply['iteration']}-env_{reply['env']}-{recording.stem[-6:]}.{suffix}"
    seconds = context.run_worker(DrawRecording(recording, path))
    return LookResult(
        reply["iteration"],
        env=reply["env"],
        picked=reply["picked"],
        path=str(path),
        seconds=seconds,
        progress_clips=clips,
        png_base64=base64.b64encode(path.with_suffix(".png").read_bytes()).decode(),
    )


def diagnose(command: Diagnose, call: Call) -> Diagnosis:
    """Diagnose a saved trace, or one that the run records now."""
    context = Context(call, command.timeout)
    if command.trace:
        if command.run_name:
            hint = "Give `run_name` to record a run now, or `trace` to read a saved file."
            raise BadArgumentError("`run_name` and `trace` cannot be given together", hint)
        return context.run_worker(DiagnoseTrace(Path(command.trace).expanduser().absolute()))
    session = sessions.find(command.run_name, call.settings)
    reply = send(session, command, context.tick)
    diagnosis = context.run_worker(DiagnoseTrace(session.folder / mailbox.MEDIA / reply["file"]))
    knobs = list(filter(is_changeable, read_knobs(session)))
    notes = [reply["picked"]] if reply["picked"] else []
    return replace(
        diagnosis,
        findings=[_with_related_knobs(finding, knobs) for finding in diagnosis.findings],
        env=reply["env"],
        iteration=reply["iteration"],
        notes=notes + (diagnosis.notes or []),
    )


def _with_related_knobs(finding: MotionFinding, knobs: list[KnobRow]) -> MotionFinding:
    if finding.code not in _RELATED_KNOBS:
        return finding
    related = [knob for knob in knobs if re.search(_RELATED_KNOBS[finding.code], knob.name)]
    return replace(finding, knobs={knob.name: knob.value for knob in related[:_KNOBS_PER_FINDING]})


def _view_file(session: Session, context: Context) -> Path:
    """The file in which a view's server publishes its address. The server locks it, and ends once it is deleted."""
    key = hashlib.sha256(bytes(session.folder.resolve())).hexdigest()[:12]
    return context.settings.cache / "live-views" / f"{key}.json"


def _close_view(session: Session, context: Context) -> LookResult:
    file = _view_file(session, context)
    was_open = is_locked(file)
    file.unlink(missing_ok=True)
    iteration = session.read_status().status.get("iteration", 0)
    return LookResult(iteration, notes=["The view is closed." if was_open else "No view was open."])


def _open_view(session: Session, command: Look, context: Context) -> LookResult:
    """Start the view's server on this machine, so that it also works for a run in a container or on another node."""
    if not find_spec("viser"):
        raise DependencyMissingError.of("the live view", "view")
    reply = send(session, replace(command, browser=None, seconds=0), context.tick)
    file = _view_file(session, context)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    request = {"folder": str(session.folder), "name": session.name, "env": command.env, "reel": reply["file"]}
    argv = [sys.executable, str(LAUNCH), "live.browser_view", str(file), json.dumps(request)]
    log_path = file.with_suffix(".log")
    with log_path.open("w") as log:
        server = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    startup = Context(context.call, _SECONDS_TO_START_VIEW)
    while not (url := mailbox.read(file).get("url")):
        if server.poll() or not startup.pause("starting the view", "local"):
            server.kill()
            raise StartError("the browser view did not start", "Its output is below.", output.tail(log_path, 15))
    note = (
        "The view plays the run's latest few seconds in real time. It closes when the run ends, or after ten minutes "
        "with no browser connected."
    )
    return LookResult(reply["iteration"], env=reply["env"], picked=reply["picked"], view_url=url, notes=[note])
