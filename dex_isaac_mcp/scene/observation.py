"""Observes a rig: its links and props, its robots' centres of mass, its drives' efforts and its sensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.config.sensors import Sensor
from dex_isaac_mcp.engines.base import RobotSpan
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, UnsupportedError, join_names, short_repr
from dex_isaac_mcp.models.transforms import Array, to_quaternion
from dex_isaac_mcp.scene.bodies import Bodies, Place, find_place
from dex_isaac_mcp.scene.efforts import applied_efforts, estimate_warning
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.sensors import FORCE_KINDS, Reading, check_sensor, read_sensor
from dex_isaac_mcp.scene.step import Step


class LinkState(NamedTuple):
    """A frame's origin, in the world frame: in m, as a quaternion w, x, y, z, in m/s, and in rad/s."""

    pos: Array
    rot: Array
    lin_vel: Array
    ang_vel: Array


class CentreOfMass(NamedTuple):
    """That of one robot with its payloads, in the world frame: in m, m/s and kg."""

    pos: Array
    lin_vel: Array
    mass: float


@dataclass(frozen=True, eq=False)
class Observation:
    """A scene at one moment.

    Attributes:
        links: The links, frames and props that were asked for.
        sensors: The sensors that were asked for.
        base: The robot's base link.
        com: Its centre of mass.
        efforts: What each of its drives applies, in N·m or N. Empty unless they were asked for.
        warnings: Where a reading is not the whole truth, and which sensors could not be read.
    """

    links: dict[str, LinkState]
    sensors: dict[str, Reading]
    base: LinkState
    com: CentreOfMass
    efforts: dict[str, float]
    warnings: list[str]


def observe(
    rig: Rig, links: Sequence[str], sensors: Sequence[str] | None, robot: RobotSpan, with_efforts: bool
) -> Observation:
    """Observe the present state.

    Forces exist only within a step. So for efforts, and for the sensors that feel forces, one is taken and undone. On
    an engine that keeps contacts from step to step, that can change the last digits of what follows.

    Args:
        links: Names or regular expressions.
        sensors: Names or regular expressions. None means all that can be read.
    """
    rig.raise_if_diverged()
    places = select_links(rig, links)
    chosen, warnings = _readable_sensors(rig) if sensors is None else (select_sensors(rig, sensors), [])
    step = Step(rig)
    efforts = {}
    if with_efforts or any(sensor.kind in FORCE_KINDS for sensor in chosen):
        with rig.trial(is_observed=False):
            rig.run(1, Progress())
            readings = {sensor.name: read_sensor(step, sensor) for sensor in chosen}
            if with_efforts:
                efforts = _efforts_of(step, robot, warnings)
    else:
        readings = {sensor.name: read_sensor(step, sensor) for sensor in chosen}
    return Observation(
        links={name: link_state(step.start, place) for name, place in places.items()},
        sensors=readings,
        base=link_state(step.start, Place(robot.links[0], np.eye(4))),
        com=centre_of_mass(step.start, robot),
        efforts=efforts,
        warnings=warnings + [reading.warning for reading in readings.values() if reading.warning],
    )


def select_links(rig: Rig, patterns: Sequence[str]) -> dict[str, Place]:
    """Find the links, other named frames and props that these names or regular expressions select."""
    known = Selector([*rig.setup.model.frame_names, *rig.props], noun="link")
    return {name: find_place(rig, name) for pattern in patterns for name in known.select(pattern, "links")}


def select_sensors(rig: Rig, patterns: Sequence[str]) -> list[Sensor]:
    """Find the sensors that these names or regular expressions select, and refuse one that cannot be read."""
    if patterns and not rig.sensors:
        message = f"unknown sensor {short_repr(patterns[0])}, as the scene has none"
        raise NotFoundError(message, "Add one with sim_add_sensor.")
    known = Selector(list(rig.sensors), noun="sensor")
    sensors = {name: rig.sensors[name] for pattern in patterns for name in known.select(pattern, "sensors")}
    for sensor in sensors.values():
        check_sensor(rig, sensor)
    return list(sensors.values())


def link_state(bodies: Bodies, place: Place) -> LinkState:
    """The pose and the velocity of a frame."""
    pose = bodies.pose(place)
    return LinkState(
        pose[:3, 3], to_quaternion(pose), bodies.velocity(place.body, pose[:3, 3]), bodies.spin(place.body)
    )


def centre_of_mass(bodies: Bodies, robot: RobotSpan) -> CentreOfMass:
    """The centre of mass of all of a robot's links, including its base."""
    masses = np.array([bodies.links[body].inertial.mass for body in robot.links])
    centres = np.array([bodies.centre(body) for body in robot.links])
    velocities = bodies.velocity(robot.links, centres)
    shares = masses / (masses.sum() or 1.0)
    return CentreOfMass(shares @ centres, shares @ velocities, float(masses.sum()))


def _efforts_of(step: Step, robot: RobotSpan, warnings: list[str]) -> dict[str, float]:
    """The effort of each of a robot's drives. It appends a warning if some are only estimates."""
    roles = step.rig.roles
    applied = applied_efforts(step)
    powered = {roles.names[index]: index for index in robot.joints if roles.names[index] not in roles.passive}
    if estimates := [name for name, index in powered.items() if applied.is_estimate[index]]:
        warnings.append(estimate_warning(step.rig, join_names(estimates, 4)))
    return {name: float(applied.values[index]) for name, index in powered.items()}


def _readable_sensors(rig: Rig) -> tuple[list[Sensor], list[str]]:
    """All the sensors that can be read, and a warning for each other. A model file may declare such a one."""
    readable, warnings = [], []
    for sensor in rig.sensors.values():
        try:
            check_sensor(rig, sensor)
        except (BadArgumentError, UnsupportedError) as error:
            warnings.append(f"A sensor is left out: {error.message}.")
        else:
            readable.append(sensor)
    return readable, warnings
