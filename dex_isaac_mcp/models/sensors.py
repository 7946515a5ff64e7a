"""Collects the sensors that a model file declares, and the findings about those that cannot be read as they are."""

from collections import defaultdict
from collections.abc import Container, Iterator
from itertools import count
from typing import Any

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.findings import RobotFinding, info, warning
from dex_isaac_mcp.config.sensors import Sensor, SensorKind
from dex_isaac_mcp.core.schema import parse
from dex_isaac_mcp.errors import BadArgumentError, join_names
from dex_isaac_mcp.models.transforms import Array, to_quaternion, transform

# Our camera looks along its +z, with +y down the picture. These give its pose in the frames of other conventions.
IN_OPENGL_CAMERA = transform(rotation=np.diag([1.0, -1, -1]))  # MuJoCo and USD: along -z, with +y up.
IN_GAZEBO_CAMERA = transform(rotation=[[0, 0, 1], [-1, 0, 0], [0, -1, 0]])  # Along +x, with +z up.

IDEAL_LENS = "the lens is a centred pinhole with square pixels and no distortion"


def unused_name(taken: Container[str], *choices: str) -> str:
    """Return the first choice that is not taken, or else the last one with a number after it."""
    numbered = (f"{choices[-1]}_{number}" for number in count(2))
    return next(name for names in (choices, numbered) for name in names if name not in taken)


class DeclaredSensors:
    """The sensors of one file. No method raises, because a sensor must never keep a robot from loading."""

    def __init__(self) -> None:
        self._sensors: dict[str, Sensor] = {}
        self._skipped: dict[str, list[str]] = defaultdict(list)
        self._differences: dict[str, list[str]] = defaultdict(list)
        self._faults: dict[str, str] = {}

    @property
    def sensors(self) -> tuple[Sensor, ...]:
        """Those that could be read, in the order in which they were added."""
        return tuple(self._sensors.values())

    def add(
        self, name: str, kind: SensorKind, link: str, pose: Array, differences: tuple[str, ...] = (), **settings: Any
    ) -> None:
        """Add a sensor at `pose` in the frame `link`. If its name is taken, its kind is appended to the name.

        Args:
            differences: How its readings differ from those that the file asks for, each as a clause.
            settings: Further fields of `Sensor`, as JSON.
        """
        name = unused_name(self._sensors, name, f"{name}_{kind}")
        if len(self._sensors) >= limits.SENSORS:
            self.skip(name, f"over the limit of {limits.SENSORS} sensors")
            return
        place = {"link": link, "pos": pose[:3, 3].tolist(), "rot": to_quaternion(pose).tolist()}
        try:
            sensor = parse(Sensor, {"name": name, "kind": kind, **place, **settings}, "value")
            sensor.check()
        except BadArgumentError as fault:
            self.reject(name, fault.message)
            return
        self._sensors[name] = sensor
        for difference in differences:
            self._differences[difference].append(name)

    def skip(self, name: str, reason: str) -> None:
        """Record a sensor that has no counterpart here. `reason` is a few words, such as its type."""
        self._skipped[reason].append(name)

    def reject(self, name: str, problem: str) -> None:
        """Record a sensor whose declaration is faulty. `problem` is a clause."""
        self._faults[name] = problem

    def findings(self) -> Iterator[RobotFinding]:
        """Yield one finding each for the sensors that are faulty, that are left out, and that read differently."""
        if self._faults:
            listed = join_names((f"{name} ({problem})" for name, problem in self._faults.items()), 4)
            fix = "Correct them in the file, or declare them in `sensors` of the robot JSON."
            yield warning("bad_sensor", self._faults, f"These sensors cannot be read, and are left out: {listed}.", fix)
        if self._skipped:
            listed = "; ".join(f"{join_names(names, 3)} ({reason})" for reason, names in self._skipped.items())
            subjects = (name for names in self._skipped.values() for name in names)
            fix = "They do not affect the motion. sim_observe gives the state of any link or frame without a sensor."
            yield info("not_simulated", subjects, f"These sensors in the file are not simulated: {listed}.", fix)
        if self._differences:
            listed = "; ".join(f"for {join_names(names, 3)}, {how}" for how, names in self._differences.items())
            subjects = (name for names in self._differences.values() for name in names)
            message = f"Some sensors do not read quite as the file asks: {listed}."
            yield info("sensor_differs", subjects, message, "Allow for that when you compare with another simulator.")
