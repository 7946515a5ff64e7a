"""Turns the neutral model into an ordinary MuJoCo model, with true limits, that `mj_step` can step.

MuJoCo's body i + 1 is link i, and the props come after the links. Joints keep their names and their order. Visual
meshes are left out, so that compiling is quick. The engine's own drive is a pass over this, in `drive_model`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count, product
from typing import Any

import mujoco
import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.engines.base import GRAVITY, Prop, Setup
from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.models.model import Joint, Link, Pulley, RobotModel, Tendon, Waypoint, Wrap
from dex_isaac_mcp.models.shapes import DEFAULT_FRICTION, Geom, Surface
from dex_isaac_mcp.models.transforms import Array, apply, inverse, to_quaternion

_OTHER = 1  # The collision bit of the props and the floor. Each robot has one of the bits above it.
_EVERYTHING = 2**31 - 1
_NO_LIMIT = 1e9
_LEAST_RANGE = 1e-6  # MuJoCo refuses a joint whose limits are equal.
_STIFF_IMPEDANCE = [0.9999, 0.9999, 0.001, 0.5, 2]
_PUSH_OUT = 0.1  # The fraction of a penetration that is undone in each step.
_PRIORITY_OF_RIGID = 1000  # Soft shapes rank this far lower than they state, so that a prop decides its own contacts.
_SMALLEST_ARENA, _LARGEST_ARENA = 1 << 22, 1 << 28  # bytes


def ordinary_model(setup: Setup, gains: Gains, props: Sequence[Prop] = ()) -> Any:
    """Compile an `MjModel` that has a site for each named frame, and a position actuator for each joint with a gain.

    Each has the name of its frame or its joint. The actuators have the effort limits, but MuJoCo has no velocity limit.
    """
    with mujoco_errors():
        spec = scene_spec(setup, props)
        by_name = {body.name: body for body in spec.bodies}
        for name in setup.model.frame_names:
            link, pose = setup.model.find_frame(name)
            by_name[f"link {link}"].add_site(name=name, pos=pose[:3, 3], quat=to_quaternion(pose))
        for joint in setup.model.movable:
            stiffness, damping, effort = (
                gains.stiffness[joint.name],
                gains.damping[joint.name],
                gains.effort[joint.name],
            )
            if effort and (stiffness or damping):
                actuator = spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
                actuator.set_to_position(kp=stiffness, kv=damping)
                actuator.biasprm[0] = joint.bias
                actuator.forcelimited = bool(np.isfinite(effort))
                actuator.forcerange = np.clip([-effort, effort], -_NO_LIMIT, _NO_LIMIT)
        return compile_spec(spec)


def scene_spec(setup: Setup, props: Sequence[Prop], carried: Sequence[tuple[Prop, str]] = ()) -> Any:
    """Make the `MjSpec` of the floor, the robots and the props. It has no actuators.

    Args:
        carried: For planning, further props, each with the link that it is fixed to. These come between the links, so
            the bodies must be looked up by name, and the caller sets their poses.
    """
    builder = _Builder(setup)
    builder.add_robots(setup.model)
    for prop in props:
        builder.add_prop(prop)
    for prop, link in carried:
        builder.add_prop(prop, link)
    return builder.spec


def props_spec(setup: Setup, props: Sequence[Prop]) -> Any:
    """Make the `MjSpec` of the floor and these props alone."""
    builder = _Builder(setup)
    for prop in props:
        builder.add_prop(prop)
    return builder.spec


def compile_spec(spec: Any) -> Any:
    """Compile a spec of this module into an `MjModel`."""
    dofs = sum(6 if joint.type == mujoco.mjtJoint.mjJNT_FREE else 1 for joint in spec.joints)
    spec.memory = _arena_bytes(spec, dofs + 6)
    model = spec.compile()
    model.tendon_length0[:] = 0  # Or a tendon equality would count from the tendon's length in the zero pose.
    return model


def tendon_name(number: int) -> str:
    """MuJoCo's name for one of `model.tendons`, whose own names need not be distinct."""
    return f"tendon {number}"


@contextmanager
def mujoco_errors() -> Iterator[None]:
    """Turn MuJoCo's refusal of a model into an error for the user."""
    try:
        yield
    except ValueError as error:
        if "allocate memory" in str(error):
            raise MemoryError from None
        message = f"MuJoCo refuses the model: {' '.join(str(error).split())}"
        raise BadFileError(message, "Check the sizes, masses and meshes of the part that it names.") from None


def _arena_bytes(spec: Any, dofs: int) -> int:
    """The memory for eight contacts between any two shapes. Only pages in use cost memory, but `ulimit` counts all."""
    contacts = 4 * len(spec.geoms) ** 2 * (1500 + 100 * dofs)
    body_pairs = 8 * len(spec.bodies) ** 2
    return min(_SMALLEST_ARENA + contacts + body_pairs + 256 * dofs**2, _LARGEST_ARENA)


