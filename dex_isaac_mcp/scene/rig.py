"""A robot on an engine, with its targets, gains and couplings. All stepping goes through here."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from dex_isaac_mcp.config.gains import GAIN_NAMES, Gains
from dex_isaac_mcp.config.joints import JointSpec
from dex_isaac_mcp.config.robot import Actuator, Coupling
from dex_isaac_mcp.config.roles import Roles
from dex_isaac_mcp.engines.base import FLOOR, HARMLESS_OVERLAP, Engine, Prop, Setup
from dex_isaac_mcp.errors import DivergedError, NotFoundError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.reports import CouplingReport, Params
from dex_isaac_mcp.scene.stats import JointStatsAccumulator

Schedule = Callable[[Array], Array]
"""From step numbers, counted from 1, to the driven joints' targets at each: (steps, driven)."""


# Steps go to the engine in batches of about this long: few enough to cost little, short enough to cancel.
_BATCH_SECONDS = 0.005


class Observer(Protocol):
    """Is told of every step, and wants to see the state after each `steps_to_next`."""

    def steps_to_next(self) -> int | None: ...

    def stepped(self, steps: int) -> None: ...


class Motion(NamedTuple):
    """A row of `targets` for each step. `positions` has one more: those before the first step."""

    targets: Array
    positions: Array


class State(NamedTuple):
    engine: object
    props: dict[str, Prop]
    gains: Gains
    couplings: tuple[Coupling, ...]
    targets: Array
    tally: JointStatsAccumulator
    diverged: DivergedError | None


