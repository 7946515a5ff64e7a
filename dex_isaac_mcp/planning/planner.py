"""Plans whole trajectories: a search with room to spare, rounded corners, timing, and a last fine check."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.engines.base import gain_arrays
from dex_isaac_mcp.models.dynamics import dynamics_of
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.planning.collisions import CollisionChecker
from dex_isaac_mcp.planning.group import JointGroup
from dex_isaac_mcp.planning.paths import FINE_STEP, round_corners, search_path, subdivide
from dex_isaac_mcp.planning.sampling import Search
from dex_isaac_mcp.planning.scene import PlanningScene
from dex_isaac_mcp.planning.timing import MotionLimits, resample, time_path
from dex_isaac_mcp.planning.trajectory import Pace, Trajectory
from dex_isaac_mcp.scene.compensation import GravityCompensation
from dex_isaac_mcp.scene.progress import Progress

# Each search has a clearance in m and a number of checks. If it finds nothing, the next asks for less room.
_SEARCHES = ((0.005, 10_000), (0.005, 30_000), (0.003, 80_000), (0.002, 140_000), (0.0005, 160_000))
_WITH_A_PROP = (0.02, 5_000)  # This comes first if a prop is carried, because it may shift in the hand.
_STEPS = (0.1, 0.04, FINE_STEP)  # rad. A search is repeated with the next if its path has jumped through something.
_FINAL_STEP = 0.004  # rad. The finished trajectory is checked at least this finely.
_KEPT_CLEARANCE = 0.3  # The part of the search's clearance that it must have kept.
_SAMPLED_POSES = 16
_USUAL_SPEED = {"rad": 2.0, "m": 0.5}
_USUAL_ACCELERATION = {"rad": 6.0, "m": 2.0}
_SPEED_SHARE = 0.8  # By default a joint uses this much of its speed limit, so that it can catch up.
_LAG = {"rad": 0.003, "m": 0.001}  # By default, accelerating makes a drive lag by no more than this.
_GENTLEST = 0.15  # But the acceleration stays above this part of the usual one, however soft or weak the drive is.
_MOST_SAG = 0.5


class Planned(NamedTuple):
    """A trajectory, or None if no path was found.

    Attributes:
        search_seconds: The time that went into the search itself, without shortening, timing and checking.
    """

    trajectory: Trajectory | None
    search_seconds: float


def plan_trajectory(
    scene: PlanningScene, group: JointGroup, goals: Sequence[Array], pace: Pace, progress: Progress
) -> Planned:
    """Plan from the scene's positions to any of these free configurations. The first is tried first."""
    start = group.configuration(scene.positions)
    seconds = 0.0
    seeds = count()
    for clearance, checks in (_WITH_A_PROP, *_SEARCHES) if scene.carried else _SEARCHES:
        checker = CollisionChecker(scene, group, clearance, [start, *goals])
        for step in _STEPS:
            found = search_path(checker, group, start, goals, Search(step, checks, next(seeds)), progress)
            seconds += found.seconds
            if found.path is None:
                break
            trajectory = time_trajectory(scene, group, round_corners(checker, found.path, FINE_STEP), pace)
            final_checker = CollisionChecker(scene, group, _KEPT_CLEARANCE * clearance, [start, found.path[-1]])
            if final_checker.first_collision(_evenly_spaced(trajectory.configurations)) is None:
                return Planned(trajectory, seconds)
    return Planned(None, seconds)


