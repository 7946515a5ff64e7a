"""How much latency the gains bear inside their loop, from the robot's linear dynamics at rest.

That is the time from reading a position to applying the effort. A `delay` of the commands lies outside the loop, and
cannot make it unstable. A controller that holds its effort between ticks adds half its period.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.measure.tuning.poses import TuningPose
from dex_isaac_mcp.models.dynamics import dynamics_of, free_inertias
from dex_isaac_mcp.models.kinematics import transmission
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import by_name

_FREQUENCIES = np.geomspace(1e-2, 1e7, 200)  # rad/s
_DAMPING_SHARES = np.geomspace(1.6, 0.05, 40)  # The share of a velocity that a damper may remove in a period.


class DelayMargins(NamedTuple):
    """The latency at which a loop turns unstable, in seconds: for each joint's alone, and for all of them at once."""

    by_joint: dict[str, float]
    together: float


class LinearModel:
    """The powered joints' inertia and own damping in each of some poses, with the base fixed and no contact."""

    def __init__(self, poses: Sequence[TuningPose]) -> None:
        self._names = poses[0].rig.roles.powered
        masses, dampings = [], []
        for pose in poses:
            rig, model = pose.rig, pose.rig.setup.model
            dynamics = dynamics_of(model)
            powered = [name for name in rig.roles.names if name not in rig.roles.passive]
            ratios = transmission(model, by_name(rig, pose.positions), powered)[
                :, [rig.index[name] for name in self._names]
            ]
            masses.append(ratios.T @ dynamics.mass_matrix(dynamics.link_poses(pose.positions)) @ ratios)
            dampings.append(ratios.T @ np.diag([joint.damping for joint in model.movable]) @ ratios)
        self._masses, self._dampings = np.array(masses), np.array(dampings)

    def most_damping(self, gains: Gains, wanted: Mapping[str, float]) -> dict[str, float]:
        """For the joints that have a `control_hz`, as much of this damping as their controllers bear together.

        A damper that acts on a sampled velocity rings once it could stop the joint twice over within a period. Where
        not all can have what they want, the joints that are lightest for their damping give way.
        """
        hertz = np.array([gains.value("control_hz", name) for name in self._names])
        dampings = np.array([wanted.get(name, 0.0) for name in self._names])
        alone = free_inertias(self._masses).min(axis=0) * hertz
        for share in _DAMPING_SHARES:
            allowed = np.minimum(dampings, share * alone)
            per_period = np.diag(np.divide(allowed, hertz, out=np.zeros(len(hertz)), where=hertz > 0))
            if np.abs(np.linalg.eigvals(np.linalg.solve(self._masses, per_period[None]))).max() <= _DAMPING_SHARES[0]:
                break
        return {name: float(value) for name, value, rate in zip(self._names, allowed, hertz, strict=True) if rate}

    def delay_margins(self, gains: Gains) -> DelayMargins:
        """The margins that are left beside the latency of each joint's `control_hz`, in the worst of the poses."""
        s = 1j * _FREQUENCIES[:, None]
        stiffness, damping, hertz = (
            np.array([gains.value(parameter, name) for name in self._names])
            for parameter in ("stiffness", "damping", "control_hz")
        )
        holds = np.divide(0.5, hertz, out=np.zeros(len(hertz)), where=hertz > 0)
        controllers = stiffness + s * damping
        alone, together = [], []
        for mass, own_damping in zip(self._masses, self._dampings, strict=True):
            plant = s[..., None] ** 2 * mass + s[..., None] * own_damping
            drives = controllers[..., None] * np.eye(len(mass))
            closed = controllers * np.diagonal(np.linalg.inv(plant + drives), axis1=1, axis2=2)
            alone.append(_margins(closed / (1 - closed)))
            loops = np.linalg.eigvals(np.linalg.solve(plant, drives))
            together.append(_margins(np.take_along_axis(loops, np.argsort(np.abs(loops), axis=1), axis=1)).min())
        by_joint = dict(zip(self._names, (np.min(alone, axis=0) - holds).tolist(), strict=True))
        return DelayMargins(by_joint, min(min(together) - float(holds.max()), *by_joint.values()))


def _margins(loops: Array) -> Array:
    """For each column of open-loop gains, the least delay that turns it to -1 where its size crosses 1."""
    sizes = np.log(np.abs(loops) + 1e-300)
    margins = np.full(loops.shape[1], math.inf)
    for row, column in np.argwhere(sizes[:-1] * sizes[1:] < 0):
        share = sizes[row, column] / (sizes[row, column] - sizes[row + 1, column])
        before, after = loops[row : row + 2, column]
        # The rounding of an undamped loop's phase must not turn no margin into a whole turn.
        phase = (np.angle(-before * (after / before) ** share) + 1e-6) % math.tau
        frequency = _FREQUENCIES[row] * (_FREQUENCIES[row + 1] / _FREQUENCIES[row]) ** share
        margins[column] = min(margins[column], phase / frequency)
    return margins
