"""Takes a run back to where it was healthy, after a NaN or a change that made its env raise."""

from collections.abc import Callable
from typing import Any

from dex_isaac_mcp.live.course import Cause, Course, Moment, in_words
from dex_isaac_mcp.live.rewards import described
from dex_isaac_mcp.live.scribe import say

_EVERY = 10
_PROVEN_AFTER = 5  # Weights can be doomed some iterations before they are NaN.
_MOST_STRIKES, _FORGIVEN_AFTER = 3, 20
_SUSPECT_FOR = 100
_BY = "the watchdog"


class Watchdog:
    def __init__(self, course: Course, is_on: bool) -> None:
        self._course, self.is_on = course, is_on
        self.rescues = self._strikes = self._struck_at = 0

    def healthy(self) -> None:
        course = self._course
        if course.iteration - self._struck_at > _FORGIVEN_AFTER:
            self._strikes = 0
        if self.is_on and course.learner and not self._strikes and course.iteration % _EVERY == 0:
            course.keep_fallback()

    def rescue(self, problem: str, moment: Moment | None = None) -> bool:
        """Each further strike goes further back. With no learner there are only changes to undo."""
        course, earlier = self._course, list(self._course.fallbacks)
        if not (self.is_on and earlier and (course.learner or course.kept != earlier[-1].kept)):
            course.report_once(problem)
            return False
        if self._strikes == _MOST_STRIKES:
            self.is_on = False
            course.record("problem", f"{problem} After {_MOST_STRIKES} rollbacks in a row, it gives up.", Cause(_BY))
            return False
        if self._strikes and len(earlier) > 1 and not earlier[-1].precedes_change:
            earlier.pop()
        while len(earlier) > 1 and not self._is_proven(earlier[-1]):
            earlier.pop()
        moment = moment or earlier[-1]
        course.go_back(moment, Cause(_BY, problem))
        course.fallbacks[:0] = [each for each in earlier if each.iteration < moment.iteration]
        course.meter.discard()
        with course.env.editing():
            course.env.restart()
        self.rescues, self._strikes, self._struck_at = self.rescues + 1, self._strikes + 1, course.iteration
        say(f"{problem} The run was rolled back to iteration {moment.iteration}.")
        return True

    def retried(self, work: Callable[[], Any], error: Exception) -> Any:
        """The work again, without the latest change. If it fails again, that change was not the cause."""
        course = self._course
        moment = next((each for each in reversed(course.fallbacks) if each.kept != course.kept), None)
        if not (self.is_on and moment and course.iteration - course.changed_at < _SUSPECT_FOR):
            raise error
        now = dict(course.panel.changed)
        if not (changes := course.panel.set(course.panel.way_back(moment.changed))):
            raise error
        try:
            result = work()
        except Exception:
            course.panel.set(course.panel.way_back(now))
            raise error from None
        course.kept, course.stage = list(moment.kept), moment.stage
        course.record("undo", "; ".join(map(in_words, changes)), Cause(_BY, f"The env raised {described(error)}."))
        course.note_change()
        return result

    def _is_proven(self, moment: Moment) -> bool:
        return moment.precedes_change or self._course.iteration - moment.iteration >= _PROVEN_AFTER
