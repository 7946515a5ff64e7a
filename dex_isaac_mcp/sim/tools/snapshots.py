"""Keeping a state to come back to, and a motion to study."""

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg


@frozen
class Kept:
    name: str
    steps: int
    snapshots: list[str]


@frozen
class Snapshot(Command, tool="sim_snapshot", result=Kept, effect="write"):
    """Keep the state, gains and props, until a reload."""

    name: str = arg("Its name.", "default", fewest=1, most=64)


@frozen
class Restore(Command, tool="sim_restore", result=Kept, effect="destroy"):
    """Go back to a snapshot."""

    name: str = arg("Its name.", "default", fewest=1, most=64)
