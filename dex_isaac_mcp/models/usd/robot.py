"""Reads a USD file's articulation: which bodies and joints form the tree, and which joints close loops."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from pxr import UsdPhysics

from dex_isaac_mcp.config.findings import RobotFinding, not_simulated, warning
from dex_isaac_mcp.errors import BadFileError, join_names
from dex_isaac_mcp.models import compound
from dex_isaac_mcp.models.assemble import assemble, floating_base_finding, left_out_finding
from dex_isaac_mcp.models.meshes import check_triangles
from dex_isaac_mcp.models.model import Joint, Link, Loop, RobotModel
from dex_isaac_mcp.models.transforms import split_scale
from dex_isaac_mcp.models.usd.bodies import collision_source, is_body, owner, read_link
from dex_isaac_mcp.models.usd.filters import collision_filters
from dex_isaac_mcp.models.usd.findings import check_joint_frames, check_roots, report_variants
from dex_isaac_mcp.models.usd.frames import read_frames, read_sensors
from dex_isaac_mcp.models.usd.geometry import SHAPES
from dex_isaac_mcp.models.usd.joints import WORLD, UsdJoint
from dex_isaac_mcp.models.usd.mujoco_prims import with_mujoco_prims
from dex_isaac_mcp.models.usd.stage import Prim, UsdStage, open_stage, schemas, value
from dex_isaac_mcp.models.usd.unread import unread_parts


def read_usd(path: Path | str, variants: Mapping[str, str] = {}) -> RobotModel:
    """Read a USD file into the neutral model. `variants` selects a variant for each set of the default prim."""
    with open_stage(path, variants) as stage:
        return assemble(_draft(stage, variants))


def _draft(stage: UsdStage, variants: Mapping[str, str]) -> RobotModel:
    prims = stage.prims()
    findings = stage.findings
    findings += report_variants(stage, variants)
    bodies = {str(prim.GetPath()): prim for prim in prims if is_body(prim)}
    if not bodies:
        hint = " ".join(["Give the file that has the robot's physics (PhysicsRigidBodyAPI).", *stage.warnings])
        raise BadFileError(f"{stage.path} has no rigid body, so it is not a robot", hint)
    enabled = [prim for prim in prims if prim.IsA(UsdPhysics.Joint) and value(prim, "physics:jointEnabled", True)]
    file_joints = [UsdJoint(stage, prim) for prim in enabled]
    two_body_joints = [joint for joint in file_joints if len(set(joint.bodies)) == 2]
    root_prims = [prim for prim in prims if "PhysicsArticulationRootAPI" in schemas(prim)]
    roots = [str(prim.GetPath()) for prim in root_prims]

    # Decide what the robot is. Bodies and joints go by their prim paths here, and `names` has their final names.
    robot_joints = _without_anchored_scenery(bodies, two_body_joints, roots)
    base, joints = _choose_base(bodies, robot_joints, roots)
    tree = _spanning_tree(base, joints)
    stacks = _stacked_joints(tree, joints)
    tree_joints = {joint for stack in stacks.values() for joint in stack}
    members = [base, *(joint.bodies[1 - side] for joint, side in tree.items())]
    link_names = _short_names(members)
    names = link_names | _short_names(joint.path for joint in joints)
    loop_joints = [
        joint for joint in joints if joint not in tree_joints and all(body in names for body in joint.bodies)
    ]

    shapes = _shapes_by_body(prims)
    links = _read_links(stage, {path: names[path] for path in members}, bodies, shapes)
    scenery = [path for path in bodies if path not in names]
    scenery += [joint.path for joint in joints if joint not in tree_joints and joint not in loop_joints]
    scenery += [
        joint.path for joint in file_joints if joint not in two_body_joints and joint.type != "PhysicsFixedJoint"
    ]
    scenery += [str(shape.GetPath()) for shape in shapes[WORLD] if collision_source(shape)]
    if scenery:
        findings.append(left_out_finding(scenery))

    chains = _read_chains(tree, stacks, names, findings)
    single_axes: list[Joint] = []
    for axes in chains.values():
        series, virtual_links = compound.chain_axes(axes)
        single_axes += series
        links += virtual_links
    single_axes, tendons = with_mujoco_prims(stage, prims, single_axes)
    loops = tuple(loop for joint in loop_joints for loop in _read_loop(joint, names, findings))

    anchors = [joint.path for joint in robot_joints if WORLD in joint.bodies]
    findings += check_roots(stage, roots, anchors, [*members, *chains])
    findings += unread_parts(stage, prims, names)
    poses = {names[path]: np.eye(4) if path == WORLD else split_scale(stage.world(bodies[path]))[0] for path in members}
    findings += check_joint_frames({names[path]: axes for path, axes in chains.items()}, poses)
    if not anchors:
        findings.append(floating_base_finding(names[base]))
    colliders = {path: list(filter(collision_source, shapes[path])) for path in members}
    filtered, filtered_colliders = collision_filters(stage, prims, link_names, colliders)
    frames = read_frames(stage, prims, link_names, findings)
    declared = read_sensors(stage, prims, link_names)
    findings += declared.findings()
    switches = ("physxArticulation:enabledSelfCollisions", "newton:selfCollisionEnabled")
    return RobotModel(
        name=Path(stage.path).stem,
        source=stage.path,
        links=tuple(links),
        joints=tuple(single_axes),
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
        frames=frames,
        sensors=declared.sensors,
    )


def _shapes_by_body(prims: list[Prim]) -> defaultdict[str, list[Prim]]:
    """Return the shapes by the path of the body that owns them, or under `WORLD` if none does."""
    shapes = defaultdict(list)
    for prim in prims:
        if prim.GetTypeName() in SHAPES:
            body = owner(prim)
            shapes[str(body.GetPath()) if body else WORLD].append(prim)
    return shapes


def _read_links(
    stage: UsdStage, names: Mapping[str, str], bodies: Mapping[str, Prim], shapes: defaultdict[str, list[Prim]]
) -> list[Link]:
    """Read the bodies whose paths are the keys of `names`."""
    for path in names:
        if path != WORLD and path not in bodies:
            message = f"{stage.path}: the body {path} is outside the default prim"
            raise BadFileError(message, "Move it under the default prim, or correct the file's defaultPrim.")
    # Instances make many meshes out of one, so their faces are counted before any mesh is read.
    faces = sum(len(value(shape, "faceVertexCounts", ())) for path in names for shape in shapes[path])
    check_triangles(faces, stage.path)
    return [
        Link(name) if path == WORLD else read_link(stage, name, bodies[path], shapes[path])
        for path, name in names.items()
    ]


def _read_chains(
    tree: Mapping[UsdJoint, int],
    stacks: Mapping[UsdJoint, list[UsdJoint]],
    names: dict[str, str],
    findings: list[RobotFinding],
) -> dict[str, list[Joint]]:
    """Return all the axes between each two jointed bodies, by the path of the tree's joint between them."""
    chains = {}
    split = {}
    stacked = []
    for first, stack in stacks.items():
        parent = first.bodies[tree[first]]
        axes = [axis for joint in stack for axis in joint.tree_joints(joint.bodies.index(parent), names)]
        chains[first.path] = axes
        if len(axes) > len(stack):
            split[names[first.path]] = axes
        if len(stack) > 1:
            stacked += [names[joint.path] for joint in stack]
    findings += compound.split_findings(list(split), [joint.name for axes in split.values() for joint in axes])
    if stacked:
        message = (
            "Several joints connect the same two bodies. They are read as axes in series, in this order: "
            f"{join_names(stacked)}."
        )
        fix = (
            "PhysX would take them for a closed loop. For Isaac Sim, put a light link between them, or use "
            "robot_export with an isaaclab format, which writes a corrected copy."
        )
        findings.append(warning("joints_stacked", stacked, message, fix))
    return chains


