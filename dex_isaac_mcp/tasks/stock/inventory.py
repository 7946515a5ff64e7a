"""Writes FOLDER/inventory.json: which trainers this Python has, and their tasks. Usage: FOLDER [--thorough].

The quick way reads the source of the task packages. Importing them takes seconds, and in Isaac Lab 2 needs Kit.
"""

import json
import re
import sys
from contextlib import suppress
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_LIBRARIES = ("skrl", "rsl_rl")


def take(thorough: bool) -> dict[str, Any]:
    found: dict[str, Any] = {"tasks": {}, "mjlab": bool(mjlab := _folder("mjlab"))}
    if isaaclab := _folder("isaaclab"):
        found["isaaclab"] = 3 if _folder("isaaclab_newton") else 2
        found["root"] = next(
            (str(up) for up in isaaclab.parents if (up / "scripts/reinforcement_learning").is_dir()), None
        )
        entries = _imported() if thorough and found["isaaclab"] == 3 else _read(_folder("isaaclab_tasks") or isaaclab)
        for library in _LIBRARIES:
            has_config = re.compile(rf"\b{library}_\w*cfg_entry_point").search
            found["tasks"][library] = sorted(name for name, text in entries.items() if has_config(text))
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


def _read(folder: Path) -> dict[str, str]:
    calls = _source(folder).split("gym.register(")[1:]
    return {match[1]: call for call in calls if (match := re.match(r'\s*id="([^"]+)"', call))}


def _imported() -> dict[str, str]:
    import_module("isaaclab_tasks")
    with suppress(ImportError):
        import_module("isaaclab_tasks_experimental")
    for entry in entry_points(group="isaaclab.tasks"):
        entry.load()
    return {name: " ".join(spec.kwargs) for name, spec in import_module("gymnasium").registry.items()}


if __name__ == "__main__":
    Path(sys.argv[1], "inventory.json").write_text(json.dumps(take("--thorough" in sys.argv[2:])))
