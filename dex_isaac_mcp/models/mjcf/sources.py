"""The XML files of an MJCF model, and how much they would make MuJoCo build."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadFileError, LimitError
from dex_isaac_mcp.models.xml_files import read_xml


class Sources:
    """`roots` has the top element of the file, and of each that it includes or attaches."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self.roots: dict[Path, Element] = {}
        self._sizes: dict[Path, int] = {}
        self._read(top, ())
        written = sum(1 for root in self.roots.values() for _ in root.iter())
        if (copies := self._size(self.roots[top], top) - written) > limits.MJCF_COPIES:
            message = f"{top} would generate {copies:,} elements, over the limit of {limits.MJCF_COPIES:,}"
            raise LimitError(message, "Lower the count of its <replicate>, <composite> or <flexcomp>, or attach less.")

    def _read(self, path: Path, above: tuple[Path, ...]) -> None:
        """MuJoCo itself crashes on an attached model that attaches itself."""
        if path in above:
            raise BadFileError(f"{self._top}: {path} is included in a circle", "Remove that include.")
        if path not in self.roots:
            root = self.roots[path] = read_xml(path)
            for element in (*root.iter("include"), *root.iterfind("asset/model")):
                if found := self._file_of(element, path):
                    self._read(found, (*above, path))

    def _file_of(self, element: Element, inside: Path) -> Path | None:
        name = element.get("file", "")
        found = next((file for file in (self._top.parent / name, inside.parent / name) if file.is_file()), None)
        return found and next((known for known in self.roots if known.samefile(found)), found)

    def _size(self, element: Element, inside: Path) -> int:
        """How many elements there are once this one is expanded. An attached model counts whole."""
        if element.tag == "include":
            return 1 + self._file_size(self._file_of(element, inside))
        if element.tag == "attach":
            models = [(each, path) for path, root in self.roots.items() for each in root.iterfind("asset/model")]
            named = [(each, path) for each, path in models if each.get("name") in (None, element.get("model"))]
            return 1 + max((self._file_size(self._file_of(*each)) for each in named), default=0)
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
    """1 for a count that is no number, which MuJoCo will refuse."""
    try:
        return math.prod(max(int(word), 1) for word in element.get("count", "").split())
    except ValueError:
        return 1
