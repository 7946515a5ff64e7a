"""Reads USD rigid bodies: the shapes that each one owns, and its mass."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.shapes import DEFAULT_DENSITY, Geom, Inertial, solid_inertial
from dex_isaac_mcp.models.transforms import Array, apply, from_quaternion, inverse, split_scale, transform
from dex_isaac_mcp.models.usd.geometry import SHAPES, is_drawn, material_value, read_shape
from dex_isaac_mcp.models.usd.stage import Prim, UsdStage, lineage, open_stage, quaternion, schemas, value

_CONCAVE = ("convexDecomposition", "sdf", "meshSimplification", "sphereFill")


def is_body(prim: Prim) -> bool:
    """Return whether a prim is a rigid body. A body that is disabled inside another is only a part of that one."""
    if "PhysicsRigidBodyAPI" not in schemas(prim):
        return False
    return bool(value(prim, "physics:rigidBodyEnabled", True)) or not owner(prim.GetParent())


def owner(prim: Prim) -> Prim | None:
    """Return the rigid body that a prim is part of, if any."""
    return next(filter(is_body, lineage(prim)), None)


def collision_source(shape: Prim) -> Prim | None:
    """Return the prim that makes a shape a collider, or None if the shape does not collide.

    That is the shape itself or, as Isaac Sim writes it, an Xform above the shape.
    """
    for prim in lineage(shape):
        if prim != shape and prim.GetTypeName() in SHAPES:
            break
        if "PhysicsCollisionAPI" in schemas(prim):
            return prim if value(prim, "physics:collisionEnabled", True) else None
        if is_body(prim):
            break
    return None


def read_link(stage: UsdStage, name: str, body: Prim, shapes: Iterable[Prim]) -> Link:
    """Read a rigid body, with the shapes that it owns, as a link called `name`."""
    to_link = inverse(split_scale(stage.world(body))[0])
    visuals, colliders = [], []
    by_source = defaultdict(list)
    for shape in shapes:
        is_visual = is_drawn(shape)
        source = collision_source(shape)
        if not (is_visual or source):
            continue
        geom = read_shape(stage.path, shape, to_link @ stage.world(shape))
        if is_visual:
            visuals.append(geom)
        if source:
            colliders.append(replace(_as_collider(geom, shape, source), name=str(shape.GetPath())))
            by_source[source].append(geom)
    filled = Inertial()
    for source, geoms in by_source.items():
        part = solid_inertial(tuple(geoms), _density(stage, source, body))
        filled = filled.joined(_inertial(stage, source, part, to_link @ stage.world(source)))
    inertial = _inertial(stage, body, filled, to_link @ stage.world(body))
    compensation = 1.0 if value(body, "physxRigidBody:disableGravity") else float(value(body, "mjc:gravcomp", 0.0))
    return Link(name, inertial, tuple(visuals), tuple(colliders), gravity_compensation=compensation)


def _as_collider(geom: Geom, shape: Prim, source: Prim) -> Geom:
    """Apply a mesh's collision approximation. By default, PhysX takes the convex hull of a moving mesh."""
    kind = value(shape, "physics:approximation") or value(source, "physics:approximation")
    if not geom.mesh or not len(geom.mesh.vertices) or shape.GetTypeName() != "Mesh":
        return geom
    points = geom.mesh.vertices
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    if kind == "boundingCube":
        return replace(geom, kind="box", size=tuple(np.ptp(points, axis=0) / 2), pose=transform(centre), mesh=None)
    if kind == "boundingSphere":
        radius = float(np.linalg.norm(points - centre, axis=1).max())
        return replace(geom, kind="sphere", size=(radius,), pose=transform(centre), mesh=None)
    return replace(geom, is_concave=kind in _CONCAVE)


def read_object(path: Path | str, scale: tuple[float, float, float]) -> tuple[Link, list[str]]:
    """Read a whole file as one rigid body, scaled along x, y and z. Return the body and any warnings."""
    with open_stage(path) as stage:
        shapes = [prim for prim in stage.prims() if prim.GetTypeName() in SHAPES]
        geoms = [(shape, read_shape(stage.path, shape, np.diag([*scale, 1]) @ stage.world(shape))) for shape in shapes]
        visuals = tuple(geom for shape, geom in geoms if is_drawn(shape))
        declared = []
        for shape, geom in geoms:
            if source := collision_source(shape):
                declared.append(_as_collider(geom, shape, source))
        colliders = tuple(geom for geom in declared or visuals if geom.is_solid)
        if not colliders:
            raise BadFileError(f"{path} has no shape with any volume", "Check that it is the object's file.")
        warnings = stage.warnings
        if not declared:
            warnings.append("The file has no colliders, so its visible shapes are used as colliders.")
        if any(geom.mesh and not geom.is_concave for geom in colliders):
            warnings.append(
                "Each mesh collides as its convex hull, unless the file sets its physics:approximation to "
                "convexDecomposition."
            )
        return Link(Path(path).stem, solid_inertial(colliders, DEFAULT_DENSITY), visuals, colliders), warnings


def _density(stage: UsdStage, source: Prim, body: Prim) -> float:
    """Return a collider's density in kg/m³: its own, else its body's, else its material's."""
    density = value(source, "physics:density") or value(body, "physics:density") or material_value(source, "density")
    return float(density * stage.kilograms / stage.metres**3) if density else DEFAULT_DENSITY


def _inertial(stage: UsdStage, prim: Prim, filled: Inertial, placement: Array) -> Inertial:
    """Return the mass properties that a body or a collider states, with the rest taken from `filled`, its shapes'.

    In USD, a value of 0 means "compute it".
    """
    mass = value(prim, "physics:mass", 0.0) * stage.kilograms or filled.mass
    _, centre, inertia = filled.with_mass(mass) if filled.mass else filled
    stated_centre = np.array(value(prim, "physics:centerOfMass", [np.inf] * 3))
    if np.isfinite(stated_centre).all():
        centre = apply(placement, stated_centre)
    moments = np.array(value(prim, "physics:diagonalInertia", [0, 0, 0]), float) * stage.kilograms * stage.metres**2
    if moments.any():
        axes = from_quaternion(quaternion(value(prim, "physics:principalAxes")))
        axes = split_scale(placement)[0][:3, :3] @ axes
        inertia = axes @ np.diag(moments) @ axes.T
    return Inertial(mass, centre, inertia)
