"""The handlers of the tools that save the simulation's state and return to it."""

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import LimitError, not_found
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.sim.tools.snapshots import Restore, Snapshot, SnapshotResult
from dex_isaac_mcp.sim.workbench import Workbench


def snapshot(command: Snapshot, bench: Workbench, progress: Progress) -> SnapshotResult:
    """Save the scene's state under a name."""
    rig = bench.rig
    rig.raise_if_diverged()
    if command.name not in bench.snapshots and len(bench.snapshots) >= limits.SNAPSHOTS:
        message = f"the limit of {limits.SNAPSHOTS} snapshots is reached"
        raise LimitError(message, "Give the name of an old snapshot, which is then replaced.")
    bench.snapshots[command.name] = bench.scene.save()
    return SnapshotResult(command.name, rig.steps, list(bench.snapshots))


def restore(command: Restore, bench: Workbench, progress: Progress) -> SnapshotResult:
    """Return to a saved state, and pause."""
    if command.name not in bench.snapshots:
        raise not_found("snapshot", command.name, bench.snapshots, "sim_reload drops all snapshots.")
    saved = bench.snapshots[command.name]
    bench.scene.restore(saved)
    bench.playing = False
    return SnapshotResult(command.name, saved.steps, list(bench.snapshots))
