"""The engine protocol, on MuJoCo."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.config.robot import Solver
from dex_isaac_mcp.engines.base import (
    ABSURD_SPEED,
    GRAVITY,
    Capability,
    Contact,
    EngineState,
    FreeBody,
    Prop,
    Setup,
    check_joint_speeds,
    divergence_error,
    render_scene_of,
)
from dex_isaac_mcp.engines.mujoco.drive import Drives
from dex_isaac_mcp.engines.mujoco.drive_model import driven_model
from dex_isaac_mcp.engines.mujoco.overlaps import deepest_by_pair, overlaps_of_prop
from dex_isaac_mcp.engines.mujoco.renderers import choose_renderer
from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Backdrop, RenderScene
from dex_isaac_mcp.models.transforms import Array, to_quaternion

_IDENTITY = np.eye(4)
_STATE = mujoco.mjtState.mjSTATE_INTEGRATION

# Without a handler, MuJoCo drops a log file in the working folder.
mujoco.set_mju_user_warning(logging.getLogger(__name__).warning)


class MujocoEngine:
    """An `Engine` on MuJoCo. That protocol documents the methods.

    A change of props takes a new model. Props that are added wait outside it until their state is needed, so that
    adding many costs one compilation.
    """

    name = "mujoco"
    device = "cpu"
    forks = True
    spring_at = 1.0
    capabilities: frozenset[Capability] = frozenset(
        ("applied_efforts", "contact_pairs", "contact_friction", "overlaps", "prop_forces")
    )

    def __init__(self, setup: Setup) -> None:
        if setup.device not in (None, "cpu"):
            raise UnsupportedError(
                f"the mujoco engine cannot run on {setup.device!r}", "Use --device cpu, or omit that flag."
            )
        self.warnings = list(setup.model.warnings)
        if (setup.solver.pos_iters, setup.solver.vel_iters) != (Solver().pos_iters, Solver().vel_iters):
            self.warnings.append("pos_iters and vel_iters have no effect on this engine, which solves to convergence.")
        self._setup = setup
        self._gains: Gains | None = None
        self._props: tuple[Prop, ...] = ()  # Those in the model.
        self._waiting: tuple[Prop, ...] = ()
        self._scene: RenderScene | None = None
        self._push = np.zeros(3)
        self._rotation = np.empty(9)
        self._wrenches: Mapping[int, Array] = {}
        self._commands: tuple[Array, Array] = np.zeros(len(setup.start)), np.zeros(len(setup.start))
        self._use_model(driven_model(setup, ()), ())
        self.respawn()

    def advance(self, targets: Array) -> Array:
        self._compile_waiting()
        before = self._data.qpos[self._drives.coordinates]
        self._apply_wrenches()
        try:
            with np.errstate(all="ignore"):
                positions = self._drives.advance(targets)
        except (mujoco.FatalError, ValueError) as error:  # ValueError: the rows to rewrite did not fit in memory.
            raise divergence_error(f"the solver failed ({error})") from None
        check_joint_speeds(self._setup, before, positions)
        self._check_for_divergence()
        return positions

    def joint_state(self) -> tuple[Array, Array]:
        return self._data.qpos[self._drives.coordinates], self._data.qvel[self._drives.dofs]

    def drive_efforts(self) -> Array:
        return self._drives.efforts

    def read_state(self) -> EngineState:
        self._compile_waiting()
        bases, props = {}, {}
        for body, pose, speed in self._free_joints:
            placed = _IDENTITY.copy()
            mujoco.mju_quat2Mat(self._rotation, pose[3:] / math.hypot(*pose[3:].tolist()))
            placed[:3, :3] = rotation = self._rotation.reshape(3, 3)
            placed[:3, 3] = pose[:3]
            state = FreeBody(placed, speed[:3].copy(), rotation.dot(speed[3:]))  # MuJoCo's is in the body's frame.
            if isinstance(body, str):
                bases[body] = state
            else:
                props[body] = state
        return EngineState(*self.joint_state(), bases, props)

    def write_state(self, state: EngineState) -> None:
        self._compile_waiting()
        self._write_joints(state.positions, state.velocities)
        for body, pose, speed in self._free_joints:
            new = state.props.get(body) if isinstance(body, Prop) else state.bases.get(body)
            if new:
                pose[:] = *new.pose[:3, 3], *to_quaternion(new.pose)
                speed[:] = *new.linear, *new.angular @ new.pose[:3, :3]

    def body_poses(self) -> Array:
        mujoco.mj_kinematics(self._model, self._data)
        poses = np.tile(np.eye(4), (self._model.nbody - 1, 1, 1))
        poses[:, :3, :3] = self._data.xmat[1:].reshape(-1, 3, 3)
        poses[:, :3, 3] = self._data.xpos[1:]
        return np.concatenate([poses, [prop.pose for prop in self._waiting]]) if self._waiting else poses

    def set_gains(self, gains: Gains) -> None:
        self._gains = gains
        self._configure_drives()

    def set_commands(self, velocities: Array, efforts: Array) -> None:
        self._commands = velocities, efforts
        self._configure_drives()

    def set_wrenches(self, wrenches: Mapping[int, Array]) -> None:
        self._wrenches = wrenches

    def push_props(self, acceleration: Array) -> None:
        self._push = acceleration

    def respawn(self) -> None:
        prop_states = {body: state for body, state in self._free_states().items() if isinstance(body, Prop)}
        elapsed = self._data.time
        fastest = ABSURD_SPEED + GRAVITY * elapsed
        mujoco.mj_resetData(self._model, self._data)
        self._data.time = elapsed if prop_states else 0.0  # It says how long the props may have been falling.
        self._data.qpos[self._drives.coordinates] = self._setup.start
        self._restore_free_states(
            {prop: (pose, speed) for prop, (pose, speed) in prop_states.items() if (np.abs(speed) < fastest).all()}
        )

    def snapshot(self) -> Array:
        self._compile_waiting()
        state = np.empty(mujoco.mj_stateSize(self._model, _STATE))
        mujoco.mj_getState(self._model, self._data, state, _STATE)
        return state

    def restore(self, snapshot: object) -> None:
        self._compile_waiting()
        mujoco.mj_resetData(self._model, self._data)
        mujoco.mj_setState(self._model, self._data, snapshot, _STATE)

    def set_props(self, props: Sequence[Prop]) -> None:
        wanted = tuple(props)
        if wanted == self._props + self._waiting:
            return
        if wanted[: len(self._props)] == self._props:
            self._waiting = wanted[len(self._props) :]
        else:
            self._compile(wanted)
        self._scene = None

    def _compile_waiting(self) -> None:
        if self._waiting:
            self._compile(self._props + self._waiting)

    def _compile(self, props: tuple[Prop, ...]) -> None:
        model = driven_model(self._setup, props)
        elapsed = self._data.time
        joints = self.joint_state()
        free_states = self._free_states()
        self._use_model(model, props)
        self._waiting = ()
        self._data.time = elapsed
        self._write_joints(*joints)
        self._restore_free_states(free_states)

    def set_gravity(self, gravity: Array) -> None:
        """Set gravity, in the world frame, in m/s². This is not part of the `Engine` protocol, or of a snapshot."""
        self._compile_waiting()
        self._model.opt.gravity[:] = gravity

    def scene(self) -> RenderScene:
        self._scene = self._scene or render_scene_of(self._setup, self._props + self._waiting)
        return self._scene

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> tuple[Array, str]:
        renderer = choose_renderer(self._setup.renderer, self.scene())
        return renderer.render(self.scene(), self.body_poses(), camera, size, backdrop), renderer.name

    def _use_model(self, model: Any, props: tuple[Prop, ...]) -> None:
        setup = self._setup
        self._data = mujoco.MjData(model)
        self._model = model
        self._props = props
        self._drives = Drives(model, self._data, setup.model.movable)
        self._free_joints = list(self._find_free_joints())
        self._warning_counts = self._data.warning.number
        self._body_of_geom: list[int] = (model.geom_bodyid - 1).tolist()
        self._configure_drives()

    def _write_joints(self, positions: Array, velocities: Array) -> None:
        self._data.qpos[self._drives.coordinates] = positions
        self._data.qvel[self._drives.dofs] = velocities

    def contacts(self) -> list[Contact]:
        found = []
        wrench = np.zeros(6)
        contacts, bodies = self._data.contact, self._body_of_geom
        frames, positions = contacts.frame.reshape(-1, 3, 3), contacts.pos.copy()
        for index, (pushing, pushed) in enumerate(contacts.geom.tolist()):
            mujoco.mj_contactForce(self._model, self._data, index, wrench)
            found.append(Contact(bodies[pushed], bodies[pushing], wrench[:3].dot(frames[index]), positions[index]))
        return found

    def overlaps(self, body: int | None = None) -> dict[tuple[int, int], float]:
        if body is not None and body >= len(self._setup.model.links) + len(self._props):
            return overlaps_of_prop(self._setup, self._props + self._waiting, self.body_poses(), body)
        self._compile_waiting()
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_collision(self._model, self._data)
        depths = deepest_by_pair(self._data, self._model.geom_bodyid - 1)
        return {pair: depth for pair, depth in depths.items() if body is None or body in pair}

    def _find_free_joints(self) -> Iterator[tuple[str | Prop, Array, Array]]:
        """Each floating base and dynamic prop, with views of its pose (7 numbers) and velocity (6) in MuJoCo's data."""
        model, data = self._model, self._data
        bodies: list[str | Prop] = [robot.base for robot in self._setup.robots if robot.floats]
        bodies += [prop for prop in self._props if prop.dynamic]
        is_free = model.jnt_type == mujoco.mjtJoint.mjJNT_FREE
        for body, coordinate, dof in zip(bodies, model.jnt_qposadr[is_free], model.jnt_dofadr[is_free], strict=True):
            yield body, data.qpos[coordinate : coordinate + 7], data.qvel[dof : dof + 6]

    def _free_states(self) -> dict[str | Prop, tuple[Array, Array]]:
        return {body: (pose.copy(), speed.copy()) for body, pose, speed in self._free_joints}

    def _restore_free_states(self, states: Mapping[str | Prop, tuple[Array, Array]]) -> None:
        for body, pose, speed in self._free_joints:
            if body in states:
                pose[:], speed[:] = states[body]

    def _configure_drives(self) -> None:
        if self._gains:
            self._drives.configure(self._gains, *self._commands)

    def _apply_wrenches(self) -> None:
        applied = self._data.xfrc_applied
        applied[:] = 0
        if self._props:
            props = slice(-len(self._props), None)
            applied[props, :3] = np.outer(self._model.body_mass[props], self._push)
        for body, wrench in self._wrenches.items():
            applied[body + 1] += wrench

    def _check_for_divergence(self) -> None:
        data = self._data
        # A body with no floor under it may fall as fast as gravity makes it.
        fastest = ABSURD_SPEED + GRAVITY * data.time
        if not data.qvel.dot(data.qvel) < fastest**2 and not (is_sane := np.abs(data.qvel) < fastest).all():
            body = self._model.body(self._model.dof_bodyid[np.argmin(is_sane)]).name
            raise divergence_error(f"the {body} flew off")
        if np.count_nonzero(self._warning_counts):
            kind = int(np.argmax(data.warning.number))
            text = mujoco.mju_warningText(kind, int(data.warning.lastinfo[kind]))
            raise divergence_error(text)
