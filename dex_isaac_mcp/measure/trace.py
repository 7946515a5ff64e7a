"""Traces: the test motions, the buffer that keeps a motion step by step, and the files that it writes."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import LimitError
from dex_isaac_mcp.measure.channels import Channels
from dex_isaac_mcp.measure.response.sine import chirp, highest_hertz
from dex_isaac_mcp.measure.tools.trace import Trace
from dex_isaac_mcp.media.charts import Curves, Line, Panel
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import distances_by_joint, drive_efforts, joint_speeds
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Motion, Rig, Schedule
from dex_isaac_mcp.scene.wave import wave_schedule

NPZ_VERSION = 1
CSV_VERSION = 1
# The version is a last column, because a comment line would break spreadsheets and CSV readers, and a first column
# would move the others. Its name is one that a user's own log is unlikely to have, as `sim_identify` reads both.
CSV_VERSION_COLUMN = "trace_format_version"

_DEFAULT_AMPLITUDE = 3.0  # In multiples of the usual step.
_SHORTEST_HOLD_SECONDS, _LONGEST_HOLD_SECONDS = 0.15, 0.7


class TraceBuffer:
    """Keeps a motion. A row has the positions at its time, and the targets, speeds and efforts of the next step.

    Attributes:
        channels: The links and sensors that are recorded beside the joints.
        ended_because: Why it takes no more steps, as a clause. Empty while it does.
        jump_times: The times, in seconds, at which the state was replaced by a reset or a restore.
    """

    def __init__(self, rig: Rig, command: Trace) -> None:
        self.steps = 0
        self.channels = Channels(rig, command.links or (), command.sensors or (), command.base)
        self.ended_because = ""
        self.jump_times: list[float] = []
        self._rig = rig
        self._roles = rig.roles
        self._effort_limits = rig.gains.effort
        self._chunks: list[Array] = []  # Each is (4, steps, joints): targets, positions, speeds and efforts.
        self._last_positions: Array | None = None

    @property
    def capacity(self) -> int:
        """The most steps that it keeps."""
        return limits.TRACE_VALUES // max(len(self._roles.joints) + self.channels.width, 1)

    def add(self, motion: Motion) -> None:
        """Append a motion. One that does not fit is dropped without an error, so that the simulation goes on."""
        rig = self._rig
        if rig.roles.names != self._roles.names or not self.channels.is_complete():
            self._end("a robot was added or removed, or something that it recorded was removed")
        if self.ended_because:
            return
        self._effort_limits = rig.gains.effort
        chunk = np.stack([motion.targets, motion.positions[:-1], joint_speeds(rig, motion), drive_efforts(rig, motion)])
        if self.channels.efforts:
            chunk[3] = self.channels.efforts[self.steps : self.steps + len(motion.targets)]
        if self._last_positions is not None and not np.allclose(self._last_positions, motion.positions[0], atol=1e-6):
            self.jump_times.append(self.steps * rig.setup.dt)
        self._last_positions = motion.positions[-1]
        free_steps = self.capacity - self.steps
        if len(motion.targets) > free_steps:
            self._end(f"it reached the limit of {limits.TRACE_VALUES:,} positions")
        if free_steps:
            self._chunks.append(chunk[:, :free_steps])
            self.steps += min(len(motion.targets), free_steps)

    def _end(self, reason: str) -> None:
        self.ended_because = self.ended_because or reason
        self._rig.probe = None

    def write(self, path: Path) -> None:
        """Save the trace as NPZ if the path ends in .npz, and otherwise as CSV."""
        with atomic_write(path) as partial:
            if path.suffix.lower() == ".npz":
                self._write_npz(partial)
            else:
                self._write_csv(partial)

    def chart(self, names: list[str]) -> Curves:
        """The channels, and then the targets and positions of these joints, over time."""
        rig = self._rig
        times = self._times()
        targets, positions = np.concatenate([chunk[:2] for chunk in self._chunks], axis=1)
        panels = self.channels.panels(times)
        for index, joint in enumerate(self._roles.joints):
            if joint.name not in names:
                continue
            lines = [
                Line("target", times, targets[:, index], "reference"),
                Line("position", times, positions[:, index]),
            ]
            panels.append(Panel(joint.name, lines, joint.unit))
        return Curves(f"Trace on {rig.engine.name}", "seconds", panels, wide_panels=True)

    def _write_npz(self, path: Path) -> None:
        rig = self._rig
        targets, positions, speeds, efforts = np.concatenate(self._chunks, axis=1)
        channels: dict[str, Any] = self.channels.arrays(self.steps)
        np.savez(
            path,
            version=NPZ_VERSION,
            dt=rig.setup.dt,
            joint_names=self._roles.names,
            joint_pos=positions,
            joint_vel=speeds,
            joint_target=targets,
            torque=efforts,
            effort_limit=list(self._effort_limits.values()),
            **channels,
        )

    def _write_csv(self, path: Path) -> None:
        targets, positions, speeds, efforts = np.concatenate(self._chunks, axis=1)
        columns = {"time": self._times()}
        for index, name in enumerate(self._roles.names):
            columns[f"pos_{name}"] = positions[:, index]
            columns[f"vel_{name}"] = speeds[:, index]
            if name not in self._roles.passive:
                columns[f"target_{name}"] = targets[:, index]
                columns[f"effort_{name}"] = efforts[:, index]
        columns |= self.channels.columns(self.steps)
        columns[CSV_VERSION_COLUMN] = np.full(self.steps, CSV_VERSION)
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(columns)
            np.savetxt(file, np.column_stack(list(columns.values())), fmt="%.10g", delimiter=",")

    def _times(self) -> Array:
        return np.arange(self.steps) * self._rig.setup.dt


def trace_motion(rig: Rig, command: Trace, names: list[str], progress: Progress) -> TraceBuffer:
    """Run the command's test motion on these joints as a trial, while the other joints hold their targets."""
    buffer = TraceBuffer(rig, command)
    steps = rig.steps_in(command.seconds)
    if steps > buffer.capacity:
        message = f"a trace of {steps:,} steps of {len(rig.index)} joints is over the limit of "
        message += f"{limits.TRACE_VALUES:,} positions"
        raise LimitError(message, f"Trace at most {buffer.capacity * rig.setup.dt:,.0f} seconds.")
    progress.expect(steps, "tracing")
    schedule = _test_schedule(rig, command, names, steps)
    held_targets = rig.targets[rig.driven]
    is_moved = np.isin(rig.roles.driven, names)
    with rig.trial():
        rig.probe = buffer.channels.probe
        buffer.add(rig.record(steps, progress, lambda at: np.where(is_moved, schedule(at), held_targets)))
    return buffer


