"""Splits a robot's log into one track for each joint, which holds all that the joint's own equation of motion needs.

What the other joints do to it is worked out once, from the model and their logged motion. Each joint can then be fitted
by itself, so the time grows only in proportion to their number.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from dex_isaac_mcp.engines.base import GRAVITY
from dex_isaac_mcp.measure.fitting.log import RobotLog, TimeSeries
from dex_isaac_mcp.models.dynamics import dynamics_of
from dex_isaac_mcp.models.kinematics import close_loops, transmission
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.models.shapes import Inertial
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import by_name
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

_SHORTEST_STEP, _LONGEST_STEP = 0.0025, 0.005  # seconds
_SMOOTHING = 0.7  # The width of the Gaussian that smooths the logged motion, in the log's rows.
_STATE_SECONDS = 0.04  # The measurements this near to a moment show whether the joint is at rest then.
_CHUNK = 1_000  # The samples whose link poses are in memory at once.
_OVERLAP = 2  # Those that a second derivative needs on either side.


class Track(NamedTuple):
    """One joint in one log. The arrays have an entry every `dt` seconds.

    At a position that is `offset` from `position`, the effort that holds the joint against gravity is
    weight * cos(offset) + weight_slope * sin(offset). For a prismatic joint it is `weight`.

    Attributes:
        noise: The standard deviation of the measurements' noise.
        seconds: The length of the log.
        position: The measured one, smoothed. So is `velocity`.
        inertia: That of the links which the joint moves, and of the joints that follow it, without its own armature.
        coupling: The effort that the other joints' motion, and the springs of those that follow it, take from it.
        payload_weight: The part of `weight` that a controller does not know of.
    """

    joint: Joint
    commanded: TimeSeries
    measured: TimeSeries
    noise: float
    seconds: float
    dt: float
    position: Array
    velocity: Array
    inertia: Array
    coupling: Array
    weight: Array
    weight_slope: Array
    payload_weight: Array

    def state_at(self, step: int) -> tuple[float, float]:
        """The position and velocity at a step. If only noise says that the joint moves, it is at rest.

        Otherwise the noise would start a simulation with a kick, which can take a joint across its backlash for good.
        """
        times, values = self.measured
        distances = np.abs(times - step * self.dt)
        is_near = distances <= max(_STATE_SECONDS, np.partition(distances, 3)[3])
        offsets = times[is_near] - times[is_near].mean()
        if abs(offsets @ values[is_near]) <= 3 * self.noise * np.linalg.norm(offsets):
            return float(values[is_near].mean()), 0.0
        return float(self.position[step]), float(self.velocity[step])

    def is_held_out(self, share: float) -> Array:
        """For each measurement, whether it is in this last share of the log."""
        return np.asarray(self.measured.times > (1 - share) * self.seconds)


def fitting_step(logs: Sequence[RobotLog]) -> float:
    """The time step for these logs: their rows' interval, as far as that is fine enough and affordable."""
    return float(np.clip(min(log.seconds / (log.rows - 1) for log in logs), _SHORTEST_STEP, _LONGEST_STEP))


def starting_pose(rig: Rig, log: RobotLog) -> dict[str, float]:
    """Every joint's position at the start of a log. A joint that is not in the log is where it is now."""
    pose = by_name(rig, rig.positions())
    for name, series in (log.commanded | log.measured).items():
        pose[name] = rig.joint(name).clamp(float(series.values[series.times <= series.times[0] + 0.02].mean()))
    for coupling in rig.couplings:
        pose[coupling.follower] = coupling.ratio * pose[coupling.leader]
    for joint in rig.setup.model.movable:
        if joint.mimic:
            pose[joint.name] = joint.mimic.multiplier * pose[joint.mimic.leader] + joint.mimic.offset
    return close_loops(rig.setup.model, pose, rig.roles.passive)[0]


