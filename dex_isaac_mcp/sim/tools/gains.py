"""Changing gains and couplings while the simulator runs."""

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg
from dex_isaac_mcp.scene.reports import CouplingReport, Params

GainArgument = float | dict[str, float | None] | None
_AT_SPAWN = "It is a spawn property: "
_SPAWN_PROPERTIES = {
    **dict.fromkeys(("usd", "robot", "pos_iters", "self_collisions", "ground"), _AT_SPAWN + "pass it to sim_reload."),
    **dict.fromkeys(("vel_iters", "fix_root_link", "spawn_pos"), _AT_SPAWN + "edit the robot JSON, then sim_reload."),
}


@frozen
class ParamsReport:
    params: Params


@frozen
class SetParams(Command, tool="sim_set_params", result=ParamsReport, effect="write", refused=_SPAWN_PROPERTIES):
    """Change drive gains live. Each is a number for all joints, or {joint or regex: number}."""

    stiffness: GainArgument = arg("N·m/rad or N/m.", None, low=0, high=limits.GAIN)
    damping: GainArgument = arg("N·m·s/rad or N·s/m.", None, low=0, high=limits.GAIN)
    effort: GainArgument = arg("Limit, N·m or N.", None, low=0, high=limits.GAIN)
    velocity: GainArgument = arg("Limit, rad/s or m/s.", None, low=1e-6, high=limits.GAIN)


@frozen
class Couplings:
    couplings: list[CouplingReport]


@frozen
class SetCoupling(Command, tool="sim_set_coupling", result=Couplings, effect="write"):
    """Change the ratios of the robot JSON's couplings: follower target = ratio * leader target."""

    ratios: dict[str, float] = arg("{follower: ratio}", fewest=1, low=-1000, high=1000)
