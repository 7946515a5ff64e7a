"""Writes the neutral model as URDF. Every link keeps its name and its frame."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from lxml import etree
from scipy.spatial.transform import Rotation

from dex_isaac_mcp.models.model import Joint, Link, RobotModel
from dex_isaac_mcp.models.sensors import unused_name
from dex_isaac_mcp.models.shapes import Geom
from dex_isaac_mcp.models.transforms import Array, inverse, transform
from dex_isaac_mcp.models.xml_writing import MeshFiles, XmlModel, convex_parts, element

NO_LIMIT = 1e6
"""URDF requires an effort limit, a velocity limit, and both position limits or none. This stands for a missing one."""


def urdf_of(model: RobotModel, name: str, mesh_folder: str) -> XmlModel:
    """Make the URDF of one robot. Each joint's `drive` gives its effort and velocity limits."""
    writer = _Writer(model, name, mesh_folder)
    base = model.links[0].name
    if not np.allclose(model.root_pose, np.eye(4), atol=1e-12):
        writer.weld(writer.empty_link("origin"), base, model.root_pose)
    for link in model.links:
        writer.add_link(link)
    for joint in model.joints:
        writer.add_joint(joint)
    for frame_name, frame in model.frames.items():
        element(writer.root, "link", name=frame_name)
        writer.weld(frame.link, frame_name, frame.pose)
    # Without this, MuJoCo would merge the links that fixed joints weld together, and drop the base's mass.
    element(element(writer.root, "mujoco"), "compiler", fusestatic="false", strippath="false")
    return XmlModel(writer.root, writer.files.meshes, {})


class _Writer:
    def __init__(self, model: RobotModel, name: str, mesh_folder: str) -> None:
        self.root = etree.Element("robot", name=name)
        self.files = MeshFiles(mesh_folder)
        self._taken = {*model.link_index, *model.frames, *(joint.name for joint in model.joints)}
        self._materials: dict[tuple[float, ...], str] = {}

    def empty_link(self, name: str) -> str:
        name = self._new_name(name)
        element(self.root, "link", name=name)
        return name

    def weld(self, parent: str, child: str, pose: Array) -> None:
        self._add_joint_element(self._new_name(f"{child}_weld"), "fixed", parent, child, pose)

    def add_link(self, link: Link) -> None:
        added = element(self.root, "link", name=link.name)
        if link.inertial.mass:
            moments, axes = link.inertial.principal()
            (ixx, ixy, ixz), (_, iyy, iyz), (_, _, izz) = axes @ np.diag(moments) @ axes.T
            inertial = element(added, "inertial")
            element(inertial, "origin", xyz=link.inertial.centre)
            element(inertial, "mass", value=link.inertial.mass)
            element(inertial, "inertia", ixx=ixx, ixy=ixy, ixz=ixz, iyy=iyy, iyz=iyz, izz=izz)
        for geom in link.visuals:
            visual = self._add_shape(added, "visual", link, geom)
            material = self._materials.setdefault(geom.color, f"color_{len(self._materials)}")
            element(element(visual, "material", name=material), "color", rgba=np.round([*geom.color, 1], 4))
        for geom in link.colliders:
            for part in [replace(geom, mesh=mesh) for mesh in convex_parts(geom)] if geom.mesh else [geom]:
                self._add_shape(added, "collision", link, part)

    def add_joint(self, joint: Joint) -> None:
        pose = joint.in_parent @ inverse(joint.in_child)
        if joint.kind == "fixed":
            self._add_joint_element(joint.name, "fixed", joint.parent, joint.child, pose)
            return
        child, pivot = joint.child, transform(joint.in_child[:3, 3])
        if joint.kind == "revolute" and np.abs(joint.in_child[:3, 3]).max() > 1e-12:
            # In URDF, a link's origin lies on its joint's axis. So a link with no mass goes in between.
            child, pose = self.empty_link(f"{joint.child}_pivot"), pose @ pivot
            self.weld(child, joint.child, inverse(pivot))
        added = self._add_joint_element(joint.name, joint.type, joint.parent, child, pose)
        element(added, "axis", xyz=joint.in_child[:3, :3] @ joint.axis)
        lower, upper = (
            (None, None) if joint.type == "continuous" else np.clip([joint.lower, joint.upper], -NO_LIMIT, NO_LIMIT)
        )
        effort, velocity = (min(limit or NO_LIMIT, NO_LIMIT) for limit in (joint.drive.effort, joint.drive.velocity))
        element(added, "limit", lower=lower, upper=upper, effort=effort, velocity=velocity)
        if joint.damping or joint.friction:
            element(added, "dynamics", damping=joint.damping, friction=joint.friction)
        if mimic := joint.mimic:
            element(added, "mimic", joint=mimic.leader, multiplier=mimic.multiplier, offset=mimic.offset)

    def _add_joint_element(self, name: str, kind: str, parent: str, child: str, pose: Array) -> Any:
        added = element(self.root, "joint", name=name, type=kind)
        element(added, "parent", link=parent)
        element(added, "child", link=child)
        _add_origin(added, pose)
        return added

    def _add_shape(self, parent: Any, role: str, link: Link, geom: Geom) -> Any:
        added = element(parent, role)
        _add_origin(added, geom.pose)
        geometry = element(added, "geometry")
        match geom.kind:
            case "box":
                element(geometry, "box", size=2 * np.array(geom.size))
            case "sphere":
                element(geometry, "sphere", radius=geom.size[0])
            case "cylinder":
                element(geometry, "cylinder", radius=geom.size[0], length=2 * geom.size[1])
            case _:  # URDF has no capsule.
                mesh = replace(geom, pose=np.eye(4)).triangles()
                element(geometry, "mesh", filename=self.files.add(link, role, mesh))
        return added

    def _new_name(self, wanted: str) -> str:
        name = unused_name(self._taken, wanted)
        self._taken.add(name)
        return name


def _add_origin(parent: Any, pose: Array) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Gimbal lock")  # The angles that SciPy then chooses are as good as any.
        angles = Rotation.from_matrix(pose[:3, :3]).as_euler("xyz")
    element(parent, "origin", xyz=pose[:3, 3].round(12), rpy=angles.round(12))