def tracks_of(
    rig: Rig, model: RobotModel, log: RobotLog, names: Sequence[str], dt: float, progress: Progress
) -> dict[str, Track]:
    """Give the tracks of these joints. The base is taken to be fixed as it was spawned, and nothing to touch.

    Args:
        model: The rig's, or one with other masses.
    """
    pose = starting_pose(rig, log)
    ratios = transmission(model, pose, [name for name in rig.roles.names if name not in rig.roles.passive])
    positions = _all_positions(rig, log, pose, ratios, dt)
    velocities = np.gradient(positions, dt, axis=0)
    columns = [rig.index[name] for name in names]
    chunks = []
    for first in range(0, len(positions), _CHUNK):
        rows = slice(max(first - _OVERLAP, 0), first + _CHUNK + _OVERLAP)
        loads = _loads(model, positions[rows], velocities[rows], ratios, columns, dt)
        chunks.append(loads[:, first - rows.start :][:, :_CHUNK])
        progress.add(0)
    loads = np.concatenate(chunks, axis=1)
    return {
        name: Track(
            model.movable[column],
            log.commanded[name],
            log.measured[name],
            _noise(log.measured[name].values),
            log.seconds,
            dt,
            positions[:, column],
            velocities[:, column],
            *loads[:, :, number],
        )
        for number, (name, column) in enumerate(zip(names, columns, strict=True))
    }


def with_other_masses(model: RobotModel, error: float, random: np.random.Generator) -> RobotModel:
    """Draw a model in which each link's mass, and its centre along each axis, is off by this standard deviation.

    For the centre it is a share of the link's size, which is its radius of gyration about its own origin.
    """
    links = []
    for link in model.links:
        mass, centre, inertia = link.inertial
        if mass:
            size = math.sqrt(np.trace(link.inertial.inertia_about(np.zeros(3))) / (2 * mass))
            factor = math.exp(random.normal(0, error))
            link = replace(
                link, inertial=Inertial(factor * mass, centre + random.normal(0, error * size, 3), factor * inertia)
            )
        links.append(link)
    return replace(model, links=tuple(links))


def _noise(positions: Array) -> float:
    """Third differences show the noise, because smooth motion hardly appears in them."""
    return float(np.median(np.abs(np.diff(positions, 3)))) / (0.6745 * math.sqrt(20))


def _all_positions(rig: Rig, log: RobotLog, pose: dict[str, float], ratios: Array, dt: float) -> Array:
    """Every joint's position at each step. One that is not measured is taken to follow its command or its linkage."""
    times = np.arange(int(log.seconds / dt) + 1) * dt
    start = np.array(list(pose.values()))
    positions = np.tile(start, (len(times) + 1, 1))
    for name, series in (log.commanded | log.measured).items():
        width = _SMOOTHING * max(log.seconds / len(series.times) / dt, 1)
        # Beyond its ends the motion goes on as it was, or else smoothing would make it seem to brake there.
        margin = math.ceil(4 * width) + 1
        extended = np.pad(np.interp(times, series.times, series.values), margin, "reflect", reflect_type="odd")
        positions[:, rig.index[name]] = gaussian_filter1d(extended, width)[margin : margin + len(positions)]
    rig.apply_couplings(positions.T)
    return np.asarray(start + (positions - start) @ ratios.T)


def _loads(
    model: RobotModel, positions: Array, velocities: Array, ratios: Array, columns: list[int], dt: float
) -> Array:
    """The last five arrays of `Track`, for the joints in `columns`: (5, samples, joints)."""
    joints, dynamics = model.movable, dynamics_of(model)
    ratios = ratios[:, columns]
    poses = dynamics.link_poses(positions)
    inertia = ((dynamics.mass_matrix(poses) @ ratios) * ratios).sum(axis=1)
    springs = np.array([joint.spring for joint in joints]) * (positions - [joint.spring_rest for joint in joints])
    passive = springs + np.array([joint.damping for joint in joints]) * velocities - [joint.bias for joint in joints]
    # The joint's own acceleration, damper and spring are simulated, so they are left out here.
    own = inertia * np.gradient(velocities[:, columns], dt, axis=0) + passive[:, columns]
    coupling = (dynamics.inertial_efforts(poses, velocities, dt) + passive) @ ratios - own
    lifts = GRAVITY * dynamics.lifts(poses)
    slopes = np.cross(dynamics.joint_twists(poses)[..., 3:], lifts)
    payloads = dynamics.weighed_masses * [bool(link.payload_on) for link in model.links]
    return np.array(
        [
            inertia - [joints[column].armature for column in columns],
            coupling - [joints[column].bias for column in columns],
            lifts[..., 2] @ ratios,
            slopes[..., 2] @ ratios**2,
            GRAVITY * dynamics.lifts(poses, payloads)[..., 2] @ ratios,
        ]
    )
