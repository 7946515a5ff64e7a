"""Records one env while it trains, as frames to draw or as a trace to diagnose.

Only a recording makes a step wait for the GPU.
"""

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
    choices_hint,
    short_repr,
)
from dex_isaac_mcp.live.arrays import to_numpy
from dex_isaac_mcp.live.diagnosis.trace import FORMAT_VERSION
from dex_isaac_mcp.live.steered_run import SteeredRun
from dex_isaac_mcp.media.clip import ClipBuffer
from dex_isaac_mcp.tasks.added_rewards import describe_error

_DEFAULT_STEP_SECONDS = 1 / 30


def pick_env(run: SteeredRun, wanted: int | str) -> tuple[int, str | None]:
    """Resolve a tool's `env` argument to an index, and say why that env was chosen unless an index was given."""
    if isinstance(wanted, int) or re.fullmatch(r"-?[0-9]{1,9}", wanted):
        if not 0 <= int(wanted) < run.env.num_envs:
            raise BadArgumentError(f"there is no env {wanted}", f"Give an index from 0 to {run.env.num_envs - 1}.")
        return int(wanted), None
    if wanted.casefold() in ("worst", "best"):
        return _pick_by_return(run, wanted.casefold())
    return _pick_by_terrain(run, wanted)


def _pick_by_return(run: SteeredRun, rank: str) -> tuple[int, str]:
    returns = run.meter.last_returns
    if np.isnan(returns).all():
        message = f"no episode has ended yet, so there is no {rank} env"
        raise WrongStateError(message, "Wait for an episode to end, or give an env's index.")
    index = int(np.nanargmin(returns) if rank == "worst" else np.nanargmax(returns))
    reason = (
        f"This env's last episode had a return of {returns[index]:.4g}, the {rank} of "
        f"{np.count_nonzero(~np.isnan(returns))} envs. It has been reset since, so this is a new episode."
    )
    return index, reason


def _pick_by_terrain(run: SteeredRun, wanted: str) -> tuple[int, str]:
    """Of the envs on that terrain or level, pick one on the highest level."""
    if "terrains" in run.env.absent:
        hint = "Give an index, worst or best. This run has no terrains to choose by."
        raise BadArgumentError(f"{short_repr(wanted)} does not identify an env", hint)
    levels, names = run.env.ground()
    word = wanted.casefold()
    matches = [
        index
        for index in range(run.env.num_envs)
        if word == f"level_{levels[index]}" or (names and word == names[index].casefold())
    ]
    if not matches:
        known = [*dict.fromkeys(names or ()), *(f"level_{level}" for level in sorted(set(levels)))]
        hint = choices_hint(wanted, known, "terrains and levels in use", 30)
        raise NotFoundError(f"no env is on the terrain {short_repr(wanted)}", hint)
    index = max(matches, key=levels.__getitem__)
    terrain = f"{names[index]}, " if names else ""
    return index, f"It is on {terrain}level {levels[index]}."


class FrameRecorder:
    """Collects the frames of a picture or a clip of one env."""

    def __init__(self, run: SteeredRun, index: int, seconds: float) -> None:
        self._index = index
        self._iteration = run.iteration
        self._step_seconds = run.env.step_seconds or _DEFAULT_STEP_SECONDS
        self._camera = run.env.camera(index)
        self._buffer = ClipBuffer.lasting(seconds, self._step_seconds)

    def record_step(self, action: Any, dones: Any, terminated: Any) -> bool:
        """Record the env as it is now. Returns whether more steps are wanted."""
        caption = f"iteration {self._iteration}, env {self._index}, {self._buffer.steps * self._step_seconds:.1f} s"
        return self._buffer.show(self._camera, caption)

    def write(self, path: Path) -> None:
        self._buffer.save(path)


class TraceRecorder:
    """Collects the signals of one env, for a diagnosis.

    `action` is the policy's mean if the learner can give it, so that exploration is not taken for a fault.
    """

    def __init__(self, run: SteeredRun, index: int, seconds: float) -> None:
        dt = run.env.step_seconds
        if not dt:
            hint = "Give the env an attribute `dt`, with the simulated seconds of one step."
            raise UnsupportedError("the env does not say how long a step is", hint)
        self._run = run
        self._index = index
        self._steps_left = math.ceil(seconds / dt - 1e-9)
        labels, self._signals = run.env.probe(index)
        self._has_action = not labels.pop("is_discrete", False)
        self._labels = {"version": FORMAT_VERSION, "dt": dt, **labels, "notes": list(labels.get("notes", ()))}
        self._rows: dict[str, list[Any]] = defaultdict(list)
        if not (self._has_action or self._signals):
            hint = "There is no motion to diagnose. live_look and live_metrics may show what it does."
            raise UnsupportedError("the env has neither joints nor continuous actions", hint)
        columns = len(labels["joint_names"]) if "joint_names" in labels else 1
        if self._steps_left * columns > limits.TRACE_VALUES:
            message = f"a trace has at most {limits.TRACE_VALUES:,} positions, counting each joint at each step"
            raise LimitError(message, "Give fewer `seconds`.")

    def record_step(self, action: Any, dones: Any, terminated: Any) -> bool:
        """Record one step. Returns whether more are wanted. A signal that cannot be read is dropped, with a note."""
        for name, read in list(self._signals.items()):
            try:
                self._rows[name].append(np.array(read(), float))
            except Exception as error:
                del self._signals[name], self._rows[name]
                self._labels["notes"].append(f"The signal {name} could not be read: {describe_error(error)}")
        self._rows["reset"].append(bool(self._own_row(dones)[0]))
        self._rows["terminated"].append(bool(self._own_row(terminated)[0]))
        if self._has_action:
            self._record_action(self._own_row(action))
        self._steps_left -= 1
        return self._steps_left > 0

    def write(self, path: Path) -> None:
        with atomic_write(path) as partial:
            np.savez(partial, **self._labels, **self._rows)  # type: ignore[arg-type]

    def _record_action(self, applied: Any) -> None:
        distribution = self._run.learner.intent() if self._run.learner else None
        if distribution:
            mean, deviation = distribution
            self._rows["action"].append(to_numpy(mean, self._index))
            self._rows["action_noise"].append(to_numpy(deviation, self._index))
        else:
            self._rows["action"].append(applied)

    def _own_row(self, values: Any) -> Any:
        """The recorded env's part of a step's values. Those of a single env are not batched."""
        return to_numpy(values, self._index if self._run.env.resets_itself else None).ravel()
