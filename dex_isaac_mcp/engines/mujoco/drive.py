"""PhysX-style joint drives, position limits and speed limits, as rows of MuJoCo's constraint solver.

MuJoCo's position actuator turns explicit when it saturates, and then rings or diverges on light links. PhysX takes
the spring and the damper at the end of the step, and caps their sum inside the solve. With step h, acceleration a,
and c = damping + h * stiffness, that force is

    clip(stiffness * (target - q) + bias - c * v - h * c * a, -effort, effort).

A friction-loss row gives clip(D * (aref - a), -loss, loss), which is the same with D = h * c, loss = effort, and
aref = (stiffness * (target - q) + bias) / D - v / h.

MuJoCo's limits act only once they are passed, by as much as a step's travel. So each joint's two limit rows are
kept present and made to say: end this step no faster towards the limit than the speed limit allows, or than
would just reach it. Like PhysX's, the speed limit then holds against any load.

The rows are rewritten between the two halves of a step. Their order is: equalities, a friction row per joint, one
per joint that has friction of its own, then a lower and an upper limit row per joint.
"""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.engines.base import gain_arrays
from dex_isaac_mcp.models.model import Joint
from dex_isaac_mcp.models.transforms import Array

_LIMIT_RIGIDITY = 1e6  # A limit row's weight, over the joint's inertia.
_EQUALITY_BOOST = 100  # At the stiffest that MuJoCo allows, a strong drive still stretches a light linkage.
_FREE = 1e9  # Stands for no speed limit, and its square for no effort limit.


class Drives:
    """MuJoCo itself puts the -v / h term in each row's aref. The rest is max(slope * q + offset, floor), by row."""

    def __init__(self, model: Any, data: Any, joints: Sequence[Joint], floating: bool) -> None:
        self._model, self._data, count = model, data, len(joints)
        self._dofs = slice(6 * floating, 6 * floating + count)
        self.positions: Array = data.qpos[7 * floating :][:count]
        self.speeds: Array = data.qvel[self._dofs]
        self._bias = np.array([joint.bias for joint in joints])
        self._rubbing = np.flatnonzero([joint.friction for joint in joints])
        self._joint_of_row = np.concatenate([np.arange(count), self._rubbing, np.repeat(np.arange(count), 2)])
        h = model.opt.timestep
        plain = np.zeros(len(self._rubbing))  # Friction only stops the joint.
        self._limit_slopes = np.append(plain, np.tile([-1, 1], count) / h**2)
        self._limit_offsets = np.append(plain, np.array([(joint.lower, -joint.upper) for joint in joints]) / h**2)
        for solref, solimp in (
            (model.dof_solref, model.dof_solimp),
            (model.tendon_solref_fri, model.tendon_solimp_fri),
            (model.jnt_solref, model.jnt_solimp),
        ):
            solimp[:, :2], solref[:] = 0.5, (0, -0.5 / h)  # No spring, and a damper of 1 / h.
        mujoco.mj_fwdPosition(model, data)
        self._equality_weights = _EQUALITY_BOOST * data.efc_D[: data.ne]

    def set_gains(self, gains: Gains) -> None:
        h = self._model.opt.timestep
        stiffness, damping, effort, speed = gain_arrays(gains)
        inertia = 1 / self._model.dof_invweight0[self._dofs]
        weight = np.maximum(h * (damping + h * stiffness), np.where(self._bias, 1e-6 * inertia, 1e-14))
        rigid = _LIMIT_RIGIDITY * inertia[self._joint_of_row[len(weight) :]]
        self._weights = np.concatenate([self._equality_weights, weight, rigid])
        self._inverse_weights = 1 / self._weights
        self._error_gain, self._bias_offsets = stiffness / weight, self._bias / weight
        self._slopes = np.concatenate([-self._error_gain, self._limit_slopes])
        self._floors = np.append(
            np.full(len(weight) + len(self._rubbing), -np.inf), np.repeat(np.minimum(speed, _FREE) / -h, 2)
        )
        self._model.dof_frictionloss[self._dofs] = effort.clip(1e-14, _FREE**2)

    def advance(self, targets: Array) -> Array:
        """The loop is the hot path, and a numpy call costs a twentieth of a step: keep them few."""
        model, data, q, count = self._model, self._data, self.positions, len(self.positions)
        joint_of_row, slopes, floors = self._joint_of_row, self._slopes, self._floors
        weights, inverse_weights = self._weights, self._inverse_weights
        first_half, second_half, maximum = mujoco.mj_step1, mujoco.mj_step2, np.maximum
        offsets = np.empty((len(targets), len(joint_of_row)))
        offsets[:, :count], offsets[:, count:] = targets * self._error_gain + self._bias_offsets, self._limit_offsets
        rows, joint_rows = slice(len(weights)), slice(len(self._equality_weights), len(weights))
        visited = []
        for offset in offsets:
            first_half(model, data)
            visited.append(at := q[joint_of_row])
            reference = data.efc_aref[joint_rows]
            reference += maximum(at * slopes + offset, floors)
            data.efc_D[rows] = weights
            data.efc_R[rows] = inverse_weights
            second_half(model, data)
        return np.array([*visited[1:], q[joint_of_row]])[:, :count]
