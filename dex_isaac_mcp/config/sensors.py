"""The sensors and payloads that a robot JSON, a model file or a tool puts on a robot."""

import math
from typing import Any, Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Quat, Vec3, arg
from dex_isaac_mcp.errors import BadArgumentError

SensorKind = Literal["imu", "wrench", "contact", "rays", "camera"]

NO_ROTATION = (1.0, 0.0, 0.0, 0.0)
# The bounds of a position, of a velocity, and of the name of a robot, a prop or a sensor.
POINT: dict[str, Any] = {"low": -limits.METRES, "high": limits.METRES}
VELOCITY: dict[str, Any] = {"low": -limits.SPEED, "high": limits.SPEED}
PLAIN_NAME: dict[str, Any] = {"most": 64, "pattern": r"\w[\w-]*"}

DEFAULT_FOV = 1.0  # The vertical field of view of a camera that gives none, in rad.
_WIDEST_CAMERA = 3.1  # rad. A pinhole cannot see half a circle.


@frozen
class Sensor:
    """A sensor that is fixed to a link. It has no mass, and does not change the motion."""

    name: str = arg("A name that no other sensor has.", fewest=1, most=200)
    kind: SensorKind = arg(
        "`imu` reads acceleration and angular velocity, as a real one does. `wrench` reads the force and torque that "
        "the link, and all that it carries, put on the link's parent. `contact` reads the total force of what touches "
        "the link. `rays` read distances, as a laser scanner does. A `camera` looks along its +z, with +y down the "
        "picture."
    )
    link: str = arg("The link, or other named frame of the model, that carries it.", fewest=1)
    pos: Vec3 = arg("Its position in that frame, in m.", (0.0, 0.0, 0.0), **POINT)
    rot: Quat = arg("Its orientation in that frame, as a quaternion w, x, y, z.", NO_ROTATION)
    fov: float | None = arg(
        "In rad. For a camera it is the vertical field of view, 1 by default. For rays it is the width of the fan, a "
        "full circle by default.",
        None,
        low=0.01,
        high=6.284,
    )
    count: int | None = arg(
        "How many rays the fan has, 32 by default. They lie in the sensor's x-y plane, and go anticlockwise from "
        "-fov/2 to fov/2 about its +x.",
        None,
        low=1,
        high=limits.RAYS,
    )
    directions: tuple[Vec3, ...] | None = arg(
        "The direction [x, y, z] of each ray in the sensor's frame, in place of a fan.",
        None,
        fewest=1,
        most=limits.RAYS,
        **POINT,
    )
    max_range: float | None = arg("How far rays reach, in m. By default it is 10.", None, low=1e-3, high=limits.METRES)

    def check(self) -> None:
        """Refuse settings that do not fit together."""
        accepted = {"camera": ("fov",), "rays": ("fov", "count", "directions", "max_range")}.get(self.kind, ())
        for setting in ("fov", "count", "directions", "max_range"):
            if getattr(self, setting) is not None and setting not in accepted:
                message = f"{setting} does not apply to the sensor {self.name!r}, which is of kind {self.kind}"
                raise BadArgumentError(message, f"Leave out {setting}, or change `kind`.")
        if self.kind == "camera" and (self.fov or 0) > _WIDEST_CAMERA:
            message = f"the camera {self.name!r} has a fov of {self.fov:g}, over the limit of {_WIDEST_CAMERA} rad"
            raise BadArgumentError(message, "Give it in radians: 60 degrees are 1.047 rad.")
        if self.directions and (self.fov or self.count):
            message = f"the sensor {self.name!r} has both `directions` and a fan's `fov` or `count`"
            raise BadArgumentError(message, "Give only one of the two.")
        if any(math.hypot(*direction) < 1e-9 for direction in self.directions or ()):
            raise BadArgumentError(f"a direction of the sensor {self.name!r} is zero", "Give each ray a direction.")


@frozen
class Payload:
    """A point mass that a link carries. It has no shape, so it touches nothing."""

    link: str = arg("The link, or other named frame of the model, that carries it.", fewest=1)
    mass: float = arg("Its mass, in kg.", low=0, high=1e6)
    com: Vec3 = arg("Its position in that frame, in m.", (0.0, 0.0, 0.0), **POINT)
