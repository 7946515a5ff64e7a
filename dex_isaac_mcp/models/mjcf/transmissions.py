"""Reads what ties a compiled model's joints together: its equalities, tendons and actuators."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from dex_isaac_mcp.config.findings import RobotFinding, not_simulated
from dex_isaac_mcp.config.joints import Mimic
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.actuators import MujocoActuator, with_drives
from dex_isaac_mcp.models.mjcf.bodies import pose_of
from dex_isaac_mcp.models.mjcf.spatial_tendons import is_spatial, moment_arms, read_path
from dex_isaac_mcp.models.model import Joint, Loop, Tendon
from dex_isaac_mcp.models.transforms import Array, from_quaternion, inverse, transform

_EQ, _TRN = mujoco.mjtEq, mujoco.mjtTrn


class Transmissions:
    """Reads a model's equalities, tendons and actuators into `joints`, `loops`, `tendons` and `findings`.

    Args:
        model: The `MjModel`.
        axes: The neutral joints that each MuJoCo joint became, by its id.
        links: The names of the robot's bodies by id, with the base first.
        joints: All the neutral joints. They come out with their drives and mimics.
    """

    def __init__(
        self, model: Any, axes: Mapping[int, list[Joint]], links: Mapping[int, str], joints: list[Joint]
    ) -> None:
        self._model = model
        self._axes = axes
        self._links = links
        self._joints = {joint.name: joint for joint in joints}
        self._skipped: dict[str, list[str]] = {}
        self.loops: list[Loop] = []
        self.findings: list[RobotFinding] = []
        self._tendons: dict[int, Tendon] = {}
        for index in range(model.ntendon):
            if tendon := self._read_tendon(index):
                self._tendons[index] = tendon
        self.tendons = [tendon for tendon in self._tendons.values() if tendon.acts]
        for index in np.flatnonzero(model.eq_active0).tolist():
            self._read_equality(index)
        self.joints = with_drives(self._joints.values(), list(self._read_actuators()), self.findings)
        self.findings += [
            not_simulated(f"{feature} ({join_names(names, 4)})", names) for feature, names in self._skipped.items()
        ]

    def _skip(self, feature: str, name: str) -> None:
        self._skipped.setdefault(feature, []).append(name or "unnamed")

    def _single_axis_name(self, joint: int) -> str | None:
        return self._axes[joint][0].name if len(self._axes.get(joint, ())) == 1 else None

    @cached_property
    def _moment_arms(self) -> list[dict[str, float]]:
        first_dofs = self._model.jnt_dofadr
        names_by_dof = {
            first_dofs[index] + n: joint.name for index, axes in self._axes.items() for n, joint in enumerate(axes)
        }
        return moment_arms(self._model, names_by_dof)

    def _read_tendon(self, index: int) -> Tendon | None:
        model = self._model
        name = model.tendon(index).name or f"tendon{index}"
        if is_spatial(model, index):
            path = read_path(model, index, self._links)
            coefficients = self._moment_arms[index]
        else:
            wraps = range(model.tendon_adr[index], model.tendon_adr[index] + model.tendon_num[index])
            coefficients = {
                self._single_axis_name(model.wrap_objid[wrap]) or "": float(model.wrap_prm[wrap]) for wrap in wraps
            }
            path = None if "" in coefficients else ()
        if path is None:
            self._skip("tendons that touch parts which are left out", name)
            return None
        lower, upper = model.tendon_range[index].tolist() if model.tendon_limited[index] else (-math.inf, math.inf)
        if model.tendon_frictionloss[index] or model.tendon_armature[index]:
            self._skip("the friction and armature of tendons", name)
        return Tendon(
            name,
            coefficients,
            lower,
            upper,
            stiffness=float(model.tendon_stiffness[index]),
            damping=float(model.tendon_damping[index]),
            rest=tuple(model.tendon_lengthspring[index].tolist()),
            path=path,
        )

    def _read_equality(self, index: int) -> None:
        model = self._model
        kind = _EQ(model.eq_type[index])
        name = model.eq(index).name or f"equality{index}"
        first, second = int(model.eq_obj1id[index]), int(model.eq_obj2id[index])
        offset, slope, *higher = model.eq_data[index, :5].tolist()
        if kind in (_EQ.mjEQ_CONNECT, _EQ.mjEQ_WELD):
            self._read_loop(index, name)
        elif kind == _EQ.mjEQ_JOINT and not any(higher):
            joints = self._single_axis_name(first), self._single_axis_name(second)
            left, right = ({joint: 1.0} if joint else None for joint in joints)
            self._constrain(name, left, right, offset, slope, second < 0)
        elif kind == _EQ.mjEQ_TENDON and not any(higher):
            self._constrain_tendons(name, first, second, offset, slope)
        else:
            self._skip("equalities that are not linear, or that act on soft bodies", name)

    def _constrain_tendons(self, name: str, first: int, second: int, offset: float, slope: float) -> None:
        left, right = self._tendons.get(first), self._tendons.get(second)
        if left and left.path and second < 0:
            length = float(self._model.tendon_length0[first]) + offset
            self.tendons.append(Tendon(name, left.coefficients, length, length, path=left.path))
        elif any(tendon and tendon.path for tendon in (left, right)):
            self._skip("equalities between a spatial tendon and another", name)
        else:
            terms = [tendon.coefficients if tendon else None for tendon in (left, right)]
            self._constrain(name, terms[0], terms[1], offset, slope, second < 0)

    def _constrain(
        self,
        name: str,
        left: dict[str, float] | None,
        right: dict[str, float] | None,
        offset: float,
        slope: float,
        is_one_sided: bool,
    ) -> None:
        """Hold left = offset + slope * right, as a mimic where that is possible, or else as a tendon of fixed length.

        Each side is a sum of coefficient * joint position, measured from its value in the reference pose.
        """
        if not left or not (right or is_one_sided):
            self._skip("equalities on parts that are left out", name)
            return
        terms = dict(left)
        for joint, coefficient in (right or {}).items():
            terms[joint] = terms.get(joint, 0.0) - slope * coefficient
        terms = {joint: coefficient for joint, coefficient in terms.items() if coefficient}
        total = offset + sum(factor * self._joints[joint].reference for joint, factor in terms.items())
        if len(terms) != 2 or self._joints[next(iter(terms))].mimic:
            self.tendons.append(Tendon(name, terms, total, total))
            return
        (follower, own), (leader, other) = terms.items()
        self._joints[follower] = replace(self._joints[follower], mimic=Mimic(leader, -other / own, total / own))

    def _read_loop(self, index: int, name: str) -> None:
        model = self._model
        data = model.eq_data[index]
        ends = int(model.eq_obj1id[index]), int(model.eq_obj2id[index])
        is_weld = model.eq_type[index] == _EQ.mjEQ_WELD
        frames: list[Array]
        if model.eq_objtype[index] == mujoco.mjtObj.mjOBJ_SITE:
            frames = [transform(model.site_pos[end], from_quaternion(model.site_quat[end])) for end in ends]
            ends = int(model.site_bodyid[ends[0]]), int(model.site_bodyid[ends[1]])
        elif is_weld:
            frames = [transform(data[3:6], from_quaternion(data[6:10])), transform(data[:3])]
        else:
            frames = [transform(data[:3]), transform(data[3:6])]
        if not all(end in self._links or end == 0 for end in ends):
            self._skip("equalities on parts that are left out", name)
            return
        base = next(iter(self._links))
        links = []
        for side, end in enumerate(ends):
            if end not in self._links:  # The world, in which the base stands.
                frames[side] = inverse(pose_of(model, base)) @ frames[side]
            links.append(self._links.get(end, self._links[base]))
        pair = links[0], links[1]
        self.loops.append(Loop(name, "fixed" if is_weld else "spherical", pair, pair, (frames[0], frames[1])))

    def _read_actuators(self) -> Iterator[MujocoActuator]:
        model = self._model
        for index in range(model.nu):
            group = int(model.actuator_group[index])
            if group >= 0 and model.opt.disableactuator >> group & 1:
                continue
            name = model.actuator(index).name
            kind = _TRN(model.actuator_trntype[index])
            target = int(model.actuator_trnid[index, 0])
            gears = model.actuator_gear[index].tolist()
            tendon = None
            if kind in (_TRN.mjTRN_JOINT, _TRN.mjTRN_JOINTINPARENT):
                arms = {
                    joint.name: gear for joint, gear in zip(self._axes.get(target, ()), gears, strict=False) if gear
                }
            else:
                tendon = self._tendons.get(target) if kind == _TRN.mjTRN_TENDON else None
                arms = {joint: arm * gears[0] for joint, arm in tendon.coefficients.items()} if tendon else {}
            is_affine = model.actuator_biastype[index] == mujoco.mjtBias.mjBIAS_AFFINE
            has_fixed_gain = model.actuator_gaintype[index] == mujoco.mjtGain.mjGAIN_FIXED
            is_motor_or_servo = has_fixed_gain and (is_affine or not model.actuator_biastype[index])
            if not (arms and is_motor_or_servo):
                self._skip("actuators other than motors and servos on a joint or a tendon", name)
                continue
            if model.actuator_dyntype[index]:
                self._skip("the activation dynamics of actuators", name)
            yield MujocoActuator(
                name,
                arms,
                gain=float(model.actuator_gainprm[index, 0]),
                bias=model.actuator_biasprm[index, :3].tolist() if is_affine else [0.0, 0.0, 0.0],
                controls=tuple(model.actuator_ctrlrange[index].tolist()) if model.actuator_ctrllimited[index] else None,
                forces=tuple(model.actuator_forcerange[index].tolist()) if model.actuator_forcelimited[index] else None,
                is_spatial=bool(tendon and tendon.path),
            )
