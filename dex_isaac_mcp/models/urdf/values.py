"""The names, numbers and origins of a link or a joint."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from dex_isaac_mcp.errors import BadFileError, short_repr
from dex_isaac_mcp.models.transforms import Array, axis_angle_matrix, from_quaternion, transform


class Values:
    """Reads what is inside one <link> or <joint>, which each error names."""

    def __init__(self, path: Path, owner: Element) -> None:
        self.name = owner.get("name", "")
        self._subject = f"{path}: the {owner.tag} {self.name}" if self.name else f"{path}: a {owner.tag}"
        if not self.name:
            raise self.fault("has no name", "Give it one.")

    def fault(self, problem: str, fix: str) -> BadFileError:
        return BadFileError(f"{self._subject} {problem}", fix)

    def numbers(self, element: Element | None, attribute: str, default: str | None, count: int) -> list[float]:
        text = default if element is None else element.get(attribute, default)
        try:
            values = [float(word) for word in (text or "").split()]
        except ValueError:
            values = []
        is_limit = element is not None and element.tag == "limit"
        if len(values) != count or any(math.isnan(value) or (math.isinf(value) and not is_limit) for value in values):
            found = f"no {attribute}" if text is None else f"{attribute}={short_repr(text)}"
            raise self.fault(f"has {found}", f"Give {count} finite number(s), with decimal points, between spaces.")
        return values

    def number(self, element: Element | None, attribute: str, default: str | None = "0") -> float:
        return self.numbers(element, attribute, default, 1)[0]

    def origin(self, owner: Element) -> Array:
        origin = owner.find("origin")
        position = self.numbers(origin, "xyz", "0 0 0", 3)
        roll, pitch, yaw = self.numbers(origin, "rpy", "0 0 0", 3)
        if origin is None or "quat_xyzw" not in origin.attrib:
            return transform(
                position,
                axis_angle_matrix((0, 0, 1), yaw)
                @ axis_angle_matrix((0, 1, 0), pitch)
                @ axis_angle_matrix((1, 0, 0), roll),
            )
        x, y, z, w = self.numbers(origin, "quat_xyzw", None, 4)
        if roll or pitch or yaw:
            raise self.fault("has an origin with both rpy and quat_xyzw", "Keep one of them.")
        return transform(position, from_quaternion([w, x, y, z]) if x or y or z or w else None)
