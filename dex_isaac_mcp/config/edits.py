"""How a change to a model's links and joints is described."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.sensors import POINT
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Vec3, arg

_SCALE = {"low": 1e-6, "high": 1e6}
_GAIN = {"low": 0, "high": limits.GAIN}


@frozen
class LinkEdit:
    """New values for a link. What is left out stays."""

    mass: float | None = arg("In kg. Unless `inertia` is given, the inertia grows with it.", None, low=1e-9, high=1e7)
    com: Vec3 | Literal["shapes"] | None = arg(
        "The centre of mass in the link's frame, in m, or `shapes` for that of its shapes.", None, **POINT
    )
    inertia: tuple[float, ...] | Literal["shapes"] | None = arg(
        "About the centre of mass, in kg·m²: [ixx, iyy, izz], or with ixy, ixz and iyz after those, as in URDF. "
        "`shapes` spreads the mass evenly over the link's colliders, or over its visuals if it has none.",
        None,
        low=-1e9,
        high=1e9,
    )
    collider_size: tuple[float, ...] | None = arg(
        "For a link whose one collider is a primitive, in m: a box's three edges, a sphere's [radius], or a cylinder's "
        "or a capsule's [radius, height].",
        None,
        **_SCALE,
    )
    collider_scale: float | None = arg("Scales each of its colliders about that collider's middle.", None, **_SCALE)
    mesh_scale: float | None = arg(
        "Scales its meshes, visual ones too, about their origins: 0.001 for a mesh in millimetres.", None, **_SCALE
    )


@frozen
class JointEdit:
    """New values for a joint. What is left out stays."""

    lower: float | None = arg("The lower limit, in rad or m.", None, **POINT)
    upper: float | None = arg("The upper limit, in rad or m.", None, **POINT)
    effort: float | None = arg("The effort limit, in N·m or N.", None, low=1e-9, high=limits.GAIN)
    velocity: float | None = arg("The speed limit, in rad/s or m/s.", None, low=1e-6, high=limits.GAIN)
    damping: float | None = arg("The joint's own damping, not its drive's, in N·m·s/rad or N·s/m.", None, **_GAIN)
    friction: float | None = arg("The joint's own friction, in N·m or N.", None, **_GAIN)
    armature: float | None = arg("The inertia that its motor adds, in kg·m² or kg.", None, **_GAIN)
