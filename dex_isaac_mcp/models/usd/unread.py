"""Reports whatever a USD file says about physics beyond what is read."""

import re
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from pxr import UsdGeom

from dex_isaac_mcp.config.findings import RobotFinding, not_read, not_simulated
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.usd.bodies import is_body, owner
from dex_isaac_mcp.models.usd.geometry import SHAPES
from dex_isaac_mcp.models.usd.stage import Prim, UsdStage, schemas, value

_EARTH_GRAVITY = 9.81
_SLIGHT_DAMPING = 0.1  # PhysX's default is 0.05.
_WRONG_DRIVES = {"PhysicsRevoluteJoint": "PhysicsDriveAPI:linear", "PhysicsPrismaticJoint": "PhysicsDriveAPI:angular"}
_UNSIMULATED_SETTINGS: dict[str, Callable[[Prim], object]] = {
    "PhysX's jointFriction (a coefficient, not a torque)": lambda prim: value(prim, "physxJoint:jointFriction"),
    "kinematicEnabled": lambda prim: value(prim, "physics:kinematicEnabled"),
    "rigidBodyEnabled = false": lambda prim: not value(prim, "physics:rigidBodyEnabled", True),
    "linearDamping or angularDamping": lambda prim: any(
        value(prim, f"physxRigidBody:{kind}Damping", 0) > _SLIGHT_DAMPING for kind in ("linear", "angular")
    ),
    "breakForce or breakTorque": lambda prim: any(
        value(prim, f"physics:break{kind}", np.inf) < 1e9 for kind in ("Force", "Torque")
    ),
    "a drive of the wrong kind (linear for a revolute joint, or angular for a prismatic one)": lambda prim: (
        _WRONG_DRIVES.get(prim.GetTypeName()) in schemas(prim)
    ),
    "collisions between a joint's two links": lambda prim: (
        "Joint" in prim.GetTypeName() and value(prim, "physics:collisionEnabled")
    ),
    "a static friction above the dynamic one": lambda prim: any(
        value(prim, name, 0) > value(prim, name.replace("static", "dynamic"), 0)
        for name in prim.GetAuthoredPropertyNames()
        if name.endswith(":staticFrictionEffort")
    ),
    "the distance limit": lambda prim: "PhysicsLimitAPI:distance" in schemas(prim),
    "mjc:ref": lambda prim: value(prim, "mjc:ref"),
}
_UNSIMULATED_SCHEMAS = (
    "PhysxTendon",
    "PhysxDeformable",
    "PhysxPhysicsGearJoint",
    "PhysxPhysicsRackAndPinionJoint",
    "PhysxForceAPI",
)
_PHYSICS = re.compile(r"(physics|physx\w*|newton|mjc|drive|limit|state):")
_AXIS = re.compile(r":(angular|linear|distance|(rot|trans)[XYZ]):")
# By prefix, the properties that are read, or that get a finding that depends on the value. `*` is a joint's axis.
_READ_BY_PREFIX = {
    "physics:": "body0 body1 localPos0 localPos1 localRot0 localRot1 axis lowerLimit upperLimit coneAngle0Limit "
    "coneAngle1Limit jointEnabled excludeFromArticulation breakForce breakTorque collisionEnabled approximation "
    "mass density centerOfMass diagonalInertia principalAxes rigidBodyEnabled kinematicEnabled dynamicFriction "
    "filteredPairs filteredGroups invertFilteredGroups mergeGroup gravityDirection gravityMagnitude",
    "drive:*:physics:": "stiffness damping maxForce type",
    "limit:*:physics:": "low high",
    "physxJoint:": "armature maxJointVelocity jointFriction",
    "physxJointAxis:*:": "armature maxJointVelocity dynamicFrictionEffort staticFrictionEffort "
    "viscousFrictionCoefficient",
    "physxMimicJoint:*:": "referenceJoint gearing offset",
    "physxRigidBody:": "disableGravity linearDamping angularDamping",
    "physxArticulation:": "enabledSelfCollisions",
    "newton:": "armature damping friction selfCollisionEnabled mimicEnabled mimicJoint mimicCoef0 mimicCoef1",
    "mjc:": "armature damping frictionloss stiffness springref ref gravcomp actuatorfrcrange:max compiler:angle "
    "target gear gainType gainPrm biasType biasPrm ctrlLimited ctrlRange:min ctrlRange:max forceLimited "
    "forceRange:min forceRange:max type path path:indices path:coef springlength limited range:min range:max",
}
READ = {prefix + name for prefix, names in _READ_BY_PREFIX.items() for name in names.split()}


