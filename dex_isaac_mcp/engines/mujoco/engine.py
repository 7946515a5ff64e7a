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
    divergence_error,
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
    """An `Engine` on MuJoCo. That protocol documents the methods. A change of props compiles a new model."""

    name = "mujoco"
    device = "cpu"
    forks = True
    spring_at = 1.0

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
        self._props: tuple[Prop, ...] = ()
        self._push = np.zeros(3)
        self._use_model(compile_model(setup, ()), ())
        self._robot_size = self._model.nq, self._model.nv
        self.respawn()

    def advance(self, targets: Array) -> Array:
        before = self._drives.positions.copy()
        if self._props:
            props = slice(-len(self._props), None)
            self._data.xfrc_applied[props, :3] = np.outer(self._model.body_mass[props], self._push)
        try:
            with np.errstate(all="ignore"):
                positions = self._drives.advance(targets)
        except (mujoco.FatalError, ValueError) as error:  # ValueError: the rows to rewrite did not fit in memory.
            raise divergence_error(f"the solver failed ({error})") from None
        check_joint_speeds(self._setup, before, positions)
        self._check_for_divergence()
        return positions

    def joint_state(self) -> tuple[Array, Array]:
        return self._drives.positions.copy(), self._drives.speeds.copy()

    def body_poses(self) -> Array:
        mujoco.mj_kinematics(self._model, self._data)
        poses = np.tile(np.eye(4), (self._model.nbody - 1, 1, 1))
        poses[:, :3, :3] = self._data.xmat[1:].reshape(-1, 3, 3)
        poses[:, :3, 3] = self._data.xpos[1:]
        return poses

    def set_gains(self, gains: Gains) -> None:
        self._gains = gains
        self._drives.set_gains(gains)

    def push_props(self, acceleration: Array) -> None:
        self._push = acceleration

    def respawn(self) -> None:
        prop_states = self._prop_states()
        elapsed = self._data.time
        fastest = ABSURD_SPEED + GRAVITY * elapsed
        mujoco.mj_resetData(self._model, self._data)
        self._data.time = elapsed if prop_states else 0.0  # It says how long the props may have been falling.
        self._drives.positions[:] = self._setup.start
        sane = {prop: (pose, speed) for prop, (pose, speed) in prop_states.items() if (np.abs(speed) < fastest).all()}
        self._restore_props(sane)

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
        model = compile_model(self._setup, props)
        old_data = self._data
        prop_states = self._prop_states()
        self._use_model(model, tuple(props))
        nq, nv = self._robot_size
        self._data.qpos[:nq] = old_data.qpos[:nq]
        self._data.qvel[:nv] = old_data.qvel[:nv]
        self._data.time = old_data.time
        self._restore_props(prop_states)

    def set_gravity(self, gravity: Array) -> None:
        """Set gravity, in the world frame, in m/s². This is not part of the `Engine` protocol, or of a snapshot."""
        self._model.opt.gravity[:] = gravity

    def scene(self) -> RenderScene:
        return self._scene

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> tuple[Array, str]:
        renderer = choose_renderer(self._setup.renderer, self._scene)
        return renderer.render(self._scene, self.body_poses(), camera, size, backdrop), renderer.name

    def _use_model(self, model: Any, props: tuple[Prop, ...]) -> None:
        setup = self._setup
        self._data = mujoco.MjData(model)
        self._model = model
        self._props = props
        self._drives = Drives(model, self._data, setup.model.movable, floating=not setup.fix_root_link)
        if self._gains:
            self._drives.set_gains(self._gains)
        self._scene = render_scene_of(setup, props)

    def contacts(self) -> list[Contact]:
        found = []
        wrench = np.zeros(6)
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
        """Each dynamic prop's pose (7 numbers) and velocity (6), as views into MuJoCo's data."""
        nq, nv = self._robot_size
        views = zip(self._data.qpos[nq:].reshape(-1, 7), self._data.qvel[nv:].reshape(-1, 6), strict=True)
        return dict(zip((prop for prop in self._props if prop.dynamic), views, strict=True))

    def _prop_states(self) -> dict[Prop, tuple[Array, Array]]:
        return {prop: (pose.copy(), speed.copy()) for prop, (pose, speed) in self._prop_views().items()}

    def _restore_props(self, states: dict[Prop, tuple[Array, Array]]) -> None:
        for prop, (pose, speed) in self._prop_views().items():
            if prop in states:
                pose[:], speed[:] = states[prop]

    def _check_for_divergence(self) -> None:
        data = self._data
        # A body with no floor under it may fall as fast as gravity makes it.
        is_sane = np.abs(data.qvel) < ABSURD_SPEED + GRAVITY * data.time
        if not is_sane.all():
            body = self._model.body(self._model.dof_bodyid[np.argmin(is_sane)]).name
            raise divergence_error(f"the {body} flew off")
        if data.warning.number.any():
            kind = int(np.argmax(data.warning.number))
            text = mujoco.mju_warningText(kind, int(data.warning.lastinfo[kind]))
            raise divergence_error(text)