def hold_levels(rig: Rig, random: np.random.Generator, steps: int, levels: Array) -> Array:
    """One joint's target at each step: each of the `levels` in turn, held for a random time."""
    seconds = random.uniform(_SHORTEST_HOLD_SECONDS, _LONGEST_HOLD_SECONDS, len(levels))
    hold_steps = np.maximum(seconds / rig.setup.dt, 1).astype(int)
    return np.resize(np.repeat(levels, hold_steps), steps)


def levels_needed(rig: Rig, steps: int) -> int:
    """A number of levels that is sure to be enough for `hold_levels` to fill these steps."""
    return steps // rig.steps_in(_SHORTEST_HOLD_SECONDS / 2) + 1


def _test_schedule(rig: Rig, command: Trace, names: list[str], steps: int) -> Schedule:
    if command.motion == "wave":
        return wave_schedule(rig, steps)
    dt = rig.setup.dt
    present = rig.targets[rig.driven]
    by_joint = distances_by_joint(rig, names, command.amplitude, _DEFAULT_AMPLITUDE, "amplitude")
    amplitudes = np.array([by_joint.get(name, 0.0) for name in rig.roles.driven])
    signal = np.zeros((steps, 1))
    if command.motion == "chirp":
        alternating_signs = (-1.0) ** np.arange(len(present))
        wave = chirp(np.arange(steps) * dt, steps * dt, lowest=0.2, highest=max(highest_hertz(rig) / 3, 0.4))
        signal = np.outer(wave, alternating_signs)
    elif command.motion == "random":
        random = np.random.default_rng(command.seed)
        count = levels_needed(rig, steps)
        signal = np.column_stack([hold_levels(rig, random, steps, random.uniform(-1, 1, count)) for _ in present])
    targets = (present + signal * amplitudes).clip(rig.lower[rig.driven], rig.upper[rig.driven])
    return lambda at: targets[at - 1]
