"""One sine cycle through every driven joint's range."""

import math
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.config.joints import JointSpec
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.reports import Stats
from dex_isaac_mcp.scene.rig import Rig, Schedule

_UNLIMITED_REACH = {"rad": np.pi, "m": 0.1}


def working_range(joint: JointSpec, around: float) -> tuple[float, float]:
    """The limits; for a joint that lacks one, half a turn or 0.1 m either side of `around`."""
    if joint.limited:
        return joint.lower, joint.upper
    return joint.clamp(around - _UNLIMITED_REACH[joint.unit]), joint.clamp(around + _UNLIMITED_REACH[joint.unit])


def wave(rig: Rig, steps: int, progress: Progress) -> Stats:
    """The statistics start afresh."""
    rig.require_sane()
    rig.reset_stats()
    rig.run(steps, progress, wave_schedule(rig, steps))
    return replace(rig.tally.report(rig.roles), note=speed_limit_note(rig, steps))


def wave_schedule(rig: Rig, steps: int) -> Schedule:
    """From mid-range and back to it, with neighbours going opposite ways."""
    low, high = working_ranges(rig)
    swing = (high - low) / 2 * (-1) ** np.arange(len(low))
    return lambda at: (low + high) / 2 + np.outer(np.sin(2 * np.pi * at / steps), swing)


def speed_limit_note(rig: Rig, steps: int) -> str | None:
    """Says so where the wave asks for more than a speed limit allows: the error then hardly depends on the gains."""
    low, high = working_ranges(rig)
    needed = np.pi * (high - low) / [rig.gains.velocity[name] for name in rig.roles.driven] / rig.setup.dt
    rushed = [name for name, each in zip(rig.roles.driven, needed, strict=True) if each > steps]
    if not rushed:
        return None
    return (
        f"This wave is faster than the velocity limit of {join_names(rushed, 4)}, so the error there says little about "
        f"the gains. Use at least {math.ceil(needed.max()):,} steps."
    )


def working_ranges(rig: Rig) -> Array:
    """The lower and the upper ends, by driven joint."""
    return (
        np.array([working_range(rig.joint(name), rig.targets[rig.index[name]]) for name in rig.roles.driven])
        .reshape(-1, 2)
        .T
    )
