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
    diverged,
    gain_arrays,
    render_scene_of,
)
from dex_isaac_mcp.engines.isaac import newton_drive
from dex_isaac_mcp.engines.isaac.lab import AT_REST, Body, JointProperties, Lab, StagedProp, World
from dex_isaac_mcp.engines.isaac.staging import NO_LIMIT, stage_floor, stage_robot
from dex_isaac_mcp.errors import BadFileError, UnsupportedError, join_names
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Backdrop, RenderScene
from dex_isaac_mcp.media.raster import Rasteriser
from dex_isaac_mcp.models.kinematics import joint_inertias, link_poses
from dex_isaac_mcp.models.load import is_usd
from dex_isaac_mcp.models.transforms import Array, from_quaternion, inverse, to_quaternion, transform
from dex_isaac_mcp.models.usd.writer import write_object

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _State:
    positions: Array
    speeds: Array
    target: Array
    root: Body
    props: dict[Prop, Body]
    seconds: float = 0.0


class IsaacEngine:
    """`folder` is for this engine's USD files."""

    name = "isaac"
    forks = False
    _in_lab: ClassVar["IsaacEngine | None"] = None  # Isaac Lab has one scene in a process.
    _numbers = itertools.count()

    def __init__(self, lab: Lab, setup: Setup, folder: Path) -> None:
        model = setup.model
        if not model.movable:
            raise UnsupportedError("the isaac engine needs a robot with a joint", "Add this model as a prop instead.")
        self.device, names = lab.device, [joint.name for joint in model.movable]
        inertias = joint_inertias(model, dict(zip(names, setup.start, strict=True)))
        self._inertia = np.array([inertias[name] for name in names])
        self._lab, self._setup, self._folder = lab, setup, folder
        self.spring_at = 0.5 if lab.is_kit else 0.0
        staged = stage_robot(setup, folder, lab.is_kit)
        middles = [(j.lower + j.upper) / 2 if j.limited else j.clamp(0) for j in model.movable]
        floor = stage_floor(folder) if setup.ground else None
        self._world = World(
            staged.file, dict(zip(staged.joints, middles, strict=True)), staged.links_under, floor, setup.dt
        )
        self._bodies = staged.bodies
        self.warnings = self._disclosures(staged.copied_because)
        self._gains: Gains | None = None
        self._props: dict[Prop, StagedProp] = {}
        self._push = np.zeros(3)
        self._scene, self._rasteriser = render_scene_of(setup, ()), Rasteriser()
        self._state = self._spawn_state({})
        self._active()

    def advance(self, targets: Array) -> Array:
        lab, before = self._active(), self._state
        positions = np.empty_like(targets)
        assert self._gains
        target, speed_limit = before.target, gain_arrays(self._gains)[-1]
        for row, goal in enumerate(targets):
            target = goal if lab.is_kit else newton_drive.slewed(target, goal, speed_limit, self._setup.dt)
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
        for name, body in (("the robot", root), *((prop.link.name, body) for prop, body in props.items())):
            if not _is_sane(body, GRAVITY * self._state.seconds):
                raise diverged(f"{name} flew off")
        return positions

    def joint_state(self) -> tuple[Array, Array]:
        return self._state.positions.copy(), self._state.speeds.copy()

    def body_poses(self) -> Array:
        """Links follow from the root and the joints, also those that were merged on the way to Isaac."""
        model, state = self._setup.model, self._state
        with np.errstate(all="ignore"):
            poses = link_poses(model, dict(zip((joint.name for joint in model.movable), state.positions, strict=True)))
            moved = _matrix(state.root) @ inverse(model.root_pose)
            props = [_matrix(state.props[prop]) if prop.dynamic else prop.pose for prop in self._props]
            return np.array([*(moved @ pose for pose in poses.values()), *props])

    def set_gains(self, gains: Gains) -> None:
        if self._gains is None and not self._lab.is_kit:
            helped = [name for name, extra in zip(gains.stiffness, self._added_armature(gains), strict=True) if extra]
            self.warnings.append(newton_drive.DISCLOSURE.format(f" (now on {join_names(helped, 4)})"))
        if gains != self._gains:
            self._gains = gains
            self._active()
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
            IsaacEngine._in_lab = None  # Newton's solver keeps a NaN in buffers that no write reaches.
        self._state = snapshot
        self._active()
        self._write_state()

    def set_props(self, props: Sequence[Prop]) -> None:
        if list(props) == list(self._props):
            return
        before = self._props, self._state
        self._props = {prop: self._props.get(prop) or self._stage(prop) for prop in props}
        self._state = replace(self._state, props=self._spawn_state(self._state.props).props)
        IsaacEngine._in_lab = None
        try:
            self._active()
        except BaseException:
            self._props, self._state = before
            raise
        self._scene = render_scene_of(self._setup, props)

    def contacts(self) -> list[Contact]:
        props = {staged.name: len(self._setup.model.links) + i for i, staged in enumerate(self._props.values())}

        def body(path: str) -> int:
            parts = path.split("/")
            return self._bodies[parts[-1]] if "Robot" in parts else next((props[p] for p in parts if p in props), -1)

        touches = self._active().read_contacts()
        return [Contact(body(t.first), body(t.second) if t.second else None, t.force, t.position) for t in touches]

    def overlaps(self) -> dict[tuple[int, int], float]:
        return {}

    def scene(self) -> RenderScene:
        return self._scene

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> tuple[Array, str]:
        if (pixels := self._active().render(camera, size, backdrop)) is not None:
            return pixels, "rtx"
        return self._rasteriser.render(self._scene, self.body_poses(), camera, size, backdrop), self._rasteriser.name

    def _active(self) -> Lab:
        if IsaacEngine._in_lab is not self:
            IsaacEngine._in_lab = None
            try:
                self._lab.build(self._world, list(self._props.values()))
            except Exception as error:
                log.exception("Isaac Lab cannot build the scene")
                message = f"{self._lab.name} cannot build the scene: {type(error).__name__}: {error}"
                raise BadFileError(message, "The daemon's log has the traceback.") from error
            IsaacEngine._in_lab = self
            self._write_gains()
            self._write_state()
        return self._lab

    def _nudge_props(self) -> None:
        """The speed that the push gives in one step."""
        gained = np.concatenate([self._push * self._setup.dt, np.zeros(3)])
        for staged in self._props.values():
            if staged.dynamic:
                body = self._lab.read_prop(staged)
                self._lab.write_prop(staged, Body(body.pose, body.speed + gained))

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

    def _spawn_state(self, kept: dict[Prop, Body]) -> _State:
        props = {prop: kept.get(prop) or _resting(prop.pose) for prop in self._props if prop.dynamic}
        start = self._setup.start
        return _State(start.copy(), np.zeros_like(start), start, _resting(self._setup.model.root_pose), props)

    def _stage(self, prop: Prop) -> StagedProp:
        name = f"prop_{next(self._numbers)}"
        write_object(prop.link, prop.dynamic, self._folder / f"{name}.usdc")
        return StagedProp(name, self._folder / f"{name}.usdc", tuple(_resting(prop.pose).pose.tolist()), prop.dynamic)

    def _disclosures(self, copied_because: str) -> list[str]:
        """The reader's repairs and omissions hold only for a copy: Isaac Lab reads an untouched file by itself."""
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
            warnings.append(f"Kit does not compensate only a part of a link's weight: {join_names(partly, 4)}.")
        return warnings


def _resting(pose: Array) -> Body:
    return Body(np.concatenate([pose[:3, 3], to_quaternion(pose)]), AT_REST)


def _matrix(body: Body) -> Array:
    return transform(body.pose[:3], from_quaternion(body.pose[3:]))


def _is_sane(body: Body, allowance: float = 0.0) -> bool:
    return bool(np.isfinite(body.pose).all() and (np.abs(body.speed) < ABSURD_SPEED + allowance).all())
