"""The course of a run: every change goes through here, is written down, and can be gone back on."""

import inspect
import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dex_isaac_mcp.config.knob_values import Value
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import BadArgumentError, JobFailedError, NotFoundError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.live.envs.base import EnvAdapter
from dex_isaac_mcp.live.knobs import KnobSet, is_same
from dex_isaac_mcp.live.learners.base import Learner, State
from dex_isaac_mcp.live.meter import Meter
from dex_isaac_mcp.live.tools.steering import Change
from dex_isaac_mcp.live.writer import SessionWriter
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.tasks.added_rewards import AddedTerm, described

_FALLBACKS, _SUSPECTS, _SUSPECT_FOR = 3, 8, 100
_MOST_PROBLEMS = 100
_MOST_RETURNED = 2000
_LONGEST_RECOVERY = 200  # Iterations: an episode may never end.


class Cause(NamedTuple):
    by: str
    why: str | None = None


@dataclass(frozen=True, eq=False)
class TrainingSnapshot:
    """All that a rollback restores. `age` counts the iterations that no rollback has thrown away.

    `step` is where the learner's own log stood.
    """

    iteration: int
    age: int
    changed: dict[str, Value]
    kept: list[Record]
    stage: str | None
    learner: State | None
    step: int | None = None
    precedes_change: bool = False


