"""Findings on a USD file's roots and variants, and on what in it is not simulated."""

from collections.abc import Iterator, Mapping

from dex_isaac_mcp.errors import listed
from dex_isaac_mcp.models.usd.stage import Prim, Stage, schemas, value
from dex_isaac_mcp.robot.findings import Finding, error, info, not_simulated

_OMITTED = {
    "physxRigidBody:disableGravity": "disableGravity",
    "physxJoint:jointFriction": "PhysX's jointFriction, which is a coefficient and no torque,",
    "physics:kinematicEnabled": "kinematicEnabled",
    "mjc:gravcomp": "gravity compensation",
    "mjc:ref": "mjc:ref",
}
_OMITTED_KINDS = (
    "PhysxTendon",
    "PhysxDeformable",
    "PhysxPhysicsGearJoint",
    "PhysxPhysicsRackAndPinionJoint",
    "PhysxForceAPI",
)


def root_faults(stage: Stage, roots: list[str], anchors: list[str], parts: list[str]) -> Iterator[Finding]:
    """`parts` are the paths of the robot's bodies, the base first, and of its joints."""
    top = stage.usd.GetDefaultPrim()
    places = [*([str(top.GetPath())] if top and anchors else []), *anchors[:1]] or parts[:1]
    where = " or ".join(places)
    if not top:
        message = "The file has no default prim, so Isaac Lab cannot reference it."
        yield error("no_default_prim", (), message, "Set defaultPrim to the robot's top prim.")
    if not roots:
        message = "The file has no articulation root, and Isaac Lab refuses that."
        yield error("no_root", places, message, f"Apply PhysicsArticulationRootAPI to {where}.")
    elif len(roots) > 1:
        is_nested = any(inner.startswith(f"{outer}/") for inner in roots for outer in roots)
        message = (
            f"The file has {len(roots)} articulation roots{', one inside another' * is_nested}: {listed(roots, 4)}."
        )
        fix = f"Isaac Lab needs exactly one: keep PhysicsArticulationRootAPI only on {where}."
        yield error("nested_roots" if is_nested else "extra_roots", roots, message, fix)
    elif not any(f"{path}/".startswith(f"{roots[0]}/") for path in (*parts, *anchors)):
        message = f"The articulation root {roots[0]} is neither on the robot nor above it, and Isaac Lab refuses that."
        yield error("misplaced_root", roots, message, f"Move PhysicsArticulationRootAPI to {where}.")


def variant_choices(stage: Stage, chosen: Mapping[str, str]) -> Iterator[Finding]:
    sets = {name: each for name, each in stage.variant_sets().items() if name not in chosen}
    if told := [
        f"{name} is {each.GetVariantSelection() or 'unset'} (of {listed(each.GetVariantNames())})"
        for name, each in sets.items()
    ]:
        yield info(
            "variants", (), f"The file has variants: {'; '.join(told)}.", "The robot JSON's `variants` selects others."
        )


def omissions(prims: list[Prim], names: Mapping[str, str]) -> Iterator[Finding]:
    parts = [(names[path], prim) for prim in prims if (path := str(prim.GetPath())) in names]
    for attribute, what in _OMITTED.items():
        if users := [name for name, prim in parts if value(prim, attribute)]:
            yield not_simulated(f"{what} on {listed(users, 4)}", users)
    if users := [
        name for name, prim in parts if "Joint" in prim.GetTypeName() and value(prim, "physics:collisionEnabled")
    ]:
        yield not_simulated(f"collisions between the two links of {listed(users, 4)}", users)
    found = [
        (kind.partition(":")[0], prim.GetName())
        for prim in prims
        for kind in (prim.GetTypeName(), *schemas(prim))
        if kind.startswith(_OMITTED_KINDS)
    ]
    if found:
        yield not_simulated(listed(sorted({kind for kind, _ in found})), (name for _, name in found))
