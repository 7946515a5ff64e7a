"""What to load, and what overrides the robot JSON."""

from dataclasses import dataclass

from dex_isaac_mcp.config.robot import Actuator
from dex_isaac_mcp.core.schema import arg
from dex_isaac_mcp.settings import DEFAULT_DT


@dataclass(frozen=True)
class LoadOptions:
    """The options of one load. They are also the daemon's flags, whose help is the text of these fields."""

    robot: str | None = arg(
        "A robot JSON, a model file or the name of an example. If omitted, it is ISAAC_MCP_ROBOT, or else franka.",
        None,
        fewest=1,
    )
    usd: str | None = arg(
        "A model file or URL. It is loaded by itself, or in place of the model that the robot JSON names.",
        None,
        fewest=1,
    )
    engine: str = arg("The physics engine.", "mujoco")
    gui: bool = arg("Show the live view: a web page on loopback, or Kit's window. It is off by default.", False)
    ground: bool = arg("Add a floor at z = 0. It is on by default.", True)
    self_collisions: bool | None = arg("Let links collide with each other. If omitted, the robot JSON decides.", None)
    pos_iters: int | None = arg(
        "The position iterations of the PhysX solver. If omitted, the robot JSON decides.", None, low=1, high=255
    )
    actuator: Actuator = arg("Gains that override those of the robot JSON.", Actuator())
    dt: float = arg(
        "The physics step in seconds, such as 0.002 or 1/500. If omitted, it is 1/120.", DEFAULT_DT, low=1e-5, high=0.1
    )
    device: str | None = arg("Where physics runs: cpu or cuda:N. Only the isaac engine can use a GPU.", None)
