"""A motion step by step: making one, keeping it, and writing it down."""

import csv
from pathlib import Path

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import LimitError
from dex_isaac_mcp.measure.response.sine import chirp, highest_hertz
from dex_isaac_mcp.measure.tools.trace import Trace
from dex_isaac_mcp.media.charts import Curves, Line, Panel
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import distances_by_joint, drive_efforts, joint_speeds
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Motion, Rig, Schedule
from dex_isaac_mcp.scene.wave import wave_schedule

NPZ_VERSION = 1

_AMPLITUDE = 3.0  # usual steps
_HOLD_SECONDS = (0.15, 0.7)


class TraceBuffer:
    """A row has the positions at its time, and the targets, speeds and efforts of the step that begins then."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self.steps, self.is_full = rig, 0, False
        self.room = limits.TRACE_VALUES // max(len(rig.index), 1)
        self.jumps: list[float] = []
        self._parts: list[Array] = []
        self._last: Array | None = None

    def add(self, motion: Motion) -> None:
        """One that is full takes no more, and does not stop the physics."""
        rig, left = self._rig, self.room - self.steps
        part = np.stack([motion.targets, motion.positions[:-1], joint_speeds(rig, motion), drive_efforts(rig, motion)])
        if self._last is not None and not np.allclose(self._last, motion.positions[0], atol=1e-6):
            self.jumps.append(self.steps * rig.setup.dt)
        self._last = motion.positions[-1]
        self.is_full |= len(motion.targets) > left
        if left:
            self._parts.append(part[:, :left])
            self.steps += min(len(motion.targets), left)

    def write(self, path: Path) -> None:
        rig, (targets, positions, speeds, efforts) = self._rig, np.concatenate(self._parts, axis=1)
        with atomic_write(path) as partial:
            if path.suffix.lower() == ".npz":
                np.savez(
                    partial,
                    version=NPZ_VERSION,
                    dt=rig.setup.dt,
                    joint_names=rig.roles.names,
                    joint_pos=positions,
                    joint_vel=speeds,
                    joint_target=targets,
                    torque=efforts,
                    effort_limit=list(rig.gains.effort.values()),
                )
                return
            columns = {"time": self._times()}
            for name, i in rig.index.items():
                columns |= {f"pos_{name}": positions[:, i], f"vel_{name}": speeds[:, i]}
                if name not in rig.roles.passive:
                    columns |= {f"target_{name}": targets[:, i], f"effort_{name}": efforts[:, i]}
            with partial.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file, lineterminator="\n").writerow(columns)
                np.savetxt(file, np.column_stack([*columns.values()]), "%.10g", ",")

    def chart(self, names: list[str]) -> Curves:
        rig, times, panels = self._rig, self._times(), []
        targets, positions = np.concatenate([part[:2] for part in self._parts], axis=1)
        for name, i in ((name, rig.index[name]) for name in names):
            lines = [Line("target", times, targets[:, i], "asked"), Line("position", times, positions[:, i])]
            panels.append(Panel(name, lines, rig.joint(name).unit))
        return Curves(f"Trace on {rig.engine.name}", "seconds", panels, is_long=True)

    def _times(self) -> Array:
        return np.arange(self.steps) * self._rig.setup.dt


def trace_motion(rig: Rig, command: Trace, names: list[str], progress: Progress) -> TraceBuffer:
    tape, steps = TraceBuffer(rig), rig.steps_in(command.seconds)
    if steps > tape.room:
        message = (
            f"{steps:,} steps of {len(rig.index)} joints pass the limit of {limits.TRACE_VALUES:,} positions a trace"
        )
        raise LimitError(message, f"Trace at most {tape.room * rig.setup.dt:,.0f} seconds.")
    progress.expect(steps, "tracing")
    schedule, held, moves = (
        _schedule(rig, command, names, steps),
        rig.targets[rig.driven],
        np.isin(rig.roles.driven, names),
    )
    with rig.trial():
        tape.add(rig.record(steps, progress, lambda at: np.where(moves, schedule(at), held)))
    return tape


def random_holds(rig: Rig, random: np.random.Generator, steps: int, levels: Array) -> Array:
    """One joint's targets: each of the `levels` in turn, for a random time."""
    holds = np.maximum(random.uniform(*_HOLD_SECONDS, len(levels)) / rig.setup.dt, 1).astype(int)
    return np.resize(np.repeat(levels, holds), steps)


def most_holds(rig: Rig, steps: int) -> int:
    return steps // rig.steps_in(_HOLD_SECONDS[0] / 2) + 1


def _schedule(rig: Rig, command: Trace, names: list[str], steps: int) -> Schedule:
    held, dt = rig.targets[rig.driven], rig.setup.dt
    if command.motion == "wave":
        return wave_schedule(rig, steps)
    given = distances_by_joint(rig, names, command.amplitude, _AMPLITUDE, "amplitude")
    amplitudes, shape = np.array([given.get(name, 0.0) for name in rig.roles.driven]), np.zeros((steps, 1))
    if command.motion == "chirp":
        signs = (-1.0) ** np.arange(len(held))
        shape = np.outer(chirp(np.arange(steps) * dt, steps * dt, 0.2, max(highest_hertz(rig) / 3, 0.4)), signs)
    elif command.motion == "random":
        random, count = np.random.default_rng(command.seed), most_holds(rig, steps)
        shape = np.column_stack([random_holds(rig, random, steps, random.uniform(-1, 1, count)) for _ in held])
    targets = (held + shape * amplitudes).clip(rig.lower[rig.driven], rig.upper[rig.driven])
    return lambda at: targets[at - 1]
