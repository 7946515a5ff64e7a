"""The engine protocol, on MuJoCo."""

import logging
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.config.robot import Solver
from dex_isaac_mcp.engines.base import (
    ABSURD_SPEED,
    GRAVITY,
    Contact,
    Prop,
    Setup,
    check_joint_speeds,
    diverged,
    render_scene_of,
)
from dex_isaac_mcp.engines.mujoco.build import compile_model
from dex_isaac_mcp.engines.mujoco.drive import Drives
from dex_isaac_mcp.engines.mujoco.renderers import choose_renderer
from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Backdrop, RenderScene
from dex_isaac_mcp.models.transforms import Array

_STATE = mujoco.mjtState.mjSTATE_INTEGRATION

# Without a handler, MuJoCo drops a log file in the working folder.
mujoco.set_mju_user_warning(logging.getLogger(__name__).warning)


class MujocoEngine:
    name = "mujoco"
    device = "cpu"
    forks = True
    spring_at = 1.0

    def __init__(self, setup: Setup) -> None:
        if setup.device not in (None, "cpu"):
            raise UnsupportedError(f"the mujoco engine cannot run on {setup.device!r}", "Use --device cpu, or omit it.")
        self.warnings = list(setup.model.warnings)
        if (setup.solver.pos_iters, setup.solver.vel_iters) != (Solver().pos_iters, Solver().vel_iters):
            self.warnings.append("pos_iters and vel_iters have no effect on this engine, which solves to convergence.")
        self._setup = setup
        self._gains: Gains | None = None
        self._props: tuple[Prop, ...] = ()
        self._push = np.zeros(3)
        self._adopt(compile_model(setup, ()), ())
        self._robot_size = self._model.nq, self._model.nv
        self.respawn()

    def advance(self, targets: Array) -> Array:
        before = self._drives.positions.copy()
        if self._props:
            props = slice(-len(self._props), None)
            self._data.xfrc_applied[props, :3] = np.outer(self._model.body_mass[props], self._push)
        try:
            with np.errstate(all="ignore"):
                log = self._drives.advance(targets)
        except (mujoco.FatalError, ValueError) as error:  # ValueError: the rows to rewrite did not fit in memory.
            raise diverged(f"the solver failed ({error})") from None
        check_joint_speeds(self._setup, before, log)
        self._check()
        return log

    def joint_state(self) -> tuple[Array, Array]:
        return self._drives.positions.copy(), self._drives.speeds.copy()

    def body_poses(self) -> Array:
        mujoco.mj_kinematics(self._model, self._data)
        poses = np.tile(np.eye(4), (self._model.nbody - 1, 1, 1))
        poses[:, :3, :3], poses[:, :3, 3] = self._data.xmat[1:].reshape(-1, 3, 3), self._data.xpos[1:]
        return poses

    def set_gains(self, gains: Gains) -> None:
        self._gains = gains
        self._drives.set_gains(gains)

    def push_props(self, acceleration: Array) -> None:
        self._push = acceleration

    def respawn(self) -> None:
        kept, elapsed = self._prop_states(), self._data.time
        fastest = ABSURD_SPEED + GRAVITY * elapsed
        mujoco.mj_resetData(self._model, self._data)
        self._data.time = elapsed if kept else 0.0  # How long they may have been falling.
        self._drives.positions[:] = self._setup.start
        self._put_back({prop: state for prop, state in kept.items() if (np.abs(state[1]) < fastest).all()})

    def snapshot(self) -> Array:
        state = np.empty(mujoco.mj_stateSize(self._model, _STATE))
        mujoco.mj_getState(self._model, self._data, state, _STATE)
        return state

    def restore(self, snapshot: object) -> None:
        mujoco.mj_resetData(self._model, self._data)
        mujoco.mj_setState(self._model, self._data, snapshot, _STATE)

    def set_props(self, props: Sequence[Prop]) -> None:
        if tuple(props) == self._props:
            return
        model, old, kept = compile_model(self._setup, props), self._data, self._prop_states()
        self._adopt(model, tuple(props))
        nq, nv = self._robot_size
        self._data.qpos[:nq], self._data.qvel[:nv], self._data.time = old.qpos[:nq], old.qvel[:nv], old.time
        self._put_back(kept)

    def set_gravity(self, gravity: Array) -> None:
        """No part of the engine protocol, or of a snapshot."""
        self._model.opt.gravity[:] = gravity

    def scene(self) -> RenderScene:
        return self._scene

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> tuple[Array, str]:
        renderer = choose_renderer(self._setup.renderer, self._scene)
        return renderer.render(self._scene, self.body_poses(), camera, size, backdrop), renderer.name

    def _adopt(self, model: Any, props: tuple[Prop, ...]) -> None:
        setup = self._setup
        self._model, self._data, self._props = model, mujoco.MjData(model), props
        self._drives = Drives(model, self._data, setup.model.movable, floating=not setup.fix_root_link)
        if self._gains:
            self._drives.set_gains(self._gains)
        self._scene = render_scene_of(setup, props)

    def contacts(self) -> list[Contact]:
        found, wrench = [], np.zeros(6)
        for index, contact in enumerate(self._data.contact):
            mujoco.mj_contactForce(self._model, self._data, index, wrench)
            pushing, pushed = (self._model.geom_bodyid[contact.geom] - 1).tolist()
            found.append(Contact(pushed, pushing, wrench[:3] @ contact.frame.reshape(3, 3), contact.pos.copy()))
        return found

    def overlaps(self) -> dict[tuple[int, int], float]:
        model, data = self._model, self._data
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        depths: dict[tuple[int, int], float] = {}
        for geoms, distance in zip(data.contact.geom, data.contact.dist, strict=True):
            first, second = sorted((model.geom_bodyid[geoms] - 1).tolist())
            depths[first, second] = max(depths.get((first, second), 0), -distance)
        return depths

    def _prop_views(self) -> dict[Prop, tuple[Array, Array]]:
        nq, nv = self._robot_size
        views = zip(self._data.qpos[nq:].reshape(-1, 7), self._data.qvel[nv:].reshape(-1, 6), strict=True)
        return dict(zip((prop for prop in self._props if prop.dynamic), views, strict=True))

    def _prop_states(self) -> dict[Prop, tuple[Array, Array]]:
        return {prop: (pose.copy(), speed.copy()) for prop, (pose, speed) in self._prop_views().items()}

    def _put_back(self, states: dict[Prop, tuple[Array, Array]]) -> None:
        for prop, (pose, speed) in self._prop_views().items():
            if prop in states:
                pose[:], speed[:] = states[prop]

    def _check(self) -> None:
        data = self._data
        # A body with no floor under it may fall as fast as gravity makes it.
        if not (sane := np.abs(data.qvel) < ABSURD_SPEED + GRAVITY * data.time).all():
            body = self._model.body(self._model.dof_bodyid[np.argmin(sane)]).name
            raise diverged(f"the {body} flew off")
        if data.warning.number.any():
            kind = int(np.argmax(data.warning.number))
            text = mujoco.mju_warningText(kind, int(data.warning.lastinfo[kind]))
            raise diverged(text)
