"""A joint of several axes, as a chain of single ones with virtual links between them.

Every tool then works on it as on any joint, on every engine. The price is Euler angles for a ball.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.config.findings import Finding, info
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.model import Joint, Link
from dex_isaac_mcp.models.transforms import Array, inverse

AXES = dict(zip("XYZ", np.eye(3), strict=True))


def in_series(axes: Sequence[Joint], rest: Array | None = None) -> tuple[list[Joint], list[Link]]:
    """Each of `axes` is written as if it alone joined the parent to the child. The first is nearest the parent.

    `rest` is the child's pose in the parent from which the axes are measured, by default that with the first at 0.
    """
    joints, links = [axes[0]], []
    from_parent = inverse(axes[0].in_parent @ inverse(axes[0].in_child) if rest is None else rest)
    for axis in axes[1:]:
        before = joints.pop()
        links.append(link := Link(f"{before.name}_link", is_virtual=True))
        joints += [
            replace(before, child=link.name),
            replace(axis, parent=link.name, in_parent=from_parent @ axis.in_parent),
        ]
    return joints, links


def disclosure(names: Sequence[str], parts: Sequence[str]) -> list[Finding]:
    message = f"Joints of several axes are read as one joint for each axis: {join_names(names, 4)}, as {join_names(parts, 6)}."
    fix = "A ball's limits then hold for each angle alone, and it loses a freedom where its middle angle is 90°."
    return [info("joint_split", parts, message, fix)] if names else []
