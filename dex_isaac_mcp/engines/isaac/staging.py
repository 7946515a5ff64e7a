"""Writes the USD files that Isaac Lab is given: the robot with its spawn properties, and the floor.

A user's USD is referenced, never edited. Only one that Isaac Lab would refuse or misread is replaced by a copy that
is written from the neutral model.
"""

from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pxr import Gf, UsdGeom, UsdPhysics, UsdUtils

from dex_isaac_mcp.config.findings import RobotFinding, info, warning
from dex_isaac_mcp.engines.base import Setup
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.media.drawable import FLOOR
from dex_isaac_mcp.models.model import Joint, Link, RobotModel
from dex_isaac_mcp.models.model_files import is_usd
from dex_isaac_mcp.models.shapes import DEFAULT_FRICTION, Geom
from dex_isaac_mcp.models.transforms import Array, inverse, split_scale, transform, with_x_along
from dex_isaac_mcp.models.usd import writer
from dex_isaac_mcp.models.usd.bodies import collision_source, is_body, owner
from dex_isaac_mcp.models.usd.geometry import SHAPES
from dex_isaac_mcp.models.usd.stage import UsdStage, lineage, open_stage, schemas

NO_LIMIT = 1e9  # What Isaac Lab is given for an effort or a speed that has none.
_MANY_TURNS = 2e4  # The limit that Kit is given for a joint that has none, in rad.
_STIFF_IMPEDANCE = [0.999, 0.999, 0.001, 0.5, 2.0]


class JointFrame(NamedTuple):
    """A joint's frame on its body1, in which PhysX reports the joint's wrench.

    Attributes:
        is_on_child: Whether body1 is the joint's child. A USD may have it the other way round.
        pose: In the frame of that link.
    """

    is_on_child: bool
    pose: Array


@dataclass(frozen=True)
class StagedRobot:
    """A robot that has been written to a USD file for Isaac Lab.

    Attributes:
        file: The layer to spawn.
        joints: The prim name of each movable joint, in the model's order.
        joint_frames: The frame of each movable joint, in the same order.
        bodies: The prim name of the rigid body that each link is part of, in the model's order.
        colliders: The index of the link that a collider came from, by "BODY/COLLIDER", where links were merged.
        links_under: The path, within the robot, of the prim that has all its bodies as children, if there is one.
        copied_because: Why the layer refers to a copy of the model. Empty if it refers to the user's own USD.
    """

    file: Path
    joints: list[str]
    joint_frames: list[JointFrame]
    bodies: list[str]
    colliders: dict[str, int]
    links_under: str | None
    copied_because: str


