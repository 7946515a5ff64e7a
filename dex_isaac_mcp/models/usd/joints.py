"""One USD joint: its frames, limits and drive, in SI."""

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
from dex_isaac_mcp.models.usd.stage import Prim, Stage, quaternion, schemas, value

WORLD = ""

_SINGLE = {"PhysicsRevoluteJoint": "angular", "PhysicsPrismaticJoint": "linear"}
_D6_AXES = ("transX", "transY", "transZ", "rotX", "rotY", "rotZ")
_LOOP_KINDS: dict[str, Literal["revolute", "spherical", "fixed"]] = {
    "PhysicsRevoluteJoint": "revolute",
    "PhysicsSphericalJoint": "spherical",
    "PhysicsFixedJoint": "fixed",
}
_HUGE = 1e30  # Isaac Sim writes the largest float for "no limit".


class UsdJoint:
    """`bodies` are prim paths, or WORLD. `frames` are the joint's frame in each of them."""

    def __init__(self, stage: Stage, prim: Prim) -> None:
        self.stage, self.prim, self.path = stage, prim, str(prim.GetPath())
        self.bodies, self.frames = zip(*(self._end(side) for side in "01"), strict=True)
        self.excluded: bool = value(prim, "physics:excludeFromArticulation", False)
        self.axis: str = value(prim, "physics:axis", "X")
        self.type: str = prim.GetTypeName()
        if self.axis not in ("X", "Y", "Z"):
            raise BadFileError(f"{stage.path}: the joint {self.path} has the axis {self.axis!r}", "Use X, Y or Z.")
        if self.type == "PhysicsJoint" and not self._free_axes():
            self.type = "PhysicsFixedJoint"

    def _end(self, side: str) -> tuple[str, Array]:
        stage = self.stage
        targets = stage.targets(self.prim, f"physics:body{side}")
        if targets and not targets[0]:
            message = f"{stage.path}: body{side} of the joint {self.path} does not exist"
            raise BadFileError(message, " ".join(["Point it at a rigid body.", *stage.warnings]))
        placement = stage.world(targets[0]) if targets else stage.world_origin()
        position = apply(placement, np.array(value(self.prim, f"physics:localPos{side}")))
        rotation = from_quaternion(quaternion(value(self.prim, f"physics:localRot{side}")))
        frame = transform(position, split_scale(placement)[0][:3, :3] @ rotation)
        if body := owner(targets[0]) if targets else None:
            return str(body.GetPath()), inverse(split_scale(stage.world(body))[0]) @ frame
        return WORLD, frame

    def _free_axes(self) -> dict[str, tuple[float, float]]:
        """Of a D6 joint, with their stored limits. One to the world with no limit is how files anchor a base."""
        limited = [name.partition(":")[2] for name in schemas(self.prim) if name.startswith("PhysicsLimitAPI:")]
        if not limited and WORLD in self.bodies:
            return {}
        ranges = dict.fromkeys(_D6_AXES, (-math.inf, math.inf))
        for axis in set(limited) & set(_D6_AXES):
            ranges[axis] = (
                self._get(f"limit:{axis}:physics:low", -math.inf),
                self._get(f"limit:{axis}:physics:high", math.inf),
            )
        return {axis: (low, high) for axis, (low, high) in ranges.items() if low <= high}

    def _cone(self) -> dict[str, tuple[float, float]]:
        """A spherical joint's swings, then its twist. The first cone angle is towards the next axis."""
        twist = "XYZ".index(self.axis)
        angles = (self._get(f"physics:coneAngle{side}Limit", -1) for side in "01")
        swings = {f"rot{'XYZ'[twist - 1 - n]}": angle if angle >= 0 else math.inf for n, angle in enumerate(angles)}
        return {axis: (-angle, angle) for axis, angle in {**swings, f"rot{self.axis}": math.inf}.items()}

    @property
    def has_one_axis(self) -> bool:
        return self.type in _SINGLE

    def repeats(self, other: "UsdJoint") -> bool:
        """Whether two joints of one axis, between the same two bodies, allow the same motion."""
        mine, theirs = self.frames[0], other.frames[other.bodies.index(self.bodies[0])]
        axis = mine[:3, :3] @ AXES[self.axis]
        is_parallel = np.linalg.norm(np.cross(axis, theirs[:3, :3] @ AXES[other.axis])) < 1e-3
        is_in_line = np.linalg.norm(np.cross(axis, theirs[:3, 3] - mine[:3, 3])) < 1e-4
        return bool(self.type == other.type and is_parallel and (is_in_line or self.type == "PhysicsPrismaticJoint"))

    def as_loop(self) -> Literal["revolute", "spherical", "fixed"] | None:
        free = list(self._free_axes()) if self.type == "PhysicsJoint" else []
        if len(free) == 1 and free[0].startswith("rot"):
            self.axis = free[0][-1]
            return "revolute"
        return "spherical" if free == ["rotX", "rotY", "rotZ"] else _LOOP_KINDS.get(self.type)

    def _get(self, attribute: str, default: float = 0.0, scale: float = 1.0) -> float:
        """A value in SI, cut to the digits that the file's 32-bit floats hold."""
        stored = value(self.prim, attribute, default)
        return math.copysign(math.inf, stored) if abs(stored) > _HUGE else significant(stored * scale, 7)

    def in_tree(self, parent_side: int, names: dict[str, str]) -> list[Joint]:
        """One for each axis. `names` gives the model's name for each body and joint path.

        Read backwards, the axes are mirrored and come in the other order.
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
        if self.type in _SINGLE:
            limits = self._get("physics:lowerLimit", -math.inf), self._get("physics:upperLimit", math.inf)
            joint = self._moving(fixed, _SINGLE[self.type], AXES[self.axis] * sign, limits)
            return [replace(joint, mimic=self._mimic(units_of(self.stage, joint.kind == "revolute")[0], names))]
        if self.type not in ("PhysicsJoint", "PhysicsSphericalJoint"):
            message = f"{self.stage.path}: {self.path} is a {self.type}, which no articulation can hold"
            raise UnsupportedError(message, "Remove it, or set its excludeFromArticulation.")
        axes = self._free_axes() if self.type == "PhysicsJoint" else self._cone()
        return [
            self._moving(
                replace(fixed, name=fixed.name + f"_{axis}" * (len(axes) > 1)), axis, AXES[axis[-1]] * sign, limits
            )
            for axis, limits in list(axes.items())[::sign]
        ]

    def _moving(self, fixed: Joint, drive: str, axis: Array, limits: tuple[float, float]) -> Joint:
        turning = drive.startswith(("angular", "rot"))
        position, effort = units_of(self.stage, turning)
        inertia, of_axis = effort if turning else self.stage.kilograms, f"physxJointAxis:{drive}:"
        lower, upper = (significant(limit * position, 7) for limit in limits)
        return replace(
            fixed,
            kind="revolute" if turning else "prismatic",
            axis=axis,
            lower=lower,
            upper=upper,
            drive=self._drive(drive, turning, position, effort),
            armature=self._first(self._physx(drive) + "armature", "newton:armature", "mjc:armature") * inertia,
            damping=self._first("newton:damping", of_axis + "viscousFrictionCoefficient", scale=effort / position)
            or self._get("mjc:damping"),
            friction=self._first(
                "newton:friction", of_axis + "dynamicFrictionEffort", "mjc:frictionloss", scale=effort
            ),
            spring=self._get("mjc:stiffness"),
            spring_rest=self._get("mjc:springref", 0, position if turning and self.stage.mjc_degrees else 1),
            prim=(self.path, drive),
        )

    def _physx(self, axis: str) -> str:
        """The prefix of the armature and the speed limit. PhysxJointAxisAPI, where it is applied, alone has them."""
        return f"physxJointAxis:{axis}:" if f"PhysxJointAxisAPI:{axis}" in schemas(self.prim) else "physxJoint:"

    def _first(self, *attributes: str, scale: float = 1.0) -> float:
        return next(filter(None, (self._get(attribute, 0, scale) for attribute in attributes)), 0.0)

    def _drive(self, axis: str, turning: bool, position: float, effort: float) -> Drive:
        velocity = self._get(self._physx(axis) + "maxJointVelocity", math.inf, position)
        if f"PhysicsDriveAPI:{axis}" not in schemas(self.prim):
            return Drive(0.0, 0.0, self._get("mjc:actuatorfrcrange:max") or None, velocity)
        prefix = f"drive:{axis}:physics:"
        acceleration = value(self.prim, prefix + "type") == "acceleration"
        # An acceleration drive gives radians, or stage units, a second squared for each stored unit of error.
        gain = effort / position if not acceleration else 1 / position if turning else 1.0
        stiffness, damping = self._get(prefix + "stiffness", 0, gain), self._get(prefix + "damping", 0, gain)
        return Drive(stiffness, damping, self._get(prefix + "maxForce", math.inf, effort), velocity, acceleration)

    def _mimic(self, position: float, names: dict[str, str]) -> Mimic | None:
        """PhysX holds follower + gearing * leader + offset at 0; Newton holds follower at coef0 + coef1 * leader."""
        for schema in schemas(self.prim):
            kind, _, axis = schema.partition(":")
            if kind == "PhysxMimicJointAPI":
                prefix = f"physxMimicJoint:{axis}:"
                leaders = self.stage.targets(self.prim, prefix + "referenceJoint")
                ratio, offset = -self._get(prefix + "gearing", 1), -self._get(prefix + "offset")
            elif kind == "NewtonMimicAPI" and value(self.prim, "newton:mimicEnabled", True):
                leaders = self.stage.targets(self.prim, "newton:mimicJoint")
                ratio, offset = self._get("newton:mimicCoef1", 1), self._get("newton:mimicCoef0")
            else:
                continue
            if not (leaders and leaders[0]):
                raise BadFileError(f"{self.stage.path}: {self.path} mimics no joint", "Point it at its leader.")
            path = str(leaders[0].GetPath())
            return Mimic(
                names.get(path, path),
                ratio * position / units_of(self.stage, leaders[0].GetTypeName() != "PhysicsPrismaticJoint")[0],
                offset * position,
            )
        return None


def units_of(stage: Stage, turning: bool) -> tuple[float, float]:
    """The SI size of one stored unit of a joint's position, and of its effort."""
    force = stage.kilograms * stage.metres
    return (math.pi / 180, force * stage.metres) if turning else (stage.metres, force)
