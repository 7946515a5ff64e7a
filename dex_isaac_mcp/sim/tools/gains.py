"""The tools that change gains and couplings while the simulator runs."""

from dex_isaac_mcp.config.robot import Actuator
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.scene.reports import CouplingReport, Params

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
    warnings: list[str] | None = out("Where the physics step is too long to show a motor.", optional=True)


@frozen
class SetParams(
    Actuator, Command, tool="sim_set_params", result=ParamsReport, effect="write", refused=_LOAD_TIME_SETTINGS
):
    """Change the gains, limits and motors of the joint drives without reloading. Give each argument as one value for
    all joints that have a drive, or as a map from a joint name or regular expression to a value. What you omit stays as
    it is. The change lasts until sim_reset or sim_reload, and is not written to any file. Returns what is now in force.
    """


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
