"""Moves frames of a robot towards goals, with mink. This is a local search, and it knows nothing of collisions."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import mink
import mujoco
import numpy as np
import qpsolvers

from dex_isaac_mcp.models.chains import chain_to
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.transforms import Array, apply, inverse, to_quaternion, transform
from dex_isaac_mcp.planning.goal import Goal
from dex_isaac_mcp.planning.group import JointGroup

POSITION_TOLERANCE = 2e-5  # m
ROTATION_TOLERANCE = 2e-4  # rad

_ROTATION_WEIGHT = 0.2  # An error of 1 rad counts as this many metres.
_DAMPING = 0.04  # Levenberg-Marquardt's, as a multiple of the squared error.
_MOST_STEPS = 60
_PATIENCE = 3  # A search ends after this many steps that have not cut the error by `_PROGRESS`.
_PROGRESS = 0.9
_SAMPLES = 600
_DISTANCE_WEIGHT = 0.05  # In the choice of a start, 1 rad from the present pose counts as an error of this many metres.
_FAR = 1e6  # Stands for no limit.


class Attempt(NamedTuple):
    """Where one local search ended, with the worst errors of its goals, in m and in rad."""

    configuration: Array
    position_error: float
    rotation_error: float

    @property
    def has_converged(self) -> bool:
        return self.position_error <= POSITION_TOLERANCE and self.rotation_error <= ROTATION_TOLERANCE

    @property
    def cost(self) -> float:
        """Both errors as one length."""
        return self.position_error + _ROTATION_WEIGHT * self.rotation_error


class Kinematics:
    """The chains from a robot's base to some links, in which only one group of joints moves.

    Attributes:
        group: The joints that move.
    """

    def __init__(
        self, model: RobotModel, group: JointGroup, links: Sequence[str], positions: Array, base_motion: Array
    ) -> None:
        """Build the chains, or take them from a cache.

        Args:
            links: One for each goal that will be given.
            positions: By joint. The joints outside the group stay there.
            base_motion: Takes the robot from where it was spawned to where it is.
        """
        self.group = group
        self._links = links
        self._base_motion = base_motion
        locked = {joint.name for link in links for joint in chain_to(model, link)}.difference(group.moved)
        pairs = zip(model.movable, positions.tolist(), strict=True)
        locked_at = tuple((joint.name, round(position, 6)) for joint, position in pairs if joint.name in locked)
        self._chains = _chains(model, group, tuple(links), locked_at)

    def poses(self, configuration: Array) -> list[Array]:
        """The pose of each link in the world frame."""
        chains = self._chains
        chains.move(configuration)
        return [self._base_motion @ chains.carrier_pose(link) @ chains.in_carrier[link] for link in self._links]

    def promising_starts(self, goal: Goal, present: Array) -> Array:
        """Some fixed random configurations, first those that are near both to the goal and to the present one."""
        samples, carrier_poses = self._chains.samples(goal.link)
        poses = self._base_motion @ carrier_poses @ (self._chains.in_carrier[goal.link] @ goal.tool)
        costs = np.linalg.norm(poses[:, :3, 3] - goal.position, axis=1)
        if goal.rotation is not None:
            costs += _ROTATION_WEIGHT * np.linalg.norm(poses[:, :3, :3] - goal.rotation, axis=(1, 2)) / np.sqrt(2)
        elif goal.direction is not None:
            costs += _ROTATION_WEIGHT * np.linalg.norm(poses[:, :3, 2] - goal.direction, axis=1)
        offsets = samples - present
        offsets -= 2 * np.pi * np.round(offsets / (2 * np.pi)) * self._chains.is_wrapping
        return np.asarray(samples[np.argsort(costs + _DISTANCE_WEIGHT * np.linalg.norm(offsets, axis=1))])

    def descend(
        self, goals: Sequence[Goal], start: Array, *, near: Array | None = None, within_limits: bool = True
    ) -> Attempt:
        """Go downhill from a configuration until the goals are met, or until that stops paying.

        Args:
            near: Of the positions that are whole turns apart, each joint gets the nearest to this, or else to `start`.
        """
        chains = self._chains
        to_spawned = inverse(self._base_motion)
        pulls = [_Pull(chains, site, goal, to_spawned) for site, goal in enumerate(goals)]
        tasks = [task for pull in pulls for task in pull.tasks]
        chains.move(start)
        best, steps_without_progress = Attempt(start, np.inf, np.inf), 0
        for _ in range(_MOST_STEPS):
            position_errors, rotation_errors = zip(*(pull.update() for pull in pulls), strict=True)
            attempt = Attempt(chains.configuration(), max(position_errors), max(rotation_errors))
            steps_without_progress = 0 if attempt.cost < _PROGRESS * best.cost else steps_without_progress + 1
            best = min(best, attempt, key=lambda each: each.cost)
            if attempt.has_converged or steps_without_progress >= _PATIENCE:
                break
            problem = mink.build_ik(chains.mink, tasks, 1.0, 1e-9, limits=[], constraints=chains.rules)
            if within_limits:  # As bounds of the step, they cost a third less than mink's own rows for them.
                problem.lb, problem.ub = chains.room_to_limits()
            step = qpsolvers.solve_problem(problem, "daqp")
            if not step.found or step.x is None:
                break
            chains.mink.integrate_inplace(step.x, 1.0)
        return best._replace(
            configuration=self._unwound(best.configuration, start if near is None else near, within_limits)
        )

    def _unwound(self, configuration: Array, near: Array, within_limits: bool) -> Array:
        """Take whole turns off each joint, to bring it within its limits and near to a position."""
        lower, upper = (self.group.lower, self.group.upper) if within_limits else (-np.inf, np.inf)
        fewest = np.ceil((lower - configuration) / (2 * np.pi) - 1e-9)
        most = np.floor((upper - configuration) / (2 * np.pi) + 1e-9)
        turns = np.round((near - configuration) / (2 * np.pi)).clip(fewest, most)
        return np.asarray((configuration + 2 * np.pi * turns * self._chains.is_periodic).clip(lower, upper))


class _Chains:
    """A MuJoCo model with no shapes, one body for each moving joint, and one site for each goal.

    Attributes:
        carriers: For each link, the name of the body that carries it.
        in_carrier: The link's pose in that body.
        is_periodic: For each of the group's joints, whether a whole turn of it changes nothing.
        rules: The constraint that keeps mimics and couplings, if the chains have any.
    """

    def __init__(self, robot: RobotModel, group: JointGroup, links: tuple[str, ...], locked: dict[str, float]) -> None:
        poses = link_poses(robot, locked)
        spec = mujoco.MjSpec()
        spec.compiler.degree = False
        spec.compiler.boundmass = spec.compiler.boundinertia = 1.0
        spec.memory = 1 << 18
        bodies: dict[str, tuple[Any, Array]] = {}  # By joint, each with its pose in the world.
        self.carriers: dict[str, str] = {}
        self.in_carrier: dict[str, Array] = {}
        for link in links:
            body, frame = spec.worldbody, np.eye(4)
            for joint in chain_to(robot, link):
                if joint.name not in group.moved:
                    continue
                if joint.name not in bodies:
                    joint_frame = poses[joint.child] @ joint.in_child
                    pose = inverse(frame) @ joint_frame
                    child = body.add_body(name=f"after {joint.name}", pos=pose[:3, 3], quat=to_quaternion(pose))
                    kind = mujoco.mjtJoint.mjJNT_HINGE if joint.kind == "revolute" else mujoco.mjtJoint.mjJNT_SLIDE
                    child.add_joint(name=joint.name, type=kind, axis=joint.axis)
                    bodies[joint.name] = child, joint_frame
                body, frame = bodies[joint.name]
            body.add_site(
                name=f"goal {len(self.carriers)}", pos=[0.1, 0.2, 0.3], quat=[1, 2, 3, 4]
            )  # Set for each goal.
            self.carriers[link] = body.name
            self.in_carrier[link] = inverse(frame) @ poses[link]
        is_revolute = {joint.name: joint.kind == "revolute" for joint in robot.movable}
        leaders = {rule.leader for rule in group.rules[len(group.names) :]}
        self.is_periodic = np.array([is_revolute[name] and name not in leaders for name in group.names])
        # A joint whose range holds a whole turn is never stopped: what it goes too far is taken off afterwards.
        self.is_wrapping = self.is_periodic & (group.upper - group.lower >= 2 * np.pi)
        for name, lower, upper, wraps in zip(group.names, group.lower, group.upper, self.is_wrapping, strict=True):
            if name not in bodies:  # It is on another branch, and leads a joint of these chains.
                spec.worldbody.add_body().add_joint(name=name)
            spec.joint(name).limited = not wraps
            spec.joint(name).range = np.clip([lower, max(upper, lower + 1e-9)], -_FAR, _FAR)
        followers = [name for name in bodies if name not in group.names]
        for name in followers:
            rule = group.rules[group.moved.index(name)]
            equality = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=name, name2=rule.leader)
            equality.data[:5] = [rule.offset, rule.multiplier, 0, 0, 0]
        model = spec.compile()
        self.mink = mink.Configuration(model)
        self._group = group
        self._samples: dict[str, tuple[Array, Array]] = {}
        self._positions = self.mink.data.qpos
        self._lower, self._upper = np.where(model.jnt_limited, model.jnt_range.T, [[-_FAR], [_FAR]])
        self.rules = [mink.EqualityConstraintTask(model, cost=1.0)] if followers else None
        self.sites = [model.site(f"goal {number}").id for number in range(len(links))]
        rows = [group.moved.index(model.joint(index).name) for index in range(model.njnt)]
        self._matrix, self._offsets = group.matrix[rows], group.offsets[rows]
        self._commanded = np.array([model.joint(name).id for name in group.names])

    def move(self, configuration: Array) -> None:
        self.mink.update(self._matrix @ configuration + self._offsets)

    def configuration(self) -> Array:
        return np.asarray(self._positions[self._commanded])

    def carrier_pose(self, link: str) -> Array:
        body = self.mink.data.body(self.carriers[link])
        return transform(body.xpos, body.xmat.reshape(3, 3))

    def samples(self, link: str) -> tuple[Array, Array]:
        """Random configurations, the same each time, and the pose of the body that carries a link in each."""
        if link not in self._samples:
            bounds = self._group.bounds_around(np.zeros(len(self._commanded)))
            configurations = np.random.default_rng(0).uniform(*bounds, (_SAMPLES, len(self._commanded)))
            poses = []
            for configuration in configurations:
                self.move(configuration)
                poses.append(self.carrier_pose(link))
            self._samples[link] = configurations, np.array(poses)
        return self._samples[link]

    def room_to_limits(self) -> tuple[Array, Array]:
        """The least and the greatest step of each of the model's joints."""
        return self._lower - self._positions, self._upper - self._positions


