"""A USD file's articulation: which bodies and joints form the tree, and which joints close loops."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
from pxr import UsdPhysics

from dex_isaac_mcp.errors import BadFileError, listed
from dex_isaac_mcp.models.assemble import assemble
from dex_isaac_mcp.models.model import Link, Loop, RobotModel
from dex_isaac_mcp.models.transforms import split_scale
from dex_isaac_mcp.models.usd.bodies import collision_source, hull_warnings, is_body, owner, read_link
from dex_isaac_mcp.models.usd.geometry import SHAPES
from dex_isaac_mcp.models.usd.joints import WORLD, UsdJoint
from dex_isaac_mcp.models.usd.stage import Prim, Stage, opened, schemas, value

_LOOP_KINDS: dict[str, Literal["revolute", "spherical", "fixed"]] = {
    "PhysicsRevoluteJoint": "revolute",
    "PhysicsSphericalJoint": "spherical",
    "PhysicsFixedJoint": "fixed",
}
_NOT_SIMULATED = ("MjcActuator", "MjcTendon", "PhysicsCollisionGroup", "PhysxTendon")


def read_usd(path: Path | str) -> RobotModel:
    with opened(path) as stage:
        return assemble(_draft(stage))


def _draft(stage: Stage) -> RobotModel:
    prims, warnings = stage.prims(), stage.warnings
    bodies = {str(prim.GetPath()): prim for prim in prims if is_body(prim)}
    if not bodies:
        hint = " ".join(["Give the file that has the robot's physics (PhysicsRigidBodyAPI).", *warnings])
        raise BadFileError(f"{stage.path} has no rigid body, so it is not a robot", hint)
    enabled = [prim for prim in prims if prim.IsA(UsdPhysics.Joint) and value(prim, "physics:jointEnabled", True)]
    joints = [joint for prim in enabled if len(set((joint := UsdJoint(stage, prim)).bodies)) == 2]
    roots = [str(prim.GetPath()) for prim in prims if "PhysicsArticulationRootAPI" in schemas(prim)]
    if len(roots) != 1:
        warnings.append(f"The file has {len(roots)} articulation roots, and Isaac Lab needs exactly one.")

    base, joints = _base(bodies, joints, roots)
    tree = _spanning_tree(base, joints)
    members = [base, *(joint.bodies[1 - side] for joint, side in tree.items())]
    names = _short_names(members) | _short_names(joint.path for joint in joints)
    shapes = defaultdict(list)
    for prim in prims:
        if prim.GetTypeName() in SHAPES:
            shapes[str(body.GetPath()) if (body := owner(prim)) else WORLD].append(prim)
    if outside := [path for path in members if path != WORLD and path not in bodies]:
        raise BadFileError(f"{stage.path}: {outside[0]} is outside the default prim", "Move it under that prim.")
    links = [read_link(stage, names[p], bodies[p], shapes[p]) if p != WORLD else Link(names[p]) for p in members]
    closing = [joint for joint in joints if joint not in tree and all(body in names for body in joint.bodies)]

    left_out = [path for path in bodies if path not in names]
    left_out += [joint.path for joint in joints if joint not in tree and joint not in closing]
    left_out += [str(shape.GetPath()) for shape in shapes[WORLD] if collision_source(shape)]
    if left_out:
        warnings.append(f"Parts that are not joined to the robot's tree are left out: {listed(left_out, 4)}.")
    warnings += hull_warnings(shape for path in members for shape in shapes[path])
    warnings += _not_simulated(prims)
    return RobotModel(
        name=Path(stage.path).stem,
        source=stage.path,
        links=tuple(links),
        joints=tuple(joint.in_tree(tree[joint], names) for joint in joints if joint in tree),
        root_pose=np.eye(4) if base == WORLD else split_scale(stage.world(bodies[base]))[0],
        loops=tuple(_loop(joint, names, warnings) for joint in closing),
        filtered=_filtered_pairs(stage, prims, names),
        roots=tuple(roots),
        warnings=tuple(warnings),
        missing=tuple(stage.missing),
        files=tuple(Path(layer.realPath) for layer in stage.usd.GetUsedLayers() if Path(layer.realPath).is_file()),
    )


def _base(bodies: dict[str, Prim], joints: list[UsdJoint], roots: list[str]) -> tuple[str, list[UsdJoint]]:
    """The root link, and the joints to read. A lone anchor is dropped: `fix_root_link` decides what holds the base."""
    grounded = [joint for joint in joints if WORLD in joint.bodies]
    if len(grounded) == 1 and grounded[0].type == "PhysicsFixedJoint":
        return max(grounded[0].bodies), [joint for joint in joints if joint is not grounded[0]]
    if grounded:
        return WORLD, joints
    children = {joint.bodies[1] for joint in joints if not joint.excluded}
    candidates = [path for path in bodies if path in roots or path not in children] or list(bodies)[:1]
    return max(candidates, key=lambda path: (len(_spanning_tree(path, joints)), path in roots)), joints


def _spanning_tree(base: str, joints: list[UsdJoint]) -> dict[UsdJoint, int]:
    """The joints of the tree, each with the side (body0 or body1) that is nearer to the base."""
    touching = defaultdict(list)
    for joint in joints:
        if not joint.excluded:
            for side, body in enumerate(joint.bodies):
                touching[body].append((joint, side))
    tree, reached, pending = {}, {base}, deque([base])
    while pending:
        for joint, side in touching[pending.popleft()]:
            if (child := joint.bodies[1 - side]) not in reached:
                tree[joint] = side
                reached.add(child)
                pending.append(child)
    return tree


def _short_names(paths: Iterable[str]) -> dict[str, str]:
    """A prim goes by its name, or by its whole path where another has the same name."""
    names = {path: path.rpartition("/")[2] or "(world)" for path in paths}
    uses = Counter(names.values())
    return {path: name if uses[name] == 1 else path for path, name in names.items()}


def _loop(joint: UsdJoint, names: dict[str, str], warnings: list[str]) -> Loop:
    if joint.type not in _LOOP_KINDS:
        raise joint.refusal("as a joint that closes a loop")
    if not joint.excluded:
        warnings.append(f"{joint.path} closes a loop, but lacks excludeFromArticulation: it is read as if it had it.")
    prim = joint.prim
    limited = any(abs(value(prim, f"physics:{side}Limit", np.inf)) < 360 for side in ("lower", "upper"))
    if limited or value(prim, "drive:angular:physics:stiffness"):
        warnings.append(f"The limits and the drive of the loop joint {joint.path} are not simulated.")
    first, second = joint.bodies
    links, frames = (names[first], names[second]), (joint.frames[0], joint.frames[1])
    return Loop(joint.path, _LOOP_KINDS[joint.type], links, (first, second), frames, joint.axis)


def _filtered_pairs(stage: Stage, prims: list[Prim], names: dict[str, str]) -> tuple[tuple[str, str], ...]:
    pairs = []
    for prim in prims:
        for other in filter(None, stage.targets(prim, "physics:filteredPairs")):
            first, second = (str(body.GetPath()) if (body := owner(each)) else None for each in (prim, other))
            if first in names and second in names:
                pairs.append((names[first], names[second]))
    return tuple(pairs)


def _not_simulated(prims: list[Prim]) -> list[str]:
    kinds = {kind for prim in prims for kind in (prim.GetTypeName(), *schemas(prim)) if kind.startswith(_NOT_SIMULATED)}
    if any(value(prim, "physxRigidBody:disableGravity") for prim in prims):
        kinds.add("physxRigidBody:disableGravity")
    return [f"The file uses {listed(sorted(kinds))}, which is not simulated."] if kinds else []
