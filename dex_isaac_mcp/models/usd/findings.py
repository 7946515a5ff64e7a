"""Checks a USD file's articulation roots, joint frames and variants."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dex_isaac_mcp.config.findings import RobotFinding, error, info, warning
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.model import Joint
from dex_isaac_mcp.models.transforms import Array, inverse
from dex_isaac_mcp.models.usd.stage import UsdStage


def check_roots(stage: UsdStage, roots: list[str], anchors: list[str], parts: list[str]) -> Iterator[RobotFinding]:
    """Find what Isaac Lab would refuse about the file's default prim and articulation root.

    Args:
        roots: The prim paths of the articulation roots.
        anchors: The paths of the joints to the world.
        parts: The paths of the robot's bodies, with the base first, and of its joints.
    """
    top = stage.usd.GetDefaultPrim()
    places = anchors[:1] or parts[:1]
    if top and anchors:
        places.insert(0, str(top.GetPath()))
    where = " or ".join(places)
    if not top:
        message = "The file has no default prim, so Isaac Lab cannot reference it."
        yield error("no_default_prim", (), message, "Set defaultPrim to the robot's top prim.")
    if not roots:
        message = "The file has no articulation root, and Isaac Lab refuses that."
        yield error("no_root", places, message, f"Apply PhysicsArticulationRootAPI to {where}.")
    elif len(roots) > 1:
        is_nested = any(inner.startswith(f"{outer}/") for inner in roots for outer in roots)
        nesting = ", one inside another" if is_nested else ""
        message = f"The file has {len(roots)} articulation roots{nesting}: {join_names(roots, 4)}."
        fix = f"Isaac Lab needs exactly one: keep PhysicsArticulationRootAPI only on {where}."
        yield error("nested_roots" if is_nested else "extra_roots", roots, message, fix)
    elif not any(f"{path}/".startswith(f"{roots[0]}/") for path in (*parts, *anchors)):
        message = f"The articulation root {roots[0]} is neither on the robot nor above it, and Isaac Lab refuses that."
        yield error("misplaced_root", roots, message, f"Move PhysicsArticulationRootAPI to {where}.")


def check_joint_frames(chains: Mapping[str, Sequence[Joint]], poses: Mapping[str, Array]) -> Iterator[RobotFinding]:
    """Find the joints whose frame in the parent does not meet their frame in the child.

    Args:
        chains: The axes of each joint, by its name.
        poses: Where the file puts each link.
    """
    gaps = {}
    for name, axes in chains.items():
        first = axes[0]
        gap = inverse(poses[first.parent] @ first.in_parent) @ poses[first.child] @ first.in_child
        shift = gap[:3, 3] - sum(joint.axis * (joint.axis @ gap[:3, 3]) for joint in axes if joint.kind == "prismatic")
        hinges = [joint.axis for joint in axes if joint.kind == "revolute"]
        millimetres = 1000 * np.linalg.norm(shift)
        if not hinges:
            cosine = (np.trace(gap[:3, :3]) - 1) / 2
        elif len(hinges) == 1:
            cosine = hinges[0] @ gap[:3, :3] @ hinges[0]
        else:
            cosine = 1.0  # With several hinges, the rotation is not checked.
        degrees = np.degrees(np.arccos(np.clip(cosine, -1, 1)))
        if millimetres > 1 or degrees > 1:
            gaps[name] = f"{name} by {millimetres:.1f} mm and {degrees:.1f}°"
    if gaps:
        message = (
            "The two frames of these joints are apart, so their links were moved to make them meet: "
            f"{join_names(gaps.values(), 4)}."
        )
        fix = "Correct the joint's localPos and localRot attributes, or the pose of its child body."
        yield warning("disjoint_frames", gaps, message, fix)


def report_variants(stage: UsdStage, chosen: Mapping[str, str]) -> Iterator[RobotFinding]:
    """List the variant sets for which the robot JSON has not `chosen` a variant."""
    selections = []
    for name, variant_set in stage.variant_sets().items():
        if name not in chosen:
            selection = variant_set.GetVariantSelection() or "unset"
            selections.append(f"{name} is {selection} (of {join_names(variant_set.GetVariantNames())})")
    if selections:
        message = f"The file has variants: {'; '.join(selections)}."
        yield info("variants", (), message, "To select others, set `variants` in the robot JSON.")
