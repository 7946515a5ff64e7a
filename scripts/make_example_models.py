#!/usr/bin/env python3
"""Write examples/models/*.usda: a small arm, a hand and a closed-chain gripper, from primitives.

All are drawn at zero joint angles, in metres, with every link's axes along the world's.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Gf, Usd, UsdGeom, UsdPhysics

Vector = Sequence[float]

FOLDER = Path(__file__).resolve().parent.parent / "examples" / "models"
WHITE, DARK, BLUE, ORANGE = (0.8, 0.82, 0.85), (0.03, 0.035, 0.045), (0.03, 0.2, 0.6), (0.9, 0.25, 0.02)


class Robot:
    def __init__(self, name: str, doc: str) -> None:
        self.name, self.stage = name, Usd.Stage.CreateInMemory()
        self.origins: dict[str, Any] = {}
        self.stage.SetMetadata("documentation", f"{doc} Written by scripts/make_example_models.py.")
        UsdGeom.SetStageMetersPerUnit(self.stage, 1)
        UsdGeom.SetStageUpAxis(self.stage, "Z")
        top = UsdGeom.Xform.Define(self.stage, f"/{name}").GetPrim()
        self.stage.SetDefaultPrim(top)
        UsdPhysics.ArticulationRootAPI.Apply(top)
        UsdGeom.Scope.Define(self.stage, f"/{name}/joints")

    def link(self, name: str, origin: Vector, mass: float) -> None:
        """Shapes and joints that follow are placed in the world. Inertia is left to be computed from the shapes."""
        body = UsdGeom.Xform.Define(self.stage, f"/{self.name}/{name}")
        body.AddTranslateOp().Set(Gf.Vec3d(*np.round(origin, 6).tolist()))
        UsdPhysics.RigidBodyAPI.Apply(body.GetPrim())
        UsdPhysics.MassAPI.Apply(body.GetPrim()).CreateMassAttr(mass)
        if not self.origins:
            anchor = UsdPhysics.FixedJoint.Define(self.stage, f"/{self.name}/joints/anchor")
            anchor.CreateBody1Rel().SetTargets([body.GetPath()])
            anchor.CreateLocalPos0Attr(Gf.Vec3f(*origin))
        self.origins[name], self.body = np.array(origin), body.GetPrim()

    def shape(self, kind: Any, centre: Vector, color: Vector, solid: bool = True, **attributes: Any) -> Any:
        shape = kind.Define(self.stage, self.body.GetPath().AppendChild(f"shape{len(self.body.GetChildren())}"))
        shape.AddTranslateOp().Set(Gf.Vec3d(*np.round(centre - self.origins[self.body.GetName()], 6).tolist()))
        shape.CreateDisplayColorAttr([Gf.Vec3f(*color)])
        for attribute, value in attributes.items():
            shape.GetPrim().GetAttribute(attribute).Set(value)
        if solid:
            UsdPhysics.CollisionAPI.Apply(shape.GetPrim())
        return shape

    def box(self, centre: Vector, size: Vector, color: Vector) -> None:
        self.shape(UsdGeom.Cube, centre, color, size=1.0).AddScaleOp().Set(Gf.Vec3f(*size))

    def rod(self, start: Vector, axis: str, length: float, radius: float, color: Vector) -> None:
        """A capsule that ends a little short of the next joint, so that links two apart clear each other."""
        centre = along(start, axis, length / 2)
        self.shape(UsdGeom.Capsule, centre, color, axis=axis, radius=radius, height=round(abs(length) - 2 * radius, 6))

    def hub(self, centre: Vector, axis: str, radius: float, width: float, color: Vector, solid: bool = False) -> None:
        self.shape(UsdGeom.Cylinder, centre, color, solid, axis=axis, radius=radius, height=width)

    def joint(
        self, name: str, parent: str, child: str, axis: str, at: Vector, limits: Vector = (), gains: Vector = ()
    ) -> Any:
        """A revolute joint. `limits` are in degrees; `gains` are stiffness, damping and effort in SI."""
        joint = UsdPhysics.RevoluteJoint.Define(self.stage, f"/{self.name}/joints/{name}")
        joint.CreateAxisAttr(axis)
        for side, link in enumerate((parent, child)):
            joint.GetPrim().GetRelationship(f"physics:body{side}").SetTargets([f"/{self.name}/{link}"])
            joint.GetPrim().GetAttribute(f"physics:localPos{side}").Set(
                Gf.Vec3f(*np.round(at - self.origins[link], 6).tolist())
            )
        if limits:
            joint.CreateLowerLimitAttr(limits[0])
            joint.CreateUpperLimitAttr(limits[1])
        if gains:
            drive = UsdPhysics.DriveAPI.Apply(joint.GetPrim(), "angular")
            drive.CreateStiffnessAttr(math.radians(gains[0]))  # USD's angular gains are per degree.
            drive.CreateDampingAttr(math.radians(gains[1]))
            drive.CreateMaxForceAttr(gains[2])
        return joint

    def save(self) -> None:
        (FOLDER / f"{self.name}.usda").write_text(self.stage.GetRootLayer().ExportToString().rstrip() + "\n")


def along(start: Vector, axis: str, distance: float) -> Vector:
    return [value + distance * (name == axis) for name, value in zip("XYZ", start, strict=True)]


def arm() -> Robot:
    robot = Robot("arm", "A four-joint desktop arm.")
    robot.link("base", (0, 0, 0), 2.0)
    robot.hub((0, 0, 0.03), "Z", 0.075, 0.06, DARK, solid=True)
    robot.link("turret", (0, 0, 0.06), 0.8)
    robot.hub((0, 0, 0.1), "Z", 0.048, 0.08, WHITE, solid=True)
    robot.joint("yaw", "base", "turret", "Z", (0, 0, 0.06), (-150, 150), (200, 15, 20))
    parent, at = "turret", along((0, 0, 0), "Z", 0.16)
    for link, joint, length, radius, mass, limits, gains in (
        ("upper_arm", "shoulder", 0.26, 0.03, 0.7, (-45, 45), (400, 25, 30)),
        ("forearm", "elbow", 0.22, 0.025, 0.45, (-20, 90), (200, 10, 15)),
        ("tool", "wrist", 0.09, 0.016, 0.15, (-90, 90), (30, 1, 4)),
    ):
        robot.link(link, at, mass)
        robot.hub(at, "Y", round(radius * 1.4, 4), round(radius * 2.8, 4), BLUE)
        robot.rod(at, "Z", length, radius, ORANGE if link == "tool" else WHITE)
        robot.joint(joint, parent, link, "Y", at, limits, gains)
        parent, at = link, along(at, "Z", length)
    return robot


def hand() -> Robot:
    robot = Robot("hand", "Three fingers and a thumb. The palm faces +X.")
    robot.link("palm", (0, 0, 0), 0.4)
    robot.hub((0, 0, 0.025), "Z", 0.03, 0.05, DARK, solid=True)
    robot.box((0, 0, 0.095), (0.024, 0.088, 0.09), WHITE)

    def digit(name: str, at: Vector, axis: str, bend: str, lengths: Vector, reach: Vector) -> None:
        parent = "palm"
        for part, joint, length, upper in zip(
            ("proximal", "middle", "tip"), ("mcp", "pip", "dip"), lengths, reach, strict=False
        ):
            link = f"{name}_{part}"
            robot.link(link, at, 0.02)
            robot.hub(at, bend, 0.0095, 0.021, BLUE)
            robot.rod(at, axis, length, 0.009, ORANGE if length == lengths[-1] else WHITE)
            robot.joint(
                f"{name}_{joint}", parent, link, bend, at, (0, upper) if upper > 0 else (upper, 0), (2, 0.06, 0.6)
            )
            parent, at = link, along(at, axis, length)

    for name, y in (("index", -0.031), ("middle", 0), ("ring", 0.031)):
        digit(name, (0, y, 0.148), "Z", "Y", (0.046, 0.034, 0.028), (80, 90, 60))
    digit("thumb", (0, -0.052, 0.075), "Y", "Z", (-0.046, -0.036), (95, 70))
    return robot


def gripper() -> Robot:
    robot = Robot("gripper", "A parallel gripper: each jaw rides on a four-bar linkage that a loop joint closes.")
    robot.link("base", (0, 0, 0), 0.5)
    robot.hub((0, 0, 0.015), "Z", 0.035, 0.03, DARK, solid=True)
    robot.box((0, 0, 0.045), (0.04, 0.13, 0.03), WHITE)
    low, high = 0.065, 0.125
    for side, sign in (("left", 1), ("right", -1)):
        limits = sorted((-15 * sign, 30 * sign))
        for bar, y in (("crank", 0.058 * sign), ("rocker", 0.032 * sign)):
            robot.link(f"{side}_{bar}", (0, y, low), 0.02)
            robot.box((0, y, (low + high) / 2), (0.016, 0.008, high - low), BLUE if bar == "crank" else WHITE)
            robot.hub((0, y, low), "X", 0.007, 0.03, DARK)
        crank, rocker = (0, 0.058 * sign, high), (0, 0.032 * sign, high)
        robot.link(f"{side}_jaw", crank, 0.04)
        robot.box((0, 0.048 * sign, high + 0.004), (0.022, 0.036, 0.012), WHITE)
        robot.box((0, 0.035 * sign, high + 0.032), (0.024, 0.01, 0.044), ORANGE)
        for pin in (crank, rocker):
            robot.hub(pin, "X", 0.005, 0.028, DARK)
        robot.joint(f"{side}_drive", "base", f"{side}_crank", "X", (0, crank[1], low), limits, (8, 0.3, 1.5))
        robot.joint(f"{side}_jaw_pin", f"{side}_crank", f"{side}_jaw", "X", crank, (-45, 45))
        robot.joint(f"{side}_rocker_pin", "base", f"{side}_rocker", "X", (0, rocker[1], low), (-45, 45))
        closing = robot.joint(f"{side}_loop", f"{side}_jaw", f"{side}_rocker", "X", rocker)
        closing.CreateExcludeFromArticulationAttr(True)
    return robot


if __name__ == "__main__":
    for build in (arm, hand, gripper):
        build().save()
