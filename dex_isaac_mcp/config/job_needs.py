"""The environment variables and mounts that any job needs to run this package, whether a trainer or the daemon."""

from collections.abc import Iterable
from pathlib import Path

from dex_isaac_mcp.config.paths import package_search_path
from dex_isaac_mcp.runners.base import mount_for
from dex_isaac_mcp.settings import EXAMPLES_DIR, PACKAGE_DIR, Settings


def job_env(settings: Settings) -> dict[str, str]:
    """Return the environment variables to set for a job."""
    return {**settings.daemon_env(), "PYTHONUNBUFFERED": "1", "ROS_PACKAGE_PATH": package_search_path()}


def job_reads(files: Iterable[Path]) -> tuple[Path, ...]:
    """Return the folders that a container must mount for a job that reads these files."""
    return PACKAGE_DIR, EXAMPLES_DIR, *(mount_for(path) for file in files for path in (file, file.resolve()))
