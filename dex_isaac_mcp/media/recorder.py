"""Records frames for a GIF. They wait in a file with no name, so memory use stays flat and nothing is left behind."""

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
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.media import gif
from dex_isaac_mcp.media.captions import caption_layer
from dex_isaac_mcp.models.transforms import Array

_PALETTE_SAMPLES = 16
_BUDGET_BYTES = 1.2e6  # For up to 9 s at 640x480, and in proportion above that.
_LOWEST_FPS = 10


class SavedGif(NamedTuple):
    """A GIF that was written. One in `stride` of the recorded frames is in the file."""

    path: Path
    frames: int
    seconds: float
    stride: int


class _StoredFrame(NamedTuple):
    offset: int
    length: int
    caption: str


class Recorder:
    """An open recording, which takes a frame after every `every` steps. Its length is its number of frames.

    Attributes:
        caption: The text on the frames that are taken from now on.
        steps_to_next: The steps until the next frame is due.
        cut_short: Why it stopped taking frames, as a clause, or an empty string if it has not.
    """

    def __init__(self, folder: Path, size: tuple[int, int], every: int, caption: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.size = size
        self.every = every
        self.caption = caption
        self.steps_to_next = every
        self.cut_short = ""
        self._frames: list[_StoredFrame] = []
        self._spool = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115 (open until `close`)

    def __len__(self) -> int:
        return len(self._frames)

    def steps_left(self) -> int:
        """How many more steps can be recorded within the limit on frames."""
        return self.steps_to_next - 1 + (limits.RECORDING_FRAMES - len(self)) * self.every

    def stepped(self, steps: int, take_picture: Callable[[tuple[int, int]], Array]) -> None:
        """Count steps that have passed, and take a frame if one is due.

        A recording that can take no more frames sets `cut_short` and does not raise, so that the simulation goes on.
        """
        self.steps_to_next -= steps
        if self.steps_to_next > 0:
            return
        self.steps_to_next = self.every
        if len(self) >= limits.RECORDING_FRAMES:
            self.cut_short = f"it reached the limit of {limits.RECORDING_FRAMES:,} frames"
        if not self.cut_short:
            self._store(zlib.compress(take_picture(self.size).tobytes(), 1))

    def save(self, name: str, fps: float, hold_last: float, compact: bool, tick: Callable[[], None]) -> SavedGif:
        """Write the GIF, calling `tick` at each frame.

        With `compact`, a GIF that comes out too large is written again with fewer frames. That saves far more than
        fewer colours or lossy compression do, and harms the picture less.
        """
        samples = np.unique(np.linspace(0, len(self) - 1, _PALETTE_SAMPLES).astype(int))
        palette = gif.shared_palette(self._load(self._frames[index]) for index in samples)
        budget = _BUDGET_BYTES * max(1, (len(self) / fps + hold_last) / 9) * max(1, math.prod(self.size) / (640 * 480))
        path = self.folder / (name if name.lower().endswith(".gif") else f"{name}.gif")
        largest_stride = max(1, int(fps / _LOWEST_FPS)) if compact else 1
        with atomic_write(path) as partial:
            for stride in range(1, largest_stride + 1):
                delays = gif.delays(len(self), fps, hold_last, stride)
                with partial.open("wb") as file:
                    gif.write_gif(file, self._frames_with_delays(delays, tick), palette)
                if partial.stat().st_size < budget:
                    break
        return SavedGif(path, int(np.count_nonzero(delays)), sum(delays) / 100, stride)

    def close(self) -> None:
        """Discard the recorded frames."""
        self._spool.close()

    def _store(self, compressed: bytes) -> None:
        offset = self._spool.tell()
        try:
            if self._spool.write(compressed) < len(compressed):
                raise OSError("the disk is full")
        except OSError as error:
            self.cut_short = f"a frame could not be stored ({error})"
        else:
            self._frames.append(_StoredFrame(offset, len(compressed), self.caption))

    def _frames_with_delays(self, delays: list[int], tick: Callable[[], None]) -> Iterator[tuple[Array, int]]:
        for stored, delay in zip(self._frames, delays, strict=True):
            tick()
            if delay:
                yield self._load(stored), delay

    def _load(self, stored: _StoredFrame) -> Array:
        compressed = os.pread(self._spool.fileno(), stored.length, stored.offset)
        image = Image.frombytes("RGB", self.size, zlib.decompress(compressed))
        if stored.caption.strip():
            layer = caption_layer(stored.caption, self.size)
            image.paste(layer, mask=layer)
        return np.asarray(image)
