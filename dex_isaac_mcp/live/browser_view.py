"""Serves the browser view of a training run. Usage: FILE REQUEST. It asks for reels only while it is watched."""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, Queue
from typing import Any

import numpy as np

from dex_isaac_mcp.core.files import try_lock
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.live.host.client import send
from dex_isaac_mcp.live.tools.watching import Look
from dex_isaac_mcp.media.clip import ClipBuffer
from dex_isaac_mcp.media.drawable import RenderScene
from dex_isaac_mcp.media.playback import BrowserPlayer
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.runs.sessions import Session

_REEL_SECONDS = 3
_LONELY_SECONDS = 600


def fetch(session: Session, env: int | str, browser: BrowserPlayer, reels: "Queue[ClipBuffer]") -> None:
    while True:
        time.sleep(0.2)
        if browser.is_watched and reels.empty():
            with suppress(WorkbenchError, OSError):
                seconds = 0 if session.pulse().state == "paused" else _REEL_SECONDS
                time.sleep(not seconds)
                taken = send(session, Look(env=env, seconds=seconds, browser=True), lambda _: None)
                reels.put(_claimed(session, taken["file"]))


def play(browser: BrowserPlayer, reels: "Queue[ClipBuffer]") -> None:
    """A scene that is as the last one is not sent to the browser again."""
    scene = None
    while True:
        with suppress(Empty):
            reel = reels.get(timeout=1)
            scene = scene if _is_same(scene, reel.scene) else reel.scene
            browser.step_seconds = reel.frame_seconds
            for frame, caption in zip(reel.frames, reel.captions, strict=True):
                browser.show(lambda: (scene, frame) if scene else frame, caption)  # noqa: B023 (it is called at once)


def _claimed(session: Session, name: str) -> ClipBuffer:
    reel = ClipBuffer.load(path := session.folder / mailbox.MEDIA / name)
    path.unlink()
    return reel


def _is_same(first: RenderScene | None, second: RenderScene | None) -> bool:
    if not (first and second and len(first.parts) == len(second.parts)):
        return False
    return all(np.array_equal(a.vertices, b.vertices) for a, b in zip(first.parts, second.parts, strict=True))


def main(file: Path, request: dict[str, Any]) -> None:
    session, reels = Session(request["name"], Path(request["folder"]), Settings.from_env()), Queue[ClipBuffer]()
    browser = BrowserPlayer(session.name, 0)
    reels.put(_claimed(session, request["reel"]))
    threading.Thread(target=play, args=(browser, reels), daemon=True).start()
    threading.Thread(target=fetch, args=(session, request["env"], browser, reels), daemon=True).start()
    mailbox.write(file, {"url": browser.url, "pid": os.getpid()})
    with file.open() as held, suppress(OSError, WorkbenchError):
        try_lock(held.fileno())
        seen = time.monotonic()
        while os.path.samestat(os.fstat(held.fileno()), file.stat()) and session.pulse().is_alive:
            seen = time.monotonic() if browser.is_watched else seen
            if time.monotonic() - seen > _LONELY_SECONDS:
                break
            time.sleep(0.3)


if __name__ == "__main__":
    if not os.fork():  # So that it is nobody's child.
        main(Path(sys.argv[1]), json.loads(sys.argv[2]))
    os._exit(0)
