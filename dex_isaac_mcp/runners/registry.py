"""Gives the runner that the user named, and never another."""

from collections.abc import Sequence
from pathlib import Path

from dex_isaac_mcp.runners.base import Runner, read_record
from dex_isaac_mcp.runners.local import LocalRunner
from dex_isaac_mcp.settings import Settings


def get_runner(name: str, settings: Settings, service: str | None = None, sbatch_args: Sequence[str] = ()) -> Runner:
    """Make the runner of this name. `service` is the compose service, by default the daemon's.

    Only that runner is imported, which keeps a call of the CLI quick.
    """
    if name == "compose":
        from dex_isaac_mcp.runners.compose import ComposeRunner

        return ComposeRunner(settings, service or settings.simd_service)
    if name == "slurm":
        from dex_isaac_mcp.runners.slurm import SlurmRunner

        return SlurmRunner(settings.slurm, sbatch_args)
    return LocalRunner()


def runner_of(folder: Path, settings: Settings) -> Runner:
    """The runner that started the last job in this folder."""
    record = read_record(folder)
    return get_runner(record.get("runner", "local"), settings, record.get("service"))
