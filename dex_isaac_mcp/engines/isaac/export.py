"""Exports a tuned robot as a Python module with an Isaac Lab `ArticulationCfg`, and the USD that it spawns."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from pxr import Sdf

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.engines.base import Setup
from dex_isaac_mcp.engines.isaac.actuator_configs import actuator_groups, python_table
from dex_isaac_mcp.engines.isaac.staging import stage_robot
from dex_isaac_mcp.models.transforms import to_quaternion
from dex_isaac_mcp.models.usd.writer import body_names, identifiers

_MODULE = '''\
"""A robot for Isaac Lab {version}, written by dex-isaac-mcp. Gains are SI: N·m/rad and N·m·s/rad, or N/m and N·s/m."""

from pathlib import Path

import isaaclab.sim as sim_utils
from isaaclab.actuators import {classes}
from isaaclab.assets import ArticulationCfg

{constant} = ArticulationCfg(
    prim_path="{{ENV_REGEX_NS}}/Robot",
    # That file holds the articulation root, the base's anchor, the solver's settings and the collision filters.
    spawn=sim_utils.UsdFileCfg(usd_path=str(Path(__file__).parent / {usd!r})),
    init_state=ArticulationCfg.InitialStateCfg(
        pos={position},
        rot={rotation},  # {order}
        joint_pos={start},
    ),
    actuators={{
{actuators}
    }},
)
'''


def config_constant(name: str) -> str:
    """The name under which the module has the config of a robot of this name."""
    return identifiers([name])[name].upper() + "_CFG"


def write_articulation_config(
    name: str, setup: Setup, gains: Gains, is_3: bool, path: Path, folder: Path, keep_frames: bool = True
) -> tuple[dict[str, str], list[Path]]:
    """Write the module to `path`, and its USD files into `folder`. In the USD, the base is at the origin.

    Args:
        name: The robot's name, from which the name of the module's constant is made.
        is_3: Whether to write for Isaac Lab 3.0. If not, it is for 2.3.
        keep_frames: Whether each link and named frame is a rigid body. If not, welded links are one.

    Returns:
        The names of the joints and the bodies in Isaac Lab, by their names in the model; and the files that were
        written into `folder`.
    """
    model = setup.model
    folder.mkdir(parents=True, exist_ok=True)
    staged = stage_robot(replace(setup, model=replace(model, root_pose=np.eye(4))), folder, not is_3, keep_frames)
    files = [staged.file]
    if staged.copied_because:  # Refer to the copy by a relative path, so that the folder can be moved.
        copy = folder / "model.usdc"
        files.append(copy)
        layer = Sdf.Layer.FindOrOpen(str(staged.file))
        layer.UpdateCompositionAssetDependency(str(copy), "./model.usdc")
        layer.Save()
    names = dict(zip((joint.name for joint in model.movable), staged.joints, strict=True))
    bodies = body_names(model, keep_frames) if staged.copied_because else {}

    start = {
        joint.name: _inside_limits(position, joint.lower, joint.upper)
        for joint, position in zip(model.movable, setup.start, strict=True)
    }
    groups = actuator_groups(setup, gains, names, is_3)
    text = _MODULE.format(
        version="3.0" if is_3 else "2.3",
        constant=config_constant(name),
        usd=f"{folder.name}/{staged.file.name}",
        position=tuple(model.root_pose[:3, 3].round(7).tolist()),
        rotation=tuple(np.roll(to_quaternion(model.root_pose), -1 if is_3 else 0).round(7).tolist()),
        order="x, y, z, w" if is_3 else "w, x, y, z",
        start=python_table({names[joint]: position for joint, position in start.items()}, 8),
        classes=", ".join(sorted({group.config_class for group in groups})),
        actuators="\n".join(group.source for group in groups),
    )
    path.write_text(text, encoding="utf-8")
    return bodies | names, files


def _inside_limits(position: float, lower: float, upper: float) -> float:
    """Move a position just inside the limits. Isaac Lab refuses a start beyond a limit, and compares in 32 bits."""
    margin = min(2e-6 * max(1, abs(position)), (upper - lower) / 2) if position and math.isfinite(upper - lower) else 0
    return float(min(max(position, lower + margin), upper - margin))
