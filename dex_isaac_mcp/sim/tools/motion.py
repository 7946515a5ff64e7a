"""Commanding joints, advancing time and reading the state."""

from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.scene.reports import Stats

Joints = tuple[str, ...] | str | None


def joints_argument() -> Any:
    return arg("Patterns; default all.", None)


@frozen
class JointState:
    names: list[str]
    pos: list[float | None]
    vel: list[float | None]
    driven_names: list[str]
    driven_unit: list[float | None] = out("Measured position, 0..1 between the limits; null where unlimited.")
    driven_lower: list[float | None]
    driven_upper: list[float | None]
    driven_target: list[float] = out("rad or m.")
    root_pos: list[float | None]
    root_rot: list[float | None]
    diverged: str | None = out("If present, these numbers mean nothing.", optional=True)


@frozen
class GetJointState(Command, tool="sim_get_joint_state", result=JointState, effect="read"):
    """Joint positions, speeds, limits and targets, and the root's pose."""


@frozen
class GetStats(Command, tool="sim_get_stats", result=Stats, effect="read"):
    """Each joint's travel and mean tracking error since the last reset or wave."""


@frozen
class Targets:
    unit: list[float | None]
    names: list[str]
    clamped: list[str] | None = out("Joints whose value was outside 0..1, and was clamped.", optional=True)


@frozen
class SetTargets(Command, tool="sim_set_targets", result=Targets, effect="write"):
    """Set drive targets; sim_step then moves. 0 is the lower limit and 1 the upper; values outside are clamped."""

    unit: tuple[float | None, ...] | None = arg("0..1 per driven joint, in order; null keeps.", None)
    joints: dict[str, float] | None = arg("{joint or regex: 0..1}", None)
    positions: dict[str, float] | None = arg("{joint or regex: rad or m}", None, low=-limits.METRES, high=limits.METRES)


@frozen
class Poses:
    poses: dict[str, dict[str, float]]


@frozen
class ListPoses(Command, tool="sim_list_poses", result=Poses, effect="read"):
    """The robot JSON's named poses."""


@frozen
class SetPose(Command, tool="sim_set_pose", result=Targets, effect="write"):
    """Target a named pose; sim_step then moves. Joints that it does not name keep their targets."""

    name: str = arg("From sim_list_poses.", most=200)
    amount: float = arg("Target = base + amount*(pose - base).", 1, low=0, high=1)
    from_current: bool = arg("Base is the current target, not the lower limit.", False)


@frozen
class Stepped:
    steps: int = out("Since the load or the last sim_reset.")
    sim_time: float


@frozen
class Step(Command, tool="sim_step", result=Stepped, effect="write", wire_defaults={"n": 1}):
    """Advance physics as fast as it will go."""

    n: int = arg("Steps of dt (1/120 s by default).", 60, low=1, high=limits.STEPS)


@frozen
class Playing:
    playing: bool


@frozen
class Play(Command, tool="sim_play", result=Playing, effect="write"):
    """Run physics in real time between calls, or pause."""

    playing: bool = arg("False pauses.", True)


@frozen
class Wave(Command, tool="sim_wave", result=Stats, effect="write"):
    """Sweep each driven joint through its range, out of phase with its neighbour. Gives travel and tracking error."""

    n: int = arg("Steps for the one cycle.", 240, low=1, high=limits.STEPS)
