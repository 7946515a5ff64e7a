"""Many copies of a scene on `mujoco.batch`, stepped on all cores."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property

import mujoco
import numpy as np

from dex_isaac_mcp.config.sensors import Sensor
from dex_isaac_mcp.core.cores import usable_cores
from dex_isaac_mcp.engines.base import ABSURD_SPEED
from dex_isaac_mcp.engines.mujoco.batch_model import Contacts, HeightField, NativeSensor, batch_model, drive_terms
from dex_isaac_mcp.errors import LimitError, not_found
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.transforms import Array, from_quaternion, inverse, transform
from dex_isaac_mcp.scene.compensation import GravityCompensation
from dex_isaac_mcp.scene.sensors import DEFAULT_RANGE, ray_directions
from dex_isaac_mcp.tasks.scene import TaskScene
from dex_isaac_mcp.tasks.simulation.base import Simulation, unlisted_sensor
from dex_isaac_mcp.tasks.simulation.simplifying import training_setup

_POSITIONS = int(mujoco.mjtStage.mjSTAGE_POS)
_ENVS_PER_THREAD = 8  # With fewer, waking a thread costs more than it saves.
_NATIVE_KINDS = {"imu": ("accelerometer", "gyro"), "wrench": ("force", "torque"), "contact": ("contact",)}


class BatchSimulation(Simulation):
    """`Simulation` documents the methods. Events randomise the model through `expand`, `scale_gains` and `add_delay`.

    Poses, forces and sensors are those at the start of the last physics step, as in MuJoCo. Only in a scene with a
    `body` are the poses brought up to its end.

    Args:
        moved: The joints that the actions move.
        simple_colliders: Whether only the scene's `colliders` collide.
        sensors: The robot's sensors that are to be read.
        has_delay: Whether `add_delay` may be called.
        threads: With 0, there is one for each core.

    Attributes:
        batch: The `mujoco.batch.Batch`.
        model: Its `MjModel`.
    """

    def __init__(
        self,
        scene: TaskScene,
        num_envs: int,
        dt: float,
        moved: Collection[str],
        *,
        simple_colliders: bool = True,
        sensors: Sequence[Sensor] = (),
        has_delay: bool = False,
        threads: int = 0,
    ) -> None:
        from mujoco.batch import Batch  # Isaac Lab's MuJoCo lacks it, and needs it for no evaluation.

        self.setup = setup = training_setup(scene, dt, moved, simple_colliders)
        self.scene = scene
        self._gains = gains = scene.robot.gains
        self._sensors = {sensor.name: sensor for sensor in sensors}
        native = {sensor.name: self._native_sensors(sensor) for sensor in sensors}
        feelers = [NativeSensor("contact", self._body_name(link)) for link in scene.contact_links]
        ground = scene.terrain
        terrain = HeightField(ground.heights, ground.spacing, ground.elevation) if ground else None
        contacts: Contacts = "soft" if scene.legs else "rigid"
        all_native = [*feelers, *(each for group in native.values() for each in group)]
        self.model = batch_model(setup, gains, list(scene.props.values()), all_native, terrain, has_delay, contacts)
        self.batch = batch = Batch(
            self.model, num_envs, threads or min(usable_cores(), math.ceil(num_envs / _ENVS_PER_THREAD))
        )
        super().__init__(scene, num_envs, dt)
        self._unwelded_names = names = [joint.name for joint in setup.model.movable]
        welded = np.flatnonzero(~np.isin(self.joint_names, names))
        self._unwelded = _all_but(welded, len(self.joint_names))
        # The columns of `qpos` and `qvel` that the batch has.
        self._coordinates = _all_but(welded + 7 * self.floats, self.qpos.shape[1])
        self._speeds = _all_but(welded + 6 * self.floats, self.qvel.shape[1])
        self._qpos, self._qvel = batch.bind("qpos"), batch.bind("qvel")
        self._start = batch.state[0].copy()
        self._controls = batch.bind("ctrl")[:, : len(names)]
        self._dofs = slice(6 * self.floats, 6 * self.floats + len(names))
        self._stage = _POSITIONS if scene.body else int(mujoco.mjtStage.mjSTAGE_NONE)
        self._xpos, self._xmat = batch.bind("xpos"), batch.bind("xmat").reshape(num_envs, -1, 3, 3)
        self._drive_forces, self._accelerations = batch.bind("qfrc_actuator"), batch.bind("qacc_warmstart")
        self._readings = batch.bind("sensordata")
        ends = np.append(self.model.sensor_adr, self.model.nsensordata)[
            np.cumsum([len(feelers), *map(len, native.values())])
        ]
        self._sensor_columns = dict(zip(native, map(slice, ends, ends[1:]), strict=True))
        self._places: dict[str, tuple[int, Array | None]] = {}
        self._armature = self.model.dof_armature[self._dofs]
        self._encoder_step = np.array([gains.value("encoder_step", name) for name in self.joint_names])

    def reset(self, env_ids: Array) -> None:
        super().reset(env_ids)
        self.batch.state[env_ids] = self._start

    def forward(self, env_ids: Array) -> None:
        self._send_state(env_ids)
        self.batch.forward(env_ids)

    def step(self, targets: Array, substeps: int) -> Array:
        self._send_state(slice(None))
        self._controls[:] = targets[:, self._unwelded] - self.setup.start
        if self._compensation:
            stiffness = self._by_joint("stiffness")
            self._controls += self._compensation.efforts(self._link_poses())[..., 2] / np.where(
                stiffness, stiffness, np.inf
            )
        before = self.batch.warning.copy()
        self.batch.step(nstep=substeps, stage=self._stage)
        diverged = np.zeros(self.num_envs, bool)
        if np.array_equal(self.batch.warning, before) and np.abs(self._qvel).max() < ABSURD_SPEED:
            self.qpos[:, self._coordinates], self.qvel[:, self._speeds] = self._qpos, self._qvel
            return diverged
        was_warned_of = (self.batch.warning != before).reshape(self.num_envs, -1).any(axis=1)
        diverged = was_warned_of | ~(np.abs(self._qvel) < ABSURD_SPEED).all(axis=1)
        for ours, columns, theirs in (
            (self.qpos, self._coordinates, self._qpos),
            (self.qvel, self._speeds, self._qvel),
        ):
            ours[:, columns] = np.nan_to_num(np.where(diverged[:, None], ours[:, columns], theirs))
        self.batch.reset(np.flatnonzero(diverged))  # This clears their warnings.
        self.forward(np.flatnonzero(diverged))
        return np.asarray(diverged)

    def body_pose(self, name: str) -> tuple[Array, Array]:
        if name not in self._places:
            self._places[name] = self._find_place(name)
        body, in_body = self._places[name]
        position, rotation = self._xpos[:, body], self._xmat[:, body]
        if in_body is None:
            return position, rotation
        return position + rotation @ in_body[:3, 3], rotation @ in_body[:3, :3]

    def efforts(self) -> Array:
        """The force that only moves a drive's added armature is left out. A welded joint has 0."""
        added = self._armature - self._own_armature
        forces = self._drive_forces[:, self._dofs]
        is_limited = np.abs(forces) >= self._effort_limits
        efforts = np.zeros_like(self.joint_pos)
        efforts[:, self._unwelded] = forces - ~is_limited * added * self._accelerations[:, self._dofs]
        return efforts

    def contact_forces(self) -> Array:
        return np.reshape(-self._readings[:, : 3 * len(self.scene.contact_links)], (self.num_envs, -1, 3))

    def sensor(self, name: str) -> dict[str, Array]:
        if name not in self._sensors:
            raise unlisted_sensor(name, self.scene)
        sensor, values = self._sensors[name], self._readings[:, self._sensor_columns[name]]
        match sensor.kind:
            case "imu":
                return {"acc": values[:, :3], "gyro": values[:, 3:]}
            case "wrench":
                return {"force": -values[:, :3], "torque": -values[:, 3:]}
            case "contact":
                return {"force": -values}
        return {"distances": np.where((values >= 0) & (values <= (sensor.max_range or DEFAULT_RANGE)), values, np.inf)}

    def encoder_readings(self, positions: Array) -> Array:
        step = self._encoder_step
        if not step.any():
            return positions
        return np.where(step > 0, np.round(positions / np.where(step, step, 1)) * step, positions)

    def set_gravity(self, env_ids: Array, gravity: Array) -> None:
        self.expand("opt.gravity")[env_ids] = gravity

    def expand(self, field: str) -> Array:
        """Give a field of the `MjModel` its own value in each env. Writing to the result changes those envs."""
        return np.asarray(self.batch.expand(field))

    def body_id(self, name: str) -> int:
        """The body in `model` that a link or a prop is part of."""
        return self._find_place(name)[0]

    def scale_gains(self, env_ids: Array, stiffness: Array, damping: Array) -> None:
        """Give these envs the robot's own gains times these factors, each (len(env_ids), joints)."""
        stiffness = stiffness[:, self._unwelded] * self._by_joint("stiffness")
        damping = damping[:, self._unwelded] * self._by_joint("damping")
        terms = drive_terms(self.setup, self._gains, stiffness, damping)
        drives = slice(len(self._unwelded_names))
        self.expand("actuator_gainprm")[env_ids, drives, 0] = terms.gain
        self.expand("actuator_biasprm")[env_ids, drives, :3] = np.stack(terms[1:4], axis=-1)
        self._armature = self.expand("dof_armature")[:, self._dofs]
        self._armature[env_ids] = terms.armature

    def add_delay(self, env_ids: Array, seconds: Array) -> None:
        """Delay these envs' commands by this much more than the robot's own delay."""
        drives = slice(len(self._unwelded_names))
        delays = self.model.actuator_delay[drives] + seconds[:, None]
        if (delays > self.dt * (self.model.actuator_history[drives, 0] - 1)).any():
            raise LimitError(f"the drives have no room for {seconds.max():.3g} s more delay", "Add at most 0.1 s.")
        self.expand("actuator_delay")[env_ids, drives] = delays

    @cached_property
    def _compensation(self) -> GravityCompensation | None:
        is_on = "gravity_compensation" in self._gains.motor_parameters()
        return GravityCompensation(self.setup, self._gains) if is_on else None

    @cached_property
    def _own_armature(self) -> Array:
        return np.array([joint.stepped_armature(self.dt) for joint in self.setup.model.movable])

    @cached_property
    def _effort_limits(self) -> Array:
        return np.array([self._gains.holding_limit(name) for name in self._unwelded_names])

    def _by_joint(self, parameter: str) -> Array:
        return np.array([self._gains.value(parameter, name) for name in self._unwelded_names])

    def _send_state(self, rows: Array | slice) -> None:
        self._qpos[rows], self._qvel[rows] = self.qpos[rows][:, self._coordinates], self.qvel[rows][:, self._speeds]

    def _link_poses(self) -> Array:
        poses = np.tile(np.eye(4), (self.num_envs, len(self.setup.model.links), 1, 1))
        for index, link in enumerate(self.setup.model.links):
            poses[:, index, :3, 3], poses[:, index, :3, :3] = self.body_pose(link.name)
        return poses

    def _body_name(self, link: str) -> str:
        return f"link {self.setup.model.welded_to[link]}"

    def _find_place(self, name: str) -> tuple[int, Array | None]:
        """The body that carries a frame, and the frame's pose in it unless that is the identity."""
        model = self.setup.model
        if name in self.scene.props:
            return self.model.body(f"prop {name}").id, None
        if name not in model.link_index and name not in model.frames:
            raise not_found(
                "link or prop", name, [*model.frame_names, *self.scene.props], most=16, plural="links and props"
            )
        link, in_link = model.frames.get(name, (name, np.eye(4)))
        poses = link_poses(model, {})
        if self.setup.is_fixed(link):
            return 0, poses[link] @ in_link
        in_body = inverse(poses[model.welded_to[link]]) @ poses[link] @ in_link
        return self.model.body(self._body_name(link)).id, None if np.allclose(in_body, np.eye(4)) else in_body

    def _native_sensors(self, sensor: Sensor) -> list[NativeSensor]:
        link, in_link = self.setup.model.find_frame(sensor.link)
        pose = in_link @ transform(sensor.pos, from_quaternion(sensor.rot))
        if sensor.kind == "rays":
            return [NativeSensor("rangefinder", f"link {link}", pose, ray) for ray in ray_directions(sensor)]
        body = self._body_name(link) if sensor.kind == "contact" else f"link {link}"
        return [NativeSensor(kind, body, pose) for kind in _NATIVE_KINDS[sensor.kind]]


def _all_but(columns: Array, count: int) -> Array | slice:
    """A slice, where it will do, is several times as quick to index with."""
    return np.delete(np.arange(count), columns) if len(columns) else slice(None)
