"""Changes a model's masses, inertias, shapes and limits. These are pure functions from model to model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dex_isaac_mcp.config.edits import JointEdit, LinkEdit
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.models.model import Joint, Link, RobotModel
from dex_isaac_mcp.models.shapes import Geom, Inertial, collider_points, solid_inertial
from dex_isaac_mcp.models.transforms import Array, transform

# What each number of a primitive's size, as a user gives it, is multiplied by to give `Geom.size`.
_SIZE_FACTORS = {"box": (0.5, 0.5, 0.5), "sphere": (1.0,), "cylinder": (1.0, 0.5), "capsule": (1.0, 0.5)}


def with_edits(model: RobotModel, links: Mapping[str, LinkEdit], joints: Mapping[str, JointEdit]) -> RobotModel:
    """Give the model with these changes, each by the exact name of its link or joint."""
    return replace(
        model,
        links=tuple(_edited_link(link, links[link.name]) if link.name in links else link for link in model.links),
        joints=tuple(_edited_joint(each, joints[each.name]) if each.name in joints else each for each in model.joints),
        edited_because=model.edited_because or "it was edited",
    )


def link_values(link: Link) -> dict[str, Any]:
    """What an edit can change of a link. The sizes are those of the box around its shapes, in its own frame."""
    (ixx, ixy, ixz), (_, iyy, iyz), (_, _, izz) = link.inertial.inertia.tolist()
    values = {"mass": link.inertial.mass, "com": link.inertial.centre, "inertia": [ixx, iyy, izz, ixy, ixz, iyz]}
    shapes = {"collider_size": link.colliders, "visual_size": link.visuals}
    return values | {key: np.ptp(collider_points(geoms), axis=0) for key, geoms in shapes.items() if geoms}


def joint_values(joint: Joint) -> dict[str, Any]:
    """What an edit can change of a joint."""
    own = {key: getattr(joint, key) for key in ("lower", "upper", "damping", "friction", "armature")}
    return own | {"effort": joint.drive.effort or np.inf, "velocity": joint.drive.velocity or np.inf}


def _edited_link(link: Link, edit: LinkEdit) -> Link:
    link = _with_new_shapes(link, edit)
    mass, centre, inertia = link.inertial
    if not mass and (edit.mass, edit.com, edit.inertia) != (None, None, None):
        if edit.mass is None:
            raise BadArgumentError(f"{link.name} has no mass", "Give its `mass` too.")
        edit = replace(edit, inertia=edit.inertia or "shapes", com=edit.com or (None if edit.inertia else "shapes"))
    new_mass = edit.mass or mass
    if edit.inertia == "shapes":
        inertia = _filled(link, new_mass).inertia
    elif edit.inertia is not None:
        inertia = _checked_inertia(link.name, edit.inertia)
    elif mass:
        inertia = inertia * new_mass / mass
    if edit.com is not None:
        centre = _filled(link, new_mass).centre if edit.com == "shapes" else np.array(edit.com)
    return replace(link, inertial=Inertial(new_mass, centre, inertia))


def _with_new_shapes(link: Link, edit: LinkEdit) -> Link:
    visuals, colliders = link.visuals, link.colliders
    if factor := edit.mesh_scale:
        if not any(geom.mesh for geom in (*visuals, *colliders)):
            raise BadArgumentError(f"{link.name} has no mesh to scale", "For a primitive, give `collider_scale`.")
        visuals, colliders = (
            tuple(_scaled(geom, factor) if geom.mesh else geom for geom in each) for each in (visuals, colliders)
        )
    if (edit.collider_size is not None or edit.collider_scale) and not colliders:
        raise BadArgumentError(f"{link.name} has no collider to resize", "Name only links that have one.")
    if edit.collider_size is not None:
        factors = _SIZE_FACTORS.get(colliders[0].kind) if len(colliders) == 1 else None
        if not factors:
            raise BadArgumentError(
                f"the collider of {link.name} is not one primitive", "Give `collider_scale` instead."
            )
        if len(edit.collider_size) != len(factors):
            message = f"collider_size has {len(edit.collider_size)} numbers, but {link.name} has a {colliders[0].kind}"
            raise BadArgumentError(message, "Give a box's three edges, a sphere's [radius], or else [radius, height].")
        colliders = (replace(colliders[0], size=tuple(np.multiply(edit.collider_size, factors).tolist())),)
    if edit.collider_scale:
        colliders = tuple(_scaled_about_its_middle(geom, edit.collider_scale) for geom in colliders)
    return replace(link, visuals=visuals, colliders=colliders)


def _scaled(geom: Geom, factor: float) -> Geom:
    mesh = geom.mesh and geom.mesh._replace(vertices=geom.mesh.vertices * factor)
    size = tuple(factor * length for length in geom.size)
    return replace(geom, size=size, mesh=mesh, hulls=tuple(points * factor for points in geom.hulls))


def _scaled_about_its_middle(geom: Geom, factor: float) -> Geom:
    middle = (geom.mesh.vertices.min(axis=0) + geom.mesh.vertices.max(axis=0)) / 2 if geom.mesh else np.zeros(3)
    return replace(_scaled(geom, factor), pose=geom.pose @ transform((1 - factor) * middle))


def _filled(link: Link, mass: float) -> Inertial:
    filled = solid_inertial(link.colliders or link.visuals, 1.0)
    if not filled.mass:
        hint = "Give its `com` and its `inertia` as numbers."
        raise BadArgumentError(f"{link.name} has no solid shape to take an inertia or a centre from", hint)
    return filled.with_mass(mass)


def _checked_inertia(link: str, values: tuple[float, ...]) -> Array:
    if len(values) not in (3, 6):
        message = f"the inertia of {link} has {len(values)} numbers"
        raise BadArgumentError(message, "Give [ixx, iyy, izz], or [ixx, iyy, izz, ixy, ixz, iyz].")
    ixx, iyy, izz, ixy, ixz, iyz = (*values, 0, 0, 0)[:6]
    inertia = np.array([[ixx, ixy, ixz], [ixy, iyy, iyz], [ixz, iyz, izz]])
    least, middle, most = np.linalg.eigvalsh(inertia)
    if least <= 0 or least + middle < most * (1 - 1e-5):
        moments = f"{least:.4g}, {middle:.4g} and {most:.4g}"
        message = f"no real body has the inertia that is given for {link}, whose principal moments are {moments}"
        raise BadArgumentError(message, "Each must be positive, and at most the sum of the other two.")
    return inertia


def _edited_joint(joint: Joint, edit: JointEdit) -> Joint:
    given = {key: value for key, value in vars(edit).items() if value is not None}
    of_drive = {key: given.pop(key) for key in ("effort", "velocity") if key in given}
    edited = replace(joint, **given, drive=replace(joint.drive, **of_drive))
    if edited.lower > edited.upper:
        message = f"the lower limit of {joint.name}, {edited.lower:g}, would be above its upper limit, {edited.upper:g}"
        raise BadArgumentError(message, "Give a `lower` that is below `upper`.")
    return edited
