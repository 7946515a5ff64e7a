"""Reads the XML files of an MJCF model before MuJoCo does, to refuse a model that would crash it or grow too large."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadFileError, LimitError
from dex_isaac_mcp.models.xml_files import read_xml


class SourceFiles:
    """An MJCF file and those that it includes or attaches. `roots` has the top element of each."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self.roots: dict[Path, Element] = {}
        self._sizes: dict[Path, int] = {}
        self._read(top, ())
        written = sum(1 for root in self.roots.values() for _ in root.iter())
        generated = self._size(self.roots[top], top) - written
        if generated > limits.MJCF_COPIES:
            message = f"{top} would generate {generated:,} elements, over the limit of {limits.MJCF_COPIES:,}"
            hint = "Lower the `count` of its <replicate>, <composite> or <flexcomp>, or attach fewer models."
            raise LimitError(message, hint)

    def _read(self, path: Path, includers: tuple[Path, ...]) -> None:
        """Read a file and those that it names. MuJoCo itself crashes on an attached model that attaches itself."""
        if path in includers:
            message = f"{self._top}: the includes go in a circle, so that {path} includes itself"
            raise BadFileError(message, "Remove the include that leads back to that file.")
        if path not in self.roots:
            root = self.roots[path] = read_xml(path)
            for element in (*root.iter("include"), *root.iterfind("asset/model")):
                if found := self._file_of(element, path):
                    self._read(found, (*includers, path))

    def _file_of(self, element: Element, inside: Path) -> Path | None:
        name = element.get("file", "")
        found = next((file for file in (self._top.parent / name, inside.parent / name) if file.is_file()), None)
        return found and next((known for known in self.roots if known.samefile(found)), found)

    def _size(self, element: Element, inside: Path) -> int:
        """Return how many elements this one expands to. An attached model is counted whole."""
        if element.tag == "include":
            return 1 + self._file_size(self._file_of(element, inside))
        if element.tag == "attach":
            sizes = [
                self._file_size(self._file_of(model, path))
                for path, root in self.roots.items()
                for model in root.iterfind("asset/model")
                if model.get("name") in (None, element.get("model"))
            ]
            return 1 + max(sizes, default=0)
        inner = sum(self._size(child, inside) for child in element)
        if element.tag == "replicate":
            return 1 + _count(element) * max(inner, 1)
        return inner + (_count(element) if element.tag in ("composite", "flexcomp") else 1)

    def _file_size(self, path: Path | None) -> int:
        if path and path not in self._sizes:
            self._sizes[path] = 0  # A model with no name may seem to attach itself.
            self._sizes[path] = self._size(self.roots[path], path)
        return self._sizes[path] if path else 0


def _count(element: Element) -> int:
    """Return the number of copies that an element makes. It is 1 if `count` is not a number, which MuJoCo refuses."""
    try:
        return math.prod(max(int(word), 1) for word in element.get("count", "").split())
    except ValueError:
        return 1
