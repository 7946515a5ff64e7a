"""Reads the names, numbers and origins inside a URDF's links and joints."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from dex_isaac_mcp.errors import BadFileError, short_repr
from dex_isaac_mcp.models.transforms import Array, from_quaternion, from_roll_pitch_yaw, transform


class ElementReader:
    """Reads the values inside one <link> or <joint>. Its errors name the file and that element."""

    def __init__(self, path: Path, owner: Element) -> None:
        self.name = owner.get("name", "")
        self._subject = f"{path}: the {owner.tag} {self.name}" if self.name else f"{path}: a {owner.tag}"
        if not self.name:
            raise self.bad_file("has no name", "Give it a `name` attribute.")

    def bad_file(self, problem: str, hint: str) -> BadFileError:
        """Make an error about this element. `problem` continues the sentence, as in "has no name"."""
        return BadFileError(f"{self._subject} {problem}", hint)

    def numbers(self, element: Element | None, attribute: str, default: str | None, count: int) -> list[float]:
        """Return the `count` numbers in an attribute. They must be finite, except in a <limit>.

        Args:
            default: The text to use if the element or the attribute is missing. With None, that is an error.
        """
        text = default if element is None else element.get(attribute, default)
        try:
            values = [float(word) for word in (text or "").split()]
        except ValueError:
            values = []
        is_limit = element is not None and element.tag == "limit"
        if len(values) != count or any(math.isnan(value) or (math.isinf(value) and not is_limit) for value in values):
            found = f"no {attribute}" if text is None else f"{attribute}={short_repr(text)}"
            wanted = "one finite number" if count == 1 else f"{count} finite numbers, separated by spaces"
            raise self.bad_file(f"has {found}", f"Give {attribute} as {wanted}. Use a point for decimals, not a comma.")
        return values

    def number(self, element: Element | None, attribute: str, default: str | None = "0") -> float:
        """Return the one number in an attribute."""
        return self.numbers(element, attribute, default, 1)[0]

    def origin(self, owner: Element) -> Array:
        """Return the pose that the <origin> inside `owner` gives, or the identity if there is none."""
        origin = owner.find("origin")
        position = self.numbers(origin, "xyz", "0 0 0", 3)
        roll, pitch, yaw = self.numbers(origin, "rpy", "0 0 0", 3)
        if origin is None or "quat_xyzw" not in origin.attrib:
            return transform(position, from_roll_pitch_yaw(roll, pitch, yaw))
        x, y, z, w = self.numbers(origin, "quat_xyzw", None, 4)
        if roll or pitch or yaw:
            raise self.bad_file("has an origin with both rpy and quat_xyzw", "Keep one of them.")
        return transform(position, from_quaternion([w, x, y, z]) if x or y or z or w else None)
