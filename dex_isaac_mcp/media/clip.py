"""What was seen of a motion, kept so that it can be drawn later, and elsewhere."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.media.camera import THREE_QUARTER, Camera, frame_points
from dex_isaac_mcp.media.drawable import Array, Part, RenderScene
from dex_isaac_mcp.media.raster import Rasteriser
from dex_isaac_mcp.media.recorder import Recorder

Frame = tuple[RenderScene, Array] | Array
"""A scene with the poses of its bodies, or a finished picture. What is fixed to the world has the body -1."""

FORMAT_VERSION = 1

_CLIP, _STILL, _SHEET = (480, 360), (640, 480), (3, 2)
_MOST_FPS = 25
_MARGIN, _TERRAIN_MARGIN = 1.15, 2.2
_GEOMETRY = ("vertices", "faces")


@dataclass
class ClipBuffer:
    """`frames` are poses of the scene's bodies, or pictures where there is no scene."""

    frame_seconds: float
    every: int = 1
    wanted: int = 1
    scene: RenderScene | None = None
    frames: list[Array] = field(default_factory=list)
    captions: list[str] = field(default_factory=list)
    steps: int = 0

    @classmethod
    def lasting(cls, seconds: float, step_seconds: float) -> "ClipBuffer":
        """With no seconds it is one picture."""
        every = math.ceil(1 / (_MOST_FPS * step_seconds) - 1e-6)
        return cls(every * step_seconds, every, max(2, round(seconds / (every * step_seconds))) if seconds else 1)

    def show(self, look: Callable[[], Frame], caption: str) -> bool:
        """Once per step. Returns whether more is wanted."""
        if self.steps % self.every == 0:
            if isinstance(sight := look(), tuple):
                self.scene = sight[0]
            self.frames.append(sight[1] if isinstance(sight, tuple) else _shrunk(sight, self._size()[0]))
            self.captions.append(caption)
        self.steps += 1
        return len(self.frames) < self.wanted

    def save(self, path: Path) -> None:
        arrays = {"version": FORMAT_VERSION, "seconds": self.frame_seconds, "frames": self.frames}
        if self.scene:
            parts = self.scene.parts
            arrays |= {"ground": self.scene.ground, "looks": [(part.body, *part.color) for part in parts]}
            arrays |= {f"{name}{i}": getattr(part, name) for i, part in enumerate(parts) for name in _GEOMETRY}
        with atomic_write(path) as partial:
            np.savez(partial, captions=self.captions, **arrays)  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Path) -> "ClipBuffer":
        with np.load(path) as saved:
            frames, scene = list(saved["frames"]), None
            if "looks" in saved:
                parts = (
                    Part(int(body), saved[f"vertices{i}"], saved[f"faces{i}"], (red, green, blue))
                    for i, (body, red, green, blue) in enumerate(saved["looks"].tolist())
                )
                scene = RenderScene(tuple(parts), bool(saved["ground"]))
            return cls(float(saved["seconds"]), 1, len(frames), scene, frames, saved["captions"].tolist())

    def write_picture(self, path: Path) -> None:
        with atomic_write(path) as partial:
            Image.fromarray(self._painter()(self.frames[0])).save(partial)

    def write_clip(self, path: Path, sheet: bool = True) -> float:
        """A GIF, and six of its frames as a PNG beside it. Returns its seconds."""
        paint = self._painter()
        size = self._size() if self.scene else (self.frames[0].shape[1], self.frames[0].shape[0])
        recorder = Recorder(path.parent, size, 1, "")
        for each, recorder.caption in zip(self.frames, self.captions, strict=True):
            recorder.stepped(1, lambda _: paint(each))  # noqa: B023 (it is called at once)
        saved = recorder.save(path.name, 1 / self.frame_seconds, 0, True, lambda: None)
        recorder.close()
        if sheet:
            _write_sheet(saved.path, saved.frames)
        return saved.seconds

    def _size(self) -> tuple[int, int]:
        return _CLIP if self.wanted > 1 else _STILL

    def _painter(self) -> Callable[[Array], Array]:
        """One camera frames all the motion."""
        if not (scene := self.scene):
            return np.asarray
        margin = _MARGIN if scene.ground or all(part.body >= 0 for part in scene.parts) else _TERRAIN_MARGIN
        camera, rasteriser = camera_for_clip(scene, self.frames, margin), Rasteriser()
        return lambda poses: rasteriser.render(scene, poses, camera, self._size(), None)


def camera_for_clip(scene: RenderScene, frames: list[Array], margin: float) -> Camera:
    """What is fixed to the world, such as terrain, is not framed."""
    moving, clouds = RenderScene(tuple(part for part in scene.parts if part.body >= 0), scene.ground), []
    for poses in frames[:: len(frames) // 30 + 1]:
        points = moving.points(poses, len(poses))
        clouds.append(points[:: len(points) // 5000 + 1])
    points = np.concatenate(clouds)
    return frame_points(points[np.isfinite(points).all(axis=1)], THREE_QUARTER, _CLIP[0] / _CLIP[1], margin)


def _write_sheet(clip: Path, frames: int) -> None:
    with Image.open(clip) as gif:
        (width, height), (columns, rows) = gif.size, _SHEET
        sheet = Image.new("RGB", (width * columns, height * rows))
        for place, number in enumerate(np.linspace(0, frames - 1, columns * rows).round().astype(int)):
            gif.seek(number)
            sheet.paste(gif.convert("RGB"), (place % columns * width, place // columns * height))
    sheet.thumbnail((1080, 1080))
    sheet.save(clip.with_suffix(".png"))


def _shrunk(picture: Array, side: int) -> Array:
    image = Image.fromarray(np.asarray(picture, np.uint8)).convert("RGB")
    image.thumbnail((side, side))
    return np.asarray(image)
