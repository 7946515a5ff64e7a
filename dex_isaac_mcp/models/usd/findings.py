"""Findings on a USD file's roots, joint frames and variants."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dex_isaac_mcp.config.findings import Finding, error, info, warning
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.model import Joint
from dex_isaac_mcp.models.transforms import Array, inverse
from dex_isaac_mcp.models.usd.stage import Stage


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
            f"The file has {len(roots)} articulation roots{', one inside another' * is_nested}: {join_names(roots, 4)}."
        )
        fix = f"Isaac Lab needs exactly one: keep PhysicsArticulationRootAPI only on {where}."
        yield error("nested_roots" if is_nested else "extra_roots", roots, message, fix)
    elif not any(f"{path}/".startswith(f"{roots[0]}/") for path in (*parts, *anchors)):
        message = f"The articulation root {roots[0]} is neither on the robot nor above it, and Isaac Lab refuses that."
        yield error("misplaced_root", roots, message, f"Move PhysicsArticulationRootAPI to {where}.")


def disjoint_frames(chains: Mapping[str, Sequence[Joint]], poses: Mapping[str, Array]) -> Iterator[Finding]:
    """`chains` are the axes of each joint, and `poses` are where the file puts the links."""
    apart = {}
    for name, axes in chains.items():
        first = axes[0]
        gap = inverse(poses[first.parent] @ first.in_parent) @ poses[first.child] @ first.in_child
        shift = gap[:3, 3] - sum(j.axis * (j.axis @ gap[:3, 3]) for j in axes if j.kind == "prismatic")
        hinges = [joint.axis for joint in axes if joint.kind == "revolute"]
        cosine = (np.trace(gap[:3, :3]) - 1) / 2 if not hinges else hinges[0] @ gap[:3, :3] @ hinges[0]
        millimetres = 1000 * np.linalg.norm(shift)
        degrees = np.degrees(np.arccos(np.clip(cosine, -1, 1))) * (len(hinges) < 2)
        if millimetres > 1 or degrees > 1:
            apart[name] = f"{name} by {millimetres:.1f} mm and {degrees:.1f}°"
    if apart:
        message = f"Links were moved, because the two frames of a joint are apart: {join_names(apart.values(), 4)}."
        yield warning("disjoint_frames", apart, message, "Correct its localPos and localRot, or the body's pose.")


def variant_choices(stage: Stage, chosen: Mapping[str, str]) -> Iterator[Finding]:
    sets = {name: each for name, each in stage.variant_sets().items() if name not in chosen}
    if told := [
        f"{name} is {each.GetVariantSelection() or 'unset'} (of {join_names(each.GetVariantNames())})"
        for name, each in sets.items()
    ]:
        yield info(
            "variants", (), f"The file has variants: {'; '.join(told)}.", "The robot JSON's `variants` selects others."
        )
