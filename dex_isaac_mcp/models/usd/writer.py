"""Writes the neutral model as a USD file, in metres with Z up.

Links that fixed joints weld together become one body, because PhysX would give a massless frame a mass of 1 kg.
"""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom, UsdPhysics, UsdShade, Vt

from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.model import Joint, Link, RobotModel
from dex_isaac_mcp.models.shapes import Geom
from dex_isaac_mcp.models.transforms import Array, inverse, to_quaternion, transform, with_x_along
from dex_isaac_mcp.models.usd.stage import schemas

TOP = "/Robot"

_LOOP_TYPES = {"revolute": "RevoluteJoint", "spherical": "SphericalJoint", "fixed": "FixedJoint"}


def identifiers(names: Iterable[str]) -> dict[str, str]:
    """Return a distinct, legal prim name for each name. A name that is already legal stays as it is."""
    legal = {name: re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII) for name in names}
    taken = {name for name, identifier in legal.items() if name == identifier}
    for name, identifier in legal.items():
        if name != identifier:
            while identifier in taken:
                identifier += "_"
            taken.add(identifier)
            legal[name] = identifier
    return legal


def new_stage(top: str) -> Any:
    """Return a stage in memory, in metres with Z up, whose default prim is an Xform at the path `top`."""
    stage = Usd.Stage.CreateInMemory()
    UsdGeom.SetStageMetersPerUnit(stage, 1)
    UsdGeom.SetStageUpAxis(stage, "Z")
    stage.SetDefaultPrim(UsdGeom.Xform.Define(stage, top).GetPrim())
    return stage


def place(prim: Any, pose: Array) -> Any:
    """Replace a prim's transform with this pose. Return the prim as an Xformable."""
    xform = UsdGeom.Xformable(prim)
    xform.ClearXformOpOrder()
    xform.AddTranslateOp().Set(Gf.Vec3d(*pose[:3, 3].tolist()))
    xform.AddOrientOp(UsdGeom.XformOp.PrecisionDouble).Set(Gf.Quatd(*to_quaternion(pose).tolist()))
    return xform


def author(prim: Any, schema: str, attributes: dict[str, Any]) -> None:
    """Apply a schema of PhysX, Newton or MuJoCo, which plain USD does not know, and set its attributes."""
    kinds = Sdf.ValueTypeNames
    types = {bool: kinds.Bool, int: kinds.Int, float: kinds.Float, list: kinds.DoubleArray}
    prim.AddAppliedSchema(schema)
    for name, value in attributes.items():
        prim.CreateAttribute(name, types[type(value)], custom=False).Set(value)


def connect(joint: Any, side: int, body: Any, frame: Array) -> None:
    """Attach side 0 or 1 of a joint to a body, at `frame` in that body. `body` is a path, or None for the world."""
    prim = joint.GetPrim()
    prim.GetRelationship(f"physics:body{side}").SetTargets([body] if body else [])
    prim.GetAttribute(f"physics:localPos{side}").Set(Gf.Vec3f(*frame[:3, 3].tolist()))
    prim.GetAttribute(f"physics:localRot{side}").Set(Gf.Quatf(*to_quaternion(frame).tolist()))


def write_robot(model: RobotModel, path: Path, anchored: bool = False) -> None:
    """Write a whole robot. Its bodies and joints are named by `identifiers`.

    Args:
        anchored: Whether a fixed joint holds the base to the world.
    """
    stage = new_stage(TOP)
    poses = link_poses(model, {})
    heads = model.welded_to
    body_paths = {name: f"{TOP}/links/{legal}" for name, legal in identifiers(dict.fromkeys(heads.values())).items()}
    in_head = {name: inverse(poses[head]) @ poses[name] for name, head in heads.items()}
    for scope in ("links", "joints", "loops"):
        UsdGeom.Scope.Define(stage, f"{TOP}/{scope}")
    merged = model.merged_links()
    for head, link in merged.items():
        place(_write_body(stage, body_paths[head], link, rigid=True), poses[head])
    base = body_paths[model.links[0].name]
    root = stage.GetPrimAtPath(TOP if anchored else base)
    UsdPhysics.ArticulationRootAPI.Apply(root)
    author(root, "PhysxArticulationAPI", {"physxArticulation:enabledSelfCollisions": model.self_collisions})
    if anchored:
        anchor = UsdPhysics.FixedJoint.Define(stage, f"{TOP}/anchor")
        connect(anchor, 0, None, model.root_pose)
        connect(anchor, 1, base, np.eye(4))

    joints = {joint.name: joint for joint in model.movable}
    joint_paths = {name: f"{TOP}/joints/{legal}" for name, legal in identifiers(joints).items()}
    for joint in model.movable:
        written = _write_joint(stage, joint_paths[joint.name], joint)
        along_x = transform(rotation=with_x_along(joint.axis))
        connect(written, 0, body_paths[heads[joint.parent]], in_head[joint.parent] @ joint.in_parent @ along_x)
        connect(written, 1, body_paths[joint.child], joint.in_child @ along_x)
        if joint.mimic:
            write_mimic(written.GetPrim(), joint, joints[joint.mimic.leader], joint_paths[joint.mimic.leader])
    for number, loop in enumerate(model.loops):
        written = getattr(UsdPhysics, _LOOP_TYPES[loop.kind]).Define(stage, f"{TOP}/loops/loop_{number}")
        written.CreateExcludeFromArticulationAttr(True)
        if loop.kind != "fixed":
            written.CreateAxisAttr(loop.axis)
        for side, (link_name, frame) in enumerate(zip(loop.links, loop.frames, strict=True)):
            connect(written, side, body_paths[heads[link_name]], in_head[link_name] @ frame)
    for first, second in model.filtered:
        if heads[first] != heads[second]:
            filter_pair(stage.GetPrimAtPath(body_paths[heads[first]]), body_paths[heads[second]])
    colliders = {
        geom.name: f"{body_paths[head]}/collider_{number}"
        for head, link in merged.items()
        for number, geom in enumerate(link.colliders)
    }
    for first, second in model.filtered_colliders:
        if first in colliders and second in colliders:
            filter_pair(stage.GetPrimAtPath(colliders[first]), colliders[second])
    stage.GetRootLayer().Export(str(path))