def stage_robot(setup: Setup, folder: Path, is_kit: bool, keep_frames: bool = False) -> StagedRobot:
    """Write `robot.usda` into `folder`: a layer over the model that places it, and sets its base, solver and joints.

    If the model is not a USD that Isaac Lab reads correctly, a copy of it is written too, as `model.usdc`. With
    `keep_frames`, every named frame is a rigid body of that copy.
    """
    model = setup.model
    source = str(model.source)
    reason = (model.edited_because or _why_copy(model, is_kit)) if is_usd(source) else "it is not USD"
    # These map the model's names to prim names.
    links = {link.name: link.name for link in model.links}
    joints = {joint.name: joint.name for joint in model.movable}
    if reason:
        source = str(folder / "model.usdc")
        writer.write_robot(model, Path(source), keep_frames=keep_frames)
        links = writer.body_names(model, keep_frames)
        joints = writer.identifiers(joints)

    stage = writer.new_stage(writer.TOP)
    holder = UsdGeom.Xform.Define(stage, f"{writer.TOP}/placed").GetPrim()
    top = stage.DefinePrim(f"{writer.TOP}/placed/model")
    top.GetReferences().AddReference(source)
    if not reason:  # A copy has no variants left to choose.
        for name, selection in model.variants.items():
            top.GetVariantSet(name).SetVariantSelection(selection)
    prims = list(stage.Traverse())
    body_prims = {prim.GetName(): prim for prim in prims if is_body(prim)}
    by_prim_name = {prim.GetName(): prim for prim in prims if prim.IsA(UsdPhysics.Joint)}
    joint_prims = {name: by_prim_name[prim_name] for name, prim_name in joints.items()}
    base = body_prims[links[model.links[0].name]]
    in_file = split_scale(np.array(UsdGeom.XformCache().GetLocalToWorldTransform(base)).T)[0]
    writer.place(holder, model.root_pose @ inverse(in_file))
    _set_articulation_root(stage, prims, base, setup)
    for first, second in (*setup.solver.filtered_pairs, *model.overlapping):
        if links[first] != links[second]:
            writer.filter_pair(body_prims[links[first]], body_prims[links[second]].GetPath())
    for joint in model.movable:
        prim = joint_prims[joint.name]
        # Gains are written live, and are always a force drive's.
        UsdPhysics.DriveAPI.Apply(prim, writer.drive_name(joint)).CreateTypeAttr("force")
        writer.write_physx_axis(prim, writer.drive_name(joint), joint, writer.stored_unit(joint), 1.0)
        prepare_joint = _prepare_joint_for_kit if is_kit else _prepare_joint_for_newton
        prepare_joint(prim, joint, setup, joint_prims)
    if not is_kit:
        for prim in prims:
            if prim.IsValid() and prim.HasAPI(UsdPhysics.CollisionAPI):
                writer.author(prim, "MjcCollisionAPI", {"mjc:solimp": _STIFF_IMPEDANCE})
    stage.GetRootLayer().Export(str(folder / "robot.usda"))
    parents = {str(prim.GetParent().GetPath().MakeRelativePath(writer.TOP)) for prim in body_prims.values()}
    under = parents.pop() if len(parents) == 1 else None
    return StagedRobot(
        file=folder / "robot.usda",
        joints=list(joints.values()),
        joint_frames=[_joint_frame(joint, is_copy=bool(reason)) for joint in model.movable],
        bodies=[links[link.name] for link in model.links],
        colliders=_collider_owners(model, links) if reason else {},
        links_under=under,
        copied_because=reason,
    )


def stage_floor(folder: Path, friction: float | None = None) -> Path:
    """Write a floor into `folder`, and give its file. Isaac Lab's own ground plane would have to be downloaded."""
    slab = Geom("box", (50.0, 50.0, 0.5), transform((0, 0, -0.5)), color=FLOOR, friction=friction or DEFAULT_FRICTION)
    writer.write_object(Link("floor", colliders=(slab,)), False, folder / "floor.usda")
    return folder / "floor.usda"


def set_start_velocity(body: Any, speed: Array) -> None:
    """Give a rigid body's prim the velocity of its centre of mass (m/s), followed by its angular velocity (rad/s)."""
    api = UsdPhysics.RigidBodyAPI(body)
    api.CreateVelocityAttr(Gf.Vec3f(*speed[:3].tolist()))
    api.CreateAngularVelocityAttr(Gf.Vec3f(*np.degrees(speed[3:]).tolist()))


def kit_findings(model: RobotModel) -> list[RobotFinding]:
    """Find what Kit would get wrong if it were given this USD robot's own file, as in a user's Isaac Lab project."""
    with open_stage(model.source, model.variants) as stage:
        dropped = [body.GetName() for body in _nested_bodies(stage.prims()) if not _resets_transform(body)]
        followers = [
            joint.name
            for joint in model.movable
            if joint.mimic and joint.prim and not _has_physx_mimic(stage.usd, joint.prim[0])
        ]
    fix = (
        "The isaac engine works around this by itself. For your own Isaac Lab project, use robot_export with the "
        "format isaaclab_2.3."
    )
    findings = []
    if dropped:
        message = (
            f"PhysX on Kit drops a rigid body that is nested in another. These are nested: {join_names(dropped, 4)}."
        )
        findings.append(warning("nested_bodies", dropped, message, fix))
    if followers:
        message = (
            "On Kit, a mimic joint follows its leader only if it has the PhysxMimicJointAPI. These lack it: "
            f"{join_names(followers, 4)}."
        )
        findings.append(info("foreign_mimic", followers, message, fix))
    return findings


