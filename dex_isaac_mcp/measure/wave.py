"""One sine cycle through every driven joint's range."""

import numpy as np

from dex_isaac_mcp.commands.sim.motion import Stats
from dex_isaac_mcp.measure.progress import Progress
from dex_isaac_mcp.measure.rig import Rig
from dex_isaac_mcp.robot.joints import JointSpec

_UNLIMITED_REACH = {"rad": np.pi, "m": 0.1}


def working_range(joint: JointSpec, around: float) -> tuple[float, float]:
    """The limits; for a joint that lacks one, half a turn or 0.1 m either side of `around`."""
    if joint.limited:
        return joint.lower, joint.upper
    return joint.clamp(around - _UNLIMITED_REACH[joint.unit]), joint.clamp(around + _UNLIMITED_REACH[joint.unit])


def wave(rig: Rig, steps: int, progress: Progress) -> Stats:
    """From mid-range and back to it, with neighbours going opposite ways. The statistics start afresh."""
    rig.require_sane()
    low, high = (
        np.array([working_range(rig.roles.joints[i], rig.targets[i]) for i in rig.driven.tolist()]).reshape(-1, 2).T
    )
    swing = (high - low) / 2 * (-1) ** np.arange(len(low))
    rig.reset_stats()
    rig.run(steps, progress, lambda at: (low + high) / 2 + np.outer(np.sin(2 * np.pi * at / steps), swing))
    return rig.tally.report(rig.roles)
