"""Turns off collisions between links that overlap in the start pose. Otherwise the robot would never come to rest."""

import hashlib
import json
import logging
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from dex_isaac_mcp.config.findings import RobotFinding, warning
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.engines.base import FLOOR, Setup
from dex_isaac_mcp.errors import BadFileError, join_names
from dex_isaac_mcp.models.decomposition import decompose_colliders
from dex_isaac_mcp.models.kinematics import link_poses

log = logging.getLogger(__name__)

Overlap = tuple[str, str, float]  # Two links, and the depth of their overlap in metres.

_CACHE_VERSION = 1


def without_start_overlaps(setup: Setup, cache: Path, findings: list[RobotFinding]) -> Setup:
    """Give a setup in which those links do not collide with each other on any engine, and report them in `findings`."""
    model = setup.model
    if not setup.solver.self_collisions or sum(bool(link.colliders) for link in model.links) < 2:
        return setup
    overlaps = _find_overlaps(setup, cache)
    if not overlaps:
        return setup
    pairs = tuple((first, second) for first, second, _ in overlaps)
    listed = join_names((f"{first} and {second} by {depth * 1000:.1f} mm" for first, second, depth in overlaps), 4)
    message = f"Links overlap at the start, so they are set to pass through each other in every pose: {listed}."
    fix = (
        "If they overlap by design, list them in solver.filtered_pairs. If they should collide, start them apart with "
        "init_joint_pos, or set solver.filter_start_overlaps to false."
    )
    findings.append(warning("overlap", (name for pair in pairs for name in pair), message, fix))
    return replace(setup, model=replace(model, filtered=model.filtered + pairs, overlapping=pairs))


def _find_overlaps(setup: Setup, cache: Path) -> list[Overlap]:
    """Find the overlaps with MuJoCo, or in the cache.

    The cache is also how Isaac's Python, which may have no MuJoCo, learns what the preflight has found.
    """
    entry = cache / f"overlaps-{_fingerprint(setup)}.json"
    with suppress(OSError, ValueError, TypeError):
        return [(first, second, depth) for first, second, depth in json.loads(entry.read_text("utf-8"))]
    if not find_spec("mujoco"):
        return []
    from dex_isaac_mcp.engines.mujoco.overlaps import Overlaps

    log.info("looking for links that overlap, for the first time in this pose")
    model = replace(setup.model, links=decompose_colliders(setup.model.links, cache, []))
    try:
        depths = Overlaps(replace(setup, model=model)).colliding(setup.start)
    except BadFileError:  # If MuJoCo is the engine, it will say so itself.
        return []
    overlaps = [(*pair, depth) for pair, depth in depths.items() if FLOOR not in pair]
    with suppress(OSError), atomic_write(entry) as partial:  # A cache that cannot be written only costs time.
        partial.write_text(json.dumps(overlaps), "utf-8")
    return overlaps


def _fingerprint(setup: Setup) -> str:
    """Hash every collider in the start pose, and which pairs may collide."""
    model = replace(setup.model, root_pose=np.eye(4))
    poses = link_poses(model, dict(zip((joint.name for joint in model.movable), setup.start, strict=True)))
    tree = [(joint.parent, joint.child, joint.kind) for joint in model.joints]
    digest = hashlib.sha256(json.dumps([_CACHE_VERSION, tree, model.exempt_pairs(), model.filtered_colliders]).encode())
    for link in model.links:
        for geom in link.colliders:
            digest.update(json.dumps([link.name, geom.name, geom.kind, geom.is_concave]).encode())
            for numbers in (geom.size, poses[link.name] @ geom.pose, geom.mesh.vertices if geom.mesh else ()):
                digest.update(np.rint(np.asarray(numbers, float) * 1e6).astype(np.int64).tobytes())
    return digest.hexdigest()[:32]