@lru_cache(maxsize=32)
def _chains(
    robot: RobotModel, group: JointGroup, links: tuple[str, ...], locked_at: tuple[tuple[str, float], ...]
) -> _Chains:
    return _Chains(robot, group, links, dict(locked_at))


class _Pull:
    """The tasks that pull one site to a goal."""

    def __init__(self, chains: _Chains, number: int, goal: Goal, to_spawned: Array) -> None:
        model, data, site = chains.mink.model, chains.mink.data, chains.sites[number]
        in_body = chains.in_carrier[goal.link] @ goal.tool
        model.site_pos[site], model.site_quat[site] = in_body[:3, 3], to_quaternion(in_body)
        self._configuration, self._site = chains.mink, site
        self._position, self._rotation = data.site_xpos[site], data.site_xmat[site].reshape(3, 3)
        self._goal = goal._replace(
            position=apply(to_spawned, goal.position),
            rotation=None if goal.rotation is None else to_spawned[:3, :3] @ goal.rotation,
            direction=None if goal.direction is None else to_spawned[:3, :3] @ goal.direction,
        )
        weight = 0.0 if goal.rotation is None else _ROTATION_WEIGHT
        self._frame_task = mink.FrameTask(site, "site", 1.0, weight, lm_damping=_DAMPING)
        self.tasks: list[mink.Task] = [self._frame_task]
        if self._goal.rotation is not None:
            self._aim(self._goal.rotation)
        elif self._goal.direction is not None:
            axis_task = mink.AxisAlignTask(site, "site", cost=_ROTATION_WEIGHT, lm_damping=_DAMPING)
            axis_task.set_target(self._goal.direction)
            self.tasks.append(axis_task)

    def update(self) -> tuple[float, float]:
        """Prepare the next step, and give the present errors in m and in rad."""
        if self._goal.rotation is None:  # mink's position error is the true one only if the rotations agree.
            self._aim(self._rotation)
        return self._goal.errors(self._position, self._rotation)

    def _aim(self, rotation: Array) -> None:
        self._frame_task.set_target(mink.SE3(np.concatenate([to_quaternion(rotation), self._goal.position])))
