"""Checks this machine, and says how to fix what it lacks. It changes nothing and reaches no network."""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from dex_isaac_mcp.config.paths import has_robot_data
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.errors import DockerError, WorkbenchError, install_hint
from dex_isaac_mcp.host.dashboard_links import has_dashboard_extra
from dex_isaac_mcp.runners.docker import docker, has_image, image_of, mounted_folders
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.host.placement import Placement

_OLDEST_DRIVER = 580  # What Isaac Sim 5.1 is tested with.
_OLDEST_COMPOSE = (2, 17)
_MAX_SOCKET_PATH_BYTES = 107
_ISAAC_LAB_PROBE = """
import importlib.metadata, importlib.util
print(importlib.metadata.version("isaaclab"), "Newton" if importlib.util.find_spec("isaaclab_newton") else "Kit")
"""


@frozen
class CheckResult:
    """The outcome of one check. A `problem` stops the chosen engine from running; what is `absent` is optional."""

    check: str
    status: Literal["ok", "absent", "problem"]
    detail: str
    fix: str = ""


class _CheckFailedError(WorkbenchError):
    """Raised by a check that fails. Its hint is the fix."""


def check_machine(settings: Settings, engine: str | None = None, runner: str | None = None) -> list[CheckResult]:
    """Run every check. The engine and the runner, which default to the settings', decide which are required."""
    placement = Placement.choose(settings, engine, runner)
    uses_docker = placement.runner == "compose"
    uses_gpu_container = placement.is_kit_container
    uses_local_isaac = placement.engine == "isaac" and not uses_docker
    uses_physx = placement.engine == "physx"
    local_isaac = _run("local Isaac Lab", lambda: _check_local_isaac(settings), required=uses_local_isaac)
    uses_kit = uses_gpu_container or (uses_local_isaac and local_isaac.detail.endswith("Kit"))
    return [
        _run("Python", _check_python, required=True),
        _run("extra: robots", lambda: _check_extra("robots", has_robot_data()), required=False),
        _run("extra: ui", lambda: _check_extra("ui", has_dashboard_extra()), required=False),
        _run("extra: view", lambda: _check_extra("view", bool(find_spec("viser"))), required=False),
        _run("extra: motion", lambda: _check_extra("motion", bool(find_spec("ompl"))), required=False),
        _run("extra: physx", lambda: _check_extra("physx", bool(find_spec("sapien"))), required=uses_physx),
        _run("folders", lambda: _check_folders(settings), required=True),
        _run("socket", lambda: _check_socket(settings.socket), required=True),
        _run("Docker", _check_docker, required=uses_docker),
        _run("compose", _check_compose, required=uses_docker),
        _run("NVIDIA driver", _check_driver, required=uses_gpu_container),
        _run("NVIDIA runtime", _check_runtime, required=uses_gpu_container),
        _run("NGC login", _check_ngc_login, required=False),
        _run("image", lambda: _check_image(settings), required=False),
        _run("licence", lambda: _check_licence(settings), required=uses_kit),
        local_isaac,
        _run("display", _check_display, required=False),
    ]


def _run(name: str, check: Callable[[], str], *, required: bool) -> CheckResult:
    """Run a check, which returns what it found or raises what is wrong."""
    try:
        return CheckResult(name, "ok", check())
    except WorkbenchError as error:
        detail = error.message
        if error.details:
            detail += f": {error.details.splitlines()[-1]}"
        return CheckResult(name, "problem" if required else "absent", detail, error.hint)


