"""Captions, in a font that has their characters."""

import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_FONT_FOLDERS = (
    "~/.local/share/fonts",
    "~/.fonts",
    "/usr/local/share/fonts",
    "/usr/share/fonts",
    "~/Library/Fonts",
    "/Library/Fonts",
    "/System/Library/Fonts",
    "/mnt/c/Windows/Fonts",
)
_PREFERRED = ("dejavusans.", "notosans-regular", "notosanscjk-regular", "sans", "gothic", "hei")
_NO_SUCH_CHARACTER = "\U0010fffe"
_MOST_LINES = 3


def caption_warnings(text: str) -> list[str]:
    missing = _missing(_font(text, 24), text)
    if not missing:
        return []
    return [f"No installed font has {missing[:20]!r}, which will show as boxes. Install one, as fonts-noto-cjk."]


@lru_cache(maxsize=4)
def caption_layer(text: str, size: tuple[int, int]) -> Image.Image:
    """A clear RGBA picture with the text on a dark plate at the bottom."""
    width, height = size
    layer = Image.new("RGBA", size)
    for points in range(max(min(height // 20, width // 16), 8), 7, -1):
        font = _font(text, points)
        lines = _wrapped(text, font, width - 2 * points)
        if len(lines) <= _MOST_LINES:
            break
    draw, pitch = ImageDraw.Draw(layer), round(points * 1.3)
    half = max(font.getlength(line) for line in lines) / 2 + 0.6 * points
    bottom = height - 0.6 * points
    top = bottom - pitch * len(lines) - 0.4 * points
    draw.rounded_rectangle((width / 2 - half, top, width / 2 + half, bottom), points // 3, (24, 28, 36, 255))
    for row, line in enumerate(lines):
        draw.text((width / 2, top + 0.2 * points + (row + 0.5) * pitch), line, "white", font, anchor="mm")
    return layer


def _wrapped(text: str, font: Font, width: float) -> list[str]:
    """Break at a space where the line has one, else between characters, as Chinese and Japanese need."""
    lines = []
    for paragraph in text.splitlines() or [""]:
        line = ""
        for character in " ".join(paragraph.split()):
            if line and font.getlength(line + character) > width:
                head, space, tail = (line + character).rpartition(" ")
                lines.append(head if space else line)
                line = tail if space else character
            else:
                line += character
        lines.append(line)
    return lines


def _font(text: str, points: int) -> Font:
    face = _face(text)
    return ImageFont.truetype(face[0], points, index=face[1]) if face else ImageFont.load_default(points)


@lru_cache(maxsize=32)
def _face(text: str) -> tuple[Path, int] | None:
    """The installed face that lacks the fewest characters; None where Pillow's own does as well."""
    best, fewest = None, len(_missing(ImageFont.load_default(24), text))
    for path in _installed():
        if not fewest:
            break
        try:
            lacking = len(_missing(ImageFont.truetype(path, 24), text))
        except OSError:
            continue
        if lacking < fewest:
            best, fewest = path, lacking
    return (best, _regional_index(best, text)) if best else None


def _regional_index(path: Path, text: str) -> int:
    """Chinese and Japanese draw many characters differently, and one file may hold both. Kana mean Japanese."""
    region = " JP" if any("\u3040" <= character <= "\u30ff" for character in text) else " SC"
    for index in range(32):
        try:
            if (ImageFont.truetype(path, 24, index=index).getname()[0] or "").endswith(region):
                return index
        except OSError:
            break
    return 0


def _installed() -> Iterator[Path]:
    def rank(path: Path) -> tuple[int, str]:
        name = path.name.lower()
        return next((i for i, word in enumerate(_PREFERRED) if word in name), len(_PREFERRED)), name

    files = (
        Path(root, name)
        for top in _FONT_FOLDERS
        for root, _, names in os.walk(Path(top).expanduser())
        for name in names
    )
    yield from sorted((path for path in files if path.suffix.lower() in (".ttf", ".ttc", ".otf")), key=rank)


def _missing(font: Font, text: str) -> str:
    """Pillow cannot list a font's characters, but it draws the same box for each one that the font lacks."""

    def drawn(character: str) -> bytes:
        tile = Image.new("L", (48, 48))
        ImageDraw.Draw(tile).text((8, 4), character, 255, font)
        return tile.tobytes()

    box = drawn(_NO_SUCH_CHARACTER)
    return "".join(c for c in dict.fromkeys(text) if c.isprintable() and not c.isspace() and drawn(c) == box)
