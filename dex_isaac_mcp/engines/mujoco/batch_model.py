"""A pass over an ordinary MuJoCo model that prepares it for `mujoco.batch`, which can take only whole steps.

The engine's drive is a constraint that Python rewrites within each step, so the batch has another. A drive's law at
the end of a step, stiffness * (target - position - dt * velocity) - damping * velocity, equals that law at its start
on a joint with more armature. So a native actuator and that armature are the same drive, until the effort is at its
limit. Then the joint still carries the armature, and speeds up more slowly than on the engine.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import mujoco
import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.engines.base import Prop, Setup
from dex_isaac_mcp.engines.mujoco.build import compile_spec, mujoco_errors, scene_spec
from dex_isaac_mcp.models.transforms import Array, rotation_between, to_quaternion

Contacts = Literal["rigid", "soft"]
"""`rigid` contacts are the engine's, which handling a prop needs. `soft` ones are quicker to solve, and do for feet."""

UNMODELLED = ("backlash", "control_hz")
"""The motor parameters that a batch leaves out."""

_IMPEDANCE = [0.95, 0.99, 0.001, 0.5, 2]
_SOLVERS = {"soft": (8, 8, 1e-3), "rigid": (20, 15, 1e-5)}  # The iterations, those of a line search, and the tolerance.
_ADDED_DELAY_SECONDS = 0.1  # The most by which an env's delay may exceed the robot's own.
_NET_FORCE = [1 << int(mujoco.mjtConDataField.mjCONDATA_FORCE), 3, 1]  # A contact sensor's data, reduction and slots.


class HeightField(NamedTuple):
    """Ground in place of the floor. `heights` is (y, x), from 0 to 1, and is centred on the origin.

    Attributes:
        spacing: The metres between two points.
        elevation: The metres that a height of 1 stands for.
    """

    heights: Array
    spacing: float
    elevation: float


class NativeSensor(NamedTuple):
    """One of MuJoCo's own sensors, at `pose` on the body `body`.

    Attributes:
        kind: `accelerometer`, `gyro`, `force`, `torque`, `contact` or `rangefinder`.
        direction: For a rangefinder, its ray in the sensor's frame.
    """

    kind: str
    body: str
    pose: Array = np.eye(4)
    direction: Array | None = None


class DriveTerms(NamedTuple):
    """The fields of a MuJoCo model that make a drive of given gains. Each is (..., joints).

    An actuator's force is gain * control + constant + position * q + velocity * v. Its control counts from the start
    pose, so that a delayed control of 0 holds that pose.
    """

    gain: Array
    constant: Array
    position: Array
    velocity: Array
    armature: Array


def drive_terms(setup: Setup, gains: Gains, stiffness: Array, damping: Array) -> DriveTerms:
    """Work out the drives for these gains, of any number of envs. `gains` gives only the torque-speed lines."""
    joints = setup.model.movable
    slope = np.array([gains.torque_speed_line(joint.name)[1] for joint in joints])
    stepped_damping = damping + setup.dt * stiffness
    return DriveTerms(
        gain=stiffness,
        constant=stiffness * setup.start + [joint.bias for joint in joints],
        position=-stiffness,
        velocity=slope - stepped_damping,
        armature=setup.dt * np.maximum(stepped_damping, slope) + [joint.stepped_armature(setup.dt) for joint in joints],
    )


def batch_model(
    setup: Setup,
    gains: Gains,
    props: Sequence[Prop] = (),
    sensors: Sequence[NativeSensor] = (),
    terrain: HeightField | None = None,
    has_delay: bool = False,
    contacts: Contacts = "rigid",
) -> Any:
    """Compile an `MjModel` whose first actuators are the joints' drives, in order. Welded links become one body.

    Args:
        has_delay: Whether the drives need room for a delay, even if `gains` have none.
    """
    with mujoco_errors():
        spec = scene_spec(setup, props)
        _set_options(spec, contacts)
        if terrain:
            _replace_floor(spec, terrain)
        if not setup.solver.self_collisions:
            for exclusion in spec.excludes:  # Each would keep its two bodies from being merged.
                spec.delete(exclusion)
        _add_drives(spec, setup, gains, has_delay)
        for number, sensor in enumerate(sensors):
            _add_sensor(spec, f"sensor {number}", sensor)
        return compile_spec(spec)


