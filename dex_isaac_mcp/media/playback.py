"""Who watches a policy: a clip, or a browser. Each is shown either a scene or a finished picture."""

import json
import time
from collections.abc import Callable
from pathlib import Path

from dex_isaac_mcp.media.clip import ClipBuffer, Frame, camera_for_clip
from dex_isaac_mcp.media.drawable import RenderScene
from dex_isaac_mcp.media.viewer import Viewer
from dex_isaac_mcp.models.transforms import to_quaternion


class ClipWriter:
    """Writes FILE.gif, six of its frames as FILE.png, and FILE.json."""

    def __init__(self, path: Path, seconds: float, step_seconds: float) -> None:
        self._path, self._reel = path, ClipBuffer.lasting(seconds, step_seconds)

    def show(self, look: Callable[[], Frame], caption: str) -> bool:
        """Once per step. Returns whether more is wanted."""
        if self._reel.show(look, caption):
            return True
        seconds = self._reel.write_clip(self._path)
        self._path.with_suffix(".json").write_text(json.dumps({"version": 1, "seconds": seconds}))
        return False


class BrowserPlayer:
    """Plays in real time on loopback, without end."""

    def __init__(self, title: str, step_seconds: float) -> None:
        self._playing, self.step_seconds, self._due = True, step_seconds, 0.0
        self._viewer = Viewer(lambda *_: None, lambda playing: setattr(self, "_playing", playing))
        self._viewer.set_controls(title, [])
        self.url = self._viewer.url
        self._scene: RenderScene | None = None
        print(f"The live view is at {self.url} until Ctrl-C.", flush=True)

    @property
    def is_watched(self) -> bool:
        return self._viewer.is_watched

    def show(self, look: Callable[[], Frame], caption: str) -> bool:
        if isinstance(sight := look(), tuple):
            if sight[0] is not self._scene:
                self._scene = sight[0]
                self._viewer.aim(camera_for_clip(sight[0], [sight[1]], margin=1.6))
            self._viewer.show(sight[0], sight[1][:, :3, 3], [to_quaternion(pose) for pose in sight[1]])
        else:
            self._viewer.show_picture(sight)
        self._viewer.show_controls([], self._playing, caption)
        while time.monotonic() < self._due or not self._playing:
            time.sleep(0.002)
        self._due = time.monotonic() + self.step_seconds
        return True
