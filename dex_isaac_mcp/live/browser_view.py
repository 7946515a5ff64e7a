"""The program that serves the browser view of a training run. It asks the run for frames only while someone watches.

Its arguments are the file in which to publish the view's address, and a JSON object with the session's `folder` and
`name`, the `env` to show, and as `reel` the name of the first recording.
"""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, Queue
from typing import Any

from dex_isaac_mcp.core.files import try_lock
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.live.view_frames import CLIP_SECONDS, fetch_clip, load_and_delete
from dex_isaac_mcp.media.clip import ClipBuffer
from dex_isaac_mcp.media.drawable import RenderScene
from dex_isaac_mcp.media.playback import BrowserPlayer
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.runs.sessions import Session

_MOST_UNWATCHED_SECONDS = 600


def main(file: Path, request: dict[str, Any]) -> None:
    """Serve the view until `file` is deleted, the run ends, or nobody has watched for ten minutes."""
    session = Session(request["name"], Path(request["folder"]), Settings.from_env())
    browser = BrowserPlayer(session.name, 0)
    clips = Queue[ClipBuffer]()
    clips.put(load_and_delete(session, request["reel"]))
    threading.Thread(target=_play_clips, args=(browser, clips), daemon=True).start()
    threading.Thread(target=_fetch_clips, args=(session, request["env"], browser, clips), daemon=True).start()
    mailbox.write(file, {"url": browser.url, "pid": os.getpid()})
    with file.open() as locked, suppress(OSError, WorkbenchError):
        try_lock(locked.fileno())
        last_watched = time.monotonic()
        while os.path.samestat(os.fstat(locked.fileno()), file.stat()) and session.read_status().is_alive:
            if browser.is_watched:
                last_watched = time.monotonic()
            if time.monotonic() - last_watched > _MOST_UNWATCHED_SECONDS:
                break
            time.sleep(0.3)
    browser.close()


def _fetch_clips(session: Session, env: int | str, browser: BrowserPlayer, clips: "Queue[ClipBuffer]") -> None:
    """Keep one clip ready to play. Of a paused run, fetch a still picture about once a second."""
    while True:
        time.sleep(0.2)
        if browser.is_watched and clips.empty():
            with suppress(WorkbenchError, OSError):
                is_paused = session.read_status().state == "paused"
                if is_paused:
                    time.sleep(1)
                clips.put(fetch_clip(session, env, 0 if is_paused else CLIP_SECONDS))


def _play_clips(browser: BrowserPlayer, clips: "Queue[ClipBuffer]") -> None:
    """Play each clip as it comes. A scene that is the same as the last is not sent to the browser again."""
    scene: RenderScene | None = None
    while True:
        with suppress(Empty):
            clip = clips.get(timeout=1)
            if not (scene and clip.scene and scene.has_same_meshes(clip.scene)):
                scene = clip.scene
            browser.step_seconds = clip.frame_seconds
            for frame, caption in zip(clip.frames, clip.captions, strict=True):
                browser.show(lambda: (scene, frame) if scene else frame, caption)  # noqa: B023 (it is called at once)


if __name__ == "__main__":
    if not os.fork():  # The parent exits at once, so that the host has no child process to wait for.
        main(Path(sys.argv[1]), json.loads(sys.argv[2]))
    os._exit(0)
