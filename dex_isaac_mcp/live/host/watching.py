"""live_look and live_diagnose. The run records; a worker here draws and diagnoses."""

import base64
import hashlib
import json
import re
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dex_isaac_mcp.core.files import is_locked
from dex_isaac_mcp.errors import BadArgumentError, DependencyMissingError, StartError
from dex_isaac_mcp.live.host.client import send
from dex_isaac_mcp.live.tools.watching import Diagnose, Look, Seen
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.settings import LAUNCH
from dex_isaac_mcp.train.host.runs import output, sessions
from dex_isaac_mcp.train.host.runs.sessions import Session

_CLIPS_LISTED = 5
_SECONDS_TO_SERVE = 60
_KNOBS_NAMED = 4
_BEARS_ON = {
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


def look(command: Look, call: Call) -> Seen:
    session, context = sessions.find(command.run_name, call.settings), Context(call, command.timeout)
    if command.browser is not None:
        return _view(session, command, context)
    taken, media = send(session, command, context.tick), session.folder / mailbox.MEDIA
    clips = sorted(map(str, (media / mailbox.PROGRESS).glob("iteration_*.gif")))[-_CLIPS_LISTED:]
    if command.every is not None:
        where = f"A clip every {command.every} iterations goes to {media / mailbox.PROGRESS}."
        return Seen(
            taken["iteration"], progress_clips=clips, notes=[where if command.every else "Progress clips are off."]
        )
    reel = media / taken.pop("file")
    path = (
        media
        / f"iteration_{taken['iteration']}-env_{taken['env']}-{reel.stem[-6:]}.{'gif' if command.seconds else 'png'}"
    )
    seconds = context.ask("live.film", {"reel": str(reel), "path": str(path)})
    png = base64.b64encode(path.with_suffix(".png").read_bytes()).decode()
    return Seen(**taken, path=str(path), seconds=seconds, progress_clips=clips, png_base64=png)


def diagnose(command: Diagnose, call: Call) -> dict[str, Any]:
    context = Context(call, command.timeout)
    if command.trace:
        if command.run_name:
            raise BadArgumentError("both a run and a trace file are given", "Give one of them.")
        return dict(context.ask("live.diagnosis.worker", {"path": str(Path(command.trace).expanduser().absolute())}))
    session = sessions.find(command.run_name, call.settings)
    taken = send(session, command, context.tick)
    report = context.ask("live.diagnosis.worker", {"path": str(session.folder / mailbox.MEDIA / taken["file"])})
    knobs = [row for row in session.read(mailbox.KNOBS).get("knobs", ()) if not row["takes_effect"].startswith("never")]
    for finding in report["findings"]:
        if found := [row for row in knobs if re.search(_BEARS_ON.get(finding["code"], "$^"), row["name"])]:
            finding["knobs"] = {row["name"]: row["value"] for row in found[:_KNOBS_NAMED]}
    notes = [*filter(None, [taken["picked"]]), *report.get("notes", ())]
    return {**report, "env": taken["env"], "iteration": taken["iteration"], **({"notes": notes} if notes else {})}


def _view(session: Session, command: Look, context: Context) -> Seen:
    """The view is served from here, so it also works for a run in a container or on another node.

    Its process holds the lock of its file, and ends when that file is gone.
    """
    key = hashlib.sha256(bytes(session.folder.resolve())).hexdigest()[:12]
    file = context.settings.cache / "live-views" / f"{key}.json"
    if not command.browser:
        was_on = is_locked(file)
        file.unlink(missing_ok=True)
        iteration = session.pulse().status.get("iteration", 0)
        return Seen(iteration, notes=["The view is closed." if was_on else "No view was open."])
    if not find_spec("viser"):
        raise DependencyMissingError.of("the live view", "view")
    first = send(session, replace(command, browser=None, seconds=0), context.tick)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    request = {"folder": str(session.folder), "name": session.name, "env": command.env, "reel": first.pop("file")}
    with (log := file.with_suffix(".log")).open("w") as out:
        words = [sys.executable, str(LAUNCH), "live.browser_view", str(file), json.dumps(request)]
        server = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=out, stderr=out, start_new_session=True)
    waiting = Context(context.call, _SECONDS_TO_SERVE)
    while not (url := mailbox.read(file).get("url")):
        if server.poll() or not waiting.pause("starting the view", "local"):
            server.kill()
            raise StartError("the view did not start", "Its output is below.", output.tail(log, 15))
    note = (
        "It plays the latest seconds in real time, and ends with the run, or ten minutes after the last browser left."
    )
    return Seen(**first, view_url=url, notes=[note])
