"""Runs planned motions in physics, one step at a time, and watches for contacts."""

import csv
import math
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.engines.base import Contact
from dex_isaac_mcp.models.chains import rigid_parts
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.motion.requests import Failure
from dex_isaac_mcp.planning.group import JointGroup
from dex_isaac_mcp.planning.trajectory import Trajectory
from dex_isaac_mcp.scene.moves import USUAL_STEP, WATCH_SECONDS
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_measurement
from dex_isaac_mcp.sim.holding import last_contacts, present_contacts

TRAJECTORY_FORMAT_VERSION = 1

_AT_REST = 1e-3  # How far a joint at rest may stray while it is watched, as a fraction of the usual step.
_APART_SECONDS = 0.2  # Bodies that touched at the start may touch again until they have been apart for this long.
_HARDER = 15.0  # They may press on each other twice as hard as at the start, and by this many newtons more.
_BACK_OFF_SECONDS = 0.05  # After a contact, the targets go back to where they were this much earlier.


class Touch(NamedTuple):
    """An unexpected contact: the moving body, what it ran into, and the trajectory's step.

    Attributes:
        overloaded: A joint whose drive was at its effort limit, and far behind, just before, if there was one.
        base_shift: How far the robot's base had moved since the start, in m or rad.
    """

    moving: str
    other: str
    step: int
    overloaded: str | None = None
    base_shift: float = 0.0

    def __str__(self) -> str:
        return f"{self.moving} ran into {self.other}"


class ContactGuard:
    """Tells the contacts that stop a move from those that do not.

    Contacts within a hand and with what it holds are expected. So is one that was there at the start, until it ends or
    grows much harder.
    """

    def __init__(
        self, rig: Rig, group: JointGroup, carried: Mapping[str, str], may_touch: Collection[str], progress: Progress
    ) -> None:
        """Note what touches now.

        Args:
            carried: The props that are held, each with the link that it moves with.
            may_touch: The bodies that the hand, and what it holds, are meant to touch.
        """
        model = rig.setup.model
        link_parts = rigid_parts(model, group.moved)
        prop_parts = [link_parts[carried[name]] if name in carried else 0 for name in rig.props]
        self._rig = rig
        self._names = rig.body_names()
        self._parts = [*link_parts.values(), *prop_parts, 0]
        self._moving = {body for body, part in enumerate(self._parts) if part}
        self._hand = max(self._parts)
        self._may_touch = may_touch
        self._start_forces = {_pair(each): math.hypot(*each.force) for each in present_contacts(rig, progress)}
        self._last_seen = dict.fromkeys(self._start_forces, 0)
        self._apart_steps = rig.steps_in(_APART_SECONDS)

    def check(self, step: int) -> Touch | None:
        """The strongest unexpected contact of the physics step that was just taken, if there is one."""
        for contact in last_contacts(self._rig, self._moving):
            pair = _pair(contact)
            if self._is_expected(contact):
                continue
            is_old = step - self._last_seen.get(pair, -np.inf) <= self._apart_steps
            if is_old and math.hypot(*contact.force) <= 2 * self._start_forces[pair] + _HARDER:
                self._last_seen[pair] = step
                continue
            other = "something" if contact.second is None else self._names[contact.second]
            return Touch(self._names[contact.first], other, step)
        return None

    def _is_expected(self, contact: Contact) -> bool:
        part = self._parts[contact.first]
        if contact.second is None:
            return False
        return part == self._parts[contact.second] or (
            part == self._hand and self._names[contact.second] in self._may_touch
        )


def _pair(contact: Contact) -> frozenset[int | None]:
    return frozenset((contact.first, contact.second))


