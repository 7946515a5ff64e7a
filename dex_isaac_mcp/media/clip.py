"""Keeps the frames of a motion, so that they can be drawn later and in another process."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.media.camera import THREE_QUARTER, Camera, frame_points
from dex_isaac_mcp.media.drafts import coarsened
from dex_isaac_mcp.media.drawable import Part, RenderScene
from dex_isaac_mcp.media.raster import Rasteriser
from dex_isaac_mcp.media.recorder import Recorder
from dex_isaac_mcp.models.transforms import Array, apply, inverse, transform

Frame = tuple[RenderScene, Array] | Array
"""A scene with the poses of its bodies, or a finished picture. Parts that are fixed to the world have the body -1."""

FORMAT_VERSION = 1

_CLIP_SIZE = (480, 360)
_DRAFT_SIZE = (320, 240)
_DRAFT_CELLS = 50  # Along the diagonal of what moves.
_STILL_SIZE = (640, 480)
_SHEET_COLUMNS, _SHEET_ROWS = 3, 2
_MOST_FPS = 25
_MARGIN = 1.15
_FOLLOW_MARGIN = 1.7
_TERRAIN_MARGIN = 2.2  # A robot on terrain is shown with more of its surroundings.


@dataclass
class ClipBuffer:
    """The frames of a clip, or the one frame of a picture, before they are drawn.

    Attributes:
        every: A frame is kept once in this many steps.
        wanted: How many frames to keep.
        frames: The poses of the scene's bodies, or finished pictures if there is no scene.
        steps: How many steps it has been shown.
        follows: A robot's bodies, with which the camera travels. With None, one camera sees the whole motion.
        is_draft: Whether it is drawn small.
    """

    frame_seconds: float
    every: int = 1
    wanted: int = 1
    scene: RenderScene | None = None
    frames: list[Array] = field(default_factory=list)
    captions: list[str] = field(default_factory=list)
    steps: int = 0
    follows: range | None = None
    is_draft: bool = False

    @classmethod
    def lasting(cls, seconds: float, step_seconds: float) -> "ClipBuffer":
        """An empty buffer for a clip of this length. With 0 seconds it is for a single picture."""
        every = math.ceil(1 / (_MOST_FPS * step_seconds) - 1e-6)
        frame_seconds = every * step_seconds
        wanted = max(2, round(seconds / frame_seconds)) if seconds else 1
        return cls(frame_seconds, every, wanted)

    def show(self, get_frame: Callable[[], Frame], caption: str) -> bool:
        """Call this once per step. It takes a frame when one is due, and returns whether it wants more."""
        if self.steps % self.every == 0:
            frame = get_frame()
            if isinstance(frame, tuple):
                self.scene, poses = frame
                self.frames.append(poses)
            else:
                self.frames.append(_shrink_to_fit(frame, self._size()[0]))
            self.captions.append(caption)
        self.steps += 1
        return len(self.frames) < self.wanted

    def save(self, path: Path) -> None:
        """Write the buffer as an NPZ file, for `load`."""
        arrays: dict[str, Any] = {"version": FORMAT_VERSION, "seconds": self.frame_seconds, "frames": self.frames}
        if self.scene:
            arrays["ground"] = self.scene.ground
            if self.scene.follows:
                arrays["follows"] = self.scene.follows.start, self.scene.follows.stop
            arrays["looks"] = [(part.body, *part.color) for part in self.scene.parts]
            for index, part in enumerate(self.scene.parts):
                arrays[f"vertices{index}"] = part.vertices
                arrays[f"faces{index}"] = part.faces
        with atomic_write(path) as partial:
            np.savez(partial, captions=self.captions, **arrays)

    @classmethod
    def load(cls, path: Path) -> "ClipBuffer":
        """Read a buffer that `save` wrote."""
        with np.load(path) as saved:
            scene = None
            if "looks" in saved:
                parts = (
                    Part(int(body), saved[f"vertices{index}"], saved[f"faces{index}"], (red, green, blue))
                    for index, (body, red, green, blue) in enumerate(saved["looks"].tolist())
                )
                follows = range(*saved["follows"]) if "follows" in saved else None
                scene = RenderScene(tuple(parts), bool(saved["ground"]), follows)
            frames = list(saved["frames"])
            captions = saved["captions"].tolist()
            return cls(float(saved["seconds"]), wanted=len(frames), scene=scene, frames=frames, captions=captions)

    def as_draft(self) -> "ClipBuffer":
        """This clip with half the frames, smaller pictures and coarser shapes, which is many times as quick to draw."""
        scene = self.scene
        if scene:
            cell = np.linalg.norm(np.ptp(scene.points(self.frames[0], len(self.frames[0])), axis=0)) / _DRAFT_CELLS
            scene = coarsened(scene, float(cell))
        frames, captions, seconds = self.frames[::2], self.captions[::2], 2 * self.frame_seconds
        return replace(self, scene=scene, frames=frames, captions=captions, frame_seconds=seconds, is_draft=True)

    def picture(self) -> Array:
        """Draw the first frame."""
        return self._frame_renderer()(self.frames[0])

    def write_picture(self, path: Path) -> None:
        """Draw the first frame into an image file."""
        with atomic_write(path) as partial:
            Image.fromarray(self.picture()).save(partial)

    def write_clip(self, path: Path, sheet: bool = True) -> float:
        """Draw the frames into a GIF, and return its length in seconds.

        Args:
            sheet: Also write six of the frames side by side, as a PNG beside the GIF.
        """
        draw = self._frame_renderer()
        size = self._size() if self.scene else (self.frames[0].shape[1], self.frames[0].shape[0])
        with closing(Recorder(path.parent, size, every=1, caption="")) as recorder:
            for frame, caption in zip(self.frames, self.captions, strict=True):
                recorder.caption = caption
                recorder.stepped(1, lambda _: draw(frame))  # noqa: B023 (it is called at once)
            saved = recorder.save(path.name, 1 / self.frame_seconds, hold_last=0, compact=True, tick=lambda: None)
        if sheet:
            _write_contact_sheet(saved.path, saved.frames)
        return saved.seconds

    def _size(self) -> tuple[int, int]:
        if self.is_draft:
            return _DRAFT_SIZE
        return _CLIP_SIZE if self.wanted > 1 else _STILL_SIZE

    def _frame_renderer(self) -> Callable[[Array], Array]:
        """A function from a frame to its picture."""
        scene = self.scene
        if scene is None:
            return np.asarray
        has_terrain = not scene.ground and any(part.body < 0 for part in scene.parts)
        rasteriser = Rasteriser()
        followed = self.follows or scene.follows
        if followed is None:
            camera = camera_for_clip(scene, self.frames, _TERRAIN_MARGIN if has_terrain else _MARGIN)
            return lambda poses: rasteriser.render(scene, poses, camera, self._size(), None)

        def travel(poses: Array) -> Array:
            return transform(poses[followed[0], :3, 3] * (1, 1, 0))

        first = inverse(travel(self.frames[0])) @ self.frames[0]
        own_parts = tuple(part for part in scene.parts if part.body in followed)
        at_origin = camera_for_clip(RenderScene(own_parts, scene.ground), [first], _FOLLOW_MARGIN)

        def draw(poses: Array) -> Array:
            eye, target = apply(travel(poses), np.array([at_origin.eye, at_origin.target])).tolist()
            return rasteriser.render(scene, poses, Camera(tuple(eye), tuple(target)), self._size(), None)

        return draw


def camera_for_clip(scene: RenderScene, frames: list[Array], margin: float) -> Camera:
    """A camera that sees the moving bodies in all these frames. It ignores fixed parts, such as terrain."""
    moving = RenderScene(tuple(part for part in scene.parts if part.body >= 0), scene.ground)
    samples = []
    for poses in frames[:: len(frames) // 30 + 1]:
        points = moving.points(poses, len(poses))
        samples.append(points[:: len(points) // 5000 + 1])
    points = np.concatenate(samples)
    width, height = _CLIP_SIZE
    return frame_points(points[np.isfinite(points).all(axis=1)], THREE_QUARTER, width / height, margin)


def _write_contact_sheet(clip: Path, frame_count: int) -> None:
    with Image.open(clip) as gif:
        width, height = gif.size
        sheet = Image.new("RGB", (width * _SHEET_COLUMNS, height * _SHEET_ROWS))
        chosen = np.linspace(0, frame_count - 1, _SHEET_COLUMNS * _SHEET_ROWS).round().astype(int)
        for cell, frame_index in enumerate(chosen):
            row, column = divmod(cell, _SHEET_COLUMNS)
            gif.seek(frame_index)
            sheet.paste(gif.convert("RGB"), (column * width, row * height))
    sheet.thumbnail((1080, 1080))
    sheet.save(clip.with_suffix(".png"))


def _shrink_to_fit(picture: Array, longest_side: int) -> Array:
    image = Image.fromarray(np.asarray(picture, np.uint8)).convert("RGB")
    image.thumbnail((longest_side, longest_side))
    return np.asarray(image)
