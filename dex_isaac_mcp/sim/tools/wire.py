"""Commands that are on the daemon's socket, and are no tool."""

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.scene.reports import Stats
from dex_isaac_mcp.sim.tools.motion import Playing
from dex_isaac_mcp.sim.tools.props import SpawnObject
from dex_isaac_mcp.sim.tools.session import Respawn, Status, Stopped

PROTOCOL_VERSION = 1


@frozen
class Ping(Command, wire="ping", result=str, effect="read"):
    """Answers "pong", also during a long call."""


@frozen
class Cancelled:
    cancelled: bool


@frozen
class Cancel(Command, wire="cancel", result=Cancelled, effect="write"):
    """End a request of this connection with the code `cancelled`."""

    id: float | str = arg("The id of that request.")


@frozen
class Pause(Command, wire="pause", result=Playing, effect="write"):
    """Stop running in real time."""


@frozen
class ResetStats(Command, wire="reset_stats", result=Stats, effect="write"):
    """Start the statistics afresh."""


@frozen
class Load(Respawn, wire="load", result=Status, effect="destroy"):
    """What `sim_reload` sends: load a robot in this process. If that fails, the old one stays."""


@frozen
class Tuned:
    """`config` is a robot JSON. `dt` and `ground` have no key there."""

    config: dict[str, object]
    robot_config: str | None
    dt: float
    ground: bool
    props: list[SpawnObject] = out("What would spawn each prop where it is now.")


@frozen
class GetTuned(Command, wire="tuned", result=Tuned, effect="read"):
    """The loaded robot, with its live gains and couplings."""


@frozen
class Shutdown(Command, wire="shutdown", result=Stopped, effect="destroy"):
    """Cancel other clients' requests, reply and exit."""
