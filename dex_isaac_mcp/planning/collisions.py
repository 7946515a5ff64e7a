"""Checks configurations of a joint group for collisions, with MuJoCo, whatever engine runs the scene."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from statistics import median
from typing import Any, NamedTuple

import mujoco
import numpy as np

from dex_isaac_mcp.engines.base import FLOOR, HARMLESS_OVERLAP, Prop, Setup
from dex_isaac_mcp.engines.mujoco.build import compile_spec, mujoco_errors, scene_spec
from dex_isaac_mcp.models.chains import rigid_parts
from dex_isaac_mcp.models.transforms import Array, to_quaternion
from dex_isaac_mcp.planning.group import JointGroup
from dex_isaac_mcp.planning.scene import PlanningScene
from dex_isaac_mcp.planning.wording import length_text

Pair = tuple[int, int]
"""Two of MuJoCo's bodies, the lower index first."""

_TOUCHING = 2e-4  # Bodies that are nearer than this, in m, rest on each other.
_DEEPEST_REST = 0.001  # No engine lets them sink in further than this while they do.
_ESCAPE_RATE = 0.02  # Near an end of a path, the gap that is asked for grows by this many metres for each rad.
_NEAR = 0.02  # m
_SAMPLED_POSES = 12
_SURROUNDINGS_BIT, _OWN_FIXED_BIT, _LAST_BIT = 0, 1, 30


class Collision(NamedTuple):
    """Two bodies, and the gap between them in m. It is negative where they overlap."""

    first: str
    second: str
    gap: float

    def __str__(self) -> str:
        if self.gap < -1e-5:
            return f"{self.first} and {self.second} overlap by {length_text(-self.gap)}"
        return f"{self.first} and {self.second} are only {length_text(abs(self.gap))} apart"


