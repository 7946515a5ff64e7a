"""A robot on an engine, with its targets, gains and couplings. All stepping goes through here."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

import numpy as np

from dex_isaac_mcp.commands.sim.session import CouplingReport, Params
from dex_isaac_mcp.engines.base import HARMLESS_OVERLAP, Engine, Setup
from dex_isaac_mcp.errors import DivergedError, NotFoundError, listed, shown, suggestion
from dex_isaac_mcp.measure.progress import Progress
from dex_isaac_mcp.measure.stats import Tally
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.robot.config import Actuator
from dex_isaac_mcp.robot.gains import GAIN_NAMES, Gains
from dex_isaac_mcp.robot.joints import JointSpec
from dex_isaac_mcp.robot.roles import Roles

Schedule = Callable[[Array], Array]
"""From step numbers, counted from 1, to the driven joints' targets at each: (steps, driven)."""

# Steps go to the engine in batches of about this long: few enough to cost little, short enough to cancel.
_BATCH_SECONDS = 0.005


class Observer(Protocol):
    """Is told of every step, and wants to see the state after each `steps_to_next`."""

    def steps_to_next(self) -> int | None: ...

    def stepped(self, steps: int) -> None: ...


class Rig:
    """Arrays are by movable joint, and `driven` indexes them. `steps` does not count the steps of trials."""

    def __init__(self, engine: Engine, setup: Setup, roles: Roles, gains: Gains) -> None:
        self.engine, self.setup, self.roles = engine, setup, roles
        self.index = {name: i for i, name in enumerate(roles.names)}
        self.driven = np.array([self.index[name] for name in roles.driven], int)
        self.lower, self.upper = np.array([(joint.lower, joint.upper) for joint in roles.joints]).reshape(-1, 2).T
        self.observer: Observer | None = None
        self.in_trial = False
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
        self.tally = Tally.starting_at(self.positions())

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
            hint = f"{suggestion(follower, ratios)}The followers are: {listed(ratios)}. The robot JSON declares them."
            raise NotFoundError(f"{shown(follower)} is not the follower of a coupling", hint)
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

    def body_names(self, props: Sequence[str]) -> list[str]:
        """By the engine's body index, in which the floor is -1."""
        return [*(link.name for link in self.setup.model.links), *props, "the floor"]

    def overlapping(self, props: Sequence[str] = ()) -> str:
        """The pairs that overlap by more than contact does, in words. With props, only those with the last one."""
        names = self.body_names(props)
        return ", ".join(
            [
                f"{names[first]} and {names[second]} by {depth * 1000:.1f} mm"
                for (first, second), depth in self.engine.overlaps().items()
                if depth > HARMLESS_OVERLAP and (not props or second == len(names) - 2)
            ][:4]
        )

    def require_sane(self) -> None:
        if self.diverged:
            raise self.diverged.with_traceback(None)

    def run(self, steps: int, progress: Progress, schedule: Schedule | None = None) -> None:
        """Advance with the targets as they are, or on a schedule, which leaves them as they were."""
        self.require_sane()
        done, batch = 0, 2
        while done < steps:
            count = min(batch, steps - done, (self.observer and self.observer.steps_to_next()) or batch)
            began = time.perf_counter()
            targets = np.tile(self.targets, (count, 1))
            if schedule:
                targets[:, self.driven] = schedule(np.arange(done + 1, done + count + 1))
                self.coupled(targets.T)
            try:
                self.tally = self.tally.after(targets, self.engine.advance(targets))
            except DivergedError as error:
                self.diverged = error
                raise
            batch = max(1, min(8 * batch, 256, int(count * _BATCH_SECONDS / (time.perf_counter() - began))))
            done += count
            self.steps += 0 if self.in_trial else count
            if self.observer:
                self.observer.stepped(count)
            progress.add(count)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Whatever happens inside, all is as it was afterwards."""
        snapshot, gains = self.engine.snapshot(), self.gains
        saved = self.targets, self.couplings, self.tally, self.diverged, self.in_trial
        self.in_trial = True
        try:
            yield
        finally:
            self.engine.restore(snapshot)
            self.set_gains(gains)
            self.targets, self.couplings, self.tally, self.diverged, self.in_trial = saved

    def coupled(self, targets: Array) -> Array:
        """Writes the followers' targets into `targets`."""
        for each in self.couplings:
            targets[self.index[each.follower]] = each.ratio * targets[self.index[each.leader]]
        return targets
