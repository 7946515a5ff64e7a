"""Selects joints by pattern.

An exact name selects that joint alone. Anything else is a regular expression that must match a whole name.
"""

import re
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadArgumentError, LimitError, NotFoundError, did_you_mean, join_names, short_repr

T = TypeVar("T")


class Selector:
    """Matches patterns against the joints that one key or argument accepts.

    Args:
        eligible: The joints that may be selected.
        excluded: For each other joint of the robot, the reason why it may not be.
        noun: What messages call them, if they are not joints.
    """

    def __init__(self, eligible: Sequence[str], excluded: Mapping[str, str] | None = None, noun: str = "joint") -> None:
        self._noun = noun
        self.eligible = dict.fromkeys(eligible)
        self.excluded = excluded or {}

    def select(self, pattern: str, where: str) -> list[str]:
        """Return the joints that a pattern selects, or raise if there are none.

        Args:
            where: The key or argument that holds the pattern, for error messages.
        """
        if pattern in self.eligible:
            return [pattern]
        if pattern in self.excluded:
            raise self._refusal(pattern, where)
        try:
            matches = re.compile(pattern).fullmatch
        except (re.error, RecursionError, OverflowError) as error:
            message = (
                f"{short_repr(pattern)} in {where} is not a {self._noun}'s name, and no regular expression can be "
                f"compiled from it ({error})"
            )
            raise BadArgumentError(
                message, "Patterns are regular expressions, so write '.*' for any text, as in 'finger_.*'."
            ) from None
        with _time_limit(pattern, where):
            found = [name for name in self.eligible if matches(name)]
            excluded = None if found else next(filter(matches, self.excluded), None)
        if found:
            return found
        if excluded:
            raise self._refusal(excluded, where)
        hint = did_you_mean(pattern, [*self.eligible, *self.excluded])
        hint += "A pattern must match a whole name. "
        hint += f"The {self._noun}s to choose from are: {join_names(self.eligible, 24)}."
        raise NotFoundError(f"unknown {self._noun} {short_repr(pattern)} in {where}", hint)

    def assign(self, values: Mapping[str, T], where: str, first_wins: bool = False) -> dict[str, T]:
        """Turn {pattern: value} into {joint: value}.

        An exact name wins over any pattern. Otherwise the last matching pattern wins, or the first with `first_wins`.
        """
        assigned: dict[str, T] = {}
        patterns = list(values)
        if first_wins:
            patterns.reverse()
        for pattern in patterns:
            assigned.update(dict.fromkeys(self.select(pattern, where), values[pattern]))
        assigned.update({name: value for name, value in values.items() if name in self.eligible})
        return assigned

    def _refusal(self, name: str, where: str) -> BadArgumentError:
        hint = f"The joints to choose from are: {join_names(self.eligible, 24)}."
        return BadArgumentError(f"{where} cannot take the joint {name!r}: {self.excluded[name]}", hint)


@contextmanager
def _time_limit(pattern: str, where: str) -> Iterator[None]:
    """Stop a match that takes exponential time, which would hold up every other thread too.

    Only a signal interrupts `re`, and only on the main thread. The daemon, workers and jobs all match there.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    began = time.thread_time()

    def check(*_: object) -> None:
        if time.thread_time() - began > limits.PATTERN_SECONDS:
            raise LimitError(
                f"the pattern {short_repr(pattern)} in {where} takes longer to match than the limit of "
                f"{limits.PATTERN_SECONDS} s",
                "A repeat inside a repeat, as in '(a+)+', can take years. Write one repeat, as in '.*_tip'.",
            )

    handler = signal.signal(signal.SIGVTALRM, check)
    timer = signal.setitimer(signal.ITIMER_VIRTUAL, limits.PATTERN_SECONDS, limits.PATTERN_SECONDS / 10)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
        signal.signal(signal.SIGVTALRM, handler)
