"""Reads one USD joint: its frames, limits and drive, in SI units."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from dex_isaac_mcp.config.joints import Drive, Mimic
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.errors import BadFileError, UnsupportedError
from dex_isaac_mcp.models.compound import AXES
from dex_isaac_mcp.models.model import Joint
from dex_isaac_mcp.models.transforms import Array, apply, from_quaternion, inverse, split_scale, transform
from dex_isaac_mcp.models.usd.bodies import owner
from dex_isaac_mcp.models.usd.stage import Prim, UsdStage, quaternion, schemas, value

WORLD = ""

_SINGLE_AXIS_DRIVES = {"PhysicsRevoluteJoint": "angular", "PhysicsPrismaticJoint": "linear"}
_D6_AXES = ("transX", "transY", "transZ", "rotX", "rotY", "rotZ")
_LOOP_KINDS: dict[str, Literal["revolute", "spherical", "fixed"]] = {
    "PhysicsRevoluteJoint": "revolute",
    "PhysicsSphericalJoint": "spherical",
    "PhysicsFixedJoint": "fixed",
}
_HUGE = 1e30  # Isaac Sim writes the largest float for "no limit".


class UsdJoint:
    """A joint prim of a USD file.

    Attributes:
        bodies: The prim path of body0 and of body1. A side that has no rigid body is `WORLD`.
        frames: The joint's frame in each of those two bodies.
        excluded: Whether it is marked excludeFromArticulation.
        type: The prim's type. A D6 joint with no free axis counts as a fixed joint.
    """

    def __init__(self, stage: UsdStage, prim: Prim) -> None:
        self.stage = stage
        self.prim = prim
        self.path = str(prim.GetPath())
        self.bodies, self.frames = zip(*(self._read_end(side) for side in "01"), strict=True)
        self.excluded: bool = value(prim, "physics:excludeFromArticulation", False)
        self.axis: str = value(prim, "physics:axis", "X")
        self.type: str = prim.GetTypeName()
        if self.axis not in ("X", "Y", "Z"):
            raise BadFileError(
                f"{stage.path}: the joint {self.path} has the unknown axis {self.axis!r}", "Use X, Y or Z."
            )
        if self.type == "PhysicsJoint" and not self._free_axes():
            self.type = "PhysicsFixedJoint"

    def _read_end(self, side: str) -> tuple[str, Array]:
        stage = self.stage
        targets = stage.targets(self.prim, f"physics:body{side}")
        if targets and not targets[0]:
            message = f"{stage.path}: the joint {self.path} has a body{side} that does not exist"
            raise BadFileError(message, " ".join(["Point that relationship at a rigid body.", *stage.warnings]))
        placement = stage.world(targets[0]) if targets else stage.world_origin()
        position = apply(placement, np.array(value(self.prim, f"physics:localPos{side}")))
        rotation = from_quaternion(quaternion(value(self.prim, f"physics:localRot{side}")))
        frame = transform(position, split_scale(placement)[0][:3, :3] @ rotation)
        body = owner(targets[0]) if targets else None
        if body:
            return str(body.GetPath()), inverse(split_scale(stage.world(body))[0]) @ frame
        return WORLD, frame

    def _free_axes(self) -> dict[str, tuple[float, float]]:
        """Return a D6 joint's free axes, with their limits as stored.

        A D6 joint to the world with no limits has none, because that is how files anchor a base.
        """
        limited = [name.partition(":")[2] for name in schemas(self.prim) if name.startswith("PhysicsLimitAPI:")]
        if not limited and WORLD in self.bodies:
            return {}
        ranges = dict.fromkeys(_D6_AXES, (-math.inf, math.inf))
        for axis in set(limited) & set(_D6_AXES):
            ranges[axis] = (
                self._number(f"limit:{axis}:physics:low", -math.inf),
                self._number(f"limit:{axis}:physics:high", math.inf),
            )
        return {axis: (low, high) for axis, (low, high) in ranges.items() if low <= high}

    def _cone_axes(self) -> dict[str, tuple[float, float]]:
        """Return a spherical joint's two swings, then its twist. The first cone angle is towards the next axis."""
        twist = "XYZ".index(self.axis)
        angles = (self._number(f"physics:coneAngle{side}Limit", -1) for side in "01")
        swings = {f"rot{'XYZ'[twist - 1 - n]}": angle if angle >= 0 else math.inf for n, angle in enumerate(angles)}
        return {axis: (-angle, angle) for axis, angle in {**swings, f"rot{self.axis}": math.inf}.items()}

    @property
    def has_one_axis(self) -> bool:
        """Whether it is a revolute or a prismatic joint."""
        return self.type in _SINGLE_AXIS_DRIVES

    def repeats(self, other: "UsdJoint") -> bool:
        """Return whether two single-axis joints between the same two bodies allow the same motion."""
        mine = self.frames[0]
        theirs = other.frames[other.bodies.index(self.bodies[0])]
        axis = mine[:3, :3] @ AXES[self.axis]
        is_parallel = np.linalg.norm(np.cross(axis, theirs[:3, :3] @ AXES[other.axis])) < 1e-3
        is_in_line = np.linalg.norm(np.cross(axis, theirs[:3, 3] - mine[:3, 3])) < 1e-4
        return bool(self.type == other.type and is_parallel and (is_in_line or self.type == "PhysicsPrismaticJoint"))

    def loop_kind(self) -> Literal["revolute", "spherical", "fixed"] | None:
        """Return the kind of loop joint that this is, or None if it cannot close a loop.

        For a D6 joint with one free rotation, this also sets `axis`.
        """
        free = list(self._free_axes()) if self.type == "PhysicsJoint" else []
        if len(free) == 1 and free[0].startswith("rot"):
            self.axis = free[0][-1]
            return "revolute"
        return "spherical" if free == ["rotX", "rotY", "rotZ"] else _LOOP_KINDS.get(self.type)

    def _number(self, attribute: str, default: float = 0.0, scale: float = 1.0) -> float:
        """Return an attribute times `scale`, rounded to the digits that the file's 32-bit floats hold."""
        stored = value(self.prim, attribute, default)
        return math.copysign(math.inf, stored) if abs(stored) > _HUGE else significant(stored * scale, 7)

    def tree_joints(self, parent_side: int, names: dict[str, str]) -> list[Joint]:
        """Return this joint as a part of the tree, with one neutral joint for each axis.

        Args:
            parent_side: 0 if body0 is the parent. If it is 1, the axes are mirrored and come in the opposite order.
            names: The model's name for each body and joint, by prim path.
        """
        fixed = Joint(
            name=names[self.path],
            kind="fixed",
            parent=names[self.bodies[parent_side]],
            child=names[self.bodies[1 - parent_side]],
            in_parent=self.frames[parent_side],
            in_child=self.frames[1 - parent_side],
        )
        sign = -1 if parent_side else 1
        if self.type == "PhysicsFixedJoint":
            return [fixed]
        if self.type in _SINGLE_AXIS_DRIVES:
            limits = self._number("physics:lowerLimit", -math.inf), self._number("physics:upperLimit", math.inf)
            joint = self._read_axis(fixed, _SINGLE_AXIS_DRIVES[self.type], AXES[self.axis] * sign, limits)
            position_unit, _ = units_of(self.stage, joint.kind == "revolute")
            return [replace(joint, mimic=self._read_mimic(position_unit, names))]
        if self.type not in ("PhysicsJoint", "PhysicsSphericalJoint"):
            message = (
                f"{self.stage.path}: the joint {self.path} is a {self.type}, which cannot be part of an articulation"
            )
            raise UnsupportedError(message, "Remove it, or set its excludeFromArticulation.")
        axes = self._free_axes() if self.type == "PhysicsJoint" else self._cone_axes()
        joints = []
        for axis, limits in list(axes.items())[::sign]:
            name = f"{fixed.name}_{axis}" if len(axes) > 1 else fixed.name
            joints.append(self._read_axis(replace(fixed, name=name), axis, AXES[axis[-1]] * sign, limits))
        return joints

    def _read_axis(self, fixed: Joint, drive: str, axis: Array, limits: tuple[float, float]) -> Joint:
        is_angular = drive.startswith(("angular", "rot"))
        position_unit, effort_unit = units_of(self.stage, is_angular)
        inertia_unit = effort_unit if is_angular else self.stage.kilograms
        axis_prefix = f"physxJointAxis:{drive}:"
        lower, upper = (significant(limit * position_unit, 7) for limit in limits)
        return replace(
            fixed,
            kind="revolute" if is_angular else "prismatic",
            axis=axis,
            lower=lower,
            upper=upper,
            drive=self._read_drive(drive, is_angular, position_unit, effort_unit),
            armature=self._first_nonzero(self._physx_prefix(drive) + "armature", "newton:armature", "mjc:armature")
            * inertia_unit,
            damping=self._first_nonzero(
                "newton:damping", axis_prefix + "viscousFrictionCoefficient", scale=effort_unit / position_unit
            )
            or self._number("mjc:damping"),
            friction=self._first_nonzero(
                "newton:friction", axis_prefix + "dynamicFrictionEffort", "mjc:frictionloss", scale=effort_unit
            ),
            spring=self._number("mjc:stiffness"),
            spring_rest=self._number("mjc:springref", 0, position_unit if is_angular and self.stage.mjc_degrees else 1),
            prim=(self.path, drive),
        )

    def _physx_prefix(self, axis: str) -> str:
        """Return the prefix of the armature and the speed limit. If PhysxJointAxisAPI is applied, only
        its own count.
        """
        return f"physxJointAxis:{axis}:" if f"PhysxJointAxisAPI:{axis}" in schemas(self.prim) else "physxJoint:"

    def _first_nonzero(self, *attributes: str, scale: float = 1.0) -> float:
        return next(filter(None, (self._number(attribute, 0, scale) for attribute in attributes)), 0.0)

    def _read_drive(self, axis: str, is_angular: bool, position_unit: float, effort_unit: float) -> Drive:
        velocity = self._number(self._physx_prefix(axis) + "maxJointVelocity", math.inf, position_unit)
        if f"PhysicsDriveAPI:{axis}" not in schemas(self.prim):
            return Drive(0.0, 0.0, self._number("mjc:actuatorfrcrange:max") or None, velocity)
        prefix = f"drive:{axis}:physics:"
        acceleration = value(self.prim, prefix + "type") == "acceleration"

        if not acceleration:
            gain_unit = effort_unit / position_unit
        elif is_angular:
            gain_unit = 1 / position_unit  # It gives rad/s² for each degree of error.
        else:
            gain_unit = 1.0
        stiffness = self._number(prefix + "stiffness", 0, gain_unit)
        damping = self._number(prefix + "damping", 0, gain_unit)
        return Drive(
            stiffness, damping, self._number(prefix + "maxForce", math.inf, effort_unit), velocity, acceleration
        )

    def _read_mimic(self, position_unit: float, names: dict[str, str]) -> Mimic | None:
        """Return the joint's mimic, if it has one.

        PhysX holds follower + gearing * leader + offset at 0. Newton holds the follower at coef0 + coef1 * leader.
        """
        for schema in schemas(self.prim):
            kind, _, axis = schema.partition(":")
            if kind == "PhysxMimicJointAPI":
                prefix = f"physxMimicJoint:{axis}:"
                leaders = self.stage.targets(self.prim, prefix + "referenceJoint")
                ratio, offset = -self._number(prefix + "gearing", 1), -self._number(prefix + "offset")
            elif kind == "NewtonMimicAPI" and value(self.prim, "newton:mimicEnabled", True):
                leaders = self.stage.targets(self.prim, "newton:mimicJoint")
                ratio, offset = self._number("newton:mimicCoef1", 1), self._number("newton:mimicCoef0")
            else:
                continue
            if not (leaders and leaders[0]):
                message = f"{self.stage.path}: the joint {self.path} is a mimic joint, but its leader is missing"
                raise BadFileError(
                    message, "Point its referenceJoint or mimicJoint at the joint that it should follow."
                )
            path = str(leaders[0].GetPath())
            leader_unit, _ = units_of(self.stage, leaders[0].GetTypeName() != "PhysicsPrismaticJoint")
            return Mimic(names.get(path, path), ratio * position_unit / leader_unit, offset * position_unit)
        return None


def units_of(stage: UsdStage, is_angular: bool) -> tuple[float, float]:
    """Return the SI size of the file's unit for a joint's position, and of its unit for the joint's effort."""
    force = stage.kilograms * stage.metres
    return (math.pi / 180, force * stage.metres) if is_angular else (stage.metres, force)
