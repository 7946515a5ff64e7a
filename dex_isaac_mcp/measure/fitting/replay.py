"""Replays a log's commands on the robot, with any parameters, and reads the robot's positions at the log's times."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.measure.fitting.log import RobotLog, TimeSeries
from dex_isaac_mcp.models.kinematics import close_loops
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import by_name
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig


class ParameterKey(NamedTuple):
    """Names one parameter of one joint. The delay belongs to no joint, so its `joint` is empty."""

    joint: str
    parameter: str


ParameterValues = dict[ParameterKey, float]

DELAY = ParameterKey("", "delay")

_COARSE_DT = 1 / 120
_REFINEMENT = 6
FINE_DT = _COARSE_DT / _REFINEMENT
_START_SECONDS = 0.02  # A joint starts at the mean of its logged positions over this long.


class LogReplay:
    """A copy of the robot that follows a log. Its base is fixed, nothing collides, and it starts at rest."""

    def __init__(self, rig: Rig, log: RobotLog) -> None:
        self._rig = rig
        self._log = log
        model = rig.setup.model
        start = by_name(rig, rig.positions())
        for name, series in (log.commanded | log.measured).items():
            first_values = series.values[series.times <= series.times[0] + _START_SECONDS]
            start[name] = rig.joint(name).clamp(float(first_values.mean()))
        for joint in model.movable:
            if joint.mimic:
                start[joint.name] = joint.mimic.multiplier * start[joint.mimic.leader] + joint.mimic.offset
        start = close_loops(model, start, rig.roles.passive)[0]
        without_shapes = replace(model, links=tuple(Link(link.name, link.inertial) for link in model.links))
        self._setup = replace(rig.setup, model=without_shapes, start=np.array(list(start.values()))).held_in_the_air()
        self._twin: Rig | None = None
        self._twin_built_with: object = None

    def continuous_positions(self, values: ParameterValues, seconds: float, progress: Progress) -> dict[str, Array]:
        """`positions`, extrapolated to a time step of 0. A step of h acts like h * stiffness of extra damping."""
        coarse = self.positions(values, seconds, progress, _COARSE_DT)
        fine = self.positions(values, seconds, progress, FINE_DT)
        return {name: fine[name] + (fine[name] - coarse[name]) / (_REFINEMENT - 1) for name in fine}

    def positions(
        self, values: ParameterValues, seconds: float, progress: Progress, dt: float = _COARSE_DT
    ) -> dict[str, Array]:
        """The simulated positions of each measured joint, at the times of its measurements up to `seconds`."""
        twin = self._twin_for(values, dt)
        stiffness, damping = _by_joint(values, "stiffness"), _by_joint(values, "damping")
        twin.set_gains(self._rig.gains.with_values(stiffness=stiffness, damping=damping))
        twin.respawn()
        step_times = np.arange(twin.steps_in(seconds) + 2) * dt
        targets = np.tile(self._rig.targets[twin.driven], (len(step_times) - 1, 1))
        for column, name in enumerate(twin.roles.driven):
            if name in self._log.commanded:
                targets[:, column] = _mean_over_steps(self._log.commanded[name], step_times - values[DELAY])
            elif name in self._log.measured:
                targets[:, column] = _mean_over_steps(self._log.measured[name], step_times)
        path = twin.record(len(targets), progress, lambda at: targets[at - 1]).positions
        return {
            name: np.interp(series.times[series.times <= seconds], step_times, path[:, twin.index[name]])
            for name, series in self._log.measured.items()
        }

    def _twin_for(self, values: ParameterValues, dt: float) -> Rig:
        """The robot is built again whenever friction, armature or the time step change: they cannot be set later."""
        friction, armature = _by_joint(values, "friction"), _by_joint(values, "armature")
        if self._twin is None or self._twin_built_with != (friction, armature, dt):
            joints = tuple(
                replace(
                    joint,
                    friction=friction.get(joint.name, joint.friction),
                    armature=armature.get(joint.name, joint.armature),
                )
                for joint in self._setup.model.joints
            )
            self._twin = self._rig.twin(replace(self._setup, dt=dt, model=replace(self._setup.model, joints=joints)))
            self._twin_built_with = (friction, armature, dt)
        if self._twin is None:
            raise UnsupportedError(
                "a fit needs a second copy of the robot, which Isaac Sim (Kit) cannot build",
                "Call sim_reload with engine=mujoco, and try again.",
            )
        return self._twin


def _by_joint(values: Mapping[ParameterKey, float], parameter: str) -> dict[str, float]:
    return {key.joint: value for key, value in values.items() if key.parameter == parameter}


def _mean_over_steps(series: TimeSeries, step_times: Array) -> Array:
    """The mean of the held command within each step. It varies smoothly with the delay, as a fit needs."""
    before_all = min(step_times[0], series.times[0]) - 1
    after_all = max(step_times[-1], series.times[-1]) + 1
    times = np.concatenate([[before_all], series.times[1:], [after_all]])
    integral = np.concatenate([[0], np.cumsum(series.values * np.diff(times))])
    return np.asarray(np.diff(np.interp(step_times, times, integral)) / np.diff(step_times))
