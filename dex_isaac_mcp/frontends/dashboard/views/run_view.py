"""The 3D view of a run that is training: it plays a few seconds of one env in real time, and then the next few."""

import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, Queue
from typing import Any

import numpy as np

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.frontends.dashboard.pages.run import find_run
from dex_isaac_mcp.live.view_frames import CLIP_SECONDS, fetch_clip
from dex_isaac_mcp.media.clip import ClipBuffer, camera_for_clip
from dex_isaac_mcp.media.drawable import RenderScene
from dex_isaac_mcp.media.png import as_png
from dex_isaac_mcp.media.scene_drawing import SceneDrawing
from dex_isaac_mcp.models.transforms import Array, to_quaternion, transform
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.runs import sessions

_POLL_SECONDS = 0.2
_RETRY_SECONDS = 10
_CAMERA_MARGIN = 1.8

_turns: dict[Path, threading.Lock] = {}


def still_picture(name: str, settings: Settings) -> bytes:
    """A PNG of a run's first env, for a browser that has no GPU."""
    return as_png(_fetch_in_turn(sessions.of_run(find_run(name, settings), settings), 0).picture())


class RunView:
    """Shows the first env of the run with this name."""

    def __init__(self, name: str, settings: Settings) -> None:
        self._session = sessions.of_run(find_run(name, settings), settings)
        self._clips = Queue[ClipBuffer]()
        self._scene: RenderScene | None = None

    def draw(self, server: Any, closed: threading.Event) -> None:
        """Play each clip as it comes, until `closed` is set. An env that is no robot task gives finished pictures."""
        drawing = SceneDrawing(server)
        threading.Thread(target=self._fetch_clips, args=(closed,), daemon=True).start()
        while not closed.is_set():
            with suppress(Empty):
                clip = self._clips.get(timeout=_POLL_SECONDS)
                if clip.scene:
                    self._take_scene(drawing, clip.scene, clip.frames[0])
                began = time.monotonic()
                for index, frame in enumerate(clip.frames, 1):
                    if clip.scene and self._scene:
                        quaternions = [to_quaternion(pose) for pose in frame]
                        drawing.show(self._scene, frame[:, :3, 3], quaternions, _travel(self._scene, frame))
                    else:
                        server.scene.set_background_image(frame)
                    if closed.wait(began + index * clip.frame_seconds - time.monotonic()):
                        return

    def _take_scene(self, drawing: SceneDrawing, scene: RenderScene, poses: Array) -> None:
        """Meshes that the browser has already are not sent again, and only the first ones aim the camera."""
        if not self._scene:
            drawing.aim(camera_for_clip(scene, [transform(-_travel(scene, poses)) @ poses], _CAMERA_MARGIN))
        if not (self._scene and self._scene.has_same_meshes(scene)):
            self._scene = scene

    def _fetch_clips(self, closed: threading.Event) -> None:
        """Keep one clip ready. A paused run does not move, so it is asked for one frame at most."""
        has_frame = False
        while not closed.wait(_POLL_SECONDS):
            try:
                state = self._session.read_status().state if self._clips.empty() else None
                if state == "running" or (state == "paused" and not has_frame):
                    seconds = CLIP_SECONDS if has_frame else 0
                    self._clips.put(_fetch_in_turn(self._session, seconds))
                    has_frame = True
            except (WorkbenchError, OSError):
                closed.wait(_RETRY_SECONDS)


def _fetch_in_turn(session: sessions.Session, seconds: float) -> ClipBuffer:
    """A run has room for few recordings at once. All its views share one, so that the agent's tools get the rest."""
    with _turns.setdefault(session.folder, threading.Lock()):
        return fetch_clip(session, 0, seconds)


def _travel(scene: RenderScene, poses: Array) -> Array:
    """How far a robot that walks is from the origin, along the floor."""
    return poses[scene.follows[0], :3, 3] * (1, 1, 0) if scene.follows else np.zeros(3)
