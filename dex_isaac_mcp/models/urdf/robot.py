"""Which links and joints of a URDF form the robot's tree."""

from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from dex_isaac_mcp.config.findings import Finding, error
from dex_isaac_mcp.errors import BadFileError, join_names
from dex_isaac_mcp.models import compound
from dex_isaac_mcp.models.assemble import assemble, floating_base, left_out
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.models.urdf.joints import read_joint, with_rotors
from dex_isaac_mcp.models.urdf.links import LinkReader
from dex_isaac_mcp.models.urdf.unread import unread_parts

Axes = list[Joint]  # Those of one <joint>.

_FLOATING_AXES = 6


def read_urdf(path: Path, robot: Element, files: list[Path], mesh_cache: Path | None) -> RobotModel:
    """`robot` is the top element, with any xacro expanded, and `files` are those that it came from."""
    reader = LinkReader(path, robot, mesh_cache)
    links = [reader.read(element) for element in robot.findall("link")]
    if not links:
        hint = "Check that it is the robot's file, and not one that only defines macros or parts for it."
        raise BadFileError(f"{path} has no <link>", hint)
    findings = [*reader.findings(), *unread_parts(robot)]
    names = dict.fromkeys(link.name for link in links)
    chains = _one_parent_each([read_joint(path, each, names, findings) for each in robot.findall("joint")], findings)
    base, carrier, members = _robot_tree(path, list(names), chains)
    if outside := [name for name in names if name not in members and not (carrier and name == carrier.parent)]:
        findings.append(left_out(outside))
    if carrier:
        findings.append(floating_base(base))
    links = sorted((link for link in links if link.name in members), key=lambda link: link.name != base)
    chains = [axes for axes in chains if axes[0].parent in members]
    joints = []
    for axes in chains:
        series, between = compound.in_series(axes)
        joints += series
        links += between
    joints = with_rotors(joints, robot, findings)
    split = [axes for axes in chains if len(axes) > 1]
    findings += compound.disclosure(
        [axes[0].name.rpartition("_")[0] for axes in split], [joint.name for axes in split for joint in axes]
    )
    draft = RobotModel(
        name=robot.get("name") or path.stem,
        source=path,
        links=tuple(links),
        joints=tuple(joints),
        root_pose=carrier.in_parent if carrier else np.eye(4),
        roots=(base,),
        findings=tuple(findings),
        files=tuple(dict.fromkeys([*files, *reader.files])),
        floats=bool(carrier),
    )
    return assemble(draft, in_degrees=False)


def _one_parent_each(chains: list[Axes], findings: list[Finding]) -> list[Axes]:
    """urdfdom lets a link have two parents, which is how some files draw a closed loop."""
    first: dict[str, Axes] = {}
    for axes in chains:
        first.setdefault(axes[0].child, axes)
    if extra := [axes[0] for axes in chains if first[axes[0].child] is not axes]:
        told = join_names((f"{joint.name} to {joint.child}" for joint in extra), 4)
        message = f"Joints to a link that has a parent already are left out, so any loop stays open: {told}."
        findings.append(error("second_parent", (j.name for j in extra), message, "Use a mimic, or USD or MJCF."))
    return list(first.values())


def _robot_tree(path: Path, links: list[str], chains: list[Axes]) -> tuple[str, Joint | None, set[str]]:
    """The base, the floating joint that carries it if there is one, and the links of its tree.

    Of several trees, the robot is the one with the most movable joints.
    """
    below: dict[str, list[Axes]] = defaultdict(list)
    for axes in chains:
        below[axes[0].parent].append(axes)

    def beyond(link: str) -> list[Axes]:
        found = list(below[link])
        for axes in found:
            found += below[axes[0].child]
        return found

    def size(link: str) -> tuple[int, int]:
        joints = beyond(link)
        return sum(axes[0].kind != "fixed" for axes in joints), len(joints)

    children = {axes[0].child for axes in chains}
    roots = [link for link in links if link not in children]
    if circle := children - {axes[0].child for root in roots for axes in beyond(root)}:
        message = f"{path}: the joints of {join_names(sorted(circle))} go in a circle, so they form no tree"
        raise BadFileError(message, "Remove one of those joints.")
    base, carrier = max(roots, key=size), None
    for axes in below[base]:
        if len(axes) == _FLOATING_AXES and size(axes[0].child)[0] + 1 == size(base)[0]:
            carrier = axes[0]  # All else that the root carries is fixed to it: that is scenery.
    base = carrier.child if carrier else base
    return base, carrier, {base, *(axes[0].child for axes in beyond(base))}
