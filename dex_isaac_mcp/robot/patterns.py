"""Joint patterns: an exact name selects that joint alone; anything else is a regular expression, matched in full."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, listed, shown, suggestion

T = TypeVar("T")


class Selector:
    """Selects among `eligible` joints. `barred` gives, for each other joint of the robot, why it is not eligible."""

    def __init__(self, eligible: Sequence[str], barred: Mapping[str, str] | None = None) -> None:
        self.eligible, self.barred = dict.fromkeys(eligible), barred or {}

    def select(self, pattern: str, where: str) -> list[str]:
        if pattern in self.eligible:
            return [pattern]
        if pattern in self.barred:
            raise self._refusal(pattern, where)
        try:
            matches = re.compile(pattern).fullmatch
        except (re.error, RecursionError, OverflowError) as error:
            message = f"{shown(pattern)} in {where} is no joint name and no regular expression ({error})"
            raise BadArgumentError(message, "Write '.*' for any text, as in 'finger_.*'.") from None
        if found := [name for name in self.eligible if matches(name)]:
            return found
        if barred := next((name for name in self.barred if matches(name)), None):
            raise self._refusal(barred, where)
        hint = suggestion(pattern, [*self.eligible, *self.barred])
        hint += f"A pattern must match a whole name. The joints to choose from are: {listed(self.eligible, 24)}."
        raise NotFoundError(f"unknown joint {shown(pattern)} in {where}", hint)

    def assign(self, values: Mapping[str, T], where: str, first_wins: bool = False) -> dict[str, T]:
        """Each matched joint's value. An exact name wins; otherwise the last match does, or the first."""
        assigned: dict[str, T] = {}
        for pattern in reversed(list(values)) if first_wins else values:
            assigned.update(dict.fromkeys(self.select(pattern, where), values[pattern]))
        assigned.update({name: value for name, value in values.items() if name in self.eligible})
        return assigned

    def _refusal(self, name: str, where: str) -> BadArgumentError:
        hint = f"The joints to choose from are: {listed(self.eligible, 24)}."
        return BadArgumentError(f"{where} cannot take the joint {name!r}: {self.barred[name]}", hint)
