"""Builds a PhysX scene from the neutral robot model.

Each robot is an articulation. Links that fixed joints weld together become one link of it, and the first link of such a
group is its "head".
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sapien
from sapien import physx

from dex_isaac_mcp.engines.base import GRAVITY, Prop, RobotSpan, Setup
from dex_isaac_mcp.engines.physx.tendons import Range, TendonDesigner, ranges_moved_to_leaders
from dex_isaac_mcp.errors import BadFileError, UnsupportedError, join_names
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.model import Joint, Link, Loop
from dex_isaac_mcp.models.shapes import DEFAULT_FRICTION, Geom, Inertial
from dex_isaac_mcp.models.transforms import Array, apply, inverse, to_quaternion, transform, with_x_along

NO_LIMIT = 1e18  # What PhysX is given in place of an infinite limit.

_OTHER = 1  # The collision bit of the props and the floor. Each robot has one of the bits above it.
_EVERYTHING = 2**32 - 1
_FILTER_BITS = 32
_Z_AS_X = transform(rotation=with_x_along(np.array([0.0, 0, 1])))  # PhysX's planes, capsules and joints go along X.
_RIGID = 1e9  # The stiffness of a tendon that stands for a constraint.
_CONTACT_OFFSET, _LEAST_CONTACT_OFFSET = 0.01, 0.002  # Metres. Contacts begin when shapes are this far apart.
_FASTEST = 1e6  # m/s or rad/s. It is far above the speed at which a run is stopped as diverged.
_PUSH_OUT_SPEED = 1.0  # m/s. The fastest that overlapping bodies are pushed apart.


class _FilterTarget(NamedTuple):
    """What a collision filter applies to: a whole link, or one of its colliders."""

    link: str
    collider: str = ""


def as_pose(matrix: Array) -> Any:
    """Turn a 4x4 transform into a SAPIEN pose."""
    return sapien.Pose(matrix[:3, 3], to_quaternion(matrix))


class PhysxScene:
    """The robots and the floor in PhysX, to which props can be added.

    Attributes:
        system: The PhysX system, which steps the scene.
        robots: The articulations, in the order of `setup.robots`.
        links: Their links, by the name of their head.
        in_head: Each model link's pose in the frame of its head, by name.
        joints: Their joints, in the order of `model.movable`.
        order: The place of each of those joints in the articulations' own arrays, when these are put end to end.
        owners: For each collision shape, the name of the model's link, or the prop, that it belongs to.
        warnings: Sentences that say what of the model is not simulated.
    """

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        model = setup.model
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
        self._add_robots()
        self._lifts: list[tuple[Any, float, Array]] = []  # A PhysX link, an upward force in N, and where it acts.
        for link in model.links:
            if compensated_mass := link.inertial.mass * link.gravity_compensation:
                centre = apply(self.in_head[link.name], link.inertial.centre)
                self._lifts.append((self.link_of(link.name), GRAVITY * compensated_mass, centre))
        if setup.ground:
            plane = physx.PhysxCollisionShapePlane(_material(setup.floor_friction or DEFAULT_FRICTION))
            plane.local_pose = as_pose(_Z_AS_X)
            plane.set_collision_groups([_OTHER, _EVERYTHING, 0, 0])
            floor = physx.PhysxRigidStaticComponent()
            floor.attach(plane)
            self._scene.add_entity(sapien.Entity().add_component(floor))

    def make_prop(self, prop: Prop) -> Any:
        """Make a prop's body, without adding it to the scene."""
        body = physx.PhysxRigidDynamicComponent() if prop.dynamic else physx.PhysxRigidStaticComponent()
        for geom in prop.link.colliders:
            self._add_shapes(body, geom, np.eye(4), [_OTHER, _EVERYTHING, 0, 0], prop)
        if prop.dynamic:
            _set_inertial(body, prop.link.inertial)
            body.solver_position_iterations = self._setup.solver.pos_iters
            body.solver_velocity_iterations = self._setup.solver.vel_iters
        return body

    def add(self, body: Any, pose: Array) -> None:
        """Add a body from `make_prop` to the scene, at a pose in the world frame."""
        entity = sapien.Entity().add_component(body)
        entity.pose = as_pose(pose)
        self._scene.add_entity(entity)

    def remove(self, body: Any) -> None:
        """Remove a prop's body from the scene."""
        for shape in body.collision_shapes:
            del self.owners[shape]
        self._scene.remove_entity(body.entity)

    def _add_robots(self) -> None:
        setup, model = self._setup, self._setup.model
        merged = model.merged_links()
        ranges = ranges_moved_to_leaders(model.movable)
        entities = []
        for number, robot in enumerate(setup.robots):
            entities += self._make_links(robot, merged, ranges)
            self._add_colliders(robot, number)
        self.robots = [self.links[robot.base].articulation for robot in setup.robots]
        self._add_tendons()
        for entity in entities:
            self._scene.add_entity(entity)
        self.joints = [self.links[joint.child].joint for joint in model.movable]
        active_joints = [joint for robot in self.robots for joint in robot.active_joints]
        self.order = np.array([active_joints.index(joint) for joint in self.joints])
        for loop in model.loops:
            self._close_loop(loop)
        for joint in model.movable:
            if joint.friction:
                self._add_friction(joint)

    def _make_links(self, robot: RobotSpan, merged: Mapping[str, Link], ranges: Mapping[str, Range]) -> list[Any]:
        """Make a robot's articulation, and return its entities, which are not in the scene yet."""
        model = self._setup.model
        entities = []
        for name in (model.links[index].name for index in robot.links):
            if name not in merged:
                continue
            joint = None if name == robot.base else model.carrier[name]
            self.links[name] = link = physx.PhysxArticulationLinkComponent(joint and self.link_of(joint.parent))
            entities.append(sapien.Entity().add_component(link))
            _set_inertial(link, merged[name].inertial)
            if joint:
                self._set_joint(link.joint, joint, ranges[joint.name])
            else:
                link.joint.type = "undefined" if robot.floats else "fixed"
        entities[0].pose = as_pose(robot.pose)
        return entities

    def _add_colliders(self, robot: RobotSpan, number: int) -> None:
        links = [self._setup.model.links[index] for index in robot.links]
        filters = self._filter_bits(links)
        own_bit = _OTHER << (number + 1)
        collides_with = _EVERYTHING if robot.self_collisions else _EVERYTHING - own_bit
        for link in links:
            for geom in link.colliders:
                ignored = filters[_FilterTarget(link.name)] | filters[_FilterTarget(link.name, geom.name)]
                # Filter bits count only between shapes whose last number is the same, so each robot has all of them.
                groups = [own_bit, collides_with, ignored, number]
                self._add_shapes(self.link_of(link.name), geom, self.in_head[link.name], groups, link.name)

    def compensate_gravity(self) -> None:
        """Apply the model's gravity compensation to its links, for the next step only."""
        for link, force, centre in self._lifts:
            link.add_force_at_point([0, 0, force], apply(link.entity.pose.to_transformation_matrix(), centre))

    def link_of(self, name: str) -> Any:
        """The PhysX link that a link of the model is part of."""
        return self.links[self._setup.model.welded_to[name]]

    def joint_frames(self, joint: Joint) -> tuple[Array, Array]:
        """A joint's frame, with its axis along X, in the frames of the two PhysX links that it joins."""
        along = transform(rotation=with_x_along(joint.axis))
        return self.in_head[joint.parent] @ joint.in_parent @ along, joint.in_child @ along

    def _set_joint(self, created: Any, joint: Joint, limits: tuple[float, float]) -> None:
        created.type = "revolute_unwrapped" if joint.kind == "revolute" else "prismatic"
        created.pose_in_parent, created.pose_in_child = map(as_pose, self.joint_frames(joint))
        created.limit = np.clip([limits], -NO_LIMIT, NO_LIMIT)
        created.friction = 0.0
        created.armature = [joint.stepped_armature(self._setup.dt)]

    def _add_friction(self, joint: Joint) -> None:
        """Model Coulomb friction as a brake with a limited impulse. PhysX 5.3's own joint friction is a coefficient."""
        in_parent, in_child = self.joint_frames(joint)
        brake = self._constrain(joint.parent, in_parent, joint.child, in_child)
        set_drive = brake.set_drive_property_twist if joint.kind == "revolute" else brake.set_drive_property_x
        set_drive(0.0, _RIGID, joint.friction * self._setup.dt)

    def _close_loop(self, loop: Loop) -> None:
        first, second = loop.links
        for in_first, in_second in zip(*loop.pins(), strict=True):
            pin = self._constrain(
                first, self.in_head[first] @ transform(in_first), second, self.in_head[second] @ transform(in_second)
            )
            for lock in (pin.set_limit_x, pin.set_limit_y, pin.set_limit_z):
                lock(0, 0)

    def _constrain(self, parent: str, in_parent: Array, child: str, in_child: Array) -> Any:
        """Add a joint outside the articulation, with all six axes free, for the caller to lock or brake."""
        body = self.link_of(child)
        created = physx.PhysxDriveComponent(body)
        created.parent = self.link_of(parent)
        created.pose_in_parent = as_pose(in_parent)
        created.pose_in_child = as_pose(in_child)
        body.entity.add_component(created)
        return created

    def _add_tendons(self) -> None:
        """Add a stiff tendon for each mimic joint, which PhysX 5.3 lacks, and each fixed tendon of constant length."""
        model = self._setup.model
        # Each constraint is a coefficient by joint, and the value at which the sum of coefficient * position stays.
        constraints = [
            ({joint.mimic.leader: -joint.mimic.multiplier, joint.name: 1.0}, joint.mimic.offset)
            for joint in model.movable
            if joint.mimic
        ]
        rigid = [tendon for tendon in model.tendons if tendon.lower == tendon.upper and not tendon.path]
        constraints += [(tendon.coefficients, tendon.lower) for tendon in rigid if tendon.coefficients]
        if constraints:
            tendons = TendonDesigner(model, self._setup.dt)
            for coefficients, length in constraints:
                chain = tendons.chain(coefficients)
                links = [self.links[name] for name in chain.links]
                links[0].articulation.create_fixed_tendon(
                    links, chain.coefficients, chain.shares, rest_length=length, stiffness=_RIGID
                )
        if others := [tendon.name for tendon in model.tendons if tendon not in rigid]:
            message = "Spatial tendons, and the springs and limits of tendons, are not simulated on physx"
            self.warnings.append(f"{message}: {join_names(others, 4)}.")

    def _filter_bits(self, robot_links: Sequence[Link]) -> dict[_FilterTarget, int]:
        """Assign the collision filter bits of one robot.

        Shapes that share a bit do not collide, so each bit stands for a group in which every pair is exempt.
        """
        model = self._setup.model
        solid = {link.name for link in robot_links if link.colliders}
        exempt = {
            frozenset(_FilterTarget(name) for name in pair) for pair in model.exempt_pairs() if solid.issuperset(pair)
        }
        colliders = {geom.name: _FilterTarget(link.name, geom.name) for link in robot_links for geom in link.colliders}
        named = (pair for pair in model.filtered_colliders if all(name in colliders for name in pair))
        exempt |= {frozenset(colliders[name] for name in pair) for pair in named}

        def may_share(first: _FilterTarget, second: _FilterTarget) -> bool:
            links = frozenset((_FilterTarget(first.link), _FilterTarget(second.link)))
            return len(links) == 1 or links in exempt or frozenset((first, second)) in exempt

        groups: list[set[_FilterTarget]] = []
        for pair in sorted(exempt, key=lambda pair: (any(part.collider for part in pair), sorted(pair))):
            for group in groups:
                if all(may_share(new, old) for new in pair for old in group):
                    group.update(pair)
                    break
            else:
                groups.append(set(pair))
        if unfiltered := groups[_FILTER_BITS:]:
            names = join_names(sorted({part.link for group in unfiltered for part in group}), 4)
            self.warnings.append(
                f"physx holds only {_FILTER_BITS} sets of filtered pairs, so these links still collide: {names}."
            )
        bits: dict[_FilterTarget, int] = defaultdict(int)
        for bit, parts in enumerate(groups[:_FILTER_BITS]):
            for part in parts:
                bits[part] |= 1 << bit
        return bits

    def _add_shapes(self, body: Any, geom: Geom, pose: Array, groups: list[int], owner: str | Prop) -> None:
        try:
            shapes = list(_shapes(geom, pose @ geom.pose))
        except RuntimeError as error:
            name = owner if isinstance(owner, str) else owner.link.name
            raise BadFileError(f"PhysX refuses a collider of {name}: {error}", "Check its mesh.") from None
        for shape in shapes:
            shape.set_collision_groups(groups)
            body.attach(shape)
            self.owners[shape] = owner


