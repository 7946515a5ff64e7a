"""How a prop is described."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.sensors import VELOCITY
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Color, Quat, Vec3, arg

Shape = Literal["cuboid", "sphere", "cylinder", "capsule", "cone", "bin", "usd"]

_LENGTH = {"low": 1e-4, "high": 1000}


@frozen
class PropConfig:
    """A rigid object beside the robots, and the state in which it starts."""

    name: str = arg("A name that no other prop has, made of letters, digits, _ and -.", most=64, pattern=r"\w[\w-]*")
    shape: Shape = arg(
        "The prop's shape. A `bin` is a box that is open at the top. `usd` reads the shape from the file that the "
        "`usd` argument names.",
        "cuboid",
    )
    pos: Vec3 = arg(
        "The position of the shape's centre, or of a USD file's origin, in the world frame, in m.",
        (0.5, 0, 0.5),
        low=-limits.METRES,
        high=limits.METRES,
    )
    size: Vec3 | None = arg(
        "The full outer edge lengths [x, y, z] of a cuboid or a bin, in m. If omitted, each is 0.05 for a cuboid, and "
        "a bin is 0.3 by 0.3 by 0.1.",
        None,
        **_LENGTH,
    )
    radius: float | None = arg(
        "The radius of a sphere, cylinder, capsule or cone, in m. If omitted, it is 0.025.", None, **_LENGTH
    )
    height: float | None = arg(
        "The height of a cylinder, a cone, or a capsule without its two caps, in m. If omitted, it is 0.1.",
        None,
        **_LENGTH,
    )
    mass: float = arg("The prop's mass, in kg.", 0.1, low=1e-6, high=1e6)
    static: bool = arg("Whether the prop is fixed in place, as a table or a wall is.", False)
    kinematic: bool = arg(
        "Whether the prop is a body that nothing can push. It stays in place as a static prop does, so set only one of "
        "the two.",
        False,
    )
    color: Color | None = arg(
        "The colour as [red, green, blue], each from 0 to 1. If omitted, a moving prop is orange, a fixed one is tan, "
        "and a USD file keeps its own colours.",
        None,
        low=0,
        high=1,
    )
    friction: float = arg("The friction coefficient of the prop's surface.", 0.8, low=0, high=100)
    rot: Quat = arg(
        "The orientation in the world frame, as a quaternion [w, x, y, z].", (1, 0, 0, 0), low=-1000, high=1000
    )
    usd: str | None = arg("For the shape `usd`, the USD file. All of it becomes one rigid body.", None, is_path=True)
    scale: float | Vec3 | None = arg(
        "For the shape `usd`, a scale factor: one number, or [x, y, z]. If omitted, it is 1.", None, **_LENGTH
    )
    lin_vel: Vec3 | None = arg("The velocity with which it starts, in the world frame, in m/s.", None, **VELOCITY)
    ang_vel: Vec3 | None = arg(
        "The angular velocity with which it starts, in the world frame, in rad/s.", None, **VELOCITY
    )
