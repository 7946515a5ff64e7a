"""Makes props, and adds them to a rig."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.findings import RobotFinding
from dex_isaac_mcp.config.props import PropConfig
from dex_isaac_mcp.engines.base import Prop
from dex_isaac_mcp.errors import BadArgumentError, LimitError
from dex_isaac_mcp.models.decomposition import decompose_colliders
from dex_isaac_mcp.models.load import load_object
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.shapes import Geom, cone, open_box, solid_inertial
from dex_isaac_mcp.models.transforms import checked_rotation, transform
from dex_isaac_mcp.scene.actions import set_state
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.scene import Scene

_SHAPE_ARGUMENTS = {
    "cuboid": ("size",),
    "sphere": ("radius",),
    "cylinder": ("radius", "height"),
    "capsule": ("radius", "height"),
    "cone": ("radius", "height"),
    "bin": ("size",),
    "usd": ("usd", "scale"),
}
_MOVING_COLOR = (0.93, 0.5, 0.16)
_FIXED_COLOR = (0.72, 0.6, 0.45)


def spawn_prop(scene: Scene, config: PropConfig, locate: Callable[[str], Path | str], cache: Path) -> list[str]:
    """Add a prop, and return the warnings about it. `locate` finds a USD file by its name."""
    rig = scene.rig
    _check_prop(rig, config)
    if config.name in scene.contents.robots:
        scene.check_new_name(config.name)
    dynamic = not (config.static or config.kinematic)
    link, warnings = _make_link(config, locate, None if rig.engine.name == "isaac" else cache)
    color = config.color
    if color is None and config.shape != "usd":  # A USD file has colours of its own.
        color = _MOVING_COLOR if dynamic else _FIXED_COLOR
    link = Link(
        config.name,
        solid_inertial(link.colliders, 1.0).with_mass(config.mass),
        tuple(replace(geom, color=color or geom.color) for geom in link.looks),
        tuple(replace(geom, friction=config.friction) for geom in link.colliders),
    )
    prop = Prop(link, transform(config.pos, checked_rotation(config.rot, "rot")), dynamic)
    if config.name in rig.setup.model.frame_names or config.name in rig.sensors:
        warnings.append(
            f"A link or a sensor is also named {config.name!r}. sim_observe and sim_apply_force take that name for the "
            "link, and sim_set_state and sim_remove_object for the prop. Choose another name to avoid mistakes."
        )
    before = rig.props
    rig.set_props({**before, config.name: prop})
    try:
        if config.lin_vel or config.ang_vel:
            set_state(scene, name=config.name, lin_vel=config.lin_vel, ang_vel=config.ang_vel)
        pairs = rig.describe_overlaps(last_prop=True)  # An engine may look at the prop's shapes only now.
    except BaseException:
        rig.set_props(before)
        raise
    if pairs:
        warnings.append(f"The new prop overlaps other bodies, and the next step will push them apart: {pairs}.")
    return warnings


def _check_prop(rig: Rig, config: PropConfig) -> None:
    rig.raise_if_diverged()
    if config.name in rig.props:
        raise BadArgumentError(
            f"a prop is already named {config.name!r}",
            "Choose another name, or remove that prop with sim_remove_object.",
        )
    if len(rig.props) >= limits.PROPS:
        raise LimitError(f"the limit of {limits.PROPS} props is reached", "Remove one with sim_remove_object.")
    if config.static and config.kinematic:
        raise BadArgumentError(
            "a prop cannot be both static and kinematic", "Set only one of them. Both keep the prop in place."
        )
    accepted = _SHAPE_ARGUMENTS[config.shape]
    for name in ("size", "radius", "height", "usd", "scale"):
        if getattr(config, name) is not None and name not in accepted:
            hint = f"That shape takes {' and '.join(accepted)}. Leave out {name}, or change `shape`."
            raise BadArgumentError(f"{name} does not apply to the shape {config.shape}", hint)
    if config.shape == "usd" and not config.usd:
        raise BadArgumentError("the shape usd needs a file", "Give its path as `usd`.")


def _make_link(config: PropConfig, locate: Callable[[str], Path | str], cache: Path | None) -> tuple[Link, list[str]]:
    """Make the prop's geometry, without its mass, colour or friction. Also gives the warnings about its file.

    Args:
        cache: Where to keep the convex parts of a concave mesh. None if the engine finds those by itself.
    """
    radius = config.radius or 0.025
    height = config.height or 0.1
    match config.shape:
        case "usd":
            x, y, z = np.broadcast_to(config.scale or 1.0, 3).tolist()
            link, warnings = load_object(locate(config.usd or ""), (x, y, z))
            findings: list[RobotFinding] = []
            if cache:
                (link,) = decompose_colliders([link], cache / "meshes", findings)
            return link, [*warnings, *map(str, findings)]
        case "bin":
            return Link(config.name, colliders=open_box(config.size or (0.3, 0.3, 0.1))), []
        case "cuboid":
            geom = Geom("box", tuple(edge / 2 for edge in config.size or (0.05,) * 3))
        case "sphere":
            geom = Geom("sphere", (radius,))
        case "cone":
            geom = Geom("mesh", mesh=cone(radius, height))
        case kind:
            geom = Geom(kind, (radius, height / 2))
    if not geom.is_solid:
        raise BadArgumentError("the cone is too thin to simulate", "Bring its radius and height closer together.")
    return Link(config.name, colliders=(geom,)), []
