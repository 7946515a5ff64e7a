"""One copy of a scene on an engine, with all its colliders and its true drives and motors."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from dex_isaac_mcp.config.sensors import Sensor
from dex_isaac_mcp.engines.base import Engine, EngineState, FreeBody, Setup
from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine
from dex_isaac_mcp.errors import DivergedError, UnsupportedError
from dex_isaac_mcp.models.transforms import Array, from_quaternion, transform
from dex_isaac_mcp.scene.bodies import find_place
from dex_isaac_mcp.scene.moves import drive_efforts
from dex_isaac_mcp.scene.rig import Motion, Rig
from dex_isaac_mcp.scene.sensors import check_sensor, read_sensor, rigid_group
from dex_isaac_mcp.scene.step import Step
from dex_isaac_mcp.tasks.scene import TaskScene
from dex_isaac_mcp.tasks.simulation.base import Simulation, pose_numbers, unlisted_sensor

CreateEngine = Callable[[Setup], Engine]


class EngineSimulation(Simulation):
    """`Simulation` documents the methods.

    Attributes:
        rig: The robot on its engine.
    """

    def __init__(self, scene: TaskScene, create: CreateEngine = MujocoEngine, sensors: Sequence[Sensor] = ()) -> None:
        setup = scene.setup
        self.rig = rig = Rig(create(setup), setup, scene.robot.roles, scene.robot.gains)
        rig.set_props(scene.props)
        super().__init__(scene, 1, setup.dt)
        for sensor in sensors:
            check_sensor(rig, sensor)
        self._sensors = sensors
        self._readings: dict[str, dict[str, Array]] = {}
        self._poses: Array | None = None
        self._imitated: tuple[int, object] | None = None
        self._feeling = [rigid_group(rig, setup.model.link_index[link]) for link in scene.contact_links]
        self.forward(np.arange(1))
        self._start = rig.engine.snapshot()
        self._take_last_step(rig.targets)  # So that each sensor has a first reading.
        self._first_readings = self._readings
        self.reset(np.arange(1))

    def reset(self, env_ids: Array) -> None:
        super().reset(env_ids)
        self._restart_engine()
        self._note_state()

    def forward(self, env_ids: Array) -> None:
        bases = {self.rig.robot.base: _free_body(self.root_pose[0], self.root_vel[0])} if self.floats else {}
        props = {
            prop: _free_body(self.prop_pose[name][0], self.prop_vel[name][0]) for name, prop in self.scene.props.items()
        }
        self.rig.engine.write_state(EngineState(self.joint_pos[0].copy(), self.joint_vel[0].copy(), bases, props))
        self._note_state()

    def step(self, targets: Array, substeps: int) -> Array:
        if not np.array_equal(np.hstack([self.qpos, self.qvel]), self._known_state):
            self.forward(np.arange(1))
        try:
            if substeps > 1:
                self.rig.motors.advance(np.broadcast_to(targets, (substeps - 1, targets.shape[1])))
            self._take_last_step(targets[0])
        except DivergedError:
            self._restart_engine()
            self.forward(np.arange(1))
            return np.ones(1, bool)
        state = self.rig.engine.read_state()
        self.joint_pos[0], self.joint_vel[0] = state.positions, state.velocities
        for base in state.bases.values():
            self.root_pose[0], self.root_vel[0] = _numbers(base)
        for name, prop in self.scene.props.items():
            self.prop_pose[name][0], self.prop_vel[name][0] = _numbers(state.props[prop])
        self._note_state()
        return np.zeros(1, bool)

    def body_pose(self, name: str) -> tuple[Array, Array]:
        if self._poses is None:
            self._poses = self.rig.engine.body_poses()
        body, in_body = find_place(self.rig, name)
        pose = (self._poses[body] @ in_body)[None]
        return pose[:, :3, 3], pose[:, :3, :3]

    def efforts(self) -> Array:
        return drive_efforts(self.rig, self._last_step)

    def contact_forces(self) -> Array:
        forces = np.zeros((1, len(self._feeling), 3))
        for contact in self.rig.engine.contacts():
            for index, bodies in enumerate(self._feeling):
                forces[0, index] += contact.force * ((contact.first in bodies) - (contact.second in bodies))
        return forces

    def sensor(self, name: str) -> dict[str, Array]:
        if name not in self._readings:
            raise unlisted_sensor(name, self.scene)
        return {key: values[None] for key, values in self._readings[name].items()}

    def encoder_readings(self, positions: Array) -> Array:
        return self.rig.motors.encoder_readings(positions[0])[None]

    def set_gravity(self, env_ids: Array, gravity: Array) -> None:
        if not isinstance(self.rig.engine, MujocoEngine):
            raise UnsupportedError("this task turns gravity, which only mujoco can do", "Leave out `engine`.")
        self.rig.engine.set_gravity(gravity[0])

    def imitate(self, other: Simulation, index: int, targets: Array, moment: object) -> Rig:
        """Take the state of an env of another simulation, unless that was done at this `moment` already.

        The engine has contacts only after a step, so it takes one, and is then put back.
        """
        if self._imitated != (index, moment):
            self._imitated = index, moment
            self.qpos[0], self.qvel[0] = other.qpos[index], other.qvel[index]
            self.forward(np.arange(1))
            with suppress(DivergedError):
                self.rig.motors.advance(targets[None])
            self.forward(np.arange(1))
        return self.rig

    def _restart_engine(self) -> None:
        self.rig.engine.restore(self._start)
        self.rig.motors.restart(self.rig.targets)
        self._last_step = Motion(self.rig.targets[None], np.tile(self.joint_pos, (2, 1)))
        self._readings = self._first_readings

    def _note_state(self) -> None:
        """The engine now has the state that `qpos` and `qvel` have."""
        self._known_state = np.hstack([self.qpos, self.qvel])
        self._poses = None

    def _take_last_step(self, targets: Array) -> None:
        rig = self.rig
        step = Step(rig) if self._sensors else None
        before = rig.positions()
        after, efforts = rig.motors.advance(targets[None])
        self._last_step = Motion(targets[None].copy(), np.vstack([before, after]), efforts)
        self._readings = {sensor.name: read_sensor(step, sensor).values for sensor in self._sensors if step}


def _free_body(pose: Array, velocity: Array) -> FreeBody:
    rotation = from_quaternion(pose[3:])
    return FreeBody(transform(pose[:3], rotation), velocity[:3].copy(), rotation @ velocity[3:])


def _numbers(body: FreeBody) -> tuple[Array, Array]:
    return pose_numbers(body.pose), np.concatenate([body.linear, body.angular @ body.pose[:3, :3]])
