"""Reads a URDF, and decides which of its links and joints form the robot's tree."""

from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from dex_isaac_mcp.config.findings import RobotFinding, error
from dex_isaac_mcp.errors import BadFileError, join_names
from dex_isaac_mcp.models import compound
from dex_isaac_mcp.models.assemble import assemble, floating_base_finding, left_out_finding
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.models.urdf.joints import read_joint, with_rotors
from dex_isaac_mcp.models.urdf.links import LinkReader
from dex_isaac_mcp.models.urdf.sensors import read_sensors
from dex_isaac_mcp.models.urdf.unread import unread_parts

Axes = list[Joint]  # The single-axis joints that one <joint> becomes.

_FLOATING_AXES = 6


def read_urdf(path: Path, robot: Element, files: list[Path], mesh_cache: Path | None) -> RobotModel:
    """Read a URDF into the neutral model.

    Args:
        robot: The top element, with any xacro expanded.
        files: The files that this element came from.
        mesh_cache: The folder for parsed meshes, if any.
    """
    reader = LinkReader(path, robot, mesh_cache)
    links = [reader.read(element) for element in robot.findall("link")]
    if not links:
        hint = "Check that it is the robot's file, and not one that only defines macros or parts for it."
        raise BadFileError(f"{path} has no <link>", hint)
    findings = [*reader.findings(), *unread_parts(robot)]
    names = dict.fromkeys(link.name for link in links)
    chains = [read_joint(path, element, names, findings) for element in robot.findall("joint")]
    chains = _drop_second_parents(chains, findings)
    base, floating_joint, members = _robot_tree(path, list(names), chains)
    if outside := [
        name for name in names if name not in members and not (floating_joint and name == floating_joint.parent)
    ]:
        findings.append(left_out_finding(outside))
    if floating_joint:
        findings.append(floating_base_finding(base))
    links = sorted((link for link in links if link.name in members), key=lambda link: link.name != base)
    chains = [axes for axes in chains if axes[0].parent in members]
    joints = []
    for axes in chains:
        series, virtual_links = compound.chain_axes(axes)
        joints += series
        links += virtual_links
    joints = with_rotors(joints, robot, findings)
    split = [axes for axes in chains if len(axes) > 1]
    findings += compound.split_findings(
        [axes[0].name.rpartition("_")[0] for axes in split], [joint.name for axes in split for joint in axes]
    )
    declared = read_sensors(robot, members, joints)
    findings += declared.findings()
    draft = RobotModel(
        name=robot.get("name") or path.stem,
        source=path,
        links=tuple(links),
        joints=tuple(joints),
        root_pose=floating_joint.in_parent if floating_joint else np.eye(4),
        roots=(base,),
        findings=tuple(findings),
        files=tuple(dict.fromkeys([*files, *reader.files])),
        floats=bool(floating_joint),
        sensors=declared.sensors,
    )
    return assemble(draft, in_degrees=False)


def _drop_second_parents(chains: list[Axes], findings: list[RobotFinding]) -> list[Axes]:
    """Keep only the first joint to each link. urdfdom allows a second, which is how some files write a closed loop."""
    first: dict[str, Axes] = {}
    for axes in chains:
        first.setdefault(axes[0].child, axes)
    if extra := [axes[0] for axes in chains if first[axes[0].child] is not axes]:
        listed = join_names((f"{joint.name} to {joint.child}" for joint in extra), 4)
        message = (
            "These joints lead to a link that already has a parent, so they are left out and any loop stays open: "
            f"{listed}."
        )
        fix = "URDF cannot hold a closed loop. Use a <mimic> instead, or describe the robot in USD or MJCF."
        findings.append(error("second_parent", (joint.name for joint in extra), message, fix))
    return list(first.values())


def _robot_tree(path: Path, links: list[str], chains: list[Axes]) -> tuple[str, Joint | None, set[str]]:
    """Return the base link, the floating joint that carries it if there is one, and the links of its tree.

    If the file has several trees, the robot is the one with the most movable joints.
    """
    below: dict[str, list[Axes]] = defaultdict(list)
    for axes in chains:
        below[axes[0].parent].append(axes)

    def descendants(link: str) -> list[Axes]:
        found = list(below[link])
        for axes in found:
            found += below[axes[0].child]
        return found

    def size(link: str) -> tuple[int, int]:
        joints = descendants(link)
        return sum(axes[0].kind != "fixed" for axes in joints), len(joints)

    children = {axes[0].child for axes in chains}
    roots = [link for link in links if link not in children]
    unreachable = children - {axes[0].child for root in roots for axes in descendants(root)}
    if unreachable:
        message = (
            f"{path}: the joints of the links {join_names(sorted(unreachable))} go in a circle, so they form no tree"
        )
        raise BadFileError(message, "Remove one of those joints.")
    base = max(roots, key=size)
    floating_joint = None
    for axes in below[base]:
        if len(axes) == _FLOATING_AXES and size(axes[0].child)[0] + 1 == size(base)[0]:
            floating_joint = axes[0]  # Anything else on the root is fixed to it, and so is scenery.
    base = floating_joint.child if floating_joint else base
    return base, floating_joint, {base, *(axes[0].child for axes in descendants(base))}