def _joint_frame(joint: Joint, is_copy: bool) -> JointFrame:
    if is_copy:
        return JointFrame(True, joint.in_child @ transform(rotation=with_x_along(joint.axis)))
    return JointFrame(False, joint.in_parent) if _is_reversed(joint) else JointFrame(True, joint.in_child)


def _is_reversed(joint: Joint) -> bool:
    """Whether a USD has the joint's child as its body0. The reader then negates the axis."""
    return bool(joint.axis.sum() < 0)


def _collider_owners(model: RobotModel, bodies: dict[str, str]) -> dict[str, int]:
    """Find the link of each collider in a copy. The writer numbers a body's colliders in the order of its links."""
    owners: dict[str, list[int]] = {body: [] for body in bodies.values()}
    for index, link in enumerate(model.links):
        owners[bodies[link.name]] += [index] * len(link.colliders)
    return {f"{body}/collider_{number}": link for body, links in owners.items() for number, link in enumerate(links)}


def _nested_bodies(prims: list[Any]) -> list[Any]:
    return [prim for prim in prims if is_body(prim) and owner(prim.GetParent())]


def _resets_transform(body: Any) -> bool:
    """Whether a nested body's pose is independent of the body above it."""
    above = owner(body.GetParent())
    between = takewhile(lambda prim: prim != above, lineage(body))
    return any(prim.IsA(UsdGeom.Xformable) and UsdGeom.Xformable(prim).GetResetXformStack() for prim in between)


def _has_physx_mimic(stage: Any, path: Any) -> bool:
    return any(schema.startswith("PhysxMimicJointAPI") for schema in schemas(stage.GetPrimAtPath(path)))


def _prepare_joint_for_kit(prim: Any, joint: Joint, setup: Setup, joint_prims: dict[str, Any]) -> None:
    """Give an unlimited revolute joint very wide limits, and restate a mimic in PhysX's schema.

    PhysX knows no other schema for mimics. On a joint with no limits, it wraps the angle and drops a mimic.
    """
    if joint.kind == "revolute" and not joint.limited:
        for name, limit in (("lower", max(joint.lower, -_MANY_TURNS)), ("upper", min(joint.upper, _MANY_TURNS))):
            prim.GetAttribute(f"physics:{name}Limit").Set(limit / writer.stored_unit(joint))
    if joint.mimic and not _has_physx_mimic(prim.GetStage(), prim.GetPath()):
        leader = next(other for other in setup.model.movable if other.name == joint.mimic.leader)
        writer.write_mimic(prim, joint, leader, joint_prims[leader.name].GetPath())


def _prepare_joint_for_newton(prim: Any, joint: Joint, setup: Setup, joint_prims: dict[str, Any]) -> None:
    """Set the joint's friction and damping, make its limits as stiff as the step allows, and restate a mimic.

    A mimic needs Newton's own schema, because Newton reads the offset in PhysX's as radians.
    """
    unit = writer.stored_unit(joint)
    writer.author(
        prim, "NewtonJointAPI", {"newton:damping": joint.damping * unit, "newton:friction": float(joint.friction)}
    )
    writer.author(prim, "MjcJointAPI", {"mjc:solreflimit": [2 * setup.dt, 1.0], "mjc:solimplimit": _STIFF_IMPEDANCE})
    if mimic := joint.mimic:
        for schema in schemas(prim):
            if schema.startswith("PhysxMimicJointAPI"):
                prim.RemoveAppliedSchema(schema)
        terms = {"newton:mimicCoef0": mimic.offset / unit, "newton:mimicCoef1": float(mimic.multiplier)}
        writer.author(prim, "NewtonMimicAPI", terms)
        prim.CreateRelationship("newton:mimicJoint", custom=False).SetTargets([joint_prims[mimic.leader].GetPath()])


