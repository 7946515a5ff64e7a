"""Draws captions, in a font that has their characters."""

from functools import lru_cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_WSL_FONT_FOLDER = "/mnt/c/Windows/Fonts"  # matplotlib does not look here by itself.
_PREFERRED_FILE_NAMES = ("dejavusans.", "notosans-regular", "notosanscjk-regular", "sans", "gothic", "hei")
_CHARACTER_IN_NO_FONT = "\U0010fffe"
_PROBE_POINTS = 24  # The size at which fonts are tested for their characters.
_SMALLEST_POINTS = 8
_MOST_LINES = 3


def caption_warnings(text: str) -> list[str]:
    """A warning if no font can be found for some of the caption's characters."""
    missing = _missing_characters(_font_for(text, _PROBE_POINTS), text)
    if not missing:
        return []
    return [
        f"No font was found for the characters {missing[:20]!r}, so the caption will show boxes in their place. "
        "Install a font that has them, such as fonts-noto-cjk. Finding it also needs matplotlib."
    ]


@lru_cache(maxsize=4)
def caption_layer(text: str, size: tuple[int, int]) -> Image.Image:
    """A transparent RGBA picture with the text on a dark box at the bottom. A long text gets a smaller font."""
    width, height = size
    largest_points = max(min(height // 20, width // 16), _SMALLEST_POINTS)
    for points in range(largest_points, _SMALLEST_POINTS - 1, -1):
        font = _font_for(text, points)
        lines = _wrap(text, font, width - 2 * points)
        if len(lines) <= _MOST_LINES:
            break
    line_height = round(points * 1.3)
    half_width = max(font.getlength(line) for line in lines) / 2 + 0.6 * points
    bottom = height - 0.6 * points
    top = bottom - line_height * len(lines) - 0.4 * points
    layer = Image.new("RGBA", size)
    draw = ImageDraw.Draw(layer)
    box = (width / 2 - half_width, top, width / 2 + half_width, bottom)
    draw.rounded_rectangle(box, radius=points // 3, fill=(24, 28, 36, 255))
    for row, line in enumerate(lines):
        draw.text((width / 2, top + 0.2 * points + (row + 0.5) * line_height), line, "white", font, anchor="mm")
    return layer


def _wrap(text: str, font: Font, width: float) -> list[str]:
    """Break at a space where the line has one, and otherwise between characters, as Chinese and Japanese need."""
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


def _font_for(text: str, points: int) -> Font:
    face = _best_installed_face(text)
    if face is None:
        return ImageFont.load_default(points)
    path, index = face
    return ImageFont.truetype(path, points, index=index)


@lru_cache(maxsize=32)
def _best_installed_face(text: str) -> tuple[Path, int] | None:
    """The file and index of the face that lacks the fewest characters. None if Pillow's built-in font is as good."""
    fewest_missing = len(_missing_characters(ImageFont.load_default(_PROBE_POINTS), text))
    if not fewest_missing:
        return None
    best = None
    for path in _installed_fonts():
        try:
            missing = len(_missing_characters(ImageFont.truetype(path, _PROBE_POINTS), text))
        except OSError:
            continue
        if missing < fewest_missing:
            best, fewest_missing = path, missing
        if not fewest_missing:
            break
    return (best, _regional_face_index(best, text)) if best else None


def _regional_face_index(path: Path, text: str) -> int:
    """Chinese and Japanese draw many characters differently, and one file may hold both. Kana mean Japanese."""
    has_kana = any("\u3040" <= character <= "\u30ff" for character in text)
    suffix = " JP" if has_kana else " SC"
    for index in range(32):
        try:
            family, _ = ImageFont.truetype(path, _PROBE_POINTS, index=index).getname()
        except OSError:
            break
        if family and family.endswith(suffix):
            return index
    return 0


def _installed_fonts() -> list[Path]:
    """The system's font files, with the preferred ones first. Without matplotlib, none are found."""
    try:
        # It is slow to import, and Isaac's Python may lack it. Most captions never get here.
        from matplotlib.font_manager import findSystemFonts
    except ImportError:
        return []

    def preference(path: Path) -> tuple[int, str]:
        name = path.name.lower()
        matches = (rank for rank, part in enumerate(_PREFERRED_FILE_NAMES) if part in name)
        return next(matches, len(_PREFERRED_FILE_NAMES)), name

    return sorted(map(Path, [*findSystemFonts(), *findSystemFonts([_WSL_FONT_FOLDER])]), key=preference)


def _missing_characters(font: Font, text: str) -> str:
    """Pillow cannot list a font's characters, but it draws the same box for each one that the font lacks."""

    def pixels(character: str) -> bytes:
        tile = Image.new("L", (48, 48))
        ImageDraw.Draw(tile).text((8, 4), character, 255, font)
        return tile.tobytes()

    box = pixels(_CHARACTER_IN_NO_FONT)
    visible = [character for character in dict.fromkeys(text) if character.isprintable() and not character.isspace()]
    return "".join(character for character in visible if pixels(character) == box)
