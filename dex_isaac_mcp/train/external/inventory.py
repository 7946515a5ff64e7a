"""Writes FOLDER/inventory.json: which trainers this Python has, and their tasks. Usage: FOLDER [--thorough].

The quick way reads the source of the task packages. Importing them takes seconds, and in Isaac Lab 2 needs Kit.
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
_MOUNTED = "/workspace/extensions/"
_REGISTERS = re.compile(r"\bgym(?:nasium)?\.register\(")
_ENV_CONFIG = re.compile(r"env_cfg_entry_point\W+(?:f\W\{__name__\}\.([\w.]+):|(\w+)\.)")
_RENDERED_CAMERA = re.compile(r"\b(?!\w*RayCaster)\w*Camera\w*Cfg\b")


class _Entry(NamedTuple):
    """`text` has the keys that the task is registered with, and `folder` is that of the package that does it."""

    text: str
    folder: Path | None = None


def take(thorough: bool) -> dict[str, Any]:
    found: dict[str, Any] = {"tasks": {}, "mjlab": bool(mjlab := _folder("mjlab"))}
    if isaaclab := _folder("isaaclab"):
        found["isaaclab"] = 3 if _folder("isaaclab_newton") else 2
        found["root"] = next(
            (str(up) for up in isaaclab.parents if (up / "scripts/reinforcement_learning").is_dir()), None
        )
        entries = _imported() if thorough and found["isaaclab"] == 3 else _read(_folder("isaaclab_tasks") or isaaclab)
        found["modules"], found["flags"] = {}, {}
        for package in _extensions():
            own = {name: entry for name, entry in _read(package).items() if name not in entries}
            found["modules"] |= dict.fromkeys(own, package.name)
            entries |= own
        for library in _LIBRARIES:
            agents = {name: re.findall(rf"\b{library}_\w*cfg_entry_point", each.text) for name, each in entries.items()}
            found["tasks"][library] = names = sorted(name for name, keys in agents.items() if keys)
            found["flags"][library] = {name: _agent_flags(library, agents[name]) for name in names}
            for name in names:
                if found["isaaclab"] == 2 and _has_camera(entries[name]):  # Isaac Lab 3 sees to that itself.
                    found["flags"][library][name].append("--enable_cameras")
    if mjlab and thorough:
        import_module("mjlab.tasks")
        found["tasks"]["mjlab"] = sorted(import_module("mjlab.tasks.registry").list_tasks())
    elif mjlab:
        found["tasks"]["mjlab"] = sorted(re.findall(r'task_id="([^"]+)"', _source(mjlab / "tasks")))
    return found


def _folder(package: str) -> Path | None:
    spec = find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None


def _source(folder: Path) -> str:
    return "".join(path.read_text(errors="replace") for path in folder.rglob("__init__.py"))


def _extensions() -> list[Path]:
    """The user's own packages: those that are mounted in the container, and those on ISAAC_MCP_TRAIN_PATH."""
    folders = os.environ.get("ISAAC_MCP_TRAIN_PATH", "").split(os.pathsep)
    folders += [entry for entry in sys.path if entry.startswith(_MOUNTED)]
    return [path.parent for folder in filter(None, folders) for path in sorted(Path(folder).glob("*/__init__.py"))]


def _read(package: Path) -> dict[str, _Entry]:
    entries = {}
    for path in sorted(package.rglob("__init__.py")):
        for call in _REGISTERS.split(path.read_text(errors="replace"))[1:]:
            if match := re.match(r"""\s*(?:id\s*=\s*)?["']([^"']+)["']""", call):
                entries[match[1]] = _Entry(call, path.parent)
    return entries


def _agent_flags(library: str, keys: list[str]) -> list[str]:
    """A script looks for its library's plain entry point, unless it is told of another."""
    if f"{library}_cfg_entry_point" in keys:
        return []
    algorithm = keys[0].removeprefix("skrl_").removesuffix("_cfg_entry_point")
    return ["--algorithm", algorithm.upper()] if algorithm in _SKRL_ALGORITHMS else ["--agent", keys[0]]


def _has_camera(entry: _Entry) -> bool:
    """Whether the file of its env's configuration names one."""
    if not (entry.folder and (match := _ENV_CONFIG.search(entry.text))):
        return False
    path = entry.folder.joinpath(*(match[1] or match[2]).split(".")).with_suffix(".py")
    return path.is_file() and bool(_RENDERED_CAMERA.search(path.read_text(errors="replace")))


def _imported() -> dict[str, _Entry]:
    import_module("isaaclab_tasks")
    with suppress(ImportError):
        import_module("isaaclab_tasks_experimental")
    for entry in entry_points(group="isaaclab.tasks"):
        entry.load()
    return {name: _Entry(" ".join(spec.kwargs)) for name, spec in import_module("gymnasium").registry.items()}


if __name__ == "__main__":
    Path(sys.argv[1], "inventory.json").write_text(json.dumps(take("--thorough" in sys.argv[2:])))
