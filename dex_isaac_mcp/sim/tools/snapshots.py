"""The tools that save the simulation's state and return to it."""

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out


@frozen
class SnapshotResult:
    name: str = out("The name of this snapshot.")
    steps: int = out("The step count at which it was taken.")
    snapshots: list[str] = out("The names of all snapshots.")


@frozen
class Snapshot(Command, tool="sim_snapshot", result=SnapshotResult, effect="write"):
    """Save the simulation's state under a name, so that sim_restore can return to it. Use it to try several things from
    one starting point. It holds the robots with their state, targets, gains and couplings, and the props, payloads,
    forces and sensors. Snapshots are kept in memory until sim_reload or sim_down.
    """

    name: str = arg(
        "The name to save it under. An older snapshot of that name is replaced.", "default", fewest=1, most=64
    )


@frozen
class Restore(Command, tool="sim_restore", result=SnapshotResult, effect="destroy"):
    """Return to a state that sim_snapshot saved, and pause. All that it holds goes back, and so does the
    step count. The snapshot is kept, so you can restore it again.
    """

    name: str = arg("The name that was given to sim_snapshot.", "default", fewest=1, most=64)
