"""Writes the neutral model as a USD file, in metres with Z up."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations, product
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom, UsdPhysics, UsdShade, Vt

from dex_isaac_mcp.config.sensors import DEFAULT_FOV
from dex_isaac_mcp.models.model import Frame, Joint, Link, RobotModel
from dex_isaac_mcp.models.sensors import IN_OPENGL_CAMERA, unused_name
from dex_isaac_mcp.models.shapes import Geom
from dex_isaac_mcp.models.transforms import Array, from_quaternion, inverse, to_quaternion, transform, with_x_along
from dex_isaac_mcp.models.usd.frame_bodies import frame_poses, links_for_frames
from dex_isaac_mcp.models.usd.frames import SENSOR_TYPES
from dex_isaac_mcp.models.usd.stage import schemas

TOP = "/Robot"

_LOOP_TYPES = {"revolute": "RevoluteJoint", "spherical": "SphericalJoint", "fixed": "FixedJoint"}
_SENSOR_PRIMS = {kind: prim_type for prim_type, kind in SENSOR_TYPES.items()}


def identifiers(names: Iterable[str], reserved: Iterable[str] = ()) -> dict[str, str]:
    """Return a distinct, legal prim name for each name. One that is already legal stays, unless it is `reserved`."""
    legal = {name: re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII) for name in names}
    taken = set(reserved)
    unchanged = {name for name, identifier in legal.items() if name == identifier} - taken
    taken |= unchanged
    for name, identifier in legal.items():
        if name not in unchanged:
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
    types = {str: kinds.Token, bool: kinds.Bool, int: kinds.Int, float: kinds.Float, list: kinds.DoubleArray}
    prim.AddAppliedSchema(schema)
    for name, value in attributes.items():
        prim.CreateAttribute(name, types[type(value)], custom=False).Set(value)


def connect(joint: Any, side: int, body: Any, frame: Array) -> None:
    """Attach side 0 or 1 of a joint to a body, at `frame` in that body. `body` is a path, or None for the world."""
    prim = joint.GetPrim()
    prim.GetRelationship(f"physics:body{side}").SetTargets([body] if body else [])
    prim.GetAttribute(f"physics:localPos{side}").Set(Gf.Vec3f(*frame[:3, 3].tolist()))
    prim.GetAttribute(f"physics:localRot{side}").Set(Gf.Quatf(*to_quaternion(frame).tolist()))


def body_names(model: RobotModel, keep_frames: bool = False) -> dict[str, str]:
    """Return, for each link and each other frame, the name of the prim of the rigid body that it is or is part of."""
    if keep_frames:
        return identifiers([*(link.name for link in model.links), *model.frames])
    legal = identifiers(dict.fromkeys(model.welded_to.values()))
    names = {name: legal[head] for name, head in model.welded_to.items()}
    return names | {name: names[frame.link] for name, frame in model.frames.items()}


def unwritten_sensors(model: RobotModel) -> list[str]:
    """Return the names of the sensors for which USD has no prim."""
    return [sensor.name for sensor in model.sensors if sensor.kind not in _SENSOR_PRIMS]


def write_robot(model: RobotModel, path: Path, anchored: bool = False, keep_frames: bool = False) -> None:
    """Write a whole robot. Its bodies are named by `body_names`, and its movable joints by `identifiers`.

    Args:
        anchored: Whether a fixed joint holds the base to the world.
        keep_frames: Whether each link and each other named frame is a rigid body, and the sensors are written, as an
            export needs. Otherwise links that are welded together become one body, which is faster to simulate.
    """
    stage = new_stage(TOP)
    poses = frame_poses(model)
    links = links_for_frames(model) if keep_frames else model.merged_links()
    paths = {name: f"{TOP}/links/{legal}" for name, legal in body_names(model, keep_frames).items()}
    body_poses = {paths[name]: poses[name] for name in links}

    def connect_link(joint: Any, side: int, link: str, frame: Array) -> None:
        connect(joint, side, paths[link], inverse(body_poses[paths[link]]) @ poses[link] @ frame)

    for scope in ("links", "joints", "loops"):
        UsdGeom.Scope.Define(stage, f"{TOP}/{scope}")
    for name, link in links.items():
        place(_write_body(stage, paths[name], link, rigid=True), poses[name])
    base = paths[model.links[0].name]
    root = stage.GetPrimAtPath(TOP if anchored else base)
    UsdPhysics.ArticulationRootAPI.Apply(root)
    author(root, "PhysxArticulationAPI", {"physxArticulation:enabledSelfCollisions": model.self_collisions})
    if anchored:
        anchor = UsdPhysics.FixedJoint.Define(stage, f"{TOP}/anchor")
        connect(anchor, 0, None, model.root_pose)
        connect(anchor, 1, base, np.eye(4))

    movable = {joint.name: joint for joint in model.movable}
    joint_names = identifiers(movable)
    joints = _with_welds(model) if keep_frames else model.movable
    joint_names |= identifiers((joint.name for joint in joints if joint.kind == "fixed"), joint_names.values())
    joint_paths = {name: f"{TOP}/joints/{legal}" for name, legal in joint_names.items()}
    for joint in joints:
        if joint.kind == "fixed":
            written = UsdPhysics.FixedJoint.Define(stage, joint_paths[joint.name])
            along_x = np.eye(4)
        else:
            written = _write_joint(stage, joint_paths[joint.name], joint)
            along_x = transform(rotation=with_x_along(joint.axis))
        connect_link(written, 0, joint.parent, joint.in_parent @ along_x)
        connect(written, 1, paths[joint.child], joint.in_child @ along_x)
        if joint.mimic and joint.name in movable:
            write_mimic(written.GetPrim(), joint, movable[joint.mimic.leader], joint_paths[joint.mimic.leader])
    for number, loop in enumerate(model.loops):
        written = getattr(UsdPhysics, _LOOP_TYPES[loop.kind]).Define(stage, f"{TOP}/loops/loop_{number}")
        written.CreateExcludeFromArticulationAttr(True)
        if loop.kind != "fixed":
            written.CreateAxisAttr(loop.axis)
        for side, (link_name, frame) in enumerate(zip(loop.links, loop.frames, strict=True)):
            connect_link(written, side, link_name, frame)
    for first, second in (*model.filtered, *(_neighbouring_links(model) if keep_frames else ())):
        if paths[first] != paths[second]:
            filter_pair(stage.GetPrimAtPath(paths[first]), paths[second])
    colliders = {
        geom.name: f"{paths[name]}/collider_{number}"
        for name, link in links.items()
        for number, geom in enumerate(link.colliders)
    }
    for first, second in model.filtered_colliders:
        if first in colliders and second in colliders:
            filter_pair(stage.GetPrimAtPath(colliders[first]), colliders[second])
    if keep_frames:
        _write_sensors(stage, model, paths)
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


def _with_welds(model: RobotModel) -> tuple[Joint, ...]:
    """Return the joints of the tree, and a fixed joint for each frame that is not a link."""
    joints = {joint.name: joint for joint in model.joints if not joint.mount}
    for name, frame in model.frames.items():
        weld = unused_name(joints, f"{name}_fixed")
        joints[weld] = Joint(name=weld, kind="fixed", parent=frame.link, child=name, in_parent=frame.pose)
    return tuple(joints.values())


def _neighbouring_links(model: RobotModel) -> Iterator[tuple[str, str]]:
    """Yield the pairs of links in the same rigid group, or in two groups that a joint connects. They never collide.

    USD leaves out only the two bodies of one joint by itself.
    """
    heads = model.welded_to
    members = defaultdict(list)
    for link in model.links:
        if link.colliders:
            members[heads[link.name]].append(link.name)
    pairs = [pair for group in members.values() for pair in combinations(group, 2)]
    connected = [(joint.parent, joint.child) for joint in model.movable] + [loop.links for loop in model.loops]
    for first, second in connected:
        pairs += product(members[heads[first]], members[heads[second]])
    jointed = {frozenset((joint.parent, joint.child)) for joint in model.joints}
    return (pair for pair in pairs if frozenset(pair) not in jointed)


def _write_sensors(stage: Any, model: RobotModel, paths: Mapping[str, str]) -> None:
    """Write the sensors that USD or Isaac Sim has a prim for. `paths` has the body of each link and frame."""
    sensors = {sensor.name: sensor for sensor in model.sensors if sensor.kind in _SENSOR_PRIMS}
    # A contact sensor must be on the body that has the colliders.
    places = {
        name: model.find_frame(sensor.link) if sensor.kind == "contact" else Frame(sensor.link, np.eye(4))
        for name, sensor in sensors.items()
    }
    bodies = {name: stage.GetPrimAtPath(paths[frame.link]) for name, frame in places.items()}
    taken = [child.GetName() for body in bodies.values() for child in body.GetChildren()]
    for name, legal in identifiers(sensors, taken).items():
        sensor = sensors[name]
        pose = places[name].pose @ transform(sensor.pos, from_quaternion(sensor.rot))
        prim = stage.DefinePrim(bodies[name].GetPath().AppendChild(legal), "Xform")
        place(prim, pose @ inverse(IN_OPENGL_CAMERA) if sensor.kind == "camera" else pose)
        prim.SetTypeName(_SENSOR_PRIMS[sensor.kind])  # Last, because plain USD cannot place Isaac Sim's types.
        if sensor.kind == "camera":
            _write_lens(UsdGeom.Camera(prim), sensor.fov or DEFAULT_FOV)
        elif sensor.kind == "contact":
            bodies[name].AddAppliedSchema("PhysxContactReportAPI")
            prim.CreateAttribute("radius", Sdf.ValueTypeNames.Float, custom=False).Set(-1.0)  # The whole body.


def _write_lens(camera: Any, fov: float) -> None:
    """Give a camera a vertical field of view, in rad, and a picture of 4 by 3."""
    height = 0.75 * camera.GetHorizontalApertureAttr().Get()
    camera.CreateVerticalApertureAttr(height)
    camera.CreateFocalLengthAttr(height / 2 / math.tan(fov / 2))
    camera.CreateClippingRangeAttr(Gf.Vec2f(0.01, 1e4))  # USD's default would hide all that is nearer than 1 m.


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
