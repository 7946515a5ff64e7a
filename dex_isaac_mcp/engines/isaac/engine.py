"""The engine protocol, on Isaac Lab.

The state is read back after every batch of steps and kept here. So a scene that had to be built anew, for a prop
or after a reload that failed, goes on from where it was.
"""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.engines.base import (
    ABSURD_SPEED,
    GRAVITY,
    Capability,
    Contact,
    EngineState,
    FreeBody,
    Prop,
    RobotSpan,
    Setup,
    check_joint_speeds,
    divergence_error,
    gain_arrays,
    render_scene_of,
)
from dex_isaac_mcp.engines.isaac import newton_drive
from dex_isaac_mcp.engines.isaac.drive import Drives
from dex_isaac_mcp.engines.isaac.kit import KitLab, cannot_push_props
from dex_isaac_mcp.engines.isaac.lab import (
    AT_REST,
    BodyState,
    JointProperties,
    Lab,
    StagedArticulation,
    StagedProp,
    StagedScene,
)
from dex_isaac_mcp.engines.isaac.split import robot_alone
from dex_isaac_mcp.engines.isaac.staging import NO_LIMIT, StagedRobot, stage_floor, stage_robot
from dex_isaac_mcp.errors import BadFileError, UnsupportedError, join_names
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Backdrop, RenderScene
from dex_isaac_mcp.media.raster import Rasteriser
from dex_isaac_mcp.models.kinematics import joint_inertias, link_poses
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.model_files import is_usd
from dex_isaac_mcp.models.transforms import Array, apply, from_quaternion, inverse, to_quaternion, transform
from dex_isaac_mcp.models.usd.writer import write_object

log = logging.getLogger(__name__)

_KIT_CAPABILITIES = frozenset[Capability]({"joint_wrenches"})
_NEWTON_CAPABILITIES = frozenset[Capability]({"contact_pairs", "contact_friction", "prop_forces"})


@dataclass(frozen=True)
class _State:
    """A snapshot.

    Attributes:
        target: What the drives were last given, which on Newton lags the caller's targets.
        efforts: Those of the drives in the last step.
        roots: Each floating base, by the index of its robot.
    """

    positions: Array
    speeds: Array
    target: Array
    efforts: Array
    roots: dict[int, BodyState]
    props: dict[Prop, BodyState]
    seconds: float = 0.0


class _Robot(NamedTuple):
    """One robot of the scene: its share of the scene's model, its own model, and how Isaac Lab gets it."""

    span: RobotSpan
    model: RobotModel
    staged: StagedRobot
    articulation: StagedArticulation