def write_object(link: Link, rigid: bool, path: Path) -> None:
    """Write one link as a prop. Unless it is `rigid`, it has only shapes, and so stays where it is put."""
    stage = new_stage("/Object")
    _write_body(stage, "/Object", link, rigid)
    stage.GetRootLayer().Export(str(path))


def filter_pair(body: Any, other: Any) -> None:
    """Keep a body or a collider from colliding with the prim at the path `other`."""
    UsdPhysics.FilteredPairsAPI.Apply(body).CreateFilteredPairsRel().AddTarget(other)


def stored_unit(joint: Joint) -> float:
    """Return the SI size of the unit in which USD stores this joint's position."""
    return math.pi / 180 if joint.kind == "revolute" else 1.0


def drive_name(joint: Joint) -> str:
    """Return USD's name for the one axis of a revolute or a prismatic joint."""
    return "angular" if joint.kind == "revolute" else "linear"


def _write_body(stage: Any, path: str, link: Link, rigid: bool) -> Any:
    prim = UsdGeom.Xform.Define(stage, path).GetPrim()
    if rigid:
        UsdPhysics.RigidBodyAPI.Apply(prim)
        author(prim, "PhysxRigidBodyAPI", {"physxRigidBody:angularDamping": 0.0})  # PhysX's default is not 0.
        if link.gravity_compensation:
            author(prim, "MjcBodyAPI", {"mjc:gravcomp": float(link.gravity_compensation)})
        if link.gravity_compensation == 1:  # PhysX has only all or nothing.
            author(prim, "PhysxRigidBodyAPI", {"physxRigidBody:disableGravity": True})
        mass, centre, inertia = link.inertial
        moments, axes = np.linalg.eigh(inertia)
        moments[2] = min(moments[2], (moments[0] + moments[1]) * (1 - 1e-4))  # A flat plate must survive float32.
        api = UsdPhysics.MassAPI.Apply(prim)
        api.CreateMassAttr(float(mass))
        api.CreateCenterOfMassAttr(Gf.Vec3f(*centre.tolist()))
        api.CreateDiagonalInertiaAttr(Gf.Vec3f(*moments.tolist()))
        api.CreatePrincipalAxesAttr(Gf.Quatf(*to_quaternion(axes * np.linalg.det(axes)).tolist()))
    for number, geom in enumerate(link.looks):
        shape = _write_shape(stage, f"{path}/visual_{number}", geom)
        shape.CreateDisplayColorAttr([Gf.Vec3f(*(channel**2.2 for channel in geom.color))])
    for number, geom in enumerate(link.colliders):
        shape = _write_shape(stage, f"{path}/collider_{number}", geom)
        shape.CreatePurposeAttr("guide")
        UsdPhysics.CollisionAPI.Apply(shape.GetPrim())
        if geom.mesh:
            UsdPhysics.MeshCollisionAPI.Apply(shape.GetPrim()).CreateApproximationAttr(
                "convexDecomposition" if geom.is_concave else "convexHull"
            )
        material = UsdShade.Material.Define(stage, f"{path}/friction_{geom.friction:.6f}".replace(".", "_"))
        physics = UsdPhysics.MaterialAPI.Apply(material.GetPrim())
        physics.CreateStaticFrictionAttr(geom.friction)
        physics.CreateDynamicFrictionAttr(geom.friction)
        UsdShade.MaterialBindingAPI.Apply(shape.GetPrim()).Bind(material, materialPurpose="physics")
    return prim