def _command_output(*command: str) -> str | None:
    """Return what a command prints, or None if it fails."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.strip()


def _check_python() -> str:
    missing = [name for name in ("mcp", "mujoco", "numpy", "PIL", "pxr", "trimesh") if not find_spec(name)]
    if missing:
        raise _CheckFailedError(
            f"{sys.executable} cannot import {', '.join(missing)}",
            "In a clone of this project, run `uv sync` or `pip install .`.",
        )
    return platform.python_version()


def _check_extra(name: str, present: bool) -> str:
    if not present:
        raise _CheckFailedError("not installed", install_hint(name))
    return "installed"


def _nearest_existing(path: Path) -> Path:
    return next(candidate for candidate in (path, *path.parents) if candidate.exists())


def _check_folders(settings: Settings) -> str:
    for folder in map(_nearest_existing, (settings.cache, *mounted_folders(settings))):
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            chown = f"sudo chown -R {os.getuid()}:{os.getgid()} {shlex.quote(str(folder))}"
            hint = f"If Docker created this folder, it belongs to root. Run `{chown}`."
            raise _CheckFailedError(f"{folder} is not a folder that you can write to", hint)
    return f"{settings.home} is writable"


def _check_socket(path: Path) -> str:
    if path.exists() and not path.is_socket():
        raise _CheckFailedError(
            f"{path} exists and is not a socket", "Move that file, or set ISAAC_MCP_SOCKET to another path."
        )
    if not os.access(_nearest_existing(path.parent), os.W_OK | os.X_OK):
        raise _CheckFailedError(f"the folder of {path} is not writable", "Set ISAAC_MCP_SOCKET to a writable path.")
    if len(os.fsencode(path)) > _MAX_SOCKET_PATH_BYTES:
        return f"{path} (longer than {_MAX_SOCKET_PATH_BYTES} bytes, so only this project's clients can connect to it)"
    return str(path)


def _check_docker() -> str:
    try:
        return "Docker Engine " + docker("version", "--format", "{{.Server.Version}}").strip()
    except DockerError as error:
        hint = (
            "Install and start Docker Engine, join the docker group, and log in again. If DOCKER_HOST is set, check it."
        )
        raise _CheckFailedError(error.message, hint, error.details) from None


def _check_compose() -> str:
    version = _command_output("docker", "compose", "version", "--short") or ""
    number = tuple(map(int, re.findall(r"\d+", version)[:2]))  # Some builds call themselves "dev".
    hint = "Install a current docker-compose-plugin."
    if not version:
        raise _CheckFailedError("not installed", hint)
    if number and number < _OLDEST_COMPOSE:
        raise _CheckFailedError(f"version {version} is too old", hint)
    return version


def _check_driver() -> str:
    cards = _command_output("nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader")
    hint = f"Isaac Sim needs an RTX GPU, with driver {_OLDEST_DRIVER} or newer. The mujoco engine needs no GPU."
    if not cards:
        raise _CheckFailedError("nvidia-smi finds no GPU", hint)
    if int(cards.partition(".")[0]) < _OLDEST_DRIVER:
        raise _CheckFailedError(f"the driver is too old: {cards}", hint)
    return "; ".join(cards.splitlines())


def _check_runtime() -> str:
    if "nvidia" in (_command_output("docker", "info", "--format", "{{json .Runtimes}}") or ""):
        return "registered with Docker"
    if shutil.which("nvidia-container-runtime-hook"):
        return "nvidia-container-runtime-hook is installed"
    hint = "Install the NVIDIA Container Toolkit, run `nvidia-ctk runtime configure` as root, and restart Docker."
    raise _CheckFailedError("Docker has no NVIDIA runtime", hint)


def _check_ngc_login() -> str:
    """Look for a login to NVIDIA's registry. Only the names of registries are read, never a credential."""
    try:
        config = json.loads(Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json").read_text())
    except (OSError, ValueError):
        config = {}
    if not any("nvcr.io" in name for key in ("auths", "credHelpers") for name in config.get(key, ())):
        hint = (
            "You need a login only if the download of the Isaac Lab image is refused. "
            "Then run `docker login nvcr.io`, with the user name $oauthtoken and an NGC API key as the password."
        )
        raise _CheckFailedError("not logged in to nvcr.io", hint)
    return "logged in to nvcr.io"


def _check_image(settings: Settings) -> str:
    hint = "The first start builds the image, which downloads many GB. To build it now, run `dex-isaac compose build`."
    try:
        image = image_of(settings, settings.simd_service)
        if has_image(image):
            return image
    except DockerError as error:
        raise _CheckFailedError(
            "could not be checked", f"Fix Docker and compose first. {hint}", error.details
        ) from None
    raise _CheckFailedError(f"{image} has not been built yet", hint)


def _check_licence(settings: Settings) -> str:
    settings.require_licence()
    return "accepted; telemetry is " + ("on" if settings.telemetry else "off")


def _check_local_isaac(settings: Settings) -> str:
    found = _command_output(settings.python or sys.executable, "-c", _ISAAC_LAB_PROBE)
    if not found:
        detail = f"{settings.python} has no Isaac Lab" if settings.python else "ISAAC_MCP_PYTHON is not set"
        raise _CheckFailedError(detail, "To run without the container, set ISAAC_MCP_PYTHON to Isaac Lab's Python.")
    return found.splitlines()[-1].replace(" ", ", with ")


def _check_display() -> str:
    display = os.environ.get("DISPLAY", "")
    x_socket = Path("/tmp/.X11-unix", "X" + display[1:].partition(".")[0])
    if not (display.startswith(":") and x_socket.exists()):
        hint = "Only Isaac Sim's own window needs a display. Pictures and the browser view work without one."
        raise _CheckFailedError("no local X display", hint)
    return f"{display}; to let Isaac Sim open its window, run `xhost +si:localuser:$USER`"