class IsaacEngine:
    """An `Engine` on Isaac Lab. That protocol documents the methods. `folder` is for this engine's USD files."""

    name = "isaac"
    forks = False
    _active_engine: ClassVar["IsaacEngine | None"] = None  # The one whose scene is built: a process has only one.
    _prop_numbers = itertools.count()

    def __init__(self, lab: Lab, setup: Setup, folder: Path) -> None:
        if not all(robot.joints for robot in setup.robots):
            raise UnsupportedError("the isaac engine needs a robot with a joint", "Add this model as a prop instead.")
        if lab.is_kit and len(setup.robots) > 1:
            raise UnsupportedError("Kit can have only one robot", "Use Isaac Lab 3 with Newton, or another engine.")
        self.device = lab.device
        self.capabilities = _KIT_CAPABILITIES if lab.is_kit else _NEWTON_CAPABILITIES
        self.spring_at = 0.5 if lab.is_kit else 0.0
        self._lab = lab
        self._setup = setup = setup.with_stated_friction()
        self._folder = folder
        self._names = [joint.name for joint in setup.model.movable]
        inertias = joint_inertias(setup.model, dict(zip(self._names, setup.start, strict=True)))
        self._inertia = np.array([inertias[name] for name in self._names])
        self._robots = [self._stage_robot(index) for index in range(len(setup.robots))]
        floor = stage_floor(folder, setup.floor_friction) if setup.ground else None
        self._world = StagedScene(tuple(robot.articulation for robot in self._robots), floor, setup.dt)
        warnings = (warning for robot in self._robots for warning in _model_warnings(robot, lab.is_kit))
        self.warnings = list(dict.fromkeys(warnings))
        self._gains: Gains | None = None
        self._commands = np.zeros(len(self._names)), np.zeros(len(self._names))
        self._wrenches: dict[int, Array] = {}
        self._props: dict[Prop, StagedProp] = {}
        self._push = np.zeros(3)
        self._scene = render_scene_of(setup, ())
        self._rasteriser = Rasteriser()
        self._state = self._spawn_state({})
        previous = IsaacEngine._active_engine
        self._handed_over = previous._targets_by_place() if previous else {}
        self._activate()
        self._root_centres = {robot: lab.read_root_centre(robot) for robot in self._state.roots}

    def advance(self, targets: Array) -> Array:
        lab = self._activate()
        assert self._gains
        stiffness, damping, effort_limit, speed_limit = gain_arrays(self._gains)
        velocities, efforts = self._commands
        if not lab.is_kit:
            velocities = np.clip(velocities, -speed_limit, speed_limit)
        drives = Drives(stiffness, damping, effort_limit, velocities, efforts)
        is_commanded = velocities.any() or efforts.any()
        is_pushed = bool(self._wrenches) or self._push.any()
        dt = self._setup.dt
        first = before = state = self._state
        positions = np.empty_like(targets)
        for row, goal in enumerate(targets):
            before = state
            target = goal if lab.is_kit else newton_drive.slew_target(before.target, goal, speed_limit, dt)
            if is_commanded:
                lab.write_commands(*drives.lab_commands(target - before.positions))
            if is_pushed:
                self._push_bodies(before)
            lab.step(target)
            reached, speeds = lab.read_joints()
            positions[row] = reached
            state = replace(before, positions=reached, speeds=speeds, target=target, seconds=before.seconds + dt)
            if is_pushed or row == len(targets) - 1:
                state = self._with_free_bodies(state)
        self._state = replace(state, efforts=self._efforts_between(before, state, drives))
        check_joint_speeds(self._setup, first.positions, positions)
        bases = [(self._robots[robot].span.name or "the robot", body) for robot, body in state.roots.items()]
        props = [(prop.link.name, body) for prop, body in state.props.items()]
        for name, body in (*bases, *props):
            if not _is_sane(body, GRAVITY * state.seconds):
                raise divergence_error(f"{name} flew off")
        return positions

    def joint_state(self) -> tuple[Array, Array]:
        return self._state.positions.copy(), self._state.speeds.copy()

    def body_poses(self) -> Array:
        return self._poses_in(self._state)

    def set_gains(self, gains: Gains) -> None:
        if self._gains is None and not self._lab.is_kit:
            added = zip(gains.stiffness, self._added_armature(gains), strict=True)
            self.warnings.append(newton_drive.drive_warning([name for name, armature in added if armature]))
        if gains != self._gains:
            self._gains = gains
            self._activate()
            self._write_gains()

    def set_commands(self, velocities: Array, efforts: Array) -> None:
        self._commands = velocities.copy(), efforts.copy()
        if IsaacEngine._active_engine is self:  # `advance` writes them only while any is not 0.
            self._lab.write_commands(np.zeros_like(velocities), np.zeros_like(efforts))

    def set_wrenches(self, wrenches: Mapping[int, Array]) -> None:
        if self._lab.is_kit and any(body >= len(self._setup.model.links) for body in wrenches):
            raise cannot_push_props()
        self._wrenches = dict(wrenches)

    def drive_efforts(self) -> Array:
        return self._state.efforts.copy()

    def joint_wrenches(self) -> Array:
        """As `ReportsJointWrenches` says. Only Kit has this capability."""
        lab = self._activate()
        assert isinstance(lab, KitLab)
        by_body = lab.read_joint_wrenches()
        (robot,) = self._robots
        bodies = dict(zip((link.name for link in robot.model.links), robot.staged.bodies, strict=True))
        poses = dict(zip(bodies, self.body_poses(), strict=False))  # The props come after the links.
        wrenches = []
        for joint, (is_on_child, in_link) in zip(robot.model.movable, robot.staged.joint_frames, strict=True):
            frame = poses[joint.child if is_on_child else joint.parent] @ in_link
            force, torque = by_body[bodies[joint.child]].reshape(2, 3) @ frame[:3, :3].T
            wrench = np.concatenate([force, torque + np.cross(frame[:3, 3] - poses[joint.child][:3, 3], force)])
            wrenches.append(wrench if is_on_child else -wrench)
        return np.array(wrenches)

    def read_state(self) -> EngineState:
        state = self._state
        bases = {
            self._robots[robot].span.base: _free_body(body, self._root_centres[robot])
            for robot, body in state.roots.items()
        }
        props = {prop: _free_body(body, prop.link.inertial.centre) for prop, body in state.props.items()}
        return EngineState(state.positions.copy(), state.speeds.copy(), bases, props)

    def write_state(self, state: EngineState) -> None:
        old = self._state
        roots = {
            robot: _changed(body, state.bases.get(self._robots[robot].span.base), self._root_centres[robot])
            for robot, body in old.roots.items()
        }
        props = {
            prop: _changed(body, state.props.get(prop), prop.link.inertial.centre) for prop, body in old.props.items()
        }
        # A joint that is moved must not be pulled back by a lagging target. One that stays keeps its target, also from
        # the engine that this one replaces, or else a gripper would let go for a moment.
        known = self._targets_by_place() | self._handed_over
        target = np.array([known.get(place, place[1]) for place in zip(self._names, state.positions, strict=True)])
        positions, speeds = state.positions.copy(), state.velocities.copy()
        self.restore(replace(old, positions=positions, speeds=speeds, target=target, roots=roots, props=props))

    def push_props(self, acceleration: Array) -> None:
        if self._lab.is_kit and acceleration.any():
            raise cannot_push_props()
        self._push = acceleration

    def respawn(self) -> None:
        self.restore(self._spawn_state({prop: body for prop, body in self._state.props.items() if _is_sane(body)}))

    def snapshot(self) -> object:
        return self._state

    def restore(self, snapshot: object) -> None:
        assert isinstance(snapshot, _State)
        if not (self._lab.is_kit or np.isfinite(self._state.positions).all()):
            IsaacEngine._active_engine = None  # Newton's solver keeps a NaN in buffers that no write reaches.
        self._state = snapshot
        self._handed_over = {}
        self._activate()
        self._write_state()

    def set_props(self, props: Sequence[Prop]) -> None:
        if list(props) == list(self._props):
            return
        before = self._props, self._state
        self._props = {prop: self._props.get(prop) or self._stage_prop(prop) for prop in props}
        self._state = replace(self._state, props=self._spawn_state(self._state.props).props)
        IsaacEngine._active_engine = None
        try:
            self._activate()
        except BaseException:
            self._props, self._state = before
            raise
        self._scene = render_scene_of(self._setup, props)

    def contacts(self) -> list[Contact]:
        robots = {robot.articulation.name: robot for robot in self._robots}
        props = {staged.name: len(self._setup.model.links) + i for i, staged in enumerate(self._props.values())}

        def body_index(path: str) -> int:
            names = path.split("/")
            owner = next((name for name in names if name in robots or name in props), "")
            if owner not in robots:
                return props.get(owner, -1)
            span, _, staged, _ = robots[owner]
            if self._lab.is_kit:
                return span.links[staged.bodies.index(names[-1])]
            body, collider = names[-2:]
            return span.links[staged.colliders.get(f"{body}/{collider}", staged.bodies.index(body))]

        found = []
        for contact in self._activate().read_contacts():
            first = body_index(contact.first)
            second = body_index(contact.second) if contact.second else None
            found.append(Contact(first, second, contact.force, contact.position))
        return found

    def overlaps(self, body: int | None = None) -> dict[tuple[int, int], float]:
        return {}

    def scene(self) -> RenderScene:
        return self._scene

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> tuple[Array, str]:
        pixels = self._activate().render(camera, size, backdrop)
        if pixels is not None:
            return pixels, "rtx"
        return self._rasteriser.render(self._scene, self.body_poses(), camera, size, backdrop), self._rasteriser.name

    def _activate(self) -> Lab:
        """Make sure that Isaac Lab holds this engine's scene and state, building them if not, and give the adapter."""
        if IsaacEngine._active_engine is not self:
            IsaacEngine._active_engine = None
            try:
                self._lab.build(self._world, list(self._props.values()))
            except Exception as error:
                log.exception("Isaac Lab cannot build the scene")
                message = f"{self._lab.name} cannot build the scene: {type(error).__name__}: {error}"
                raise BadFileError(message, "The daemon's log has the traceback.") from error
            IsaacEngine._active_engine = self
            self._write_gains()
            self._write_state()
        return self._lab

    def _poses_in(self, state: _State) -> Array:
        """Compute the links' poses from the bases and the joints, because Isaac Lab may have some of them merged."""
        positions = dict(zip(self._names, state.positions, strict=True))
        poses = []
        with np.errstate(all="ignore"):
            for index, robot in enumerate(self._robots):
                base = _pose_matrix(state.roots[index]) if robot.span.floats else robot.span.pose
                moved = base @ inverse(robot.model.root_pose)
                poses += [moved @ pose for pose in link_poses(robot.model, positions).values()]
            poses += [_pose_matrix(state.props[prop]) if prop.dynamic else prop.pose for prop in self._props]
        return np.array(poses)

    def _with_free_bodies(self, state: _State) -> _State:
        """Read the floating bases and the dynamic props from Isaac Lab into a state."""
        roots = {robot: self._lab.read_root(robot) for robot in state.roots}
        props = {prop: self._lab.read_prop(self._props[prop]) for prop in state.props}
        return replace(state, roots=roots, props=props)

    def _targets_by_place(self) -> dict[tuple[str, float], float]:
        """What each drive was last given, by its joint's name and present position."""
        return dict(zip(zip(self._names, self._state.positions, strict=True), self._state.target, strict=True))

    def _efforts_between(self, before: _State, after: _State, drives: Drives) -> Array:
        """Work out the drives' efforts in one step. Isaac Lab's own `applied_torque` is a cruder estimate of this."""
        with np.errstate(all="ignore"):
            errors = after.target - before.positions - self.spring_at * (after.positions - before.positions)
            return drives.limited(drives.demand(errors, after.speeds))

    def _push_bodies(self, state: _State) -> None:
        """Give Isaac Lab the wrenches of `set_wrenches` and `push_props` for the step that starts in this state."""
        poses = self._poses_in(state)
        for index, robot in enumerate(self._robots):
            own = poses[robot.span.links]
            by_body: dict[str, Array] = {}
            for link, body in enumerate(robot.span.links):
                if body in self._wrenches:
                    name = robot.staged.bodies[link]
                    by_body[name] = by_body.get(name, 0) + _on_rigid_body(robot, link, self._wrenches[body], own)
            if by_body:
                self._lab.push_links(index, by_body)
        for body, (prop, staged) in enumerate(self._props.items(), len(self._setup.model.links)):
            wrench = self._wrenches.get(body, 0) + np.concatenate([prop.link.inertial.mass * self._push, np.zeros(3)])
            if prop.dynamic and wrench.any():
                self._lab.push_prop(staged, (wrench.reshape(2, 3) @ poses[body, :3, :3]).ravel())

    def _write_gains(self) -> None:
        if self._gains is None:
            return
        stiffness, damping, effort, speed = gain_arrays(self._gains)
        joints = self._setup.model.movable
        armature = np.array([joint.armature for joint in joints], float)
        properties = JointProperties(
            stiffness=stiffness,
            damping=damping,
            effort=effort.clip(1e-9, NO_LIMIT),
            velocity=speed.clip(0, NO_LIMIT),
            armature=armature if self._lab.is_kit else armature + self._added_armature(self._gains),
            friction=np.array([joint.friction for joint in joints], float),
            viscous_friction=np.array([joint.damping for joint in joints], float),
        )
        self._lab.write_properties(properties)

    def _added_armature(self, gains: Gains) -> Array:
        stiffness, damping, _, _ = gain_arrays(gains)
        return newton_drive.steadying_armature(stiffness, damping, self._inertia, self._setup.dt)

    def _write_state(self) -> None:
        self._lab.write_joints(self._state.positions, self._state.speeds)
        for robot, root in self._state.roots.items():
            self._lab.write_root(robot, root)
        for prop, body in self._state.props.items():
            self._lab.write_prop(self._props[prop], body)

    def _spawn_state(self, kept: dict[Prop, BodyState]) -> _State:
        props = {prop: kept.get(prop) or _state_at_rest(prop.pose) for prop in self._props if prop.dynamic}
        roots = {index: _state_at_rest(robot.pose) for index, robot in enumerate(self._setup.robots) if robot.floats}
        start = self._setup.start
        return _State(start.copy(), np.zeros_like(start), start, np.zeros_like(start), roots, props)

    def _stage_robot(self, index: int) -> _Robot:
        span = self._setup.robots[index]
        alone = robot_alone(self._setup, span)
        name = f"robot_{index:03}"
        (self._folder / name).mkdir(exist_ok=True)
        staged = stage_robot(alone, self._folder / name, self._lab.is_kit)
        joints = alone.model.movable
        middles = [(joint.lower + joint.upper) / 2 if joint.limited else joint.clamp(0) for joint in joints]
        inside_limits = dict(zip(staged.joints, middles, strict=True))
        return _Robot(
            span, alone.model, staged, StagedArticulation(name, staged.file, inside_limits, staged.links_under)
        )

    def _stage_prop(self, prop: Prop) -> StagedProp:
        name = f"prop_{next(self._prop_numbers)}"
        write_object(prop.link, prop.dynamic, self._folder / f"{name}.usdc")
        return StagedProp(
            name, self._folder / f"{name}.usdc", tuple(_state_at_rest(prop.pose).pose.tolist()), prop.dynamic
        )