def _set_options(spec: Any, contacts: Contacts) -> None:
    spec.compiler.fusestatic = True
    option = spec.option
    option.integrator = mujoco.mjtIntegrator.mjINT_EULER
    option.iterations, option.ls_iterations, option.tolerance = _SOLVERS[contacts]
    if contacts == "soft":
        option.cone = mujoco.mjtCone.mjCONE_PYRAMIDAL
        for geom in spec.geoms:
            geom.solref, geom.solimp = [2 * option.timestep, 1], _IMPEDANCE
    option.enableflags = 0
    for flag in ("ISLAND", "EULERDAMP"):
        option.disableflags |= int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag}"))


def _replace_floor(spec: Any, terrain: HeightField) -> None:
    rows, columns = terrain.heights.shape
    size = [(columns - 1) * terrain.spacing / 2, (rows - 1) * terrain.spacing / 2, terrain.elevation, 1]
    spec.add_hfield(name="terrain", nrow=rows, ncol=columns, size=size, userdata=terrain.heights.ravel())
    floor = spec.worldbody.geoms[0]
    floor.type, floor.hfieldname = mujoco.mjtGeom.mjGEOM_HFIELD, "terrain"


def _add_drives(spec: Any, setup: Setup, gains: Gains, has_delay: bool) -> None:
    """A motor on its torque-speed line is a drive that is limited to the stall torque, beside a damper."""
    names = [joint.name for joint in setup.model.movable]
    stiffness, damping = (np.array([values[name] for name in names]) for values in (gains.stiffness, gains.damping))
    terms = drive_terms(setup, gains, stiffness, damping)
    added_joints = {joint.name: joint for joint in spec.joints}

    def add_actuator(joint: str) -> Any:
        return spec.add_actuator(target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT, biastype=mujoco.mjtBias.mjBIAS_AFFINE)

    for index, joint in enumerate(setup.model.movable):
        added = added_joints[joint.name]
        added.armature = terms.armature[index]
        added.damping[0] = joint.stepped_damping(setup.dt)
        added.solimp_limit = _IMPEDANCE
        added.actfrclimited, added.actfrcrange = True, _symmetric(gains.effort[joint.name])
        drive = add_actuator(joint.name)
        drive.gainprm[0] = terms.gain[index]
        drive.biasprm[:3] = terms.constant[index], terms.position[index], terms.velocity[index]
        drive.forcelimited, drive.forcerange = True, _symmetric(gains.torque_speed_line(joint.name)[0])
        delay = setup.dt * round(gains.value("delay", joint.name) / setup.dt)
        if delay or has_delay:
            drive.delay = delay
            drive.nsample = 2 + round((delay + has_delay * _ADDED_DELAY_SECONDS) / setup.dt)
            drive.interp = 1  # Linear.
    for name in names:
        if slope := gains.torque_speed_line(name)[1]:
            add_actuator(name).biasprm[2] = -slope


def _symmetric(limit: float) -> list[float]:
    """MuJoCo refuses a range that is empty or infinite."""
    limit = min(max(limit, 1e-12), limits.GAIN)
    return [-limit, limit]


def _add_sensor(spec: Any, name: str, sensor: NativeSensor) -> None:
    kind = getattr(mujoco.mjtSensor, f"mjSENS_{sensor.kind.upper()}")
    if sensor.kind == "contact":
        spec.add_sensor(type=kind, objtype=mujoco.mjtObj.mjOBJ_BODY, objname=sensor.body, intprm=_NET_FORCE)
        return
    rotation = sensor.pose[:3, :3]
    if sensor.direction is not None:
        rotation = rotation @ rotation_between(np.array([0.0, 0, 1]), sensor.direction)
    spec.body(sensor.body).add_site(name=name, pos=sensor.pose[:3, 3], quat=to_quaternion(rotation))
    added = spec.add_sensor(type=kind, objtype=mujoco.mjtObj.mjOBJ_SITE, objname=name)
    if sensor.kind == "rangefinder":
        added.intprm[0] = 1  # The distance alone.