def _without_anchored_scenery(bodies: Iterable[str], joints: list[UsdJoint], roots: list[str]) -> list[UsdJoint]:
    """Drop the joints to the world if the robot floats, because they then hold only scenery.

    The robot is the group of joined bodies that has the most movable joints.
    """
    groups = {body: {body} for body in (*bodies, *(body for joint in joints for body in joint.bodies))}
    for first, second in (joint.bodies for joint in joints if WORLD not in joint.bodies):
        if groups[first] is not groups[second]:
            groups[first] |= groups[second]
            groups.update(dict.fromkeys(groups[second], groups[first]))
    joints_by_group: dict[int, list[UsdJoint]] = defaultdict(list)
    for joint in joints:
        joints_by_group[id(groups[max(joint.bodies)])].append(joint)

    def rank(body: str) -> tuple[int, bool, bool]:
        group_joints = joints_by_group[id(groups[body])]
        is_anchored = any(WORLD in joint.bodies for joint in group_joints)
        has_root = not groups[body].isdisjoint(roots) or any(joint.path in roots for joint in group_joints)
        return sum(joint.type != "PhysicsFixedJoint" for joint in group_joints), has_root, is_anchored

    robot = max((body for body in groups if body != WORLD), key=rank)
    return joints if rank(robot)[2] else [joint for joint in joints if WORLD not in joint.bodies]