class Rig:
    """Arrays are by movable joint, and `driven` indexes them. `steps` does not count the steps of trials.

    `create` makes another engine of the same kind, where that can be done. `on_motion` hears of all but trials.
    """

    def __init__(
        self, engine: Engine, setup: Setup, roles: Roles, gains: Gains, create: Callable[[Setup], Engine] | None = None
    ) -> None:
        self.engine, self.setup, self.roles, self._create = engine, setup, roles, create
        self.props: dict[str, Prop] = {}
        self.on_motion: Callable[[Motion], None] | None = None
        self.index = {name: i for i, name in enumerate(roles.names)}
        self.driven = np.array([self.index[name] for name in roles.driven], int)
        self.lower, self.upper = np.array([(joint.lower, joint.upper) for joint in roles.joints]).reshape(-1, 2).T
        self.observer: Observer | None = None
        self.in_trial = False
        self._batch = 2
        self._spawn_gains = gains
        self.reset()

    def reset(self) -> None:
        self.set_gains(self._spawn_gains)
        self.couplings = self.roles.couplings
        self.steps = 0
        self.respawn()

    def respawn(self) -> None:
        """Back to the start pose, with the gains and couplings as they are."""
        self.engine.respawn()
        self.targets: Array = self.coupled(self.setup.start.copy())
        self.diverged: DivergedError | None = None
        self.reset_stats()

    def reset_stats(self) -> None:
        self.tally = JointStatsAccumulator.starting_at(self.positions())

    def set_props(self, props: Mapping[str, Prop]) -> None:
        self.engine.set_props(list(props.values()))
        self.props = dict(props)

    def prop(self, name: str) -> Prop:
        if name not in self.props:
            hint = f"{did_you_mean(name, self.props)}The props are: {join_names(self.props)}."
            raise NotFoundError(f"unknown prop {short_repr(name)}", hint)
        return self.props[name]

    def steps_in(self, seconds: float) -> int:
        return max(1, round(seconds / self.setup.dt))

    def joint(self, name: str) -> JointSpec:
        return self.roles.joints[self.index[name]]

    def positions(self) -> Array:
        return self.engine.joint_state()[0]

    def units(self, positions: Array) -> Array:
        """The driven joints between their limits, 0..1; NaN where there are none."""
        span = (self.upper - self.lower)[self.driven]
        with np.errstate(invalid="ignore"):
            units = (positions - self.lower)[self.driven] / np.where(span > 0, span, 1)
        return np.where(np.isfinite(span), units, np.nan)

    def from_units(self, units: Mapping[str, float]) -> dict[str, float]:
        joints = {name: self.joint(name) for name in units}
        return {name: joint.lower + units[name] * (joint.upper - joint.lower) for name, joint in joints.items()}

    def set_targets(self, positions: Mapping[str, float]) -> None:
        targets = self.targets.copy()
        targets[[self.index[name] for name in positions]] = list(positions.values())
        self.targets = self.coupled(targets)

    def set_gains(self, gains: Gains) -> None:
        self.engine.set_gains(gains)
        self.gains = gains

    def change_gains(self, change: Actuator) -> None:
        self.set_gains(self.gains.changed(change, self.roles))

    def ratio(self, follower: str) -> float:
        ratios = {coupling.follower: coupling.ratio for coupling in self.couplings}
        if follower not in ratios:
            hint = f"{did_you_mean(follower, ratios)}The followers are: {join_names(ratios)}. The robot JSON declares them."
            raise NotFoundError(f"{short_repr(follower)} is not the follower of a coupling", hint)
        return ratios[follower]

    def set_ratios(self, ratios: Mapping[str, float]) -> None:
        for follower in ratios:
            self.ratio(follower)
        self.couplings = tuple(replace(each, ratio=ratios.get(each.follower, each.ratio)) for each in self.couplings)
        self.set_targets({})

    def params(self) -> Params:
        solver, gains = self.setup.solver, (self.gains.summary(gain, self.roles) for gain in GAIN_NAMES)
        return Params(str(self.setup.model.source), solver.pos_iters, solver.self_collisions, *gains)

    def coupling_reports(self) -> list[CouplingReport]:
        return [CouplingReport(each.leader, each.follower, each.ratio) for each in self.couplings]

    def body_names(self) -> list[str]:
        """By the engine's body index, in which the floor is -1."""
        return [*(link.name for link in self.setup.model.links), *self.props, FLOOR]

    def overlapping(self, last_prop: bool = False) -> str:
        """The pairs that overlap by more than contact does, in words: all, or those with the last prop."""
        names = self.body_names()
        return ", ".join(
            [
                f"{names[first]} and {names[second]} by {depth * 1000:.1f} mm"
                for (first, second), depth in self.engine.overlaps().items()
                if depth > HARMLESS_OVERLAP and (not last_prop or second == len(names) - 2)
            ][:4]
        )

    def require_sane(self) -> None:
        if self.diverged:
            raise self.diverged.with_traceback(None)

    def run(self, steps: int, progress: Progress, schedule: Schedule | None = None) -> None:
        """Advance with the targets as they are, or on a schedule, which leaves them as they were."""
        for _ in self._batches(steps, progress, schedule):
            pass

    def record(self, steps: int, progress: Progress, schedule: Schedule | None = None) -> Motion:
        """`run`, keeping every step."""
        first = self.positions()[None]
        targets, positions = zip(*self._batches(steps, progress, schedule), strict=True)
        return Motion(np.concatenate(targets), np.concatenate([first, *positions]))

    def _batches(self, steps: int, progress: Progress, schedule: Schedule | None) -> Iterator[tuple[Array, Array]]:
        self.require_sane()
        done, listener = 0, None if self.in_trial else self.on_motion
        while done < steps:
            count = min(self._batch, steps - done, (self.observer and self.observer.steps_to_next()) or steps)
            began, before = time.perf_counter(), self.positions() if listener else self.targets
            targets = np.tile(self.targets, (count, 1))
            if schedule:
                targets[:, self.driven] = schedule(np.arange(done + 1, done + count + 1))
                self.coupled(targets.T)
            try:
                positions = self.engine.advance(targets)
            except DivergedError as error:
                self.diverged = error
                raise
            self.tally = self.tally.after(targets, positions)
            self._batch = max(1, min(8 * self._batch, 256, int(count * _BATCH_SECONDS / (time.perf_counter() - began))))
            done += count
            self.steps += 0 if self.in_trial else count
            if listener:
                listener(Motion(targets, np.vstack([before, positions])))
            if self.observer:
                self.observer.stepped(count)
            progress.add(count)
            yield targets, positions

    def save(self) -> State:
        snapshot = self.engine.snapshot()
        return State(snapshot, self.props, self.gains, self.couplings, self.targets, self.tally, self.diverged)

    def restore(self, state: State) -> None:
        if [*state.props.items()] != [*self.props.items()]:
            self.set_props(state.props)
        self.engine.restore(state.engine)
        if state.gains is not self.gains:
            self.set_gains(state.gains)
        self.couplings, self.targets, self.tally, self.diverged = state[3:]

    @contextmanager
    def trial(self, start: State | None = None) -> Iterator[None]:
        """Whatever happens inside, all is as it was afterwards."""
        saved, was_trial = self.save(), self.in_trial
        self.in_trial = True
        try:
            if start:
                self.restore(start)
            yield
        finally:
            self.restore(saved)
            self.in_trial = was_trial

    def twin(self, setup: Setup) -> "Rig | None":
        """The robot built another way, for an experiment: at its start pose, with these gains and no props."""
        if not self._create:
            return None
        twin = Rig(self._create(setup), setup, replace(self.roles, couplings=self.couplings), self.gains, self._create)
        twin.in_trial = True
        return twin

    def coupled(self, targets: Array) -> Array:
        """Writes the followers' targets into `targets`."""
        for each in self.couplings:
            targets[self.index[each.follower]] = each.ratio * targets[self.index[each.leader]]
        return targets