class CollisionChecker:
    """Checks the links that a group moves, and what they carry, against each other and against all else.

    A configuration is free if every pair of bodies is `clearance` apart. There are two exceptions. Pairs that are near
    in every pose, such as the links of a compact wrist, must keep half of their usual gap. And a path must be able to
    leave and to reach its `ends`, so the gap that is asked of a pair shrinks to what it has there.
    """

    def __init__(
        self,
        scene: PlanningScene,
        group: JointGroup,
        clearance: float = 0.0,
        ends: Sequence[Array] = (),
        may_slide: bool = False,
    ) -> None:
        """With `may_slide`, a pair that is near at an end may stay that near all along, and need not move apart."""
        carried = tuple((scene.prop(name), held.link) for name, held in scene.carried.items())
        props = tuple(prop for prop in scene.props if prop.link.name not in scene.carried)
        self._shapes = shapes = _shapes(scene.setup, props, carried, group)
        self._escape_rate = 0.0 if may_slide else _ESCAPE_RATE
        self._group = group
        self._clearance = clearance
        self._qpos = shapes.qpos_of(scene)
        self._carried = {f"prop {name}": held.pose for name, held in scene.carried.items()}
        self._coordinates = shapes.coordinates[group.indices]
        self._has_followers = len(group.moved) > len(group.names)
        self._ends = [(end.tolist(), self._gaps(end, clearance + _TOUCHING)) for end in ends]

    @classmethod
    def for_goals(cls, scene: PlanningScene, group: JointGroup, clearance: float = 0.0) -> "CollisionChecker":
        """A checker of places to end in. What rests on something now may go on resting, but no overlap is forgiven."""
        checker = cls(scene, group, clearance, [group.configuration(scene.positions)])
        ((present, gaps),) = checker._ends
        checker._ends = [(present, {pair: gap for pair, gap in gaps.items() if gap > -_DEEPEST_REST})]
        return checker

    def is_free(self, configuration: Array | Sequence[float]) -> bool:
        """Whether every pair of bodies has the gap that is asked of it."""
        gaps = self._gaps(configuration, self._clearance)
        return not gaps or all(gap >= self._required_gap(pair, configuration) for pair, gap in gaps.items())

    def has_room(self, configuration: Array, room: float) -> bool:
        """Whether the bodies are `room` metres apart, or at least half as far as they usually are."""
        gaps = self._gaps(configuration, room)
        return all(gap >= _allowance(self._usual_gaps.get(pair, np.inf)) for pair, gap in gaps.items())

    def neighbours(self, configuration: Array, body: str) -> list[str]:
        """The bodies that are within the clearance of one body."""
        pairs = [{self._shapes.names[index] for index in pair} for pair in self._gaps(configuration, self._clearance)]
        return [other for pair in pairs if body in pair for other in pair - {body}]

    def worst_collision(self, configuration: Array) -> Collision:
        """The pair that lacks the most of its gap, in a configuration that is not free. The moving body is first."""
        gaps = self._gaps(configuration, self._clearance)
        pair = min(gaps, key=lambda pair: gaps[pair] - self._required_gap(pair, configuration))
        first, second = sorted(pair, key=lambda body: body not in self._shapes.moving)
        return Collision(self._shapes.names[first], self._shapes.names[second], gaps[pair])

    def first_collision(self, path: Array) -> int | None:
        """The index of the first row of a path that is not free, or None."""
        return next((index for index, configuration in enumerate(path) if not self.is_free(configuration)), None)

    def dynamics(self, configuration: Array) -> tuple[Array, Array]:
        """For the moved joints, the efforts that hold them at rest, and their mass matrix. Carried props count."""
        model, data = self._shapes.model, self._shapes.data
        self._place(configuration)
        mujoco.mj_fwdPosition(model, data)
        mujoco.mj_fwdVelocity(model, data)
        dofs = self._shapes.dofs[self._group.indices]
        columns = np.zeros((len(dofs), model.nv))
        for column, unit in zip(columns, np.eye(model.nv)[dofs], strict=True):
            mujoco.mj_mulM(model, data, column, unit)
        return (data.qfrc_bias - data.qfrc_passive)[dofs], columns[:, dofs]

    def hand_motion(self, configuration: Array) -> tuple[Array, Array]:
        """For the outermost moving part, its (6, joints) Jacobian, and the vector from its shapes back to its joint."""
        shapes = self._shapes
        model, data = shapes.model, shapes.data
        self._place(configuration)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        jacobian = np.zeros((6, model.nv))
        mujoco.mj_jacBody(model, data, jacobian[:3], jacobian[3:], shapes.hand)
        centre = data.geom_xpos[shapes.hand_geoms].mean(axis=0) if shapes.hand_geoms.any() else data.xipos[shapes.hand]
        return jacobian[:, shapes.dofs[self._group.indices]] @ self._group.matrix, data.xpos[shapes.hand] - centre

    def _place(self, configuration: Array | Sequence[float]) -> None:
        shapes = self._shapes
        if shapes.arranged_for is not self._qpos:  # Other checkers share the model.
            shapes.arrange(self._qpos, self._carried)
        moved = self._group.expand(np.asarray(configuration)) if self._has_followers else configuration
        shapes.qpos[self._coordinates] = moved

    def _gaps(self, configuration: Array | Sequence[float], within: float) -> dict[Pair, float]:
        self._place(configuration)
        return self._shapes.gaps(within)

    @cached_property
    def _usual_gaps(self) -> dict[Pair, float]:
        """The median gap of each pair that is near in all of some random poses."""
        lower, upper = self._group.bounds_around(np.zeros(len(self._group.names)))
        poses = np.random.default_rng(0).uniform(lower, upper, (_SAMPLED_POSES, len(lower)))
        samples = [self._gaps(pose, _NEAR) for pose in poses]
        pairs = set(samples[0]).intersection(*samples)
        return {pair: max(median(gaps[pair] for gaps in samples), 0.0) for pair in pairs}

    def _required_gap(self, pair: Pair, configuration: Array | Sequence[float]) -> float:
        required = self._clearance
        if required and pair in self._usual_gaps:
            required = min(required, _allowance(self._usual_gaps[pair]))
        for end, gaps in self._ends:
            if pair in gaps:
                required = min(required, _allowance(gaps[pair]) + self._escape_rate * math.dist(end, configuration))
        return required


