"""The tools that change gains and couplings while the simulator runs."""

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.scene.reports import CouplingReport, Params

GainArgument = float | dict[str, float | None] | None

# Arguments that a user may expect sim_set_params to take, each with the hint that refuses it.
_LOAD_TIME_SETTINGS = {
    **dict.fromkeys(
        ("usd", "robot", "pos_iters", "self_collisions", "ground"),
        "This setting is fixed when the robot is loaded. Pass it to sim_reload instead.",
    ),
    **dict.fromkeys(
        ("vel_iters", "fix_root_link", "spawn_pos"),
        "This setting is fixed when the robot is loaded. Change it in the robot JSON, then call sim_reload.",
    ),
}


@frozen
class ParamsReport:
    params: Params = out("The gains and solver settings that are now in force.")


@frozen
class SetParams(Command, tool="sim_set_params", result=ParamsReport, effect="write", refused=_LOAD_TIME_SETTINGS):
    """Change the gains and limits of the joint drives without reloading. Give each argument as one number for all
    joints that have a drive, or as a map from a joint name or regular expression to a number. What you omit stays as it
    is. The change lasts until sim_reset or sim_reload, and is not written to any file. Returns the gains now in force.
    """

    stiffness: GainArgument = arg(
        "The position gain, in N·m/rad, or in N/m for a prismatic joint.", None, low=0, high=limits.GAIN
    )
    damping: GainArgument = arg(
        "The velocity gain, in N·m·s/rad, or in N·s/m for a prismatic joint.", None, low=0, high=limits.GAIN
    )
    effort: GainArgument = arg(
        "The largest torque (N·m) or force (N) that the drive may apply.", None, low=0, high=limits.GAIN
    )
    velocity: GainArgument = arg(
        "The joint's speed limit, in rad/s, or in m/s for a prismatic joint.", None, low=1e-6, high=limits.GAIN
    )


@frozen
class Couplings:
    couplings: list[CouplingReport] = out("Every coupling, with its present ratio.")


@frozen
class SetCoupling(Command, tool="sim_set_coupling", result=Couplings, effect="write"):
    """Change the ratios of the couplings that the robot JSON declares. A coupling sets one joint's target from
    another's: follower target = ratio * leader target. This tool cannot add a coupling. The change lasts until
    sim_reset or sim_reload. Returns all couplings.
    """

    ratios: dict[str, float] = arg(
        "A map from the exact name of a follower joint to its new ratio. Other couplings stay as they are.",
        fewest=1,
        low=-1000,
        high=1000,
    )