def _material(friction: float) -> Any:
    return physx.PhysxMaterial(friction, friction, 0.0)


def _shapes(geom: Geom, pose: Array) -> Iterator[Any]:
    material = _material(geom.friction)
    if geom.mesh:
        created = [_hull(vertices, material) for vertices in geom.hulls or [geom.mesh.vertices]]
    elif geom.kind == "box":
        created = [physx.PhysxCollisionShapeBox(geom.size, material)]
    else:
        created = [getattr(physx, f"PhysxCollisionShape{geom.kind.title()}")(*geom.size, material)]
        pose = pose @ _Z_AS_X
    for shape in created:
        shape.local_pose = as_pose(pose)
        yield shape


def _hull(vertices: Array, material: Any) -> Any:
    """Make a convex shape, with a smaller contact offset if it is thin.

    If the offset is more than two hulls are thick, PhysX can wrongly find them deep in each other when they are apart.
    """
    shape = physx.PhysxCollisionShapeConvexMesh(vertices, [1, 1, 1], material)
    shape.contact_offset = np.clip(np.ptp(vertices, axis=0).min() / 2, _LEAST_CONTACT_OFFSET, _CONTACT_OFFSET)
    return shape


def _set_inertial(body: Any, inertial: Inertial) -> None:
    """Set a body's mass properties. Only a fixed base can lack mass here, and its stand-in values have no effect."""
    moments, axes = np.linalg.eigh(inertial.inertia) if inertial.mass else (np.ones(3), np.eye(3))
    body.mass, body.inertia = inertial.mass or 1.0, moments
    body.cmass_local_pose = as_pose(transform(inertial.centre, axes * np.linalg.det(axes)))
    body.linear_damping = body.angular_damping = 0.0
    # By default, PhysX brakes a link at 10 m/s or 50 rad/s, and a prop at 100 rad/s.
    body.max_linear_velocity = body.max_angular_velocity = _FASTEST
    body.max_depenetration_velocity = _PUSH_OUT_SPEED
