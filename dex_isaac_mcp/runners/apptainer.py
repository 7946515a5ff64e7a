"""Puts a job's command inside an Apptainer image, with what the compose file would mount."""

from dataclasses import replace
from pathlib import Path

from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import Job, outermost
from dex_isaac_mcp.runners.docker import make_mounted_folders
from dex_isaac_mcp.settings import CONTAINER_WORKDIR, DOCKER_DIR, Settings

# Apptainer passes the host's environment in, and isaaclab.sh prefers an active venv or conda to Isaac's own Python.
_OF_THE_HOSTS_PYTHON = ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONHOME", "PYTHONPATH")


def inside_image(job: Job, settings: Settings) -> Job:
    """The same job, run inside the image. The supervisor stays outside, so it also records Apptainer's own failures."""
    make_mounted_folders(settings)
    kit = settings.cache / "kit"
    writes = outermost((settings.home, *job.writes), [])
    mounts = [_mount(path, path) for path in writes]
    mounts += [_mount(path, path) + ",ro" for path in outermost((DOCKER_DIR, *job.reads), writes)]
    mounts += [_mount(settings.logs, CONTAINER_WORKDIR / "logs")]
    mounts += [_mount(kit / name, Path("/isaac-sim/kit", name)) for name in ("cache", "data", "logs")]
    start = ["env", *(word for name in _OF_THE_HOSTS_PYTHON for word in ("-u", name)), "PYTHONNOUSERSITE=1"]
    # Without --no-eval, Apptainer passes the environment through a shell.
    start += ["apptainer", "exec", "--no-eval", "--writable-tmpfs"]
    if job.gpu:
        start.append("--nv")
    start += [f"--pwd={job.cwd}", *(f"--mount={mount}" for mount in mounts), settings.slurm.image]
    python = ["/bin/sh", str(DOCKER_DIR / "entrypoint.sh")]
    inner = [*python, *job.command[1:]] if job.command[0] == supervisor.PYTHON else job.command
    return replace(job, command=(*start, *inner), cwd=job.folder)


def _mount(source: Path, target: Path) -> str:
    """The value of a `--mount` flag, quoted as CSV, which is how Apptainer reads it."""
    fields = "type=bind", f"source={source}", f"destination={target}"
    return ",".join('"' + field.replace('"', '""') + '"' for field in fields)
