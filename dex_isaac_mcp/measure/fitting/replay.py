"""Gives a log's commands to the robot, with any parameters, and reads its positions at the log's times."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.measure.fitting.log import Log, Series
from dex_isaac_mcp.models.kinematics import close_loops
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import by_name
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

Values = Mapping[tuple[str, str], float]
"""By joint and parameter. The delay is of no joint."""

DELAY = ("", "delay")

_COARSE_DT, _FINER = 1 / 120, 6
FINE_DT = _COARSE_DT / _FINER
_START_SECONDS = 0.02


class Replay:
    """The base is fixed and nothing collides. It starts at rest where the log does."""

    def __init__(self, rig: Rig, log: Log) -> None:
        self._rig, self._log, model = rig, log, rig.setup.model
        start = by_name(rig, rig.positions())
        for name, (times, values) in {**log.commanded, **log.measured}.items():
            start[name] = rig.joint(name).clamp(float(values[times <= times[0] + _START_SECONDS].mean()))
        for joint in model.movable:
            if joint.mimic:
                start[joint.name] = joint.mimic.multiplier * start[joint.mimic.leader] + joint.mimic.offset
        start = close_loops(model, start, rig.roles.passive)[0]
        bare = replace(model, links=tuple(Link(link.name, link.inertial) for link in model.links))
        self._setup = replace(
            rig.setup, model=bare, start=np.array([*start.values()]), ground=False, fix_root_link=True
        )
        self._built: tuple[object, Rig] | None = None

    def exact(self, values: Values, seconds: float, progress: Progress) -> dict[str, Array]:
        """`positions`, extrapolated to a step of 0: one of h adds h * stiffness to the damping."""
        coarse, fine = (self.positions(values, seconds, progress, dt) for dt in (_COARSE_DT, FINE_DT))
        return {name: fine[name] + (fine[name] - coarse[name]) / (_FINER - 1) for name in fine}

    def positions(self, values: Values, seconds: float, progress: Progress, dt: float = _COARSE_DT) -> dict[str, Array]:
        """For each measured joint, at its times up to `seconds`."""
        twin, held = self._twin(values, dt), self._rig.targets
        gains = {gain: {n: v for (n, p), v in values.items() if p == gain} for gain in ("stiffness", "damping")}
        twin.set_gains(self._rig.gains.with_values(**gains))
        twin.respawn()
        edges = np.arange(twin.steps_in(seconds) + 2) * dt
        targets = np.tile(held[twin.driven], (len(edges) - 1, 1))
        for column, name in enumerate(twin.roles.driven):
            if series := self._log.commanded.get(name) or self._log.measured.get(name):
                targets[:, column] = _means(series, edges - values[DELAY] * (name in self._log.commanded))
        path = twin.record(len(targets), progress, lambda at: targets[at - 1]).positions
        measured = self._log.measured.items()
        return {
            name: np.interp(times[times <= seconds], edges, path[:, twin.index[name]]) for name, (times, _) in measured
        }

    def _twin(self, values: Values, dt: float) -> Rig:
        """Friction and armature are fixed at spawn."""
        fixed = {key: value for key, value in values.items() if key[1] in ("friction", "armature")}
        if not self._built or self._built[0] != (fixed, dt):
            joints = tuple(
                replace(
                    j,
                    friction=fixed.get((j.name, "friction"), j.friction),
                    armature=fixed.get((j.name, "armature"), j.armature),
                )
                for j in self._setup.model.joints
            )
            if not (
                twin := self._rig.twin(replace(self._setup, dt=dt, model=replace(self._setup.model, joints=joints)))
            ):
                raise UnsupportedError("Kit cannot rebuild the robot for a fit", "sim_reload with engine=mujoco first.")
            self._built = (fixed, dt), twin
        return self._built[1]


def _means(series: Series, edges: Array) -> Array:
    """Of the held command between each two edges. That changes smoothly with the delay, which a fit needs."""
    times = np.concatenate(
        [[min(edges[0], series.times[0]) - 1], series.times[1:], [max(edges[-1], series.times[-1]) + 1]]
    )
    areas = np.concatenate([[0], np.cumsum(series.values * np.diff(times))])
    return np.asarray(np.diff(np.interp(edges, times, areas)) / np.diff(edges))