def _set_articulation_root(stage: Any, prims: list[Any], base: Any, setup: Setup) -> None:
    """Leave one articulation root, where PhysX wants it: above a fixed base's anchor, or on a floating base."""
    for prim in prims:
        if prim.HasAPI(UsdPhysics.ArticulationRootAPI):
            prim.RemoveAPI(UsdPhysics.ArticulationRootAPI)
            prim.RemoveAppliedSchema("PhysxArticulationAPI")
    for prim in prims:
        if prim.IsValid() and prim.IsA(UsdPhysics.Joint) and _is_anchor(stage, prim):
            prim.SetActive(False)
    root = stage.GetDefaultPrim() if setup.fix_root_link else base
    solver = setup.solver
    UsdPhysics.ArticulationRootAPI.Apply(root)
    properties = {
        "physxArticulation:enabledSelfCollisions": solver.self_collisions,
        "physxArticulation:solverPositionIterationCount": solver.pos_iters,
        "physxArticulation:solverVelocityIterationCount": solver.vel_iters,
        "physxArticulation:sleepThreshold": 0.0,  # Asleep, it would not notice a new gain.
    }
    writer.author(root, "PhysxArticulationAPI", properties)
    if setup.fix_root_link:
        anchor = UsdPhysics.FixedJoint.Define(stage, f"{writer.TOP}/anchor")
        writer.connect(anchor, 0, None, setup.model.root_pose)
        writer.connect(anchor, 1, base.GetPath(), np.eye(4))


def _is_anchor(stage: Any, joint: Any) -> bool:
    """Whether a joint ties a body to the world."""
    ends = (joint.GetRelationship(f"physics:body{side}").GetTargets() for side in "01")
    return not all(targets and owner(stage.GetPrimAtPath(targets[0])) for targets in ends)


def _why_copy(model: RobotModel, is_kit: bool) -> str:
    """Say why Isaac Lab would refuse or misread this USD, or give "" if it would not."""
    with open_stage(model.source, model.variants) as stage:
        prims = stage.prims()
        bodies = sorted(prim.GetName() for prim in prims if is_body(prim) and not prim.IsInstanceProxy())
        joints = [prim.GetName() for prim in prims if prim.IsA(UsdPhysics.Joint) and not prim.IsInstanceProxy()]
        if stage.is_converted:
            return "it is not in metres and kilograms with Z up"
        if not stage.usd.GetDefaultPrim():
            return "it has no default prim"
        has_same_bodies = bodies == sorted(link.name for link in model.links)
        if not has_same_bodies or any(joints.count(joint.name) != 1 for joint in model.movable):
            return "its bodies and joints are not one tree of distinct names under one base"
        if any(joint.prim and joint.prim[1] not in ("angular", "linear") for joint in model.movable):
            return "it has D6 joints"
        if not is_kit:
            return _why_newton_misreads(stage, model)
        # A nested body that resets its transform is not dropped, but would stay behind when the robot is placed.
        return "its bodies are nested in each other, which Kit does not support" if _nested_bodies(prims) else ""


def _why_newton_misreads(stage: UsdStage, model: RobotModel) -> str:
    shapes = [prim for prim in stage.prims() if prim.GetTypeName() in SHAPES]
    if any(collision_source(shape) and "PhysicsCollisionAPI" not in schemas(shape) for shape in shapes):
        return "Newton does not see colliders that are declared on an Xform"
    if any(prim.GetTypeName() == "MjcActuator" for prim in stage.prims()):
        return "its MjcActuator prims would fight the drives"
    if any(_is_reversed(joint) for joint in model.movable):
        return "Newton refuses a joint whose body0 is the child"
    if UsdUtils.ComputeAllDependencies(str(model.source))[2]:
        return "it refers to files that do not exist, which Isaac Lab would look for on a server"
    return ""
