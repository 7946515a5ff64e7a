"""Represents a joint of several axes as a chain of single-axis joints, with virtual links between them.

Every tool then works on it as on any other joint, on every engine. The price is that a ball joint gets Euler angles.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.config.findings import RobotFinding, info
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.model import Joint, Link
from dex_isaac_mcp.models.transforms import Array, inverse

AXES = dict(zip("XYZ", np.eye(3), strict=True))


def chain_axes(axes: Sequence[Joint], rest: Array | None = None) -> tuple[list[Joint], list[Link]]:
    """Put the axes of one joint in series. Return the joints, and the virtual links between them.

    Args:
        axes: Each written as if it alone joined the parent to the child. The first is nearest to the parent.
        rest: The child's pose in the parent from which the axes are measured. By default it is the pose with the
            first axis at 0.
    """
    if rest is None:
        rest = axes[0].in_parent @ inverse(axes[0].in_child)
    from_parent = inverse(rest)
    joints = [axes[0]]
    links = []
    for axis in axes[1:]:
        link = Link(f"{joints[-1].name}_link", is_virtual=True)
        links.append(link)
        joints[-1] = replace(joints[-1], child=link.name)
        joints.append(replace(axis, parent=link.name, in_parent=from_parent @ axis.in_parent))
    return joints, links


def split_findings(names: Sequence[str], axis_names: Sequence[str]) -> list[RobotFinding]:
    """Say that the joints `names` became the joints `axis_names`, if there are any."""
    if not names:
        return []
    message = (
        f"These joints have several axes, and are read as one joint for each axis: {join_names(names, 4)}. The new "
        f"joints are {join_names(axis_names, 6)}."
    )
    fix = (
        "Use the new names to command them. A ball joint's limit applies to each of its three angles separately, and "
        "it has gimbal lock when the middle angle is 90°."
    )
    return [info("joint_split", axis_names, message, fix)]
