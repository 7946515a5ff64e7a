"""PhysX-style joint drives, position limits and speed limits, as rows of MuJoCo's constraint solver.

MuJoCo's position actuator turns explicit when it saturates, and then rings or diverges on light links. PhysX takes
the spring and the damper at the end of the step, and caps their sum inside the solve. With step h, acceleration a,
and c = damping + h * stiffness, that force is

    clip(stiffness * (target - q) + bias - c * v - h * c * a, -effort, effort),

where the bias includes the feed-forward effort, and the damping times the velocity target.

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
from dex_isaac_mcp.engines.mujoco.skin import take_off_skin
from dex_isaac_mcp.models.model import Joint
from dex_isaac_mcp.models.transforms import Array

_LIMIT_RIGIDITY = 1e6  # A limit row's weight, over the joint's inertia.
_EQUALITY_BOOST = 100  # At the stiffest that MuJoCo allows, a strong drive still stretches a light linkage.
_UNLIMITED = 1e9  # Stands for no speed limit, and its square for no effort limit.


class Drives:
    """Steps a model from `driven_model`, with its joint drives and limits.

    MuJoCo itself puts the -v / h term in each row's aref. This class adds the rest, which for each row is max(slope * q
    + offset, floor).

    Attributes:
        coordinates: Each joint's place in MuJoCo's `qpos`.
        dofs: Each joint's place in its `qvel`.
        efforts: What each drive applied in the last step.
    """

    def __init__(self, model: Any, data: Any, joints: Sequence[Joint]) -> None:
        self._model = model
        self._data = data
        count = len(joints)
        is_driven = model.jnt_type != mujoco.mjtJoint.mjJNT_FREE
        self.coordinates: Array = model.jnt_qposadr[is_driven].astype(np.intp)
        self.dofs: Array = model.jnt_dofadr[is_driven].astype(np.intp)
        self.efforts: Array = np.zeros(count)
        self._has_skin = bool(model.geom_margin.any())
        self._bias = np.array([joint.bias for joint in joints])
        self._joints_with_friction = np.flatnonzero([joint.friction for joint in joints])
        self._joint_of_row = np.concatenate(
            [np.arange(count), self._joints_with_friction, np.repeat(np.arange(count), 2)]
        )
        self._coordinate_of_row = self.coordinates[self._joint_of_row]
        h = model.opt.timestep
        # A friction row only stops its joint, so it adds nothing.
        friction_rows = np.zeros(len(self._joints_with_friction))
        self._limit_slopes = np.append(friction_rows, np.tile([-1, 1], count) / h**2)
        self._limit_offsets = np.append(
            friction_rows, np.array([(joint.lower, -joint.upper) for joint in joints]) / h**2
        )
        for solref, solimp in (
            (model.dof_solref, model.dof_solimp),
            (model.tendon_solref_fri, model.tendon_solimp_fri),
            (model.jnt_solref, model.jnt_solimp),
        ):
            solimp[:, :2] = 0.5
            solref[:] = (0, -0.5 / h)  # With that impedance, this is no spring, and a damper of 1 / h.
        mujoco.mj_fwdPosition(model, data)
        self._equality_weights = _EQUALITY_BOOST * data.efc_D[: data.ne]

    def configure(self, gains: Gains, velocities: Array, efforts: Array) -> None:
        """Work out each row's weight, slope and floor for these gains, velocity targets and feed-forward efforts."""
        h = self._model.opt.timestep
        stiffness, damping, effort, speed = gain_arrays(gains)
        bias = self._bias + efforts + damping * velocities
        inertia = 1 / self._model.dof_invweight0[self.dofs]
        weight = np.maximum(h * (damping + h * stiffness), np.where(bias, 1e-6 * inertia, 1e-14))
        rigid = _LIMIT_RIGIDITY * inertia[self._joint_of_row[len(weight) :]]
        self._weights = np.concatenate([self._equality_weights, weight, rigid])
        self._inverse_weights = 1 / self._weights
        self._error_gain = stiffness / weight
        self._bias_offsets = bias / weight
        self._slopes = np.concatenate([-self._error_gain, self._limit_slopes])
        self._floors = np.append(
            np.full(len(weight) + len(self._joints_with_friction), -np.inf),
            np.repeat(np.minimum(speed, _UNLIMITED) / -h, 2),
        )
        self._model.dof_frictionloss[self.dofs] = effort.clip(1e-14, _UNLIMITED**2)

    def advance(self, targets: Array) -> Array:
        """Take one step for each row of targets, and return the positions after each. Both are (steps, joints)."""
        # The loop is the hot path, where one numpy call costs a twentieth of a step. So it makes few, and uses locals.
        model, data = self._model, self._data
        q = data.qpos
        count = len(self.dofs)
        coordinate_of_row, slopes, floors = self._coordinate_of_row, self._slopes, self._floors
        weights, inverse_weights = self._weights, self._inverse_weights
        first_half, second_half = mujoco.mj_step1, mujoco.mj_step2
        add, multiply, maximum = np.add, np.multiply, np.maximum  # A third argument is where the result goes.
        offsets = np.empty((len(targets), len(coordinate_of_row)))
        offsets[:, :count] = targets * self._error_gain + self._bias_offsets
        offsets[:, count:] = self._limit_offsets
        rows = slice(len(weights))
        joint_rows = slice(len(self._equality_weights), len(weights))
        positions = np.empty((len(targets) + 1, len(coordinate_of_row)))  # By row, before each step and after the last.
        scratch = np.empty(len(coordinate_of_row))
        has_skin, h = self._has_skin, model.opt.timestep
        viewed_sizes = None
        for offset, row_positions in zip(offsets, positions, strict=False):
            first_half(model, data)
            # The solver's arrays move in MuJoCo's arena only when these sizes change, and a new view of them is slow.
            if (sizes := (data.ncon, data.nefc, data.nJ)) != viewed_sizes:
                reference, row_weights, row_inverses = data.efc_aref[joint_rows], data.efc_D[rows], data.efc_R[rows]
                viewed_sizes = sizes
            if has_skin and sizes[0]:
                take_off_skin(data, h)
            row_positions[...] = q[coordinate_of_row]
            add(offset, multiply(row_positions, slopes, scratch), scratch)
            add(reference, maximum(scratch, floors), reference)
            row_weights[...] = weights
            row_inverses[...] = inverse_weights
            second_half(model, data)
        self.efforts = data.efc_force[joint_rows][:count].copy()
        positions[-1] = q[coordinate_of_row]
        return positions[1:, :count]
