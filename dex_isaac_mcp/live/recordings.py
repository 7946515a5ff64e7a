"""Recording one env while it trains. Only then does a step wait for the device."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import (
    BadArgumentError,
    LimitError,
    NotFoundError,
    UnsupportedError,
    WrongStateError,
    did_you_mean,
    join_names,
    short_repr,
)
from dex_isaac_mcp.live.arrays import to_numpy
from dex_isaac_mcp.live.changes import ChangeLog
from dex_isaac_mcp.live.diagnosis.trace import FORMAT_VERSION
from dex_isaac_mcp.media.clip import ClipBuffer
from dex_isaac_mcp.tasks.added_rewards import described

_USUAL_STEP_SECONDS = 1 / 30


def pick_env(course: ChangeLog, wanted: int | str) -> tuple[int, str | None]:
    """Its index, and why it is that one."""
    count, returns = course.env.num_envs, course.meter.last_returns
    if isinstance(wanted, int) or re.fullmatch(r"-?[0-9]{1,9}", wanted):
        if not 0 <= int(wanted) < count:
            raise BadArgumentError(f"there is no env {wanted}", f"Give an index from 0 to {count - 1}.")
        return int(wanted), None
    if (word := wanted.casefold()) in ("worst", "best"):
        if np.isnan(returns).all():
            raise WrongStateError("no episode has ended yet", "Wait for one, or give an index.")
        index = int(np.nanargmin(returns) if word == "worst" else np.nanargmax(returns))
        among = f"the {word} of {np.count_nonzero(~np.isnan(returns))} envs"
        return (
            index,
            f"The return of its last episode, {returns[index]:.4g}, is {among}. It has been reset since.",
        )
    if "terrains" in course.env.absent:
        raise BadArgumentError(
            f"{short_repr(wanted)} picks no env", "Give an index, worst or best: the env has no terrains."
        )
    levels, names = course.env.ground()
    known = [*dict.fromkeys(names or ()), *(f"level_{each}" for each in sorted(set(levels)))]
    on_it = [i for i in range(count) if word in (f"level_{levels[i]}", names and names[i].casefold())]
    if not on_it:
        raise NotFoundError(
            f"no env is on {short_repr(wanted)}", f"{did_you_mean(wanted, known)}Some are on: {join_names(known, 30)}."
        )
    index = max(on_it, key=levels.__getitem__)
    return index, f"It is on {f'{names[index]}, ' if names else ''}level {levels[index]}."


class Filming:
    def __init__(self, course: ChangeLog, index: int, seconds: float) -> None:
        self._course, self._index = course, index
        self._step_seconds = course.env.step_seconds or _USUAL_STEP_SECONDS
        self._look, self._reel = course.env.camera(index), ClipBuffer.lasting(seconds, self._step_seconds)
        self._began = course.iteration

    def stepped(self, action: Any, dones: Any, terminated: Any) -> bool:
        """Returns whether more is wanted."""
        caption = f"iteration {self._began}, env {self._index}, {self._reel.steps * self._step_seconds:.1f} s"
        return self._reel.show(self._look, caption)

    def write(self, path: Path) -> None:
        self._reel.save(path)


class Tracing:
    """`action` is the policy's mean where the learner tells it, so that exploration is not taken for a fault."""

    def __init__(self, course: ChangeLog, index: int, seconds: float) -> None:
        if not (dt := course.env.step_seconds):
            raise UnsupportedError("the env does not say how long a step is", "Give it the attribute `dt`.")
        self._course, self._index, self._left = course, index, math.ceil(seconds / dt - 1e-9)
        labels, self._signals = course.env.probe(index)
        self._has_action = not labels.pop("is_discrete", False)
        self._labels = {"version": FORMAT_VERSION, "dt": dt, **labels, "notes": list(labels.get("notes", ()))}
        self._rows: dict[str, list[Any]] = defaultdict(list)
        if not (self._has_action or self._signals):
            raise UnsupportedError("the env has neither joints nor continuous actions", "There is nothing to diagnose.")
        if self._left * len(labels.get("joint_names", "1")) > limits.TRACE_VALUES:
            raise LimitError(f"a trace has at most {limits.TRACE_VALUES:,} positions", "Give fewer seconds.")

    def stepped(self, action: Any, dones: Any, terminated: Any) -> bool:
        """A signal that cannot be read is left out, and the rest goes on."""
        for name, read in list(self._signals.items()):
            try:
                self._rows[name].append(np.array(read(), float))
            except Exception as error:
                del self._signals[name], self._rows[name]
                self._labels["notes"].append(f"{name} could not be read: {described(error)}")
        self._rows["reset"].append(bool(self._row(dones)[0]))
        self._rows["terminated"].append(bool(self._row(terminated)[0]))
        if self._has_action:
            self._add_action(self._row(action))
        self._left -= 1
        return self._left > 0

    def write(self, path: Path) -> None:
        with atomic_write(path) as partial:
            np.savez(partial, **self._labels, **self._rows)  # type: ignore[arg-type]

    def _add_action(self, applied: Any) -> None:
        if intent := self._course.learner and self._course.learner.intent():
            applied, noise = (to_numpy(each, self._index) for each in intent)
            self._rows["action_noise"].append(noise)
        self._rows["action"].append(applied)

    def _row(self, values: Any) -> Any:
        return to_numpy(values, self._index if self._course.env.resets_itself else None).ravel()
