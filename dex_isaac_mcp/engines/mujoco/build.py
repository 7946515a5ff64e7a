"""The neutral model into a MuJoCo model. Visual meshes stay out of it, so that adding a prop is quick."""

from collections.abc import Mapping, Sequence
from itertools import count, product
from typing import Any

import mujoco
import numpy as np

from dex_isaac_mcp.engines.base import GRAVITY, Prop, Setup
from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.models.model import Joint, Link, Pulley, RobotModel, Tendon, Waypoint, Wrap
from dex_isaac_mcp.models.shapes import DEFAULT_FRICTION, Geom
from dex_isaac_mcp.models.transforms import Array, apply, inverse, to_quaternion

_ROBOT, _OTHER = 1, 2  # collision bits
_FAR = 1e12  # A joint limit with this margin is never out of reach.
_STIFF_IMPEDANCE = [0.9999, 0.9999, 0.001, 0.5, 2]
_PUSH_OUT = 0.1  # The part of a penetration that is undone in each step.
_SMALLEST_ARENA, _LARGEST_ARENA = 1 << 22, 1 << 28  # bytes


def compile_model(setup: Setup, props: Sequence[Prop]) -> Any:
    """Body i + 1 is link i, then come the props. The joints of the robot are contiguous, in the model's order."""
    try:
        builder = _Builder(setup)
        builder.add_robot(setup.model)
        for prop in props:
            builder.add_prop(prop)
        builder.spec.memory = _arena_bytes(builder.spec, len(setup.model.movable) + 6 * (1 + len(props)))
        model = builder.spec.compile()
        model.tendon_length0[:] = 0  # So that a held tendon's length is not measured from its length in the zero pose.
        return model
    except ValueError as error:
        if "allocate memory" in str(error):
            raise MemoryError from None
        message = f"MuJoCo refuses the model: {' '.join(str(error).split())}"
        raise BadFileError(message, "Check the sizes, masses and meshes of the part that it names.") from None


def _arena_bytes(spec: Any, freedoms: int) -> int:
    """Room for eight contacts between any two shapes. Only pages in use take memory, but a `ulimit` counts all."""
    contacts, body_pairs = 4 * len(spec.geoms) ** 2 * (1500 + 100 * freedoms), 8 * len(spec.bodies) ** 2
    return min(_SMALLEST_ARENA + contacts + body_pairs + 256 * freedoms**2, _LARGEST_ARENA)