class Executor:
    """Moves a rig through its drives alone, and keeps what it did.

    Attributes:
        touched: The bodies that a move has run into, in order.
        has_settled: Whether the joints came to rest after the last trajectory.
    """

    def __init__(self, rig: Rig, progress: Progress) -> None:
        self.rig = rig
        self.progress = progress
        self.touched: list[str] = []
        self.has_settled = True
        self._rows: list[Array] = []  # Each is (4, joints): the targets, velocity targets, positions and velocities.
        self._joints: set[str] = set()

    @property
    def seconds(self) -> float:
        """The simulated time so far."""
        return len(self._rows) * self.rig.setup.dt

    def recent_positions(self, seconds: float) -> list[Array]:
        """The positions by joint at each of the last steps."""
        return [row[2] for row in self._rows[-self.rig.steps_in(seconds) :]]

    def follow(
        self, trajectory: Trajectory, carried: Mapping[str, str], may_touch: Collection[str] = (), settle: float = 1.0
    ) -> Touch | None:
        """Give the drives a trajectory's positions and velocities, and stop at an unexpected contact.

        However it ends, the drives are left holding a point of the trajectory.

        Args:
            carried: As for `ContactGuard`, and so is `may_touch`.
            settle: The most seconds to wait for the joints to rest afterwards.
        """
        rig, group = self.rig, trajectory.group
        guard = ContactGuard(rig, group, carried, may_touch, self.progress)
        names = [name for name in group.moved if name in rig.roles.driven]
        columns = [group.moved.index(name) for name in names]
        targets = group.expand((trajectory.configurations + trajectory.sag).clip(group.lower, group.upper))[:, columns]
        speeds = (np.diff(trajectory.configurations, axis=0) @ group.matrix.T)[:, columns] / rig.setup.dt
        self._joints.update(group.moved)
        self.progress.expect(self.progress.done + trajectory.steps, self.progress.message)
        base = rig.setup.robot_of(rig.setup.model.movable[group.indices[0]].child).links[0]
        base_pose = rig.engine.body_poses()[base]
        touch = None
        try:
            for step in range(1, len(targets)):
                rig.set_targets(dict(zip(names, targets[step], strict=True)))
                rig.set_commands(dict(zip(names, speeds[step - 1], strict=True)), {})
                self.step()
                if touch := guard.check(step):
                    base_shift = float(np.abs(rig.engine.body_poses()[base] - base_pose).max())
                    touch = touch._replace(overloaded=self._overloaded(names), base_shift=base_shift)
                    earlier = max(step - rig.steps_in(_BACK_OFF_SECONDS), 0)
                    rig.set_targets(dict(zip(names, targets[earlier], strict=True)))
                    break
        finally:
            rig.set_commands(dict.fromkeys(names, 0.0), {})
        late_touches = []
        self.has_settled = self.wait_for_joints(
            group.moved, settle, lambda: late_touches.append(guard.check(len(targets)))
        )
        touch = touch or next(filter(None, late_touches), None)
        if touch and touch.other not in self.touched:
            self.touched.append(touch.other)
        return touch

    def _overloaded(self, joints: Collection[str]) -> str | None:
        """A joint that lagged so far behind, before the last step, that its drive was at its effort limit."""
        rig = self.rig
        targets, _, positions, _ = self._rows[-1]
        lags = {name: abs(targets - positions)[rig.index[name]] for name in joints}
        return next(
            (name for name in joints if rig.gains.stiffness[name] * lags[name] > 2 * rig.gains.holding_limit(name)),
            None,
        )

    def ramp(self, goals: Mapping[str, float], seconds: float, is_enough: Callable[[], bool] = lambda: False) -> None:
        """Move some joints' targets evenly to these goals, or until `is_enough`. No contact stops this."""
        rig = self.rig
        self._joints.update(goals)
        starts = rig.targets[[rig.index[name] for name in goals]]
        for targets in np.linspace(starts, list(goals.values()), rig.steps_in(seconds) + 1)[1:]:
            rig.set_targets(dict(zip(goals, targets, strict=True)))
            self.step()
            if is_enough():
                break

    def wait_for_joints(
        self, joints: Collection[str], seconds: float, after_step: Callable[[], None] | None = None
    ) -> bool:
        """Hold the targets until these joints rest, or for at most this long. Returns whether they rest."""
        rig = self.rig
        indices = [rig.index[name] for name in joints]
        allowed = _AT_REST * np.array([USUAL_STEP[rig.joint(name).unit] for name in joints])
        return self.wait_for(lambda: rig.positions()[indices], allowed, seconds, after_step)

    def wait_for(
        self,
        read: Callable[[], Array],
        allowed: Array | float,
        seconds: float,
        after_step: Callable[[], None] | None = None,
    ) -> bool:
        """Step until what `read` gives has kept within `allowed` for a moment. Returns whether that came in time."""
        watched = self.rig.steps_in(WATCH_SECONDS) + self.rig.motors.latency
        history = [read()]
        for _ in range(self.rig.steps_in(seconds)):
            self.step()
            if after_step:
                after_step()
            history = [*history[-watched:], read()]
            if len(history) > watched and (np.ptp(history, axis=0) <= allowed).all():
                return True
        return False

    def step(self) -> None:
        """Take one physics step."""
        rig = self.rig
        positions, velocities = rig.engine.joint_state()
        self._rows.append(
            np.array([rig.targets, rig.commands.velocities if rig.commands else 0 * positions, positions, velocities])
        )
        self.progress.total = max(self.progress.total, self.progress.done + 1)
        rig.run(1, self.progress)

    def report(self, failure: Failure | None) -> dict[str, Any]:
        """The fields that the result of every motion has. The CSV is not yet saved."""
        reason = failure.reason if failure else None
        return {
            "reason": reason,
            "touched": self.touched,
            "seconds": round_measurement(self.seconds),
            "trajectory": None,
        }

    def write_csv(self, path: Path) -> Path | None:
        """Save a row for each step, of the joints that were moved. With no step, nothing is saved."""
        if not self._joints or not self._rows:
            return None
        names = [name for name in self.rig.roles.names if name in self._joints]
        values = np.array(self._rows)[:, :, [self.rig.index[name] for name in names]].transpose(0, 2, 1)
        header = [f"{quantity}_{name}" for name in names for quantity in ("target", "target_vel", "pos", "vel")]
        with atomic_write(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["time", *header, "trajectory_format_version"])
            for step, row in enumerate(values):
                numbers = (f"{number:.9g}" for number in (step * self.rig.setup.dt, *row.flat))
                writer.writerow([*numbers, TRAJECTORY_FORMAT_VERSION])
        return path