def _write_shape(stage: Any, path: str, geom: Geom) -> Any:
    if geom.mesh:
        shape = UsdGeom.Mesh.Define(stage, path)
        shape.CreatePointsAttr(Vt.Vec3fArray.FromNumpy(geom.mesh.vertices.astype(np.float32)))
        shape.CreateFaceVertexIndicesAttr(Vt.IntArray.FromNumpy(geom.mesh.faces.astype(np.int32).ravel()))
        shape.CreateFaceVertexCountsAttr(Vt.IntArray.FromNumpy(np.full(len(geom.mesh.faces), 3, np.int32)))
        shape.CreateSubdivisionSchemeAttr("none")
    elif geom.kind == "box":
        shape = UsdGeom.Cube.Define(stage, path)
        shape.CreateSizeAttr(2.0)
    else:
        shape = getattr(UsdGeom, geom.kind.title()).Define(stage, path)
        shape.CreateRadiusAttr(float(geom.size[0]))
        if geom.kind != "sphere":
            shape.CreateHeightAttr(2.0 * geom.size[1])
    xform = place(shape.GetPrim(), geom.pose)
    if geom.kind == "box":
        xform.AddScaleOp().Set(Gf.Vec3f(*map(float, geom.size)))
    shape.CreateExtentAttr(UsdGeom.Boundable.ComputeExtentFromPlugins(shape, Usd.TimeCode.Default()))
    return shape


def _write_joint(stage: Any, path: str, joint: Joint) -> Any:
    unit = stored_unit(joint)
    drive = joint.drive
    joint_type = UsdPhysics.RevoluteJoint if joint.kind == "revolute" else UsdPhysics.PrismaticJoint
    written = joint_type.Define(stage, path)
    prim = written.GetPrim()
    written.CreateAxisAttr("X")
    written.CreateLowerLimitAttr(joint.lower / unit)
    written.CreateUpperLimitAttr(joint.upper / unit)
    if drive.stiffness or drive.damping or drive.effort:
        api = UsdPhysics.DriveAPI.Apply(prim, drive_name(joint))
        api.CreateTypeAttr("acceleration" if drive.acceleration else "force")
        api.CreateStiffnessAttr((drive.stiffness or 0.0) * unit)
        api.CreateDampingAttr((drive.damping or 0.0) * unit)
        api.CreateMaxForceAttr(float(drive.effort or 0.0))
    write_physx_axis(prim, drive_name(joint), joint, unit, 1.0)
    if joint.damping:
        author(prim, "NewtonJointAPI", {"newton:damping": joint.damping * unit})
    if joint.friction:
        author(prim, "NewtonJointAPI", {"newton:friction": float(joint.friction)})
    if joint.spring:
        author(prim, "MjcJointAPI", {"mjc:stiffness": float(joint.spring), "mjc:springref": joint.spring_rest / unit})
    return written


def write_physx_axis(prim: Any, axis: str, joint: Joint, position: float, effort: float) -> None:
    """Give PhysX a joint's speed limit, and its own armature, friction and damping.

    Only PhysxJointAxisAPI has friction and damping. Where it is applied, PhysX reads the armature and the speed limit
    from it alone. Isaac Sim before 5.0 knows only PhysxJointAPI, so that gets them too.

    Args:
        axis: The name of the joint's drive, such as `angular` or `rotX`.
        position, effort: The SI size of the file's units of the joint's position and effort.
    """
    inertia = effort if joint.kind == "revolute" else effort / position
    values = {"armature": float(joint.armature / inertia)}
    if joint.drive.velocity and math.isfinite(joint.drive.velocity):
        values["maxJointVelocity"] = float(joint.drive.velocity / position)
    author(prim, "PhysxJointAPI", {f"physxJoint:{name}": value for name, value in values.items()})
    schema = f"PhysxJointAxisAPI:{axis}"
    is_one_of_several = axis not in ("angular", "linear")  # PhysxJointAPI holds one value for all axes of a joint.
    if joint.damping or joint.friction or is_one_of_several or schema in schemas(prim):
        # PhysX refuses a dynamic friction that is above the static one.
        values["staticFrictionEffort"] = values["dynamicFrictionEffort"] = float(joint.friction / effort)
        values["viscousFrictionCoefficient"] = float(joint.damping * position / effort)
        author(prim, schema, {f"physxJointAxis:{axis}:{name}": value for name, value in values.items()})


def write_mimic(prim: Any, joint: Joint, leader: Joint, leader_path: str) -> None:
    """Make a joint follow its leader on PhysX, which holds follower + gearing * leader + offset at 0."""
    assert joint.mimic
    prefix = "physxMimicJoint:rotX:"
    unit = stored_unit(joint)
    terms = {"gearing": -joint.mimic.multiplier * stored_unit(leader) / unit, "offset": -joint.mimic.offset / unit}
    author(prim, "PhysxMimicJointAPI:rotX", {prefix + name: float(value) for name, value in terms.items()})
    prim.CreateRelationship(prefix + "referenceJoint", custom=False).SetTargets([leader_path])
