"""One USD joint: its frames, limits and drive, in SI."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from dex_isaac_mcp.errors import BadFileError, UnsupportedError
from dex_isaac_mcp.models.model import Joint
from dex_isaac_mcp.models.transforms import Array, apply, from_quaternion, inverse, split_scale, transform
from dex_isaac_mcp.models.usd.bodies import owner
from dex_isaac_mcp.models.usd.stage import Prim, Stage, quaternion, schemas, value
from dex_isaac_mcp.robot.joints import Drive, Mimic

WORLD = ""

_KINDS: dict[str, Literal["revolute", "prismatic", "fixed"]] = {
    "PhysicsRevoluteJoint": "revolute",
    "PhysicsPrismaticJoint": "prismatic",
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
        if self.type == "PhysicsJoint" and self._is_rigid():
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

    def _is_rigid(self) -> bool:
        """A D6 joint with every axis locked; or one to the world with no limit at all, as real files anchor a base."""
        limits = [name.partition(":")[2] for name in schemas(self.prim) if name.startswith("PhysicsLimitAPI:")]
        locked = [a for a in limits if self._get(f"limit:{a}:physics:low") > self._get(f"limit:{a}:physics:high")]
        return len(locked) == 6 or (not limits and WORLD in self.bodies)

    def _get(self, attribute: str, default: float = 0.0, scale: float = 1.0) -> float:
        """A value in SI, cut to the digits that the file's 32-bit floats hold."""
        stored = value(self.prim, attribute, default)
        return math.copysign(math.inf, stored) if abs(stored) > _HUGE else float(f"{stored * scale:.7g}")

    def refusal(self, role: str) -> UnsupportedError:
        message = f"{self.stage.path}: {self.path} is a {self.type}, which is not read {role}"
        return UnsupportedError(message, "Replace it with revolute, prismatic or fixed joints.")

    def in_tree(self, parent_side: int, names: dict[str, str]) -> Joint:
        """`names` gives the model's name for each body and joint path. Read backwards, the axis is mirrored."""
        if self.type not in _KINDS:
            raise self.refusal("inside an articulation")
        joint = Joint(
            name=names[self.path],
            kind=_KINDS[self.type],
            parent=names[self.bodies[parent_side]],
            child=names[self.bodies[1 - parent_side]],
            in_parent=self.frames[parent_side],
            in_child=self.frames[1 - parent_side],
            axis=np.eye(3)["XYZ".index(self.axis)] * (-1 if parent_side else 1),
        )
        if joint.kind == "fixed":
            return joint
        position, effort = _units(self.stage, self.prim)
        turning = joint.kind == "revolute"
        inertia = effort if turning else self.stage.kilograms
        return replace(
            joint,
            lower=self._get("physics:lowerLimit", -math.inf, position),
            upper=self._get("physics:upperLimit", math.inf, position),
            drive=self._drive("angular" if turning else "linear", position, effort),
            mimic=self._mimic(position, names),
            armature=(self._get("physxJoint:armature") or self._get("newton:armature")) * inertia,
            damping=self._get("newton:damping", 0, effort / position),
            friction=self._get("physxJoint:jointFriction") or self._get("newton:friction", 0, effort),
        )

    def _drive(self, axis: str, position: float, effort: float) -> Drive:
        velocity = self._get("physxJoint:maxJointVelocity", math.inf, position)
        if f"PhysicsDriveAPI:{axis}" not in schemas(self.prim):
            return Drive(velocity=velocity)
        prefix = f"drive:{axis}:physics:"
        acceleration = value(self.prim, prefix + "type") == "acceleration"
        # An acceleration drive gives radians, or stage units, a second squared for each stored unit of error.
        gain = effort / position if not acceleration else 1 / position if axis == "angular" else 1.0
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
            return Mimic(names.get(path, path), ratio * position / _units(self.stage, leaders[0])[0], offset * position)
        return None


def _units(stage: Stage, joint: Prim) -> tuple[float, float]:
    """The SI size of one stored unit of a joint's position, and of its effort."""
    force = stage.kilograms * stage.metres
    if joint.GetTypeName() == "PhysicsPrismaticJoint":
        return stage.metres, force
    return math.pi / 180, force * stage.metres