def _model_warnings(robot: _Robot, is_kit: bool) -> list[str]:
    """Say where what is simulated differs from the model's file.

    Our reader's repairs and omissions apply only to a copy. Isaac Lab reads an untouched file by itself.
    """
    model = robot.model
    copied_because = robot.staged.copied_because
    warnings = list(model.warnings if copied_because else model.missing)
    if copied_because and is_usd(model.source) and not robot.span.name:
        warnings.append(f"Isaac Lab gets a rewritten copy of the file, because {copied_because}.")
    if model.tendons or any(joint.spring for joint in model.movable):
        warnings.append("Tendons and joint springs are not passed on to Isaac Lab, and may not be simulated.")
    if biased := [joint.name for joint in model.movable if joint.bias]:
        warnings.append(f"The constant bias of actuators is not passed on to Isaac Lab: {join_names(biased, 4)}.")
    if not is_kit:
        return warnings
    if partly := [link.name for link in model.merged_links().values() if link.gravity_compensation not in (0, 1)]:
        warnings.append(
            f"Kit cannot compensate only part of a link's weight, which these links ask for: {join_names(partly, 4)}."
        )
    merged = [link.name for link in model.links if link.colliders and model.welded_to[link.name] != link.name]
    if merged and copied_because:
        warnings.append(
            "Kit reports the contacts of these links under the link that they are welded to, so a contact sensor on "
            f"one of them reads nothing: {join_names(merged, 4)}."
        )
    return warnings


