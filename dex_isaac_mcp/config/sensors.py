"""The sensors and payloads that a robot JSON, a model file or a tool puts on a robot."""

from dataclasses import dataclass
from typing import Any, Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.schema import Quat, Vec3, arg

SensorKind = Literal["imu", "wrench", "contact", "rays", "camera"]

NO_ROTATION = (1.0, 0.0, 0.0, 0.0)
# The bounds of a position, and of the name of a robot, a prop or a sensor.
POINT: dict[str, Any] = {"low": -limits.METRES, "high": limits.METRES}
PLAIN_NAME: dict[str, Any] = {"most": 64, "pattern": r"\w[\w-]*"}


@dataclass(frozen=True)
class Sensor:
    """A sensor that is fixed to a link. It has no mass, and does not change the motion."""

    name: str = arg("A name that no other sensor has.", fewest=1, most=200)
    kind: SensorKind = arg("What it measures.")
    link: str = arg("The link, or other named frame of the model, that carries it.", fewest=1)
    pos: Vec3 = arg("Its position in that frame, in m.", (0.0, 0.0, 0.0), **POINT)
    rot: Quat = arg("Its orientation in that frame, as a quaternion w, x, y, z.", NO_ROTATION)
    fov: float | None = arg("A camera's vertical field of view, in rad.", None, low=0.01, high=3.1)


@dataclass(frozen=True)
class Payload:
    """A point mass that a link carries. It has no shape, so it touches nothing."""

    link: str = arg("The link, or other named frame of the model, that carries it.", fewest=1)
    mass: float = arg("Its mass, in kg.", low=0, high=1e6)
    com: Vec3 = arg("Its position in that frame, in m.", (0.0, 0.0, 0.0), **POINT)
