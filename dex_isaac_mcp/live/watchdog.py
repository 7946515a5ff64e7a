"""Takes a run back to a healthy state, after a NaN or after a change that made its env raise an exception."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.live.steered_run import Cause, SteeredRun, TrainingSnapshot
from dex_isaac_mcp.live.writer import print_notice
from dex_isaac_mcp.tasks.added_rewards import describe_error

# All of these count iterations.
_SNAPSHOT_EVERY = 10
_TRUSTED_AFTER = 5  # Weights can be bound to diverge some iterations before they are NaN.
_STREAK_ENDS_AFTER = 20

_LONGEST_STREAK = 3  # Rollbacks in a row.
_BY = "the watchdog"


class Watchdog:
    """Keeps periodic snapshots of a run, and goes back to one when the run breaks. `rescues` counts how often."""

    def __init__(self, run: SteeredRun, is_on: bool) -> None:
        self.is_on = is_on
        self.rescues = 0
        self._run = run
        self._streak = 0
        self._last_rescue_at = 0

    def note_healthy_iteration(self) -> None:
        """Take a snapshot if one is due. None is taken while the run is still on trial after a rescue."""
        run = self._run
        if run.iteration - self._last_rescue_at > _STREAK_ENDS_AFTER:
            self._streak = 0
        if self.is_on and run.learner and not self._streak and run.iteration % _SNAPSHOT_EVERY == 0:
            run.save_fallback()

    def rescue(self, problem: str, snapshot: TrainingSnapshot | None = None) -> bool:
        """Roll back and restart all envs. Returns whether it could.

        Args:
            problem: A sentence that says what is wrong.
            snapshot: Where to go back to. By default the watchdog chooses.
        """
        run = self._run
        snapshot = snapshot or self._choose_snapshot()
        if not (self.is_on and snapshot):
            run.log_problem_once(problem)
            return False
        if self._streak == _LONGEST_STREAK:
            self.is_on = False
            giving_up = f"{_LONGEST_STREAK} rollbacks in a row did not help, so the watchdog gives up."
            run.log_event("problem", f"{problem} {giving_up}", Cause(_BY))
            return False
        older = _older_than(snapshot, run.fallbacks)
        run.roll_back(snapshot, Cause(_BY, problem))
        run.fallbacks = older + run.fallbacks
        run.meter.discard_iteration()
        with run.env.editing():
            run.env.restart()
        self.rescues += 1
        self._streak += 1
        self._last_rescue_at = run.iteration
        print_notice(f"{problem} The run was rolled back to iteration {snapshot.iteration}.")
        return True

    def retry_without_changes(self, env_call: Callable[[], Any], error: Exception) -> Any:
        """Undo the recent changes of knobs, newest first, until a call that raised `error` works.

        If it fails without all of them, none was the cause. They are then made again, and `error` is raised.
        """
        run = self._run
        changed = dict(run.knob_set.changed)
        for snapshot in run.snapshots_before_changes() if self.is_on else ():
            if not run.knob_set.restore(snapshot.changed):
                continue
            try:
                result = env_call()
            except Exception:
                continue
            undone = [name for name in changed if changed[name] != run.knob_set.changed.get(name)]
            run.interventions = list(snapshot.interventions)
            run.stage = snapshot.stage
            run.fallbacks = [*_older_than(snapshot, run.fallbacks), replace(snapshot, precedes_change=False)]
            cause = Cause(_BY, f"The env raised {describe_error(error)}.")
            run.log_event("undo", f"the change of {join_names(undone)}", cause)
            run.mark_changed()
            return result
        run.knob_set.restore(changed)
        raise error

    def _choose_snapshot(self) -> TrainingSnapshot | None:
        """Pick the latest snapshot that can be trusted.

        Each further rescue in a streak goes further back, and first to before a change. Without a learner there are
        no weights to restore, so only undoing a change can help.
        """
        run = self._run
        before_changes = run.snapshots_before_changes()
        if not run.learner or (self._streak and before_changes):
            return before_changes[0] if before_changes else None
        candidates = run.fallbacks
        if self._streak and len(candidates) > 1:
            candidates = candidates[:-1]  # The last one has just been tried.
        for snapshot in reversed(candidates):
            if snapshot in before_changes or run.iteration - snapshot.iteration >= _TRUSTED_AFTER:
                return snapshot
        return candidates[0] if candidates else None


def _older_than(limit: TrainingSnapshot, snapshots: list[TrainingSnapshot]) -> list[TrainingSnapshot]:
    def order(snapshot: TrainingSnapshot) -> tuple[int, int]:
        return snapshot.iteration, len(snapshot.interventions)

    return [snapshot for snapshot in snapshots if order(snapshot) < order(limit)]