def _on_rigid_body(robot: _Robot, link: int, wrench: Array, poses: Array) -> Array:
    """Move a wrench at a link's centre of mass to that of the rigid body that it is part of, and into that body's axes.

    Args:
        link: Its index in the robot's own model.
        poses: Those of the robot's links, in the world frame.
    """
    members = [index for index, body in enumerate(robot.staged.bodies) if body == robot.staged.bodies[link]]
    force, torque = wrench.reshape(2, 3)
    inertials = {index: robot.model.links[index].inertial for index in members}
    mass = sum(inertial.mass for inertial in inertials.values())
    if len(members) > 1 and mass:
        centres = {index: apply(poses[index], inertial.centre) for index, inertial in inertials.items()}
        centre = sum(inertials[index].mass * centres[index] for index in members) / mass
        torque = torque + np.cross(centres[link] - centre, force)
    return np.asarray(np.array([force, torque]) @ poses[members[0], :3, :3]).ravel()


def _free_body(body: BodyState, centre: Array) -> FreeBody:
    """Give a state with the velocity of the body's origin. `centre` is its centre of mass, in its own frame."""
    pose = _pose_matrix(body)
    linear, angular = body.speed.reshape(2, 3)
    return FreeBody(pose, linear - np.cross(angular, pose[:3, :3] @ centre), angular.copy())


def _changed(old: BodyState, new: FreeBody | None, centre: Array) -> BodyState:
    """The inverse of `_free_body`. A body that is as it was keeps its exact numbers, so Kit does not spawn it again."""
    if new is None or all(map(np.array_equal, new, _free_body(old, centre))):
        return old
    linear = new.linear + np.cross(new.angular, new.pose[:3, :3] @ centre)
    return BodyState(_state_at_rest(new.pose).pose, np.concatenate([linear, new.angular]))


def _state_at_rest(pose: Array) -> BodyState:
    return BodyState(np.concatenate([pose[:3, 3], to_quaternion(pose)]), AT_REST)


def _pose_matrix(body: BodyState) -> Array:
    return transform(body.pose[:3], from_quaternion(body.pose[3:]))


def _is_sane(body: BodyState, allowance: float = 0.0) -> bool:
    return bool(np.isfinite(body.pose).all() and (np.abs(body.speed) < ABSURD_SPEED + allowance).all())
