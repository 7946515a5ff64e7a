"""The two ways to show a running policy: as a clip, or in a browser. Each takes scenes or finished pictures."""

import json
import time
from collections.abc import Callable
from pathlib import Path

from dex_isaac_mcp.media.clip import ClipBuffer, Frame, camera_for_clip
from dex_isaac_mcp.media.drawable import RenderScene
from dex_isaac_mcp.media.viewer import Viewer
from dex_isaac_mcp.models.transforms import to_quaternion


class ClipWriter:
    """Records a clip. It writes FILE.gif, six of its frames as FILE.png, and its length in FILE.json."""

    def __init__(self, path: Path, seconds: float, step_seconds: float) -> None:
        self._path = path
        self._buffer = ClipBuffer.lasting(seconds, step_seconds)

    def show(self, get_frame: Callable[[], Frame], caption: str) -> bool:
        """Call this once per step. When the clip is complete, it writes the files and returns False."""
        if self._buffer.show(get_frame, caption):
            return True
        seconds = self._buffer.write_clip(self._path)
        self._path.with_suffix(".json").write_text(json.dumps({"version": 1, "seconds": seconds}))
        return False


class BrowserPlayer:
    """Shows frames in a browser view on loopback, in real time, for as long as it is given them."""

    def __init__(self, title: str, step_seconds: float) -> None:
        self.step_seconds = step_seconds
        self._playing = True
        self._next_frame_time = 0.0
        self._viewer = Viewer(on_slide=lambda *_: None, on_play=self._set_playing)
        self._viewer.set_controls(title, [])
        self.url = self._viewer.url
        self._scene: RenderScene | None = None
        print(f"The live view is at {self.url} until Ctrl-C.", flush=True)

    @property
    def is_watched(self) -> bool:
        """Whether a browser is connected."""
        return self._viewer.is_watched

    def show(self, get_frame: Callable[[], Frame], caption: str) -> bool:
        """Call this once per step. It waits until the step is due, and while the user has paused. It returns True."""
        frame = get_frame()
        if isinstance(frame, tuple):
            scene, poses = frame
            if scene is not self._scene:
                self._scene = scene
                self._viewer.aim(camera_for_clip(scene, [poses], margin=1.6))
            self._viewer.show(scene, poses[:, :3, 3], [to_quaternion(pose) for pose in poses])
        else:
            self._viewer.show_picture(frame)
        self._viewer.show_controls([], self._playing, caption)
        while time.monotonic() < self._next_frame_time or not self._playing:
            time.sleep(0.002)
        self._next_frame_time = time.monotonic() + self.step_seconds
        return True

    def close(self) -> None:
        """Tell the browser that the view has ended, and stop serving it."""
        self._viewer.close()

    def _set_playing(self, playing: bool) -> None:
        self._playing = playing