class _Builder:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.spec = setup, mujoco.MjSpec()
        self._numbers = count()  # For the names of meshes, geoms and sites.
        self._geoms_of: dict[Geom, list[str]] = {}
        self.spec.compiler.degree = False
        self.spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
        self.spec.compiler.usethread = False
        option = self.spec.option
        option.timestep, option.gravity = setup.dt, [0, 0, -GRAVITY]
        # Euler integrates the solver's own accelerations. implicitfast works them out again from the forces, and on
        # rows this stiff that turns a solve that stopped short into a blow-up.
        option.integrator = mujoco.mjtIntegrator.mjINT_EULER
        option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
        option.tolerance = 1e-10
        # Islands copy the solver rows that the drive rewrites. Auto-reset would hide a divergence.
        for flag in ("ISLAND", "AUTORESET", "EULERDAMP", "ACTUATION", "SENSOR"):
            option.disableflags |= int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag}"))
        # Without this, which MuJoCo 3 lacks, a small fast prop sinks into what it hits, or passes through it.
        option.enableflags |= int(getattr(mujoco.mjtEnableBit, "mjENBL_SPECULATIVE", 0))
        # MuJoCo's default constraints are soft enough to hide a blocked joint.
        self.stiff = {"solref": [2 * setup.dt, 1], "solimp": _STIFF_IMPEDANCE}
        # A contact stops the approach in one step, but pushes out gently: that push stays on as speed, and at a
        # glancing contact a firmer one flings a light link back across its range.
        self.contact = {"solref": [-_PUSH_OUT / setup.dt**2, -1 / setup.dt], "solimp": _STIFF_IMPEDANCE}
        if setup.ground:
            self.spec.worldbody.add_geom(
                type=mujoco.mjtGeom.mjGEOM_PLANE,
                size=[0, 0, 1],
                friction=[DEFAULT_FRICTION, 0, 0],
                contype=_OTHER,
                conaffinity=_ROBOT | _OTHER,
                **self.contact,
            )

    def add_robot(self, model: RobotModel) -> None:
        bits = {"contype": _ROBOT, "conaffinity": _OTHER | _ROBOT * self.setup.solver.self_collisions}
        root = model.links[0]
        bodies = {root.name: self._add_body(self.spec.worldbody, "link", root, model.root_pose, **bits)}
        if not self.setup.fix_root_link:
            bodies[root.name].add_freejoint()
        for joint, link in zip(model.joints, model.links[1:], strict=True):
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
        for joint in model.movable:
            if joint.friction:  # The joint's own friction row is the drive's, so a tendon lends its.
                self.spec.add_tendon(frictionloss=joint.friction).wrap_joint(joint.name, 1.0)
        for number, tendon in enumerate(model.tendons):
            self._add_tendon(f"tendon {number}", tendon, bodies)
        partly = model.partly_filtered() if self.setup.solver.self_collisions else {}
        for first, second in (*model.exempt_pairs(), *partly):
            self.spec.add_exclude(bodyname1=bodies[first].name, bodyname2=bodies[second].name)
        for colliders in (pair for pairs in partly.values() for pair in pairs):
            self._add_pair(*colliders)

    def add_prop(self, prop: Prop) -> None:
        # Priority makes a prop's friction that of its contacts, not just the greater; a moving prop's comes first.
        bits = {"contype": _OTHER, "conaffinity": _ROBOT | _OTHER, "priority": 1 + prop.dynamic}
        body = self._add_body(self.spec.worldbody, "prop", prop.link, prop.pose, **bits)
        if prop.dynamic:
            body.add_freejoint()

    def _add_body(self, parent: Any, role: str, link: Link, pose: Array, **collision: int) -> Any:
        body = parent.add_body(name=f"{role} {link.name}", pos=pose[:3, 3], quat=to_quaternion(pose))
        mass, centre, inertia = link.inertial
        body.explicitinertial, body.ipos, body.gravcomp = True, centre, link.gravity_compensation
        if mass:
            moments, axes = np.linalg.eigh(inertia)
            moments[2] = min(
                moments[2], (moments[0] + moments[1]) * (1 - 1e-12)
            )  # A flat plate, give or take rounding.
            body.mass, body.inertia, body.iquat = mass, moments, to_quaternion(axes * np.linalg.det(axes))
        for geom in link.colliders:
            convex_parts = geom.hulls or [geom.mesh.vertices if geom.mesh else None]
            options = {"friction": [geom.friction, 0, 0], "condim": _condim(geom.friction), **collision, **self.contact}
            self._geoms_of[geom] = [self._add_geom(body, geom, geom.pose, part, **options) for part in convex_parts]
        return body

    def _add_geom(self, body: Any, geom: Geom, pose: Array, vertices: Array | None, **options: Any) -> str:
        name = f"shape {next(self._numbers)} of the {body.name}"
        kind, size = getattr(mujoco.mjtGeom, f"mjGEOM_{geom.kind.upper()}"), [*geom.size, 0, 0, 0][:3]
        added = body.add_geom(name=name, type=kind, size=size, pos=pose[:3, 3], quat=to_quaternion(pose), **options)
        if vertices is not None:
            added.meshname = name
            self.spec.add_mesh(name=name, uservert=vertices.ravel().tolist())
        return name

    def _add_pair(self, first: Geom, second: Geom) -> None:
        """A pair collides though its bodies are excluded."""
        friction = max(first.friction, second.friction)
        options = {"friction": [friction, friction, 0, 0, 0], "condim": _condim(friction), **self.contact}
        for one, other in product(self._geoms_of[first], self._geoms_of[second]):
            self.spec.add_pair(geomname1=one, geomname2=other, **options)

    def _add_joint(self, body: Any, joint: Joint) -> None:
        """The friction loss and the margin give every joint the three solver rows that `Drives` rewrites."""
        body.add_joint(
            name=joint.name,
            type=mujoco.mjtJoint.mjJNT_HINGE if joint.kind == "revolute" else mujoco.mjtJoint.mjJNT_SLIDE,
            pos=joint.in_child[:3, 3],
            axis=joint.in_child[:3, :3] @ joint.axis,
            armature=joint.stepped_armature(self.setup.dt),
            damping=joint.stepped_damping(self.setup.dt),
            stiffness=joint.spring,
            springref=joint.spring_rest,
            frictionloss=1.0,
            limited=mujoco.mjtLimited.mjLIMITED_TRUE,
            range=[-1, 1],
            margin=_FAR,
        )
        if mimic := joint.mimic:
            held = self._add_equality(mujoco.mjtEq.mjEQ_JOINT, mujoco.mjtObj.mjOBJ_JOINT, joint.name, mimic.leader)
            held.data[:5] = [mimic.offset, mimic.multiplier, 0, 0, 0]

    def _add_tendon(self, name: str, tendon: Tendon, bodies: Mapping[str, Any]) -> None:
        """Its spring and damper are taken at the end of the step, which comes to more damping, and armature."""
        h = self.setup.dt
        damping = tendon.damping + h * tendon.stiffness
        added = carrier = self.spec.add_tendon(name=name, stiffness=tendon.stiffness, damping=damping)
        added.springlength = tendon.rest
        for step in tendon.path:
            self._add_to_path(added, step, bodies)
        if any(isinstance(step, Wrap) for step in tendon.path):
            # MuJoCo allows such a tendon no armature, so a fixed one with its moment arms has it.
            carrier = self.spec.add_tendon() if tendon.coefficients else None
        if carrier is not None:
            carrier.armature = h * damping
            if carrier is not added or not tendon.path:
                for joint, coefficient in tendon.coefficients.items():
                    carrier.wrap_joint(joint, coefficient)
        if tendon.lower == tendon.upper:
            held = self._add_equality(mujoco.mjtEq.mjEQ_TENDON, mujoco.mjtObj.mjOBJ_TENDON, name, "")
            held.data[:5] = [tendon.lower, 0, 0, 0, 0]
        elif np.isfinite(tendon.upper - tendon.lower):
            added.limited, added.range = mujoco.mjtLimited.mjLIMITED_TRUE, [tendon.lower, tendon.upper]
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
    return 3 if friction > 1e-4 else 1
