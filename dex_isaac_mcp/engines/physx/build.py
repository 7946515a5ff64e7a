"""The neutral model into a PhysX scene: an articulation with a link for each rigid group of the model's links."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import sapien
from sapien import physx

from dex_isaac_mcp.engines.base import GRAVITY, Prop, Setup
from dex_isaac_mcp.errors import BadFileError, UnsupportedError, listed
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.model import Joint, Link, Loop
from dex_isaac_mcp.models.shapes import DEFAULT_FRICTION, Geom, Inertial
from dex_isaac_mcp.models.transforms import Array, inverse, to_quaternion, transform, with_x_along

NO_LIMIT = 1e18

_ROBOT, _OTHER = 1, 2  # collision bits
_FILTER_BITS = 32
_Z_AS_X = transform(rotation=with_x_along(np.array([0.0, 0, 1])))  # PhysX's planes, capsules and joints go along X.
_RIGID = 1e9  # The stiffness of a tendon that stands for a constraint.
_CONTACT_OFFSET = 0.01
_PUSH_OUT_SPEED = 1.0


def as_pose(matrix: Array) -> Any:
    return sapien.Pose(matrix[:3, 3], to_quaternion(matrix))


class World:
    """`joints` are by movable joint, and `order` is the place of each in the articulation's own arrays.

    `owners` gives the name of the model's link, or the prop, that a shape belongs to.
    """

    def __init__(self, setup: Setup) -> None:
        self._setup, model = setup, setup.model
        if not model.movable:
            raise UnsupportedError("the physx engine needs a robot with a joint", "Add this model as a prop instead.")
        physx.set_scene_config(gravity=[0, 0, -GRAVITY], enable_enhanced_determinism=True)
        physx.set_shape_config(contact_offset=_CONTACT_OFFSET)
        physx.set_body_config(setup.solver.pos_iters, setup.solver.vel_iters, sleep_threshold=0)
        self.system = physx.PhysxCpuSystem()
        self.system.timestep = setup.dt
        self._scene = sapien.Scene([self.system])
        self.owners: dict[Any, str | Prop] = {}
        self.warnings: list[str] = []
        at_zero = link_poses(model, {})
        self.in_head = {name: inverse(at_zero[head]) @ at_zero[name] for name, head in model.welded_to.items()}
        self.links: dict[str, Any] = {}
        self._add_robot()
        if setup.ground:
            plane = physx.PhysxCollisionShapePlane(_material(DEFAULT_FRICTION))
            plane.local_pose = as_pose(_Z_AS_X)
            plane.set_collision_groups([_OTHER, _ROBOT | _OTHER, 0, 0])
            floor = physx.PhysxRigidStaticComponent()
            floor.attach(plane)
            self._scene.add_entity(sapien.Entity().add_component(floor))

    def make_prop(self, prop: Prop) -> Any:
        """Its body, which is not in the scene yet."""
        body = physx.PhysxRigidDynamicComponent() if prop.dynamic else physx.PhysxRigidStaticComponent()
        self._add_shapes(body, prop.link, np.eye(4), [_OTHER, _ROBOT | _OTHER, 0, 0], prop)
        if prop.dynamic:
            _set_inertial(body, prop.link.inertial)
            body.solver_position_iterations = self._setup.solver.pos_iters
            body.solver_velocity_iterations = self._setup.solver.vel_iters
        return body

    def add(self, body: Any, pose: Array) -> None:
        entity = sapien.Entity().add_component(body)
        entity.pose = as_pose(pose)
        self._scene.add_entity(entity)

    def remove(self, body: Any) -> None:
        for shape in body.collision_shapes:
            del self.owners[shape]
        self._scene.remove_entity(body.entity)

    def _add_robot(self) -> None:
        setup, model = self._setup, self._setup.model
        entities = []
        for name, merged in model.merged_links().items():
            joint = model.carrier.get(name)
            self.links[name] = link = physx.PhysxArticulationLinkComponent(joint and self._link_of(joint.parent))
            entities.append(sapien.Entity().add_component(link))
            _set_inertial(link, merged.inertial)
            if joint:
                self._set_joint(link.joint, joint)
            else:
                link.joint.type = "fixed" if setup.fix_root_link else "undefined"
        filters = self._filter_bits()
        for each in model.links:
            groups = [_ROBOT, _OTHER | _ROBOT * setup.solver.self_collisions, filters.get(each.name, 0), 0]
            self._add_shapes(self._link_of(each.name), each, self.in_head[each.name], groups, each.name)
        self.robot = self.links[model.links[0].name].articulation
        self._add_tendons()
        entities[0].pose = as_pose(model.root_pose)
        for entity in entities:
            self._scene.add_entity(entity)
        self.joints = [self.links[joint.child].joint for joint in model.movable]
        self.order = np.array([self.robot.active_joints.index(joint) for joint in self.joints])
        for loop in model.loops:
            self._close(loop)
        for joint in model.movable:
            if joint.friction:
                self._add_friction(joint)

    def _link_of(self, name: str) -> Any:
        return self.links[self._setup.model.welded_to[name]]

    def _frames(self, joint: Joint) -> tuple[Array, Array]:
        along = transform(rotation=with_x_along(joint.axis))
        return self.in_head[joint.parent] @ joint.in_parent @ along, joint.in_child @ along

    def _set_joint(self, made: Any, joint: Joint) -> None:
        made.type = "revolute_unwrapped" if joint.kind == "revolute" else "prismatic"
        made.pose_in_parent, made.pose_in_child = map(as_pose, self._frames(joint))
        made.limit = np.clip([[joint.lower, joint.upper]], -NO_LIMIT, NO_LIMIT)
        made.friction, made.armature = 0.0, [joint.stepped_armature(self._setup.dt)]

    def _add_friction(self, joint: Joint) -> None:
        """As a brake with a limit, which is an impulse. PhysX 5.3's own joint friction is a coefficient instead."""
        in_parent, in_child = self._frames(joint)
        brake = self._constrain(joint.parent, in_parent, joint.child, in_child)
        set_drive = brake.set_drive_property_twist if joint.kind == "revolute" else brake.set_drive_property_x
        set_drive(0.0, _RIGID, joint.friction * self._setup.dt)

    def _close(self, loop: Loop) -> None:
        (first, second), (here, there) = loop.links, loop.pins()
        for pin, other in zip(here, there, strict=True):
            frames = self.in_head[first] @ transform(pin), self.in_head[second] @ transform(other)
            held = self._constrain(first, frames[0], second, frames[1])
            for lock in (held.set_limit_x, held.set_limit_y, held.set_limit_z):
                lock(0, 0)

    def _constrain(self, parent: str, in_parent: Array, child: str, in_child: Array) -> Any:
        """A joint outside the articulation, with all six axes free."""
        body = self._link_of(child)
        made = physx.PhysxDriveComponent(body)
        made.parent, made.pose_in_parent, made.pose_in_child = (
            self._link_of(parent),
            *map(as_pose, (in_parent, in_child)),
        )
        body.entity.add_component(made)
        return made

    def _add_tendons(self) -> None:
        """PhysX 5.3 has no mimic joint, so a stiff tendon stands in."""
        model = self._setup.model
        for joint in model.movable:
            if mimic := joint.mimic:
                self._add_tendon({mimic.leader: -mimic.multiplier, joint.name: 1.0}, mimic.offset)
        for tendon in model.tendons:
            if tendon.lower == tendon.upper:
                self._add_tendon(tendon.coefficients, tendon.lower)
        if others := [tendon.name for tendon in model.tendons if tendon.acts and tendon.lower != tendon.upper]:
            self.warnings.append(f"The springs and limits of tendons are not simulated on physx: {listed(others, 4)}.")

    def _add_tendon(self, coefficients: Mapping[str, float], length: float) -> None:
        """It runs through every link between its joints and the one that carries them all."""
        model = self._setup.model
        ends = {joint.child: coefficients[joint.name] for joint in model.movable if joint.name in coefficients}
        paths = [self._path_to(name) for name in ends]
        shared = sum(len(set(links)) == 1 for links in zip(*(path[:-1] for path in paths), strict=False))
        chain = list(dict.fromkeys(name for path in paths for name in path[shared - 1 :]))
        weights = [ends.get(name, 0.0) for name in chain]
        links = [self.links[name] for name in chain]
        self.robot.create_fixed_tendon(links, weights, weights, rest_length=length, stiffness=_RIGID)

    def _path_to(self, link: str) -> list[str]:
        model, path = self._setup.model, [link]
        while path[0] in model.carrier:
            path.insert(0, model.welded_to[model.carrier[path[0]].parent])
        return path

    def _filter_bits(self) -> dict[str, int]:
        """Links that share a bit do not collide, so each bit is for a set in which every pair is exempt."""
        model = self._setup.model
        solid = {link.name for link in model.links if link.colliders}
        exempt = {frozenset(pair) for pair in model.exempt_pairs() if solid.issuperset(pair)}
        sets: list[set[str]] = []
        for pair in sorted(exempt, key=sorted):
            fits = (s for s in sets if all(a == b or frozenset((a, b)) in exempt for a in pair for b in s))
            if (found := next(fits, None)) is None:
                sets.append(found := set())
            found |= pair
        if colliding := sets[_FILTER_BITS:]:
            names = listed(sorted(set().union(*colliding)), 4)
            self.warnings.append(f"physx holds only {_FILTER_BITS} sets of filtered pairs, so these collide: {names}.")
        return {name: sum(1 << bit for bit, each in enumerate(sets[:_FILTER_BITS]) if name in each) for name in solid}

    def _add_shapes(self, body: Any, link: Link, pose: Array, groups: list[int], owner: str | Prop) -> None:
        try:
            shapes = [shape for geom in link.colliders for shape in _shapes(geom, pose @ geom.pose)]
        except RuntimeError as error:
            raise BadFileError(f"PhysX refuses a collider of {link.name}: {error}", "Check its mesh.") from None
        for shape in shapes:
            shape.set_collision_groups(groups)
            body.attach(shape)
            self.owners[shape] = owner