def unread_parts(stage: UsdStage, prims: list[Prim], names: Mapping[str, str]) -> Iterator[RobotFinding]:
    """Yield warnings for whatever would change the motion, and one `not_read` finding for all the rest.

    Args:
        names: The names of the robot's bodies and joints, by prim path.
    """
    by_path = {str(prim.GetPath()): prim for prim in prims}
    parts = [(names[path], prim) for path, prim in by_path.items() if path in names]
    for feature, applies in _UNSIMULATED_SETTINGS.items():
        if users := [name for name, prim in parts if applies(prim)]:
            yield not_simulated(f"{feature} on {join_names(users, 4)}", users)
    found = [
        (kind.partition(":")[0], prim.GetName())
        for prim in prims
        for kind in (prim.GetTypeName(), *schemas(prim))
        if kind.startswith(_UNSIMULATED_SCHEMAS)
    ]
    if found:
        yield not_simulated(join_names(sorted({kind for kind, _ in found})), (name for _, name in found))
    if strays := [prim.GetName() for prim in prims if _has_stray_mass(prim)]:
        feature = f"the mass of {join_names(strays, 4)}, which is neither an enabled rigid body nor a collider"
        yield not_simulated(feature, strays, "Add that mass to the rigid body above it.")
    if shapeless := [prim.GetName() for prim in prims if _is_unknown_collider(prim)]:
        yield not_simulated(f"colliders other than meshes and solid primitives ({join_names(shapeless, 4)})", shapeless)
    scenes = [prim for prim in stage.usd.Traverse() if prim.GetTypeName() == "PhysicsScene"]
    if any(_has_other_gravity(stage, scene) for scene in scenes):
        yield not_simulated("the gravity of the file's PhysicsScene", (), "Here gravity is 9.81 m/s², downwards.")
    if unread := sorted({name for prim in (*prims, *scenes) for name in _unread_properties(prim)}):
        yield not_read([join_names(unread, 40)])


def _unread_properties(prim: Prim) -> Iterator[str]:
    """Yield the physics properties that are set but are not read. One that is 0 is taken to be unused."""
    for name in filter(_PHYSICS.match, prim.GetAuthoredPropertyNames()):
        general = _AXIS.sub(":*:", name, count=1)
        if general in READ:
            continue
        if name.startswith("physxScene:"):
            yield "physxScene:*"
        elif name == "physics:staticFriction":
            if value(prim, name) != value(prim, "physics:dynamicFriction"):
                yield name
        elif prim.HasRelationship(name) or np.any(np.array(value(prim, name, 0), object) != 0):
            yield general


def _has_stray_mass(prim: Prim) -> bool:
    is_stated = "PhysicsMassAPI" in schemas(prim) and value(prim, "physics:mass")
    return bool(is_stated and not is_body(prim) and "PhysicsCollisionAPI" not in schemas(prim) and owner(prim))


def _is_unknown_collider(prim: Prim) -> bool:
    is_collider = "PhysicsCollisionAPI" in schemas(prim) and value(prim, "physics:collisionEnabled", True)
    return bool(is_collider and prim.IsA(UsdGeom.Gprim) and prim.GetTypeName() not in SHAPES and owner(prim))


def _has_other_gravity(stage: UsdStage, scene: Prim) -> bool:
    """A negative magnitude means the Earth's, and a zero direction means down."""
    magnitude = value(scene, "physics:gravityMagnitude", -1.0) * stage.metres
    direction = stage.world_origin()[:3, :3] @ np.array(value(scene, "physics:gravityDirection", (0, 0, 0)), float)
    is_tilted = direction.any() and -direction[2] < 0.9999 * np.linalg.norm(direction)
    return bool(is_tilted or (magnitude >= 0 and abs(magnitude - _EARTH_GRAVITY) > 0.02))
