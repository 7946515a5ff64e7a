"""Takes a run back to where it was healthy, after a NaN or a change that made its env raise."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.live.changes import Cause, ChangeLog, TrainingSnapshot
from dex_isaac_mcp.live.writer import say
from dex_isaac_mcp.tasks.added_rewards import described

_EVERY = 10
_PROVEN_AFTER = 5  # Weights can be doomed some iterations before they are NaN.
_MOST_STRIKES, _FORGIVEN_AFTER = 3, 20
_BY = "the watchdog"


class Watchdog:
    def __init__(self, course: ChangeLog, is_on: bool) -> None:
        self._course, self.is_on = course, is_on
        self.rescues = self._strikes = self._struck_at = 0

    def healthy(self) -> None:
        course = self._course
        if course.iteration - self._struck_at > _FORGIVEN_AFTER:
            self._strikes = 0
        if self.is_on and course.learner and not self._strikes and course.iteration % _EVERY == 0:
            course.keep_fallback()

    def rescue(self, problem: str, moment: TrainingSnapshot | None = None) -> bool:
        course = self._course
        if not (self.is_on and (moment := moment or self._refuge())):
            course.report_once(problem)
            return False
        if self._strikes == _MOST_STRIKES:
            self.is_on = False
            course.record("problem", f"{problem} After {_MOST_STRIKES} rollbacks in a row, it gives up.", Cause(_BY))
            return False
        earlier = _before(moment, course.fallbacks)
        course.go_back(moment, Cause(_BY, problem))
        course.fallbacks[:0] = earlier
        course.meter.discard()
        with course.env.editing():
            course.env.restart()
        self.rescues, self._strikes, self._struck_at = self.rescues + 1, self._strikes + 1, course.iteration
        say(f"{problem} The run was rolled back to iteration {moment.iteration}.")
        return True

    def retried(self, work: Callable[[], Any], error: Exception) -> Any:
        """The work again, without ever more of the recent changes. If it fails without them all, none was the cause."""
        course, now = self._course, dict(self._course.panel.changed)
        for moment in course.suspects() if self.is_on else ():
            if not course.panel.set(course.panel.way_back(moment.changed)):
                continue
            try:
                result = work()
            except Exception:
                continue
            undone = [name for name in now if now[name] != course.panel.changed.get(name)]
            course.kept, course.stage = list(moment.kept), moment.stage
            course.fallbacks = [*_before(moment, course.fallbacks), replace(moment, precedes_change=False)]
            course.record(
                "undo", f"the change of {join_names(undone)}", Cause(_BY, f"The env raised {described(error)}.")
            )
            course.note_change()
            return result
        course.panel.set(course.panel.way_back(now))
        raise error

    def _refuge(self) -> TrainingSnapshot | None:
        """Each further strike goes further back, and first to before a change. With no learner, only that helps."""
        course, suspects = self._course, self._course.suspects()
        if not course.learner or (self._strikes and suspects):
            return suspects[0] if suspects else None
        moments = course.fallbacks[: -1 if self._strikes else None] or course.fallbacks
        proven = [each for each in moments if each in suspects or course.iteration - each.iteration >= _PROVEN_AFTER]
        return (proven or moments[:1])[-1] if moments else None


def _before(moment: TrainingSnapshot, moments: list[TrainingSnapshot]) -> list[TrainingSnapshot]:
    return [each for each in moments if (each.iteration, len(each.kept)) < (moment.iteration, len(moment.kept))]
