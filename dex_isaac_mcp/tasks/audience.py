"""Who watches a policy: a clip, or a browser. Each is shown either a scene or a finished picture."""

import json
import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from dex_isaac_mcp.media.camera import THREE_QUARTER, Camera, frame
from dex_isaac_mcp.media.raster import Rasteriser
from dex_isaac_mcp.media.recorder import Recorder
from dex_isaac_mcp.media.scene import Array, Scene
from dex_isaac_mcp.media.viewer import Viewer
from dex_isaac_mcp.models.transforms import to_quaternion

Sight = tuple[Scene, Array] | Array

_SIZE = (480, 360)
_MOST_FPS = 25
_SHEET = (3, 2)


class Clip:
    """Writes FILE.gif, six of its frames as FILE.png, and FILE.json. Scenes are drawn last, to frame all the motion."""

    def __init__(self, path: Path, seconds: float, step_seconds: float) -> None:
        self._path, self._every = path, math.ceil(1 / (_MOST_FPS * step_seconds) - 1e-6)
        self._frame_seconds = self._every * step_seconds
        self._wanted, self._steps = max(2, round(seconds / self._frame_seconds)), 0
        self._sights: list[tuple[Sight, str]] = []

    def show(self, look: Callable[[], Sight], caption: str) -> bool:
        """Once per step. Returns whether more is wanted."""
        if self._steps % self._every == 0:
            sight = look()
            self._sights.append((sight if isinstance(sight, tuple) else _shrunk(sight), caption))
        self._steps += 1
        if len(self._sights) == self._wanted:
            self._save()
        return len(self._sights) < self._wanted

    def _save(self) -> None:
        scenes = [sight for sight, _ in self._sights if isinstance(sight, tuple)]
        camera, rasteriser = _framing(scenes) if scenes else None, Rasteriser()
        first = self._sights[0][0]
        size = _SIZE if isinstance(first, tuple) else (first.shape[1], first.shape[0])
        recorder = Recorder(self._path.parent, size, 1, "")
        for sight, recorder.caption in self._sights:
            picture = rasteriser.render(*sight, camera, size, None) if isinstance(sight, tuple) and camera else sight
            recorder.stepped(1, lambda _: np.asarray(picture))  # noqa: B023 (it is called at once)
        saved = recorder.save(self._path.name, 1 / self._frame_seconds, 0, True, lambda: None)
        recorder.close()
        sheet = Image.new("RGB", (size[0] * _SHEET[0], size[1] * _SHEET[1]))
        with Image.open(saved.path) as gif:
            for place, number in enumerate(np.linspace(0, saved.frames - 1, math.prod(_SHEET)).round().astype(int)):
                gif.seek(number)
                sheet.paste(gif.convert("RGB"), (place % _SHEET[0] * size[0], place // _SHEET[0] * size[1]))
        sheet.thumbnail((1080, 1080))
        sheet.save(self._path.with_suffix(".png"))
        self._path.with_suffix(".json").write_text(json.dumps({"version": 1, "seconds": saved.seconds}))


class Browser:
    """Plays in real time on loopback, without end."""

    def __init__(self, title: str, step_seconds: float) -> None:
        self._playing, self._step_seconds, self._due = True, step_seconds, 0.0
        self._viewer = Viewer(lambda *_: None, lambda playing: setattr(self, "_playing", playing))
        self._viewer.set_controls(title, [])
        print(f"The live view is at {self._viewer.url} until Ctrl-C.", flush=True)

    def show(self, look: Callable[[], Sight], caption: str) -> bool:
        if isinstance(sight := look(), tuple):
            if not self._due:
                self._viewer.aim(_framing([sight], margin=1.6))
            self._viewer.show(sight[0], sight[1][:, :3, 3], [to_quaternion(pose) for pose in sight[1]])
        else:
            self._viewer.show_picture(sight)
        self._viewer.show_controls([], self._playing, caption)
        while time.monotonic() < self._due or not self._playing:
            time.sleep(0.002)
        self._due = time.monotonic() + self._step_seconds
        return True


def _framing(sights: list[tuple[Scene, Array]], margin: float = 1.15) -> Camera:
    """What is fixed to the world, such as terrain, has the body -1 and is not framed."""
    clouds = []
    for scene, poses in sights[:: len(sights) // 30 + 1]:
        moving = Scene(tuple(part for part in scene.parts if part.body >= 0), scene.ground)
        points = moving.points(poses, len(poses))
        clouds.append(points[:: len(points) // 5000 + 1])
    points = np.concatenate(clouds)
    return frame(points[np.isfinite(points).all(axis=1)], THREE_QUARTER, _SIZE[0] / _SIZE[1], margin)


def _shrunk(picture: Array) -> Array:
    image = Image.fromarray(np.asarray(picture, np.uint8)).convert("RGB")
    image.thumbnail((_SIZE[0], _SIZE[0]))
    return np.asarray(image)
