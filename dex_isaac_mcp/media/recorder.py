"""A recording. Frames wait in a file with no name, so memory stays flat and nothing is left behind."""

import math
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from dex_isaac_mcp import limits
from dex_isaac_mcp.media import gif
from dex_isaac_mcp.media.captions import caption_layer
from dex_isaac_mcp.media.drawable import Array

_PALETTE_SAMPLES = 16
_BUDGET_BYTES = 1.2e6  # For up to 9 s at 640x480, and in proportion above that.
_LOWEST_FPS = 10


class Saved(NamedTuple):
    """One in `stride` of the frames taken is in the file."""

    path: Path
    frames: int
    seconds: float
    stride: int


class _Stored(NamedTuple):
    offset: int
    length: int
    caption: str


class Recorder:
    def __init__(self, folder: Path, size: tuple[int, int], every: int, caption: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.size, self.every, self.caption = folder, size, every, caption
        self.steps_to_next = every
        self.cut_short = ""
        self._frames: list[_Stored] = []
        self._spool = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115 (open until `close`)

    def __len__(self) -> int:
        return len(self._frames)

    def steps_left(self) -> int:
        """How many more steps fit in the limit."""
        return self.steps_to_next - 1 + (limits.RECORDING_FRAMES - len(self)) * self.every

    def stepped(self, steps: int, take_picture: Callable[[tuple[int, int]], Array]) -> None:
        """A recording that can take no more says so at its end, and does not stop the physics."""
        self.steps_to_next -= steps
        if self.steps_to_next > 0:
            return
        self.steps_to_next = self.every
        if len(self) >= limits.RECORDING_FRAMES:
            self.cut_short = f"it reached the limit of {limits.RECORDING_FRAMES:,} frames"
        if not self.cut_short:
            self._store(zlib.compress(take_picture(self.size).tobytes(), 1))

    def save(self, name: str, fps: float, hold_last: float, compact: bool, tick: Callable[[], None]) -> Saved:
        """Write the GIF, calling `tick` at each frame.

        A compact one that comes out too large is written again with fewer frames. That saves far more than fewer
        colours or lossy compression do, and harms the picture less.
        """
        samples = np.unique(np.linspace(0, len(self) - 1, _PALETTE_SAMPLES).astype(int))
        palette = gif.shared_palette(self._load(self._frames[index]) for index in samples)
        budget = _BUDGET_BYTES * max(1, (len(self) / fps + hold_last) / 9) * max(1, math.prod(self.size) / (640 * 480))
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / (name if name.lower().endswith(".gif") else f"{name}.gif")
        partial = self.folder / f".partial-{os.getpid()}"
        try:
            for stride in range(1, max(1, int(fps / _LOWEST_FPS) * compact) + 1):
                delays = gif.delays(len(self), fps, hold_last, stride)
                with partial.open("wb") as file:
                    gif.write_gif(file, self._timed(delays, tick), palette)
                if partial.stat().st_size < budget:
                    break
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        return Saved(path, int(np.count_nonzero(delays)), sum(delays) / 100, stride)

    def close(self) -> None:
        self._spool.close()

    def _store(self, packed: bytes) -> None:
        offset = self._spool.tell()
        try:
            if self._spool.write(packed) < len(packed):
                raise OSError("the disk is full")
        except OSError as error:
            self.cut_short = f"a frame could not be stored ({error})"
        else:
            self._frames.append(_Stored(offset, len(packed), self.caption))

    def _timed(self, delays: list[int], tick: Callable[[], None]) -> Iterator[tuple[Array, int]]:
        for stored, delay in zip(self._frames, delays, strict=True):
            tick()
            if delay:
                yield self._load(stored), delay

    def _load(self, stored: _Stored) -> Array:
        packed = os.pread(self._spool.fileno(), stored.length, stored.offset)
        image = Image.frombytes("RGB", self.size, zlib.decompress(packed))
        if stored.caption.strip():
            layer = caption_layer(stored.caption, self.size)
            image.paste(layer, mask=layer)
        return np.asarray(image)
