"""The engine protocol, on Isaac Lab.

The state is read back after every batch of steps and kept here. So a scene that had to be built anew, for a prop
or after a reload that failed, goes on from where it was.
"""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.engines.base import (
    ABSURD_SPEED,
    GRAVITY,
    Contact,
    Prop,
    Setup,
    check_joint_speeds,
    divergence_error,
    gain_arrays,
    render_scene_of,
)
from dex_isaac_mcp.engines.isaac import newton_drive
from dex_isaac_mcp.engines.isaac.lab import AT_REST, BodyState, JointProperties, Lab, StagedProp, StagedScene
from dex_isaac_mcp.engines.isaac.staging import NO_LIMIT, stage_floor, stage_robot
from dex_isaac_mcp.errors import BadFileError, UnsupportedError, join_names
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Backdrop, RenderScene
from dex_isaac_mcp.media.raster import Rasteriser
from dex_isaac_mcp.models.kinematics import joint_inertias, link_poses
from dex_isaac_mcp.models.model_files import is_usd
from dex_isaac_mcp.models.transforms import Array, from_quaternion, inverse, to_quaternion, transform
from dex_isaac_mcp.models.usd.writer import write_object

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _State:
    """A snapshot. `target` is what the drives were last given, which on Newton lags the caller's targets."""

    positions: Array
    speeds: Array
    target: Array
    root: BodyState
    props: dict[Prop, BodyState]
    seconds: float = 0.0


