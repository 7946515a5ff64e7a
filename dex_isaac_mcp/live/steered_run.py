"""The state of a steered run. Every change goes through here, so that it is recorded and can be rolled back."""

import inspect
import json
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dex_isaac_mcp.config.knob_values import Value
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import BadArgumentError, JobFailedError, not_found
from dex_isaac_mcp.live.envs.base import EnvAdapter
from dex_isaac_mcp.live.knobs import KnobSet, is_same_value
from dex_isaac_mcp.live.learners.base import Learner, LearnerState
from dex_isaac_mcp.live.meter import Meter
from dex_isaac_mcp.live.tools.steering import KnobChange
from dex_isaac_mcp.live.writer import SessionWriter
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.tasks.added_rewards import AddedTerm, describe_error

BY_THE_RUN = "the run"

_PERIODIC_FALLBACKS = 3
_FALLBACKS_BEFORE_CHANGES = 8
_RECENT_CHANGE_ITERATIONS = 100  # For this long, a change may be blamed for a fault.
_MOST_PROBLEMS = 100
_MOST_RETURNED_CHARACTERS = 2000
_LONGEST_RECOVERY_ITERATIONS = 200  # Recovery waits for episodes to end, and one may never end.


class Cause(NamedTuple):
    """Who caused an event, and why."""

    by: str
    why: str | None = None


@dataclass(frozen=True, eq=False)
class TrainingSnapshot:
    """Everything that a rollback restores. Most attributes are copies of those of `SteeredRun`.

    Attributes:
        changed: The values of the knobs that had been changed.
        precedes_change: True if it was taken just before a change, and False if it is a periodic one.
    """

    iteration: int
    surviving_iterations: int
    changed: dict[str, Value]
    interventions: list[Record]
    stage: str | None
    learner_state: LearnerState | None
    logged_step: int | None = None
    precedes_change: bool = False


