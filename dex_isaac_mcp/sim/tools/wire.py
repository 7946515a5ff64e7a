"""The commands that the daemon's socket accepts, but that are not offered as tools."""

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.scene.reports import Stats
from dex_isaac_mcp.sim.tools.motion import PlayState
from dex_isaac_mcp.sim.tools.props import SpawnObject
from dex_isaac_mcp.sim.tools.session import ReloadArguments, SimStatus, StopResult

PROTOCOL_VERSION = 1


@frozen
class Ping(Command, wire="ping", result=str, effect="read"):
    """Answer "pong" at once, even while another call is running."""


@frozen
class GetLoadId(Command, wire="load_id", result=str, effect="read"):
    """Give a token for the load that this connection last saw, at once. A new connection sees the present one.

    A later request on any connection may carry it as `load_id`, and is then refused if a robot has been loaded since.
    """


@frozen
class CancelResult:
    cancelled: bool


@frozen
class Cancel(Command, wire="cancel", result=CancelResult, effect="write"):
    """Cancel a request that was sent on this connection. That request fails with the code `cancelled`."""

    id: float | str = arg("The id that the request to cancel was sent with.")


@frozen
class Pause(Command, wire="pause", result=PlayState, effect="write"):
    """Stop running physics in real time between calls."""


@frozen
class ResetStats(Command, wire="reset_stats", result=Stats, effect="write"):
    """Clear the figures that sim_get_stats reports."""


@frozen
class Load(ReloadArguments, wire="load", result=SimStatus, effect="destroy"):
    """Load a robot in the running daemon, as sim_reload does. If that fails, the old robot stays loaded."""


@frozen
class TunedRobot:
    """All that another daemon needs to load the same robot and props."""

    config: dict[str, object] = out("A robot JSON for the loaded robot, with its present gains and couplings.")
    robot_config: str | None = out("The path of the robot JSON that was loaded, if there was one.")
    dt: float = out("The length of one physics step, in seconds. A robot JSON has no key for it.")
    ground: bool = out("Whether there is a floor. A robot JSON has no key for it.")
    props: list[SpawnObject] = out("For each prop, the arguments that would spawn it where it is now.")
    added: dict[str, dict[str, object]] | None = out("The robot JSON of each added robot, by its name.", optional=True)


@frozen
class GetTuned(Command, wire="tuned", result=TunedRobot, effect="read"):
    """Describe the loaded robot with its present gains, couplings and props."""

    robot: str | None = arg("The robot of the scene whose JSON is `config`. By default, the first.", None)


@frozen
class Shutdown(Command, wire="shutdown", result=StopResult, effect="destroy"):
    """Cancel other clients' requests, reply, and end the daemon."""
