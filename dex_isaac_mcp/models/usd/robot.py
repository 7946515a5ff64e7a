"""A USD file's articulation: which bodies and joints form the tree, and which joints close loops."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from pxr import UsdPhysics

from dex_isaac_mcp.config.findings import Finding, not_simulated, warning
from dex_isaac_mcp.errors import BadFileError, join_names
from dex_isaac_mcp.models import compound
from dex_isaac_mcp.models.assemble import assemble, floating_base, left_out
from dex_isaac_mcp.models.meshes import check_triangles
from dex_isaac_mcp.models.model import Link, Loop, RobotModel
from dex_isaac_mcp.models.transforms import split_scale
from dex_isaac_mcp.models.usd.bodies import collision_source, is_body, owner, read_link
from dex_isaac_mcp.models.usd.filters import collision_filters
from dex_isaac_mcp.models.usd.findings import disjoint_frames, root_faults, variant_choices
from dex_isaac_mcp.models.usd.geometry import SHAPES
from dex_isaac_mcp.models.usd.joints import WORLD, UsdJoint
from dex_isaac_mcp.models.usd.mujoco_prims import with_mujoco_prims
from dex_isaac_mcp.models.usd.stage import Prim, Stage, opened, schemas, value
from dex_isaac_mcp.models.usd.unread import unread_parts


def read_usd(path: Path | str, variants: Mapping[str, str] = {}) -> RobotModel:
    with opened(path, variants) as stage:
        return assemble(_draft(stage, variants))


def _draft(stage: Stage, variants: Mapping[str, str]) -> RobotModel:
    prims, findings = stage.prims(), stage.findings
    findings += variant_choices(stage, variants)
    bodies = {str(prim.GetPath()): prim for prim in prims if is_body(prim)}
    if not bodies:
        hint = " ".join(["Give the file that has the robot's physics (PhysicsRigidBodyAPI).", *stage.warnings])
        raise BadFileError(f"{stage.path} has no rigid body, so it is not a robot", hint)
    enabled = [prim for prim in prims if prim.IsA(UsdPhysics.Joint) and value(prim, "physics:jointEnabled", True)]
    in_file = [UsdJoint(stage, prim) for prim in enabled]
    every_joint = [joint for joint in in_file if len(set(joint.bodies)) == 2]
    root_prims = [prim for prim in prims if "PhysicsArticulationRootAPI" in schemas(prim)]
    roots = [str(prim.GetPath()) for prim in root_prims]

    own_joints = _without_anchored_scenery(bodies, every_joint, roots)
    base, joints = _base(bodies, own_joints, roots)
    tree = _spanning_tree(base, joints)
    stacks = _stacks(tree, joints)
    stacked = {joint for stack in stacks.values() for joint in stack}
    members = [base, *(joint.bodies[1 - side] for joint, side in tree.items())]
    link_names = _short_names(members)
    names = link_names | _short_names(joint.path for joint in joints)
    shapes = defaultdict(list)
    for prim in prims:
        if prim.GetTypeName() in SHAPES:
            shapes[str(body.GetPath()) if (body := owner(prim)) else WORLD].append(prim)
    if outside := [path for path in members if path != WORLD and path not in bodies]:
        raise BadFileError(f"{stage.path}: {outside[0]} is outside the default prim", "Move it under that prim.")
    # Instances make many meshes of one, so they are counted before any is read.
    check_triangles(sum(len(value(shape, "faceVertexCounts", ())) for p in members for shape in shapes[p]), stage.path)
    links = [read_link(stage, names[p], bodies[p], shapes[p]) if p != WORLD else Link(names[p]) for p in members]
    closing = [joint for joint in joints if joint not in stacked and all(body in names for body in joint.bodies)]

    scenery = [path for path in bodies if path not in names]
    scenery += [joint.path for joint in joints if joint not in stacked and joint not in closing]
    scenery += [joint.path for joint in in_file if joint not in every_joint and joint.type != "PhysicsFixedJoint"]
    scenery += [str(shape.GetPath()) for shape in shapes[WORLD] if collision_source(shape)]
    if scenery:
        findings.append(left_out(scenery))
    chains = {}
    for first, stack in stacks.items():
        parent = first.bodies[tree[first]]
        chains[first.path] = [axis for joint in stack for axis in joint.in_tree(joint.bodies.index(parent), names)]
    series = [compound.in_series(axes) for axes in chains.values()]
    split = {names[j.path]: chains[j.path] for j, stack in stacks.items() if len(chains[j.path]) > len(stack)}
    findings += compound.disclosure(list(split), [joint.name for axes in split.values() for joint in axes])
    if in_series := [names[joint.path] for stack in stacks.values() if len(stack) > 1 for joint in stack]:
        message = (
            f"Joints between the same two bodies are read as axes in series, in this order: {join_names(in_series)}."
        )
        fix = "PhysX would take them for a loop, so put a light link between them, or use the robot_export copy."
        findings.append(warning("joints_stacked", in_series, message, fix))
    moving, tendons = with_mujoco_prims(stage, prims, [joint for each, _ in series for joint in each])
    loops = tuple(loop for joint in closing for loop in _loop(joint, names, findings))
    anchors = [joint.path for joint in own_joints if WORLD in joint.bodies]
    findings += [*root_faults(stage, roots, anchors, [*members, *chains]), *unread_parts(stage, prims, names)]
    poses = {names[p]: np.eye(4) if p == WORLD else split_scale(stage.world(bodies[p]))[0] for p in members}
    findings += disjoint_frames({names[path]: axes for path, axes in chains.items()}, poses)
    findings += [] if anchors else [floating_base(names[base])]
    colliders = {path: list(filter(collision_source, shapes[path])) for path in members}
    filtered, filtered_colliders = collision_filters(stage, prims, link_names, colliders)
    switches = ("physxArticulation:enabledSelfCollisions", "newton:selfCollisionEnabled")
    return RobotModel(
        name=Path(stage.path).stem,
        source=stage.path,
        links=(*links, *(link for _, between in series for link in between)),
        joints=tuple(moving),
        root_pose=poses[names[base]],
        loops=loops,
        filtered=filtered,
        filtered_colliders=filtered_colliders,
        roots=tuple(roots),
        tendons=tendons,
        findings=tuple(findings),
        files=tuple(Path(layer.realPath) for layer in stage.usd.GetUsedLayers() if Path(layer.realPath).is_file()),
        variants=dict(variants),
        self_collisions=all(value(prim, switch, True) for prim in root_prims for switch in switches),
    )


def _without_anchored_scenery(bodies: Iterable[str], joints: list[UsdJoint], roots: list[str]) -> list[UsdJoint]:
    """The robot is the group of joined bodies with the most movable joints. If it floats, nothing anchored is of it."""
    groups = {body: {body} for body in (*bodies, *(body for joint in joints for body in joint.bodies))}
    for first, second in (joint.bodies for joint in joints if WORLD not in joint.bodies):
        if groups[first] is not groups[second]:
            groups[first] |= groups[second]
            groups.update(dict.fromkeys(groups[second], groups[first]))
    own: dict[int, list[UsdJoint]] = defaultdict(list)
    for joint in joints:
        own[id(groups[max(joint.bodies)])].append(joint)

    def rank(body: str) -> tuple[int, bool, bool]:
        held = own[id(groups[body])]
        is_anchored = any(WORLD in joint.bodies for joint in held)
        has_root = not groups[body].isdisjoint(roots) or any(joint.path in roots for joint in held)
        return sum(joint.type != "PhysicsFixedJoint" for joint in held), has_root, is_anchored

    robot = max((body for body in groups if body != WORLD), key=rank)
    return joints if rank(robot)[2] else [joint for joint in joints if WORLD not in joint.bodies]


def _stacks(tree: Mapping[UsdJoint, int], joints: list[UsdJoint]) -> dict[UsdJoint, list[UsdJoint]]:
    """For each joint of the tree, itself and the further axes between the same two bodies, in the file's order.

    That is how converters write an MJCF body that has several joints.
    """
    stacks = {joint: [joint] for joint in joints if joint in tree}
    between = {frozenset(joint.bodies): stack for joint, stack in stacks.items() if joint.has_one_axis}
    for joint in joints:
        stack = between.get(frozenset(joint.bodies))
        if stack and joint.has_one_axis and not joint.excluded and not any(map(joint.repeats, stack)):
            stack.append(joint)
    return stacks


def _base(bodies: dict[str, Prim], joints: list[UsdJoint], roots: list[str]) -> tuple[str, list[UsdJoint]]:
    """The root link, and the joints to read. A lone anchor is dropped: `fix_root_link` decides what holds the base."""
    grounded = [joint for joint in joints if WORLD in joint.bodies]
    if len(grounded) == 1 and grounded[0].type == "PhysicsFixedJoint":
        return max(grounded[0].bodies), [joint for joint in joints if joint is not grounded[0]]
    if grounded:
        return WORLD, joints
    children = {joint.bodies[1] for joint in joints if not joint.excluded}
    candidates = [path for path in bodies if path in roots or path not in children] or list(bodies)[:1]
    if len(candidates) > 1 and any(path not in children for path in candidates) and len(roots) > 1:
        candidates = [path for path in candidates if path not in children]  # Of several roots, some are wrong.

    def rank(path: str) -> tuple[int, int, bool]:
        tree = _spanning_tree(path, joints)
        return sum(joint.type != "PhysicsFixedJoint" for joint in tree), len(tree), path in roots

    return max(candidates, key=rank), joints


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


def _loop(joint: UsdJoint, names: dict[str, str], findings: list[Finding]) -> Iterator[Loop]:
    name, prim = names[joint.path], joint.prim
    if not (kind := joint.as_loop()):
        fix = "The loop stays open. Close it with a revolute, spherical or fixed joint."
        findings.append(not_simulated(f"{joint.path}, a {joint.type} that closes a loop", [name], fix))
        return
    if not joint.excluded:
        message = f"{joint.path} closes a loop, but lacks excludeFromArticulation: it is read as if it had it."
        findings.append(warning("loop_not_excluded", [name], message, "Set that on one joint of the loop."))
    limited = any(abs(value(prim, f"physics:{side}Limit", np.inf)) < 360 for side in ("lower", "upper"))
    if limited or value(prim, "drive:angular:physics:stiffness"):
        findings.append(not_simulated(f"the limits and the drive of the loop joint {joint.path}", [name]))
    first, second = joint.bodies
    yield Loop(
        joint.path, kind, (names[first], names[second]), (first, second), (joint.frames[0], joint.frames[1]), joint.axis
    )