class IsaacEngine:
    """An `Engine` on Isaac Lab. That protocol documents the methods. `folder` is for this engine's USD files."""

    name = "isaac"
    forks = False
    _active_engine: ClassVar["IsaacEngine | None"] = None  # The one whose scene is built: a process has only one.
    _prop_numbers = itertools.count()

    def __init__(self, lab: Lab, setup: Setup, folder: Path) -> None:
        model = setup.model
        if not model.movable:
            raise UnsupportedError("the isaac engine needs a robot with a joint", "Add this model as a prop instead.")
        self.device = lab.device
        names = [joint.name for joint in model.movable]
        inertias = joint_inertias(model, dict(zip(names, setup.start, strict=True)))
        self._inertia = np.array([inertias[name] for name in names])
        self._lab = lab
        self._setup = setup
        self._folder = folder
        self.spring_at = 0.5 if lab.is_kit else 0.0
        staged = stage_robot(setup, folder, lab.is_kit)
        middles = [(joint.lower + joint.upper) / 2 if joint.limited else joint.clamp(0) for joint in model.movable]
        floor = stage_floor(folder) if setup.ground else None
        self._world = StagedScene(
            staged.file, dict(zip(staged.joints, middles, strict=True)), staged.links_under, floor, setup.dt
        )
        self._bodies = staged.bodies
        self.warnings = self._model_warnings(staged.copied_because)
        self._gains: Gains | None = None
        self._props: dict[Prop, StagedProp] = {}
        self._push = np.zeros(3)
        self._scene = render_scene_of(setup, ())
        self._rasteriser = Rasteriser()
        self._state = self._spawn_state({})
        self._activate()

    def advance(self, targets: Array) -> Array:
        lab = self._activate()
        before = self._state
        positions = np.empty_like(targets)
        assert self._gains
        _, _, _, speed_limit = gain_arrays(self._gains)
        target = before.target
        for row, goal in enumerate(targets):
            target = goal if lab.is_kit else newton_drive.slew_target(target, goal, speed_limit, self._setup.dt)
            if self._push.any():
                self._nudge_props()
            lab.step(target)
            positions[row], speeds = lab.read_joints()
        root = before.root if self._setup.fix_root_link else lab.read_root()
        props = {prop: lab.read_prop(staged) for prop, staged in self._props.items() if prop.dynamic}
        self._state = _State(
            positions[-1].copy(), speeds, target, root, props, before.seconds + len(targets) * self._setup.dt
        )
        check_joint_speeds(self._setup, before.positions, positions)
        named_props = [(prop.link.name, body) for prop, body in props.items()]
        for name, body in [("the robot", root), *named_props]:
            if not _is_sane(body, GRAVITY * self._state.seconds):
                raise divergence_error(f"{name} flew off")
        return positions

    def joint_state(self) -> tuple[Array, Array]:
        return self._state.positions.copy(), self._state.speeds.copy()

    def body_poses(self) -> Array:
        """Compute the links' poses from the root and the joints, because Isaac Lab may have some of them merged."""
        model, state = self._setup.model, self._state
        with np.errstate(all="ignore"):
            poses = link_poses(model, dict(zip((joint.name for joint in model.movable), state.positions, strict=True)))
            moved = _pose_matrix(state.root) @ inverse(model.root_pose)
            props = [_pose_matrix(state.props[prop]) if prop.dynamic else prop.pose for prop in self._props]
            return np.array([*(moved @ pose for pose in poses.values()), *props])

    def set_gains(self, gains: Gains) -> None:
        if self._gains is None and not self._lab.is_kit:
            added = zip(gains.stiffness, self._added_armature(gains), strict=True)
            self.warnings.append(newton_drive.drive_warning([name for name, armature in added if armature]))
        if gains != self._gains:
            self._gains = gains
            self._activate()
            self._write_gains()

    def push_props(self, acceleration: Array) -> None:
        if self._lab.is_kit and acceleration.any():
            raise UnsupportedError("Kit cannot push a prop", "Use the mujoco or the physx engine for this test.")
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
        props = {staged.name: len(self._setup.model.links) + i for i, staged in enumerate(self._props.values())}

        def body_index(path: str) -> int:
            names = path.split("/")
            if "Robot" in names:
                return self._bodies[names[-1]]
            return next((props[name] for name in names if name in props), -1)

        found = []
        for contact in self._activate().read_contacts():
            first = body_index(contact.first)
            second = body_index(contact.second) if contact.second else None
            found.append(Contact(first, second, contact.force, contact.position))
        return found

    def overlaps(self) -> dict[tuple[int, int], float]:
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

    def _nudge_props(self) -> None:
        """Add to each dynamic prop the velocity that `push_props` gives it in one step."""
        gained = np.concatenate([self._push * self._setup.dt, np.zeros(3)])
        for staged in self._props.values():
            if staged.dynamic:
                body = self._lab.read_prop(staged)
                self._lab.write_prop(staged, BodyState(body.pose, body.speed + gained))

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
        if not self._setup.fix_root_link:
            self._lab.write_root(self._state.root)
        for prop, body in self._state.props.items():
            self._lab.write_prop(self._props[prop], body)

    def _spawn_state(self, kept: dict[Prop, BodyState]) -> _State:
        props = {prop: kept.get(prop) or _state_at_rest(prop.pose) for prop in self._props if prop.dynamic}
        start = self._setup.start
        return _State(start.copy(), np.zeros_like(start), start, _state_at_rest(self._setup.model.root_pose), props)

    def _stage_prop(self, prop: Prop) -> StagedProp:
        name = f"prop_{next(self._prop_numbers)}"
        write_object(prop.link, prop.dynamic, self._folder / f"{name}.usdc")
        return StagedProp(
            name, self._folder / f"{name}.usdc", tuple(_state_at_rest(prop.pose).pose.tolist()), prop.dynamic
        )

    def _model_warnings(self, copied_because: str) -> list[str]:
        """Say where what is simulated differs from the model's file.

        Our reader's repairs and omissions apply only to a copy. Isaac Lab reads an untouched file by itself.
        """
        model = self._setup.model
        warnings = list(model.warnings if copied_because else model.missing)
        if copied_because and is_usd(model.source):
            warnings.append(f"Isaac Lab gets a rewritten copy of the file, because {copied_because}.")
        if model.tendons or any(joint.spring for joint in model.movable):
            warnings.append("Tendons and joint springs are not passed on to Isaac Lab, and may not be simulated.")
        if biased := [joint.name for joint in model.movable if joint.bias]:
            warnings.append(f"The constant bias of actuators is not passed on to Isaac Lab: {join_names(biased, 4)}.")
        partly = [link.name for link in model.merged_links().values() if link.gravity_compensation not in (0, 1)]
        if partly and self._lab.is_kit:
            warnings.append(
                "Kit cannot compensate only part of a link's weight, which these links ask for: "
                f"{join_names(partly, 4)}."
            )
        return warnings


def _state_at_rest(pose: Array) -> BodyState:
    return BodyState(np.concatenate([pose[:3, 3], to_quaternion(pose)]), AT_REST)


def _pose_matrix(body: BodyState) -> Array:
    return transform(body.pose[:3], from_quaternion(body.pose[3:]))


def _is_sane(body: BodyState, allowance: float = 0.0) -> bool:
    return bool(np.isfinite(body.pose).all() and (np.abs(body.speed) < ABSURD_SPEED + allowance).all())