class SteeredRun:
    """An env and its learner, with their knobs, their metrics and the history of what was changed.

    Attributes:
        iteration: The iterations that this process has finished. A rollback does not lower it.
        surviving_iterations: Those of them that no rollback has undone. A replay is timed by this count.
        steps: The calls of the env's `step` in this process. Each steps all of the parallel envs.
        changed_at: The iteration of the latest change.
        interventions: The changes that led to the present state, as a replay repeats them.
        fallbacks: The snapshots that the watchdog can go back to, oldest first.
    """

    def __init__(self, env: EnvAdapter, writer: SessionWriter) -> None:
        self.env = env
        self.writer = writer
        self.learner: Learner | None = None
        self.meter = Meter(env.num_envs, env.idle_steps)
        self.knob_set = KnobSet()
        self.is_distributed = is_distributed()
        self.iteration = 0
        self.surviving_iterations = 0
        self.steps = 0
        self.changed_at = 0
        self.stage: str | None = None
        self.interventions: list[Record] = []
        self.fallbacks: list[TrainingSnapshot] = []
        self.commands: dict[str, Callable[..., Any]] = {}
        self.added_terms: dict[str, AddedTerm] = {}
        self._reported_problems: set[str] = set()
        self._rolled_back_at: int | None = None
        self.knob_set.add(env.knobs())

    @property
    def logged_step(self) -> int | None:
        """The present position in the learner's own log, in whatever unit its library counts."""
        return self.learner.logged_step() if self.learner else None

    @property
    def env_steps(self) -> int | None:
        """The steps so far, summed over all envs. None in a distributed run, whose other processes cannot be seen."""
        return None if self.is_distributed else self.steps * int(self.env.num_envs)

    def progress(self) -> Record:
        """The keys `iteration` and, where it is known, `env_steps`, as the session's files hold them."""
        if self.env_steps is None:
            return {"iteration": self.iteration}
        return {"iteration": self.iteration, "env_steps": self.env_steps}

    def log_event(self, kind: str, what: str, cause: Cause, **extra: Any) -> None:
        """Append an event to events.jsonl."""
        event = {"time": time.time(), **self.progress(), "kind": kind, "what": what, "by": cause.by, "why": cause.why}
        if self.logged_step is not None:
            event["step"] = self.logged_step
        if kind in mailbox.CHANGES:
            event["changed"] = dump(self.knob_set.changed)
        self.writer.append(mailbox.EVENTS, event | extra)

    def log_problem_once(self, problem: str) -> bool:
        """Log a problem unless it has been logged before. Returns whether it was logged now."""
        if problem in self._reported_problems or len(self._reported_problems) >= _MOST_PROBLEMS:
            return False
        self._reported_problems.add(problem)
        self.log_event("problem", problem, Cause(BY_THE_RUN))
        return True

    def publish_knobs(self) -> None:
        """Write the knobs' present values to knobs.json."""
        self.writer.replace(mailbox.KNOBS, {"knobs": self.knob_set.rows()})

    def set_knobs(
        self, values: Mapping[str, Value | None], cause: Cause, kind: str = "set", what: str = ""
    ) -> list[KnobChange]:
        """Change knobs, where None stands for the start value. `kind` and `what` are for the event."""
        values = self.knob_set.validate(values)
        self.save_fallback(precedes_change=True)
        with self.env.editing():
            changes = self.knob_set.set(values)
        self.log_event(kind, "; ".join(filter(None, [what, *map(_describe_change, changes)])), cause)
        self._add_intervention({"knobs": dump(values)}, cause)
        return changes

    def add_reward(self, function: str, source: str, weight: float, cause: Cause) -> list[KnobChange]:
        """Add the reward term `FILE.py:NAME` from its source, or replace the code of one that was added before."""
        term = AddedTerm(function, source)
        knob_name = f"reward.{term.name}.weight"
        if knob_name in self.knob_set.knobs and term.name not in self.added_terms:
            raise BadArgumentError(f"the env already has a reward term named {term.name!r}", "Rename your function.")
        self.save_fallback(precedes_change=True)
        with self.env.editing():
            knob = self.env.add_reward(term)
            knob.put(0.0)
            self.knob_set.add([knob])
            changes = self.knob_set.set({knob_name: weight})
            self.added_terms[term.name] = term
        self.log_event("add_reward", f"{function}, with the weight {weight:g}", cause)
        self._add_intervention({"function": function, "source": source, "weight": weight}, cause)
        return changes

    def find_command(self, name: str, args: Mapping[str, Any]) -> Callable[..., Any]:
        """Return a registered command, after checking that it accepts these arguments."""
        if name not in self.commands:
            advice = "A training script adds one with env.register_command(name, function)."
            raise not_found("command", name, self.commands, advice)
        signature = inspect.signature(self.commands[name])
        try:
            signature.bind(**args)
        except TypeError as error:
            message = f"the arguments do not fit the command {name}: {error}"
            raise BadArgumentError(message, f"It takes {signature}.") from None
        return self.commands[name]

    def call_command(self, name: str, args: Mapping[str, Any], cause: Cause) -> str:
        """Call a registered command, and return its result as JSON."""
        function = self.find_command(name, args)
        args = {key: _int_if_whole(value) for key, value in args.items()}
        self.save_fallback(precedes_change=True)
        try:
            with self.env.editing():
                returned = json.dumps(function(**args), default=_to_json)[:_MOST_RETURNED_CHARACTERS]
        except (Exception, SystemExit) as error:
            hint = "Whatever the command did before the error has not been undone. Training continues."
            raise JobFailedError(f"the command {name} raised {describe_error(error)}", hint) from None
        arguments = ", ".join(f"{key}={value!r}" for key, value in args.items())
        self.log_event("call", f"{name}({arguments})", cause)
        self._add_intervention({"command": name, "args": dump(args)}, cause)
        return returned

    def check_replay(self, interventions: list[Record]) -> None:
        """Raise if another run's interventions name a knob or a command that this run lacks."""
        future_knobs = {f"reward.{name}.weight" for name in _latest_added_terms(interventions)}
        for intervention in interventions:
            values = intervention.get("knobs", {})
            self.knob_set.validate({name: value for name, value in values.items() if name not in future_knobs})
            if "command" in intervention:
                self.find_command(intervention["command"], intervention["args"])

    def replay(self, intervention: Record, cause: Cause) -> None:
        """Repeat one of another run's interventions."""
        if "function" in intervention:
            self.add_reward(intervention["function"], intervention["source"], intervention["weight"], cause)
        elif "command" in intervention:
            self.call_command(intervention["command"], intervention["args"], cause)
        else:
            self.set_knobs(intervention["knobs"], cause)

    def take_snapshot(self, learner_state: LearnerState | None = None) -> TrainingSnapshot:
        """Capture the present state. Pass `learner_state` to share a copy of the learner that is still current."""
        if not learner_state:
            learner_state = self.learner.snapshot() if self.learner else None
        return TrainingSnapshot(
            iteration=self.iteration,
            surviving_iterations=self.surviving_iterations,
            changed=dict(self.knob_set.changed),
            interventions=list(self.interventions),
            stage=self.stage,
            learner_state=learner_state,
            logged_step=self.logged_step,
        )

    def save_fallback(self, precedes_change: bool = False) -> None:
        """Add a snapshot to `fallbacks`, and drop those that are no longer needed.

        Snapshots from the same iteration share one copy of the learner.
        """
        snapshots = list(self.fallbacks)
        learner_state = None
        if snapshots and snapshots[-1].iteration == self.iteration:
            learner_state = snapshots[-1].learner_state
            if snapshots[-1].interventions == self.interventions:  # Nothing has happened since, so this replaces it.
                snapshots.pop()
        snapshots.append(replace(self.take_snapshot(learner_state), precedes_change=precedes_change))
        periodic = [snapshot for snapshot in snapshots if not snapshot.precedes_change][-_PERIODIC_FALLBACKS:]
        before_changes = list(filter(self._precedes_recent_change, snapshots))[-_FALLBACKS_BEFORE_CHANGES:]
        self.fallbacks = [snapshot for snapshot in snapshots if snapshot in periodic or snapshot in before_changes]

    def snapshots_before_changes(self) -> list[TrainingSnapshot]:
        """The snapshots from just before each recent change, newest first."""
        return [
            snapshot
            for snapshot in reversed(self.fallbacks)
            if self._precedes_recent_change(snapshot) and snapshot.interventions != self.interventions
        ]

    def roll_back(self, snapshot: TrainingSnapshot, cause: Cause, checkpoint: str | None = None) -> list[KnobChange]:
        """Restore a snapshot. `checkpoint` is its name, if it was loaded from one."""
        with self.env.editing():
            changes = self.knob_set.restore(snapshot.changed)
        # The learner comes after the knobs, because it brings the learning rate that its schedule had reached.
        if self.learner and snapshot.learner_state:
            self.learner.restore(snapshot.learner_state)
        for name, intervention in _latest_added_terms(snapshot.interventions).items():
            self.added_terms[name].load(intervention["function"], intervention["source"])
        self.surviving_iterations = snapshot.surviving_iterations
        self.interventions = list(snapshot.interventions)
        self.stage = snapshot.stage
        self.fallbacks = [
            replace(snapshot, iteration=self.iteration, logged_step=self.logged_step, precedes_change=False)
        ]
        changes = [replace(change, value=self.knob_set.knobs[change.name].read()) for change in changes]
        # The train_* tools parse this text, to leave the undone iterations out of the trainer's log.
        target = f"to {checkpoint}, of iteration" if checkpoint else "to iteration"
        what = "; ".join([f"{target} {snapshot.iteration}", *map(_describe_change, changes)])
        self.log_event("rollback", what, cause, to_step=snapshot.logged_step)
        if snapshot.iteration < self.iteration:
            self.meter.forget_after(snapshot.iteration, self.learner.episodes_averaged if self.learner else 0)
            self._rolled_back_at = self.iteration
        self.mark_changed()
        return changes

    def check_recovery(self) -> None:
        """After a rollback, log the iteration from which the learner's own means hold no undone episodes."""
        if self._rolled_back_at is None:
            return
        if not self.meter.is_mixed or self.iteration >= self._rolled_back_at + _LONGEST_RECOVERY_ITERATIONS:
            self._rolled_back_at = None
            if self.logged_step is not None:
                what = "From here on, the trainer's averages include only episodes from after the rollback."
                self.log_event("recovered", what, Cause(BY_THE_RUN))

    def mark_changed(self) -> None:
        """Note that the run was changed in this iteration, and write its interventions and knobs."""
        self.changed_at = self.iteration
        self.writer.replace(mailbox.INTERVENTIONS, {"interventions": list(self.interventions)})
        self.publish_knobs()

    def check_changes_hold(self) -> None:
        """Log a problem if the env's own curriculum has overwritten a knob, or an added term has begun to fail."""
        for name, value in self.knob_set.changed.items():
            if name != "agent.learning_rate" and not is_same_value(self.knob_set.knobs[name].read(), value):
                self.log_problem_once(f"The env itself changed {name} after it was set to {value}.")
        for name, term in self.added_terms.items():
            if term.failure:
                self.log_problem_once(f"The added reward term {name} raised {term.failure}, and has given 0 since.")

    def _precedes_recent_change(self, snapshot: TrainingSnapshot) -> bool:
        return snapshot.precedes_change and self.iteration - snapshot.iteration < _RECENT_CHANGE_ITERATIONS

    def _add_intervention(self, change: Record, cause: Cause) -> None:
        self.interventions.append({"iteration": self.surviving_iterations, "why": cause.why, **change})
        self.mark_changed()


def is_distributed() -> bool:
    """Whether this process is one of several that train together."""
    return int(os.environ.get("WORLD_SIZE") or 1) > 1


def _latest_added_terms(interventions: list[Record]) -> dict[str, Record]:
    """For each added reward term, by its name, the last intervention that gave its code."""
    return {
        intervention["function"].rpartition(":")[2]: intervention
        for intervention in interventions
        if "function" in intervention
    }


def _describe_change(change: KnobChange) -> str:
    return f"{change.name}: {_format_value(change.before)} → {_format_value(change.value)}"


def _format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    return str(value).lower() if isinstance(value, bool) else f"{value:.6g}"


def _int_if_whole(value: Any) -> Any:
    """JSON does not tell 3 from 3.0, and code that counts needs the first."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _to_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)