class ChangeLog:
    """`kept` are the interventions that led here, for a replay. `fallbacks` are the watchdog's, oldest first."""

    def __init__(self, env: EnvAdapter, scribe: SessionWriter) -> None:
        self.env, self.scribe, self.meter, self.panel = env, scribe, Meter(env.num_envs, env.idle_steps), KnobSet()
        self.learner: Learner | None = None
        self.iteration = self.age = self.changed_at = 0
        self.stage: str | None = None
        self.kept: list[Record] = []
        self.fallbacks: list[TrainingSnapshot] = []
        self.commands: dict[str, Callable[..., Any]] = {}
        self.terms: dict[str, AddedTerm] = {}
        self._reported: set[str] = set()
        self._went_back_at: int | None = None
        self.panel.add(env.knobs())

    @property
    def step(self) -> int | None:
        return self.learner.logged_step() if self.learner else None

    def record(self, kind: str, what: str, cause: Cause, **more: Any) -> None:
        event = {"time": time.time(), "iteration": self.iteration, "kind": kind, "what": what, **cause._asdict()}
        if self.step is not None:
            event["step"] = self.step
        if kind in mailbox.CHANGES:
            event["changed"] = dump(self.panel.changed)
        self.scribe.append(mailbox.EVENTS, event | more)

    def report_once(self, what: str) -> bool:
        if is_new := what not in self._reported and len(self._reported) < _MOST_PROBLEMS:
            self._reported.add(what)
            self.record("problem", what, Cause("the run"))
        return is_new

    def publish(self) -> None:
        self.scribe.replace(mailbox.KNOBS, {"knobs": self.panel.rows()})

    def set(self, values: Mapping[str, Value | None], cause: Cause, kind: str = "set", what: str = "") -> list[Change]:
        values = self.panel.checked(values)
        self.keep_fallback(precedes_change=True)
        with self.env.editing():
            changes = self.panel.set(values)
        self.record(kind, "; ".join(filter(None, [what, *map(in_words, changes)])), cause)
        self._keep({"knobs": dump(values)}, cause)
        return changes

    def add_reward(self, function: str, source: str, weight: float, cause: Cause) -> list[Change]:
        """A term that was added before may be added again, with new code."""
        term = AddedTerm(function, source)
        if (name := f"reward.{term.name}.weight") in self.panel.knobs and term.name not in self.terms:
            raise BadArgumentError(f"the env has a term named {term.name!r} already", "Rename your function.")
        self.keep_fallback(precedes_change=True)
        with self.env.editing():
            knob = self.env.add_reward(term)
            knob.put(0.0)
            self.panel.add([knob])
            self.terms[term.name], changes = term, self.panel.set({name: weight})
        self.record("add_reward", f"{function}, with the weight {weight:g}", cause)
        self._keep({"function": function, "source": source, "weight": weight}, cause)
        return changes

    def command(self, name: str, args: Mapping[str, Any]) -> Callable[..., Any]:
        if name not in self.commands:
            known = join_names(self.commands) or "none: env.register_command(name, function) adds one"
            raise NotFoundError(
                f"the env has no command {short_repr(name)}", f"{did_you_mean(name, self.commands)}It has {known}."
            )
        signature = inspect.signature(self.commands[name])
        try:
            signature.bind(**args)
        except TypeError as error:
            raise BadArgumentError(f"{name}: {error}", f"It takes {signature}.") from None
        return self.commands[name]

    def call(self, name: str, args: Mapping[str, Any], cause: Cause) -> str:
        """JSON does not tell 3 from 3.0, and code that counts needs the first."""
        function = self.command(name, args)
        args = {key: int(each) if isinstance(each, float) and each.is_integer() else each for key, each in args.items()}
        self.keep_fallback(precedes_change=True)
        try:
            with self.env.editing():
                returned = json.dumps(function(**args), default=_plain)[:_MOST_RETURNED]
        except (Exception, SystemExit) as error:
            hint = "What it did before that stays. Training goes on."
            raise JobFailedError(f"the command {name} raised {described(error)}", hint) from None
        self.record("call", f"{name}({', '.join(f'{key}={each!r}' for key, each in args.items())})", cause)
        self._keep({"command": name, "args": dump(args)}, cause)
        return returned

    def check_replay(self, steps: list[Record]) -> None:
        added = {f"reward.{each['function'].rpartition(':')[2]}.weight" for each in steps if "function" in each}
        for step in steps:
            self.panel.checked({name: each for name, each in step.get("knobs", {}).items() if name not in added})
            if "command" in step:
                self.command(step["command"], step["args"])

    def repeat(self, step: Record, cause: Cause) -> None:
        """One of another run's `kept`."""
        if "function" in step:
            self.add_reward(step["function"], step["source"], step["weight"], cause)
        elif "command" in step:
            self.call(step["command"], step["args"], cause)
        else:
            self.set(step["knobs"], cause)

    def moment(self, state: State | None = None) -> TrainingSnapshot:
        state = state or (self.learner.snapshot() if self.learner else None)
        return TrainingSnapshot(
            self.iteration, self.age, dict(self.panel.changed), list(self.kept), self.stage, state, self.step
        )

    def keep_fallback(self, precedes_change: bool = False) -> None:
        """Changes that are made at one iteration share one copy of the learner."""
        last = self.fallbacks[-1] if self.fallbacks and self.fallbacks[-1].iteration == self.iteration else None
        now = replace(self.moment(last.learner if last else None), precedes_change=precedes_change)
        moments = [*(each for each in self.fallbacks if each is not last or last.kept != self.kept), now]
        recent = [each for each in moments if not each.precedes_change][-_FALLBACKS:]
        recent += [each for each in moments if self._is_suspect(each)][-_SUSPECTS:]
        self.fallbacks = [each for each in moments if each in recent]

    def suspects(self) -> list[TrainingSnapshot]:
        """The moments before the recent changes, newest first."""
        return [each for each in reversed(self.fallbacks) if self._is_suspect(each) and each.kept != self.kept]

    def go_back(self, moment: TrainingSnapshot, cause: Cause, to: str = "") -> list[Change]:
        """The learner comes last: it brings the learning rate that a schedule had reached."""
        with self.env.editing():
            changes = self.panel.set(self.panel.way_back(moment.changed))
        if self.learner and moment.learner:
            self.learner.restore(moment.learner)
        for step in {each["function"].rpartition(":")[2]: each for each in moment.kept if "function" in each}.values():
            self.terms[step["function"].rpartition(":")[2]].load(step["function"], step["source"])
        self.age, self.kept, self.stage = moment.age, list(moment.kept), moment.stage
        self.fallbacks = [replace(moment, iteration=self.iteration, step=self.step, precedes_change=False)]
        changes = [replace(each, value=self.panel.knobs[each.name].read()) for each in changes]
        what = "; ".join([f"to {to or f'iteration {moment.iteration}'}", *map(in_words, changes)])
        self.record("rollback", what, cause, to_step=moment.step)
        if moment.iteration < self.iteration:
            self.meter.forget_after(moment.iteration, self.learner.episodes_averaged if self.learner else 0)
            self._went_back_at = self.iteration
        self.note_change()
        return changes

    def check_recovery(self) -> None:
        """After each iteration. Records from where on the learner's own log is of the run as it is now."""
        if self._went_back_at is None:
            return
        if not self.meter.is_mixed or self.iteration >= self._went_back_at + _LONGEST_RECOVERY:
            self._went_back_at = None
            if self.step is not None:
                self.record("recovered", "The trainer's means are of episodes since the rollback.", Cause("the run"))

    def note_change(self) -> None:
        self.changed_at = self.iteration
        self.scribe.replace(mailbox.KEPT, {"interventions": list(self.kept)})
        self.publish()

    def check_changes(self) -> None:
        """An env's own curriculum may write over a knob, and a term that was added may fail later."""
        for name, value in self.panel.changed.items():
            if name != "agent.learning_rate" and not is_same(self.panel.knobs[name].read(), value):
                self.report_once(f"The env itself changed {name} after it was set to {value}.")
        for name, term in self.terms.items():
            if term.failure:
                self.report_once(f"The added term {name} raised {term.failure}, and has given 0 since.")

    def _is_suspect(self, moment: TrainingSnapshot) -> bool:
        return moment.precedes_change and self.iteration - moment.iteration < _SUSPECT_FOR

    def _keep(self, step: Record, cause: Cause) -> None:
        self.kept.append({"iteration": self.age, "why": cause.why, **step})
        self.note_change()


def in_words(change: Change) -> str:
    return f"{change.name}: {_short(change.before)} → {_short(change.value)}"


def _short(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_short, value))}]"
    return str(value).lower() if isinstance(value, bool) else f"{value:.6g}"


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)
