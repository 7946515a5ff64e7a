"""The `docker` command, and the compose project. Every call has a time limit."""

import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from dex_isaac_mcp.errors import DockerError
from dex_isaac_mcp.runners.base import Tick
from dex_isaac_mcp.settings import PREFIX, Settings

QUERY_SECONDS = 30.0
KIT_FOLDERS = ("cache", "data", "home", "logs")

_DOCTOR = "`dex-isaac doctor` checks Docker, and says what to fix."
_SHIPPED = ("docker-compose.yaml", "gpu.yaml", "display.yaml")


def docker(*args: str, env: dict[str, str] | None = None, seconds: float | None = None) -> str:
    """Run a quick `docker` command, and return its standard output. Raises `DockerError` if it fails."""
    seconds = seconds or QUERY_SECONDS
    try:
        done = subprocess.run(
            ["docker", *args], env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, check=False
        )
    except FileNotFoundError:
        raise DockerError("Docker is not installed", "Install Docker Engine with its compose plugin.") from None
    except subprocess.TimeoutExpired:
        raise DockerError(
            f"Docker is unreachable: `docker {args[0]}` gave no answer in {seconds:g} s", _DOCTOR
        ) from None
    complaint = done.stderr.decode(errors="replace").strip()[-1500:]
    if done.returncode:
        if args[0] == "compose" and ("unknown flag: --project" in complaint or "not a docker command" in complaint):
            raise DockerError("Docker is installed without its compose plugin", "Install docker-compose-plugin.")
        lost = any(words in complaint.lower() for words in ("cannot connect", "failed to connect", "trying to connect"))
        raise DockerError("Docker is unreachable" if lost else f"`docker {args[0]}` failed", _DOCTOR, complaint)
    return done.stdout.decode(errors="replace") + (complaint if args[0] == "logs" else "")


def docker_to_log(args: Sequence[str], env: dict[str, str], log: Path, seconds: float, tick: Tick, doing: str) -> bool:
    """Run a slow `docker` command, with its output appended to `log`. Returns whether it succeeded."""
    deadline = time.monotonic() + seconds
    with log.open("ab") as output:
        process = subprocess.Popen(["docker", *args], env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        while process.poll() is None:
            if time.monotonic() > deadline:
                raise DockerError(f"{doing} took over {seconds:g} s", _DOCTOR)
            tick(doing)
            time.sleep(0.05)
    finally:
        process.terminate()
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
    return process.returncode == 0


def compose_command(settings: Settings, gpu: bool, display: bool) -> list[str]:
    """`compose` and its files: ours, then the user's from COMPOSE_FILE, which may name ours again."""
    folder = settings.compose_dir
    wanted = [folder / name for name, used in zip(_SHIPPED, (True, gpu, display), strict=True) if used]
    files = [wanted[0], *(path for path in wanted[1:] if path.exists())]
    for entry in settings.compose_files:
        path = entry.absolute() if entry.exists() else folder / entry
        if not path.is_file():
            raise DockerError(f"COMPOSE_FILE names {entry}, which does not exist", "Give an absolute path.")
        if not any(path.resolve() == known.resolve() for known in files):
            files.append(path)
    return ["compose", "--project-directory", str(folder), *(word for path in files for word in ("-f", str(path)))]


def compose_env(settings: Settings) -> dict[str, str]:
    """This process's environment, with the variables that the compose files use."""
    ours = {"LOGS_DIR": str(settings.logs), "USER": f"{os.getuid()}:{os.getgid()}"}
    return {**os.environ, **settings.daemon_env(), **{PREFIX + name: value for name, value in ours.items()}}


def mounted_folders(settings: Settings) -> list[Path]:
    """The folders that the compose file mounts for Isaac's logs and caches."""
    return [settings.logs, *(settings.cache / "kit" / name for name in KIT_FOLDERS)]


def make_mounted_folders(settings: Settings) -> None:
    """Create them as this user. Docker would create a missing one as root."""
    for folder in mounted_folders(settings):
        folder.mkdir(parents=True, exist_ok=True)


def image_of(settings: Settings, service: str) -> str:
    """The name of a compose service's image."""
    command = compose_command(settings, gpu=False, display=False)
    return docker(*command, "config", "--images", service, env=compose_env(settings)).split()[0]


def has_image(name: str) -> bool:
    """Whether Docker has this image on its own disk."""
    try:
        docker("image", "inspect", "--format", "{{.Id}}", name)
    except DockerError as error:
        if "no such image" not in error.details.lower():
            raise
        return False
    return True