def time_trajectory(scene: PlanningScene, group: JointGroup, path: Array, pace: Pace) -> Trajectory:
    """Time a path within the limits of the scene's drives."""
    dynamics = CollisionChecker(scene, group).dynamics
    points = subdivide(path, 0.1)
    sampled = [dynamics(points[index]) for index in _spread_over(len(points))]
    load = np.max([np.abs(efforts @ group.matrix) for efforts, _ in sampled], axis=0)
    inertia = np.max([np.abs(group.matrix.T @ mass @ group.matrix).sum(axis=1) for _, mass in sampled], axis=0)
    usual, utmost = _limits(scene, group, load, inertia, pace)
    dt = scene.setup.dt
    configurations = time_path(path, usual.slowed(pace.slowness), dt, pace.seconds or 0.0)
    if pace.seconds and (len(configurations) - 1.5) * dt > pace.seconds:
        configurations = time_path(path, utmost, dt, pace.seconds)
    rows = _spread_over(len(configurations))
    stiffness = gain_arrays(scene.gains)[0][group.indices] @ group.matrix**2
    loads = np.array([dynamics(configurations[row])[0] for row in rows])
    loads = (loads - _compensated(scene, group, configurations[rows])) @ group.matrix
    sags = (loads / stiffness.clip(1e-9)).clip(-_MOST_SAG, _MOST_SAG)
    return Trajectory(group, configurations, resample(np.arange(len(configurations)), rows, sags))


def _compensated(scene: PlanningScene, group: JointGroup, configurations: Array) -> Array | float:
    """The efforts with which the group's drives already cancel their weight, at each of these configurations."""
    if "gravity_compensation" not in scene.gains.motor_parameters():
        return 0.0
    positions = np.tile(scene.positions, (len(configurations), 1))
    positions[:, group.indices] += (
        configurations - scene.positions[group.indices[: len(group.names)]]
    ) @ group.matrix.T
    poses = dynamics_of(scene.setup.model).link_poses(positions)
    return GravityCompensation(scene.setup, scene.gains).efforts(poses)[:, group.indices, 2]


def _limits(
    scene: PlanningScene, group: JointGroup, load: Array, inertia: Array, pace: Pace
) -> tuple[MotionLimits, MotionLimits]:
    """The limits of an ordinary move, and those of one that is asked to hurry.

    No model file has acceleration limits. They come from the effort that the weight leaves over, and hold even if all
    the joints accelerate at once, because `inertia` is the sum of a row of the mass matrix.
    """
    stiffness, _, effort, speed = (values[group.indices] for values in gain_arrays(scene.gains))
    for index, name in enumerate(group.names):
        # On a torque-speed line, half of the torque that the load leaves goes to speed, and half to acceleration.
        stall, slope = scene.gains.torque_speed_line(name)
        if slope and stall > load[index]:
            speed[index] = min(speed[index], (stall - load[index]) / 2 / slope)
            stall -= slope * speed[index]
        effort[index] = min(effort[index], stall)
    ratios = np.abs(group.matrix)
    with np.errstate(divide="ignore"):
        speed = (speed[:, None] / ratios).min(axis=0)
    units = [scene.roles.joints[index].unit for index in group.indices[: len(group.names)]]
    usual_speed, usual_acceleration, lag = (
        np.array([table[unit] for unit in units]) for table in (_USUAL_SPEED, _USUAL_ACCELERATION, _LAG)
    )
    gentlest = _GENTLEST * usual_acceleration
    spare_effort = effort[: len(group.names)] - load
    utmost = (spare_effort / inertia).clip(gentlest, 100 * usual_acceleration)
    usual = np.minimum(utmost / 2, lag * (stiffness @ ratios**2) / inertia).clip(gentlest, usual_acceleration)
    for index, name in enumerate(group.names):
        if pace.acceleration and name in pace.acceleration:
            usual[index] = utmost[index] = pace.acceleration[name]
    return (
        MotionLimits(np.minimum(_SPEED_SHARE * speed, usual_speed), usual),
        MotionLimits(np.minimum(speed, 100 * usual_speed), utmost),
    )


def _spread_over(length: int) -> Array:
    """Some indices below `length`, with the first and the last."""
    return np.unique(np.linspace(0, length - 1, _SAMPLED_POSES).round().astype(int))


def _evenly_spaced(path: Array) -> Array:
    lengths = np.concatenate([[0], np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()])
    return resample(np.linspace(0, lengths[-1], int(lengths[-1] / _FINAL_STEP) + 2), lengths, path)