def _material(friction: float) -> Any:
    return physx.PhysxMaterial(friction, friction, 0.0)


def _shapes(geom: Geom, pose: Array) -> Iterator[Any]:
    material = _material(geom.friction)
    if geom.mesh:
        made = [physx.PhysxCollisionShapeConvexMesh(v, [1, 1, 1], material) for v in geom.hulls or [geom.mesh.vertices]]
    elif geom.kind == "box":
        made = [physx.PhysxCollisionShapeBox(geom.size, material)]
    else:
        made, pose = [getattr(physx, f"PhysxCollisionShape{geom.kind.title()}")(*geom.size, material)], pose @ _Z_AS_X
    for shape in made:
        shape.local_pose = as_pose(pose)
        yield shape


def _set_inertial(body: Any, inertial: Inertial) -> None:
    """Only a fixed base can be without mass here, and what it is given does not matter."""
    moments, axes = np.linalg.eigh(inertial.inertia) if inertial.mass else (np.ones(3), np.eye(3))
    body.mass, body.inertia = inertial.mass or 1.0, moments
    body.cmass_local_pose = as_pose(transform(inertial.centre, axes * np.linalg.det(axes)))
    body.linear_damping = body.angular_damping = 0.0
    body.max_depenetration_velocity = _PUSH_OUT_SPEED
