"""Snapshots and traces."""

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import LimitError, NotFoundError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.sim.tools.snapshots import Kept, Restore, Snapshot
from dex_isaac_mcp.sim.workbench import Workbench


def snapshot(command: Snapshot, bench: Workbench, progress: Progress) -> Kept:
    rig, kept = bench.rig, bench.snapshots
    rig.require_sane()
    if command.name not in kept and len(kept) >= limits.SNAPSHOTS:
        raise LimitError(f"the limit of {limits.SNAPSHOTS} snapshots is reached", "Use the name of an old one.")
    kept[command.name] = rig.save(), rig.steps
    return Kept(command.name, rig.steps, list(kept))


def restore(command: Restore, bench: Workbench, progress: Progress) -> Kept:
    rig, kept = bench.rig, bench.snapshots
    if command.name not in kept:
        hint = f"{did_you_mean(command.name, kept)}The snapshots are: {join_names(kept)}. A reload drops them all."
        raise NotFoundError(f"unknown snapshot {short_repr(command.name)}", hint)
    state, steps = kept[command.name]
    rig.restore(state)
    rig.steps, bench.playing = steps, False
    return Kept(command.name, steps, list(kept))