class _Builder:
    """Builds an `MjSpec`, beginning with the solver's options and the floor."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.spec = mujoco.MjSpec()
        self._numbers = count()  # For the names of meshes, geoms and sites.
        self._bodies: dict[str, Any] = {}  # By link.
        self._geoms_of: dict[Geom, list[str]] = {}
        self.spec.compiler.degree = False
        self.spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
        self.spec.compiler.usethread = False
        option = self.spec.option
        option.timestep = setup.dt
        option.gravity = [0, 0, -GRAVITY]
        option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
        # Without this, which MuJoCo 3 lacks, a small fast prop sinks into what it hits, or passes through it.
        option.enableflags |= int(getattr(mujoco.mjtEnableBit, "mjENBL_SPECULATIVE", 0))
        # MuJoCo's default constraints are soft enough to hide a blocked joint.
        self.stiff = {"solref": [2 * setup.dt, 1], "solimp": _STIFF_IMPEDANCE}
        # A contact stops the approach in one step, but pushes out gently: that push stays on as speed, and at a
        # glancing contact a firmer one flings a light link back across its range.
        self.contact = {"solref": [-_PUSH_OUT / setup.dt**2, -1 / setup.dt], "solimp": _STIFF_IMPEDANCE}
        self._is_soft = bool(setup.solver.soft_contacts and setup.model.floor)
        if setup.ground:
            floor = setup.model.floor
            friction = setup.floor_friction or (floor.friction[0] if floor and self._is_soft else DEFAULT_FRICTION)
            self.spec.worldbody.add_geom(
                type=mujoco.mjtGeom.mjGEOM_PLANE,
                size=[0, 0, 1],
                contype=_OTHER,
                conaffinity=_EVERYTHING,
                **self._contact_options(friction, floor),
            )

    def _contact_options(self, friction: float, surface: Surface | None) -> dict[str, Any]:
        if not (self._is_soft and surface):
            return {"friction": [friction, 0, 0], "condim": _condim(friction), **self.contact}
        return {
            **surface._asdict(),
            "friction": [friction, *surface.friction[1:]],
            "priority": surface.priority - _PRIORITY_OF_RIGID,
        }

    def add_robots(self, model: RobotModel) -> None:
        bodies = self._bodies
        self_colliding = set()
        for number, robot in enumerate(self.setup.robots):
            own_bit = _OTHER << (number + 1)
            bits = {"contype": own_bit, "conaffinity": _EVERYTHING if robot.self_collisions else _EVERYTHING - own_bit}
            base, *links = (model.links[index] for index in robot.links)
            bodies[base.name] = self._add_body(self.spec.worldbody, "link", base, robot.pose, **bits)
            if robot.floats:
                bodies[base.name].add_freejoint()
            if robot.self_collisions:
                self_colliding |= model.subtree(base.name)
            for link in links:
                joint = model.carrier[link.name]
                pose = joint.in_parent @ inverse(joint.in_child)
                bodies[link.name] = self._add_body(bodies[joint.parent], "link", link, pose, **bits)
                if joint.kind != "fixed":
                    self._add_joint(bodies[link.name], joint)
        for number, loop in enumerate(model.loops):
            for pin, points in enumerate(zip(*loop.pins(), strict=True)):
                names = [f"loop {number} {pin} {side}" for side in range(2)]
                for name, link_name, point in zip(names, loop.links, points, strict=True):
                    bodies[link_name].add_site(name=name, pos=point)
                self._add_equality(mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtObj.mjOBJ_SITE, *names)
        for number, tendon in enumerate(model.tendons):
            self._add_tendon(tendon_name(number), tendon, bodies)
        # Where only some colliders of two links are filtered, the links are excluded and the other colliders paired.
        partly_filtered = {pair: kept for pair, kept in model.partly_filtered().items() if pair[0] in self_colliding}
        for first, second in (*model.exempt_pairs(), *partly_filtered):
            self.spec.add_exclude(bodyname1=bodies[first].name, bodyname2=bodies[second].name)
        for collider_pairs in partly_filtered.values():
            for colliders in collider_pairs:
                self._add_pair(*colliders)

    def add_prop(self, prop: Prop, carrier: str | None = None) -> None:
        # A contact takes the friction of the body with the higher priority. Without one, it would take the greater.
        bits = {"contype": _OTHER, "conaffinity": _EVERYTHING, "priority": 2 if prop.dynamic else 1}
        parent = self.spec.worldbody if carrier is None else self._bodies[carrier]
        body = self._add_body(parent, "prop", prop.link, prop.pose, **bits)
        if prop.dynamic and carrier is None:
            body.add_freejoint()

    def _add_body(self, parent: Any, role: str, link: Link, pose: Array, **collision: int) -> Any:
        body = parent.add_body(name=f"{role} {link.name}", pos=pose[:3, 3], quat=to_quaternion(pose))
        mass, centre, _ = link.inertial
        body.explicitinertial = True
        body.ipos = centre
        body.gravcomp = link.gravity_compensation
        if mass:
            moments, axes = link.inertial.principal()
            body.mass = mass
            body.inertia = moments
            body.iquat = to_quaternion(axes)
        for geom in link.colliders:
            convex_parts = geom.hulls or [geom.mesh.vertices if geom.mesh else None]
            options = self._contact_options(geom.friction, geom.surface) | collision
            self._geoms_of[geom] = [self._add_geom(body, geom, geom.pose, part, **options) for part in convex_parts]
        return body

    def _add_geom(self, body: Any, geom: Geom, pose: Array, vertices: Array | None, **options: Any) -> str:
        name = f"shape {next(self._numbers)} of the {body.name}"
        kind = getattr(mujoco.mjtGeom, f"mjGEOM_{geom.kind.upper()}")
        size = [*geom.size, 0, 0, 0][:3]
        added = body.add_geom(name=name, type=kind, size=size, pos=pose[:3, 3], quat=to_quaternion(pose), **options)
        if vertices is not None:
            added.meshname = name
            self.spec.add_mesh(name=name, uservert=vertices.ravel().tolist())
        return name

    def _add_pair(self, first: Geom, second: Geom) -> None:
        """Make two colliders collide, even though their bodies are excluded."""
        friction = max(first.friction, second.friction)
        options = {"friction": [friction, friction, 0, 0, 0], "condim": _condim(friction), **self.contact}
        for one, other in product(self._geoms_of[first], self._geoms_of[second]):
            self.spec.add_pair(geomname1=one, geomname2=other, **options)

    def _add_joint(self, body: Any, joint: Joint) -> None:
        lower, upper = np.clip([joint.lower, joint.upper], -_NO_LIMIT, _NO_LIMIT)
        body.add_joint(
            name=joint.name,
            type=mujoco.mjtJoint.mjJNT_HINGE if joint.kind == "revolute" else mujoco.mjtJoint.mjJNT_SLIDE,
            pos=joint.in_child[:3, 3],
            axis=joint.in_child[:3, :3] @ joint.axis,
            armature=joint.armature,
            damping=joint.damping,
            stiffness=joint.spring,
            springref=joint.spring_rest,
            frictionloss=joint.friction,
            limited=bool(np.isfinite([joint.lower, joint.upper]).any()),
            range=[lower, max(upper, lower + _LEAST_RANGE)],
            solref_limit=self.stiff["solref"],
            solimp_limit=self.stiff["solimp"],
        )
        if mimic := joint.mimic:
            equality = self._add_equality(mujoco.mjtEq.mjEQ_JOINT, mujoco.mjtObj.mjOBJ_JOINT, joint.name, mimic.leader)
            equality.data[:5] = [mimic.offset, mimic.multiplier, 0, 0, 0]

    def _add_tendon(self, name: str, tendon: Tendon, bodies: Mapping[str, Any]) -> None:
        added = self.spec.add_tendon(name=name, stiffness=tendon.stiffness, damping=tendon.damping)
        added.springlength = tendon.rest
        for step in tendon.path:
            self._add_to_path(added, step, bodies)
        if not tendon.path:
            for joint, coefficient in tendon.coefficients.items():
                added.wrap_joint(joint, coefficient)
        if tendon.lower == tendon.upper:
            equality = self._add_equality(mujoco.mjtEq.mjEQ_TENDON, mujoco.mjtObj.mjOBJ_TENDON, name, "")
            equality.data[:5] = [tendon.lower, 0, 0, 0, 0]
        elif np.isfinite(tendon.upper - tendon.lower):
            added.limited = mujoco.mjtLimited.mjLIMITED_TRUE
            added.range = [tendon.lower, tendon.upper]
            added.solref_limit, added.solimp_limit = self.stiff["solref"], self.stiff["solimp"]

    def _add_to_path(self, tendon: Any, step: Waypoint | Wrap | Pulley, bodies: Mapping[str, Any]) -> None:
        def place(link: str | None) -> tuple[Any, Array]:
            return (self.spec.worldbody, self.setup.model.root_pose) if link is None else (bodies[link], np.eye(4))

        def site(point: Waypoint) -> str:
            body, frame = place(point.link)
            return str(body.add_site(name=f"waypoint {next(self._numbers)}", pos=apply(frame, point.position)).name)

        if isinstance(step, Pulley):
            tendon.wrap_pulley(step.divisor)
        elif isinstance(step, Waypoint):
            tendon.wrap_site(site(step))
        else:
            body, frame = place(step.link)
            geom = self._add_geom(body, step.geom, frame @ step.geom.pose, None, contype=0, conaffinity=0)
            tendon.wrap_geom(geom, site(step.side) if step.side else "")

    def _add_equality(self, kind: Any, between: Any, first: str, second: str) -> Any:
        return self.spec.add_equality(type=kind, objtype=between, name1=first, name2=second, **self.stiff)


def _condim(friction: float) -> int:
    """MuJoCo's dimension of a contact: 3 with sliding friction, and 1 with none."""
    return 3 if friction > 1e-4 else 1
