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
from dex_isaac_mcp.runners.docker import docker, has_image, image_of, mounted_folders
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.host.placement import Placement

_OLDEST_DRIVER = 580  # What Isaac Sim 5.1 is tested with.
_OLDEST_COMPOSE = (2, 17)
_PROBE = """
import importlib.metadata, importlib.util
print(importlib.metadata.version("isaaclab"), "Newton" if importlib.util.find_spec("isaaclab_newton") else "Kit")
"""


@frozen
class Finding:
    """`problem` stops the chosen engine. `absent` is what only something else needs."""

    check: str
    status: Literal["ok", "absent", "problem"]
    detail: str
    fix: str = ""


class _LackError(WorkbenchError):
    """What a check raises."""


def examine(settings: Settings, engine: str | None = None, runner: str | None = None) -> list[Finding]:
    placement = Placement.choose(settings, engine, runner)
    container, kit = placement.runner == "compose", placement.is_kit_container
    local_isaac = placement.engine == "isaac" and not container

    def run(name: str, needed: bool, check: Callable[[], str]) -> Finding:
        try:
            return Finding(name, "ok", check())
        except WorkbenchError as error:
            detail = error.message + (f": {error.details.splitlines()[-1]}" if error.details else "")
            return Finding(name, "problem" if needed else "absent", detail, error.hint)

    isaac = run("local Isaac Lab", local_isaac, lambda: _local_isaac(settings))
    return [
        run("Python", True, _python),
        run("extra: robots", False, lambda: _extra("robots", has_robot_data())),
        run("extra: view", False, lambda: _extra("view", bool(find_spec("viser")))),
        run("extra: physx", placement.engine == "physx", lambda: _extra("physx", bool(find_spec("sapien")))),
        run("folders", True, lambda: _folders(settings)),
        run("socket", True, lambda: _socket(settings.socket)),
        run("Docker", container, _docker),
        run("compose", container, _compose),
        run("NVIDIA driver", kit, _driver),
        run("NVIDIA runtime", kit, _runtime),
        run("NGC login", False, _ngc_login),
        run("image", False, lambda: _image(settings)),
        run("licence", kit or (local_isaac and isaac.detail.endswith("Kit")), lambda: _licence(settings)),
        isaac,
        run("display", False, _display),
    ]


def _output(*command: str) -> str | None:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.strip()


def _python() -> str:
    if missing := [name for name in ("mcp", "mujoco", "numpy", "PIL", "pxr", "trimesh") if not find_spec(name)]:
        raise _LackError(
            f"{sys.executable} lacks {', '.join(missing)}", "In a clone, run `uv sync` or `pip install .`."
        )
    return platform.python_version()


def _extra(name: str, present: bool) -> str:
    if not present:
        raise _LackError("not installed", install_hint(name))
    return "installed"


def _nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if each.exists())


def _folders(settings: Settings) -> str:
    for folder in map(_nearest_existing, (settings.cache, *mounted_folders(settings))):
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            hint = (
                f"If Docker made it, it is root's: sudo chown -R {os.getuid()}:{os.getgid()} {shlex.quote(str(folder))}"
            )
            raise _LackError(f"{folder} is not a folder that you can write", hint)
    return f"{settings.home} is writable"


def _socket(path: Path) -> str:
    if path.exists() and not path.is_socket():
        raise _LackError(f"{path} exists and is not a socket", "Move it, or set ISAAC_MCP_SOCKET.")
    if not os.access(_nearest_existing(path.parent), os.W_OK | os.X_OK):
        raise _LackError(f"the folder of {path} cannot be written", "Set ISAAC_MCP_SOCKET to a path that can.")
    deep = len(os.fsencode(path)) > 107
    return f"{path}" + " (over 107 bytes: only this project's clients can reach it)" * deep


def _docker() -> str:
    try:
        return "engine " + docker("version", "--format", "{{.Server.Version}}").strip()
    except DockerError as error:
        hint = "Install and start Docker Engine, join the docker group and log in again; or correct DOCKER_HOST."
        raise _LackError(error.message, hint, error.details) from None


def _compose() -> str:
    version = _output("docker", "compose", "version", "--short") or ""
    number = tuple(map(int, re.findall(r"\d+", version)[:2]))  # Some builds call themselves "dev".
    if not version or () < number < _OLDEST_COMPOSE:
        raise _LackError(
            f"version {version}" if version else "not installed", "Install a current docker-compose-plugin."
        )
    return version


def _driver() -> str:
    cards = _output("nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader")
    if not cards or int(cards.partition(".")[0]) < _OLDEST_DRIVER:
        hint = f"Isaac Sim needs an RTX GPU, with driver {_OLDEST_DRIVER} or newer. The mujoco engine needs neither."
        raise _LackError(f"driver {cards}" if cards else "nvidia-smi finds no GPU", hint)
    return "; ".join(cards.splitlines())


def _runtime() -> str:
    if "nvidia" in (_output("docker", "info", "--format", "{{json .Runtimes}}") or ""):
        return "registered with Docker"
    if shutil.which("nvidia-container-runtime-hook"):
        return "its hook is installed"
    hint = "Install the NVIDIA Container Toolkit, run `nvidia-ctk runtime configure` as root, and restart Docker."
    raise _LackError("Docker has no NVIDIA runtime", hint)


def _ngc_login() -> str:
    """Only the names of the registries are looked at."""
    try:
        config = json.loads(Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json").read_text())
    except (OSError, ValueError):
        config = {}
    if not any("nvcr.io" in name for key in ("auths", "credHelpers") for name in config.get(key, ())):
        hint = "If the pull is refused: `docker login nvcr.io`, as the user $oauthtoken, with an NGC API key."
        raise _LackError("not logged in to nvcr.io", hint)
    return "nvcr.io has a login"


def _image(settings: Settings) -> str:
    hint = "The first start builds it, from a download of many GB. `dex-isaac compose build` does it now."
    try:
        image = image_of(settings, settings.simd_service)
        if has_image(image):
            return image
    except DockerError as error:
        raise _LackError("unknown", "Fix Docker and compose first. " + hint, error.details) from None
    raise _LackError(f"{image} is not built yet", hint)


def _licence(settings: Settings) -> str:
    settings.require_licence()
    return "accepted; telemetry is " + ("on" if settings.telemetry else "off")


def _local_isaac(settings: Settings) -> str:
    found = _output(settings.python or sys.executable, "-c", _PROBE)
    if not found:
        detail = f"{settings.python} has no Isaac Lab" if settings.python else "ISAAC_MCP_PYTHON is not set"
        raise _LackError(detail, "To run without the container, set ISAAC_MCP_PYTHON to Isaac Lab's Python.")
    return found.splitlines()[-1].replace(" ", ", with ")


def _display() -> str:
    display = os.environ.get("DISPLAY", "")
    if not (display.startswith(":") and Path("/tmp/.X11-unix", "X" + display[1:].partition(".")[0]).exists()):
        raise _LackError("no local X display", "Only Kit's window needs one. Pictures and the browser view do not.")
    return f"{display}; for Kit's window, run `xhost +si:localuser:$USER`"
