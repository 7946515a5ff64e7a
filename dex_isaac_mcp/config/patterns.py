"""Joint patterns: an exact name selects that joint alone; anything else is a regular expression, matched in full."""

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
            message = f"{short_repr(pattern)} in {where} is no joint name and no regular expression ({error})"
            raise BadArgumentError(message, "Write '.*' for any text, as in 'finger_.*'.") from None
        with _time_limit(pattern, where):
            found = [name for name in self.eligible if matches(name)]
            barred = None if found else next(filter(matches, self.barred), None)
        if found:
            return found
        if barred:
            raise self._refusal(barred, where)
        hint = did_you_mean(pattern, [*self.eligible, *self.barred])
        hint += f"A pattern must match a whole name. The joints to choose from are: {join_names(self.eligible, 24)}."
        raise NotFoundError(f"unknown joint {short_repr(pattern)} in {where}", hint)

    def assign(self, values: Mapping[str, T], where: str, first_wins: bool = False) -> dict[str, T]:
        """Each matched joint's value. An exact name wins; otherwise the last match does, or the first."""
        assigned: dict[str, T] = {}
        for pattern in reversed(list(values)) if first_wins else values:
            assigned.update(dict.fromkeys(self.select(pattern, where), values[pattern]))
        assigned.update({name: value for name, value in values.items() if name in self.eligible})
        return assigned

    def _refusal(self, name: str, where: str) -> BadArgumentError:
        hint = f"The joints to choose from are: {join_names(self.eligible, 24)}."
        return BadArgumentError(f"{where} cannot take the joint {name!r}: {self.barred[name]}", hint)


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
                f"the pattern {short_repr(pattern)} in {where} takes over the limit of {limits.PATTERN_SECONDS} s to match",
                "A repeat inside a repeat, as in '(a+)+', can take years. Write one repeat, as in '.*_tip'.",
            )

    handler = signal.signal(signal.SIGVTALRM, check)
    timer = signal.setitimer(signal.ITIMER_VIRTUAL, limits.PATTERN_SECONDS, limits.PATTERN_SECONDS / 10)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
        signal.signal(signal.SIGVTALRM, handler)