class Blockers:
    """Counts which pairs of bodies get in the way of a search, to name the commonest if it fails."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()

    def note(self, checker: CollisionChecker, configuration: Array | None) -> None:
        """Count the worst collision of a configuration that is not free. None counts nothing."""
        if configuration is not None:
            self._counts[checker.worst_collision(configuration)[:2]] += 1

    def commonest(self) -> str:
        """A clause such as "the hand would hit the table", or "" if nothing was in the way."""
        return "".join(f"{first} would hit {second}" for (first, second), _ in self._counts.most_common(1))


def _allowance(gap: float) -> float:
    """How near a pair of bodies may come that is known to be this near."""
    return gap / 2 if gap > _TOUCHING else gap - HARMLESS_OVERLAP


class _Shapes:
    """A MuJoCo model in which only pairs that the group moves against each other can collide.

    Attributes:
        names: Each body's name, by MuJoCo's index.
        moving: The bodies that the group moves.
        hand: The first body of the outermost moving part. `hand_geoms` marks the shapes of that part.
        coordinates: Each movable joint's place in `qpos`.
        arranged_for: The positions that `arrange` was last given.
        dofs: Each movable joint's place in MuJoCo's velocities.
    """

    def __init__(
        self, setup: Setup, props: tuple[Prop, ...], carried: tuple[tuple[Prop, str], ...], group: JointGroup
    ) -> None:
        parts = rigid_parts(setup.model, group.moved)
        parts_by_body = {f"link {link}": part for link, part in parts.items()}
        parts_by_body |= {f"prop {prop.link.name}": parts[link] for prop, link in carried}
        with mujoco_errors():
            spec = scene_spec(setup, props, carried)
            _set_collision_bits(spec, setup, parts_by_body, next(link for link, part in parts.items() if part))
            spec.option.enableflags = int(mujoco.mjtEnableBit.mjENBL_OVERRIDE)  # One margin for all shapes.
            spec.option.disableflags |= int(getattr(mujoco.mjtDisableBit, "mjDSBL_MULTICCD", 0))
            self.model = model = compile_spec(spec)
        self.data = mujoco.MjData(model)
        self.qpos = self.data.qpos
        body_names = [model.body(body).name for body in range(model.nbody)]
        self.names = [FLOOR, *(name.partition(" ")[2] for name in body_names[1:])]
        self.moving = {body for body, name in enumerate(body_names) if parts_by_body.get(name)}
        body_parts = np.array([parts_by_body.get(name, 0) for name in body_names])
        self.hand = int(body_parts.argmax())
        self.hand_geoms = body_parts[model.geom_bodyid] == body_parts.max()
        is_free = model.jnt_type == mujoco.mjtJoint.mjJNT_FREE
        self.coordinates, self.dofs = model.jnt_qposadr[~is_free], model.jnt_dofadr[~is_free]
        floating: list[str | Prop] = [
            *(robot.base for robot in setup.robots if robot.floats),
            *(prop for prop in props if prop.dynamic),
        ]
        self._free_coordinates = list(zip(floating, model.jnt_qposadr[is_free].tolist(), strict=True))
        self._bodies: list[int] = model.geom_bodyid.tolist()
        self._margin = float(model.opt.o_margin)
        self.arranged_for: Array | None = None

    def qpos_of(self, scene: PlanningScene) -> Array:
        """MuJoCo's positions for a scene."""
        qpos = np.zeros(self.model.nq)
        qpos[self.coordinates] = scene.positions
        for body, first in self._free_coordinates:
            pose = (scene.state.props[body] if isinstance(body, Prop) else scene.state.bases[body]).pose
            qpos[first : first + 7] = *pose[:3, 3], *to_quaternion(pose)
        return qpos

    def arrange(self, qpos: Array, carried: Mapping[str, Array]) -> None:
        """Take on a scene's positions, and the pose of each carried body in its carrier."""
        self.qpos[:] = self.arranged_for = qpos
        for name, pose in carried.items():
            body = self.model.body(name)
            body.pos, body.quat = pose[:3, 3], to_quaternion(pose)

    def gaps(self, within: float) -> dict[Pair, float]:
        """The gap of each pair of bodies that are nearer than `within` at the present `qpos`."""
        model, data = self.model, self.data
        if within != self._margin:
            model.opt.o_margin = self._margin = within
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        gaps: dict[Pair, float] = {}
        if data.ncon:
            contacts, bodies = data.contact, self._bodies
            for (one, other), gap in zip(contacts.geom.tolist(), contacts.dist.tolist(), strict=True):
                first, second = bodies[one], bodies[other]
                pair = (first, second) if first < second else (second, first)
                gaps[pair] = min(gap, gaps.get(pair, gap))
        return gaps


_shapes = lru_cache(maxsize=4)(_Shapes)


def _set_collision_bits(spec: Any, setup: Setup, parts: dict[str, int], moved_link: str) -> None:
    """Give each moving part a bit of its own, so that no time goes into pairs that keep their distance."""
    robot = setup.robot_of(moved_link)
    own_links = {f"link {setup.model.links[index].name}" for index in robot.links}
    for geom in spec.geoms:
        if not geom.contype:  # It only guides a tendon.
            continue
        body = geom.parent.name
        if part := parts.get(body):
            bit = min(_OWN_FIXED_BIT + part, _LAST_BIT)
            all_others = (2 << _LAST_BIT) - 1 - (1 << bit if bit < _LAST_BIT else 0)
            collides_with_robot = robot.self_collisions or body not in own_links
            geom.contype, geom.conaffinity = 1 << bit, all_others if collides_with_robot else 1 << _SURROUNDINGS_BIT
        else:
            geom.contype, geom.conaffinity = 1 << (_OWN_FIXED_BIT if body in own_links else _SURROUNDINGS_BIT), 0
