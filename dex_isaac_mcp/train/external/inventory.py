"""Writes FOLDER/inventory.json: which trainers this Python has, and their tasks. Usage: FOLDER [--thorough].

By default it only reads the source of the task packages. Importing them takes seconds, and in Isaac Lab 2 needs Kit.
"""

import json
import os
import re
import sys
from contextlib import suppress
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

_LIBRARIES = ("skrl", "rsl_rl")
_SKRL_ALGORITHMS = ("amp", "ippo", "mappo")
_MOUNTED_EXTENSIONS = "/workspace/extensions/"
_REGISTER_CALL = re.compile(r"\bgym(?:nasium)?\.register\(")
_ENV_CONFIG = re.compile(r"env_cfg_entry_point\W+(?:f\W\{__name__\}\.([\w.]+):|(\w+)\.)")
_RENDERED_CAMERA = re.compile(r"\b(?!\w*RayCaster)\w*Camera\w*Cfg\b")


class _Registration(NamedTuple):
    """How a task is registered. `text` has the keys that it is given, and `folder` is the registering package's."""

    text: str
    folder: Path | None = None


def take_inventory(thorough: bool) -> dict[str, Any]:
    """Find the trainers and their tasks. With `thorough`, task packages are imported where that is possible."""
    mjlab = _package_folder("mjlab")
    inventory: dict[str, Any] = {"tasks": {}, "mjlab": bool(mjlab)}
    if isaaclab := _package_folder("isaaclab"):
        inventory |= _isaac_lab_inventory(isaaclab, thorough)
    if mjlab and thorough:
        import_module("mjlab.tasks")
        inventory["tasks"]["mjlab"] = sorted(import_module("mjlab.tasks.registry").list_tasks())
    elif mjlab:
        inventory["tasks"]["mjlab"] = sorted(re.findall(r'task_id="([^"]+)"', _init_sources(mjlab / "tasks")))
    return inventory


def _isaac_lab_inventory(isaaclab: Path, thorough: bool) -> dict[str, Any]:
    version = 3 if _package_folder("isaaclab_newton") else 2
    roots = (str(parent) for parent in isaaclab.parents if (parent / "scripts/reinforcement_learning").is_dir())
    if thorough and version == 3:
        registrations = _registrations_by_import()
    else:
        registrations = _registrations_in_source(_package_folder("isaaclab_tasks") or isaaclab)
    modules = {}
    for package in _user_packages():
        for task, registration in _registrations_in_source(package).items():
            if task not in registrations:
                registrations[task] = registration
                modules[task] = package.name

    flags: dict[str, dict[str, list[str]]] = {library: {} for library in _LIBRARIES}
    for library in _LIBRARIES:
        for task in sorted(registrations):
            if agent_keys := re.findall(rf"\b{library}_\w*cfg_entry_point", registrations[task].text):
                flags[library][task] = _agent_flags(library, agent_keys)
                if version == 2 and _has_camera(registrations[task]):  # Isaac Lab 3 enables cameras itself.
                    flags[library][task].append("--enable_cameras")
    tasks = {library: list(flags[library]) for library in _LIBRARIES}
    return {"tasks": tasks, "isaaclab": version, "root": next(roots, None), "modules": modules, "flags": flags}


def _package_folder(package: str) -> Path | None:
    spec = find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None


def _init_sources(folder: Path) -> str:
    return "".join(path.read_text(errors="replace") for path in folder.rglob("__init__.py"))


def _user_packages() -> list[Path]:
    """The user's own packages: those that are mounted in the container, and those on ISAAC_MCP_TRAIN_PATH."""
    folders = os.environ.get("ISAAC_MCP_TRAIN_PATH", "").split(os.pathsep)
    folders += [entry for entry in sys.path if entry.startswith(_MOUNTED_EXTENSIONS)]
    return [path.parent for folder in filter(None, folders) for path in sorted(Path(folder).glob("*/__init__.py"))]


def _registrations_in_source(package: Path) -> dict[str, _Registration]:
    registrations = {}
    for path in sorted(package.rglob("__init__.py")):
        for call in _REGISTER_CALL.split(path.read_text(errors="replace"))[1:]:
            if match := re.match(r"""\s*(?:id\s*=\s*)?["']([^"']+)["']""", call):
                registrations[match[1]] = _Registration(call, path.parent)
    return registrations


def _agent_flags(library: str, keys: list[str]) -> list[str]:
    """The flags that choose a task's agent config. A script needs none if the library's default entry point exists."""
    if f"{library}_cfg_entry_point" in keys:
        return []
    algorithm = keys[0].removeprefix("skrl_").removesuffix("_cfg_entry_point")
    return ["--algorithm", algorithm.upper()] if algorithm in _SKRL_ALGORITHMS else ["--agent", keys[0]]


def _has_camera(registration: _Registration) -> bool:
    """Whether the file of a task's env config names a camera that must be rendered."""
    match = _ENV_CONFIG.search(registration.text)
    if not (registration.folder and match):
        return False
    path = registration.folder.joinpath(*(match[1] or match[2]).split(".")).with_suffix(".py")
    return path.is_file() and bool(_RENDERED_CAMERA.search(path.read_text(errors="replace")))


def _registrations_by_import() -> dict[str, _Registration]:
    import_module("isaaclab_tasks")
    with suppress(ImportError):
        import_module("isaaclab_tasks_experimental")
    for entry in entry_points(group="isaaclab.tasks"):
        entry.load()
    return {name: _Registration(" ".join(spec.kwargs)) for name, spec in import_module("gymnasium").registry.items()}


if __name__ == "__main__":
    Path(sys.argv[1], "inventory.json").write_text(json.dumps(take_inventory("--thorough" in sys.argv[2:])))
