"""Writes the neutral model as MJCF, with an actuator for each joint that has a drive."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from lxml import etree

from dex_isaac_mcp.models.model import Joint, Link, Pulley, RobotModel, Tendon, Waypoint, Wrap
from dex_isaac_mcp.models.sensors import unused_name
from dex_isaac_mcp.models.shapes import Geom, Mesh
from dex_isaac_mcp.models.transforms import Array, inverse, to_quaternion
from dex_isaac_mcp.models.xml_writing import MeshFiles, XmlModel, convex_parts, element

_FAR = 1e6  # Stands for the open side of a range.
_LEAST_RANGE = 1e-6  # MuJoCo refuses a joint whose limits are equal.


def mjcf_of(
    model: RobotModel, name: str, mesh_folder: str, dt: float, start: Mapping[str, float], base: Array
) -> XmlModel:
    """Make the MJCF of one robot. Its `floats` and `self_collisions` count.

    Args:
        start: The joints' positions for the keyframe `home`.
        base: The pose of a free base in that keyframe.
    """
    writer = _Writer(model, name, mesh_folder, dt)
    writer.add_bodies()
    writer.add_constraints()
    driven = [joint for joint in model.movable if writer.add_actuator(joint)]
    free = [*base[:3, 3], *to_quaternion(base)] if model.floats else []
    positions = [*free, *(start[joint.name] for joint in model.movable)]
    targets = [start[joint.name] if joint.drive.stiffness else 0.0 for joint in driven]
    element(writer.section("keyframe"), "key", name="home", qpos=positions or None, ctrl=targets or None)
    renamed = {old: new for old, new in writer.names.items() if old != new}
    return XmlModel(writer.root, writer.files.meshes, renamed)


class _Writer:
    def __init__(self, model: RobotModel, name: str, mesh_folder: str, dt: float) -> None:
        self._model = model
        self.root = etree.Element("mujoco", model=name)
        self.files = MeshFiles(mesh_folder)
        self.names = {
            link: unused_name(model.link_index, link) if link == "world" else link for link in model.link_index
        }
        self._bodies: dict[str, Any] = {}
        self._taken = set(model.frames)
        element(self.root, "compiler", angle="radian", inertiafromgeom="false")
        element(self.root, "option", timestep=dt, integrator="implicitfast")
        defaults = element(self.root, "default")
        element(element(defaults, "default", **{"class": "visual"}), "geom", contype=0, conaffinity=0, group=2)
        colliding = element(defaults, "default", **{"class": "collision"})
        element(colliding, "geom", conaffinity=None if model.self_collisions else 0, group=3)
        self.section("asset")

    def section(self, tag: str) -> Any:
        found = self.root.find(tag)
        return element(self.root, tag) if found is None else found

    def add_bodies(self) -> None:
        model = self._model
        base = self._add_body(self.section("worldbody"), model.links[0], model.root_pose)
        if model.floats:
            base.insert(0, element(base, "freejoint"))
        for joint, link in zip(model.joints, model.links[1:], strict=True):
            body = self._add_body(self._bodies[joint.parent], link, joint.in_parent @ inverse(joint.in_child))
            if joint.kind != "fixed":
                body.insert(0, _joint_element(body, joint))
        for name, frame in model.frames.items():
            element(self._bodies[frame.link], "site", name=name, **_placed(frame.pose))

    def add_constraints(self) -> None:
        model = self._model
        for first, second in model.exempt_pairs():
            element(self.section("contact"), "exclude", body1=self.names[first], body2=self.names[second])
        for joint in model.movable:
            if mimic := joint.mimic:
                rule = [mimic.offset, mimic.multiplier, 0, 0, 0]
                element(self.section("equality"), "joint", joint1=joint.name, joint2=mimic.leader, polycoef=rule)
        for loop in model.loops:
            for points in zip(*loop.pins(), strict=True):
                first, second = map(self._add_site, map(Waypoint, loop.links, points))
                element(self.section("equality"), "connect", site1=first, site2=second)
        for tendon in model.tendons:
            self._add_tendon(tendon)

    def add_actuator(self, joint: Joint) -> bool:
        """Add a position servo, or a velocity servo if there is no stiffness. Returns whether the joint has a drive."""
        stiffness, damping, effort = joint.drive.stiffness or 0.0, joint.drive.damping or 0.0, joint.drive.effort
        if effort == 0 or not (stiffness or damping):
            return False
        section = self.section("actuator")
        common = {"name": joint.name, "joint": joint.name}
        limit = [-effort, effort] if effort and np.isfinite(effort) else None
        if joint.bias:
            bias = [joint.bias, -stiffness, -damping]
            element(section, "general", **common, biastype="affine", gainprm=stiffness, biasprm=bias, forcerange=limit)
        elif stiffness:
            element(section, "position", **common, kp=stiffness, kv=damping, forcerange=limit)
        else:
            element(section, "velocity", **common, kv=damping, forcerange=limit)
        return True

    def _add_body(self, parent: Any, link: Link, pose: Array) -> Any:
        compensation = link.gravity_compensation or None
        body = element(parent, "body", name=self.names[link.name], **_placed(pose), gravcomp=compensation)
        self._bodies[link.name] = body
        if link.inertial.mass:
            moments, axes = link.inertial.principal()
            mass, centre, _ = link.inertial
            element(body, "inertial", mass=mass, pos=centre, quat=to_quaternion(axes), diaginertia=moments)
        for geom in link.visuals:
            if geom.mesh is None or len(geom.mesh.vertices) >= 4:  # MuJoCo refuses a lone triangle.
                self._add_geom(link, "visual", geom, geom.mesh, rgba=np.round([*geom.color, 1], 4))
        for geom in link.colliders:
            meshes: list[Mesh | None] = [*convex_parts(geom)] if geom.mesh else [None]
            for mesh in meshes:
                self._add_geom(link, "collision", geom, mesh, friction=geom.friction)
        return body

    def _add_geom(self, link: Link, role: str, geom: Geom, mesh: Mesh | None, **more: Any) -> None:
        mesh_name = None
        if mesh:
            path = self.files.add(link, role, mesh)
            mesh_name = PurePosixPath(path).stem
            element(
                self.section("asset"), "mesh", name=mesh_name, file=path, inertia="shell"
            )  # It may be open or flat.
        shape = {"class": role, "type": geom.kind, "size": geom.size or None, "mesh": mesh_name}
        element(self._bodies[link.name], "geom", **shape, **_placed(geom.pose), **more)

    def _add_tendon(self, tendon: Tendon) -> None:
        name = self._new_name(tendon.name or "tendon")
        is_limited = tendon.lower < tendon.upper and np.isfinite([tendon.lower, tendon.upper]).any()
        added = element(
            self.section("tendon"),
            "spatial" if tendon.path else "fixed",
            name=name,
            stiffness=tendon.stiffness or None,
            damping=tendon.damping or None,
            springlength=tendon.rest if tendon.stiffness else None,
            range=np.clip([tendon.lower, tendon.upper], -_FAR, _FAR) if is_limited else None,
        )
        for step in tendon.path:
            self._add_to_path(added, step)
        if not tendon.path:
            for joint, coefficient in tendon.coefficients.items():
                element(added, "joint", joint=joint, coef=coefficient)
        if tendon.lower == tendon.upper:
            element(self.section("equality"), "tendon", tendon1=name, polycoef=[tendon.lower, 0, 0, 0, 0])

    def _add_to_path(self, tendon: Any, step: Waypoint | Wrap | Pulley) -> None:
        if isinstance(step, Pulley):
            element(tendon, "pulley", divisor=step.divisor)
        elif isinstance(step, Waypoint):
            element(tendon, "site", site=self._add_site(step))
        else:
            name = self._new_name("wrap")
            shape: dict[str, Any] = {"name": name, "class": "visual", "type": step.geom.kind, "size": step.geom.size}
            element(self._body_or_base(step.link), "geom", **shape, **_placed(step.geom.pose))
            element(tendon, "geom", geom=name, sidesite=self._add_site(step.side) if step.side else None)

    def _add_site(self, point: Waypoint) -> str:
        name = self._new_name("point")
        element(self._body_or_base(point.link), "site", name=name, pos=point.position, group=4)
        return name

    def _body_or_base(self, link: str | None) -> Any:
        return self._bodies[link or self._model.links[0].name]

    def _new_name(self, wanted: str) -> str:
        name = unused_name(self._taken, wanted)
        self._taken.add(name)
        return name


def _joint_element(body: Any, joint: Joint) -> Any:
    lower, upper = np.clip([joint.lower, joint.upper], -_FAR, _FAR)
    return element(
        body,
        "joint",
        name=joint.name,
        type="hinge" if joint.kind == "revolute" else "slide",
        pos=joint.in_child[:3, 3] if joint.in_child[:3, 3].any() else None,
        axis=(joint.in_child[:3, :3] @ joint.axis).round(12),
        range=[lower, max(upper, lower + _LEAST_RANGE)] if np.isfinite([joint.lower, joint.upper]).any() else None,
        armature=joint.armature or None,
        damping=joint.damping or None,
        frictionloss=joint.friction or None,
        stiffness=joint.spring or None,
        springref=joint.spring_rest if joint.spring else None,
    )


def _placed(pose: Array) -> dict[str, Any]:
    """The attributes `pos` and `quat`, each only if it is not the default."""
    position, quaternion = pose[:3, 3].round(12), to_quaternion(pose).round(12)
    return {"pos": position if position.any() else None, "quat": quaternion if quaternion[1:].any() else None}