def _stacked_joints(tree: Mapping[UsdJoint, int], joints: list[UsdJoint]) -> dict[UsdJoint, list[UsdJoint]]:
    """For each joint of the tree, return itself and any further axes between the same two bodies, in the file's order.

    That is how converters write an MJCF body that has several joints.
    """
    stacks = {joint: [joint] for joint in joints if joint in tree}
    between = {frozenset(joint.bodies): stack for joint, stack in stacks.items() if joint.has_one_axis}
    for joint in joints:
        stack = between.get(frozenset(joint.bodies))
        if stack and joint.has_one_axis and not joint.excluded and not any(map(joint.repeats, stack)):
            stack.append(joint)
    return stacks


def _choose_base(bodies: dict[str, Prim], joints: list[UsdJoint], roots: list[str]) -> tuple[str, list[UsdJoint]]:
    """Return the base link, and the joints to read. A lone anchor is dropped, because `fix_root_link` decides that."""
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
    """Return the joints of the tree, each with its side (0 for body0, 1 for body1) that is nearer to the base."""
    touching = defaultdict(list)
    for joint in joints:
        if not joint.excluded:
            for side, body in enumerate(joint.bodies):
                touching[body].append((joint, side))
    tree = {}
    reached = {base}
    pending = deque([base])
    while pending:
        for joint, side in touching[pending.popleft()]:
            child = joint.bodies[1 - side]
            if child not in reached:
                tree[joint] = side
                reached.add(child)
                pending.append(child)
    return tree


def _short_names(paths: Iterable[str]) -> dict[str, str]:
    """Name each prim by the last part of its path, or by its whole path if another prim has the same last part."""
    names = {path: path.rpartition("/")[2] or "(world)" for path in paths}
    uses = Counter(names.values())
    return {path: name if uses[name] == 1 else path for path, name in names.items()}


def _read_loop(joint: UsdJoint, names: dict[str, str], findings: list[RobotFinding]) -> Iterator[Loop]:
    name = names[joint.path]
    prim = joint.prim
    kind = joint.loop_kind()
    if not kind:
        fix = "The loop stays open. Close it with a revolute, spherical or fixed joint."
        findings.append(not_simulated(f"{joint.path}, a {joint.type} that closes a loop", [name], fix))
        return
    if not joint.excluded:
        message = (
            f"The joint {joint.path} closes a loop, but does not set excludeFromArticulation. It is read as if it did."
        )
        fix = "Set physics:excludeFromArticulation on one joint of the loop."
        findings.append(warning("loop_not_excluded", [name], message, fix))
    limited = any(abs(value(prim, f"physics:{side}Limit", np.inf)) < 360 for side in ("lower", "upper"))
    if limited or value(prim, "drive:angular:physics:stiffness"):
        findings.append(not_simulated(f"the limits and the drive of the loop joint {joint.path}", [name]))
    first, second = joint.bodies
    yield Loop(
        joint.path, kind, (names[first], names[second]), (first, second), (joint.frames[0], joint.frames[1]), joint.axis
    )
