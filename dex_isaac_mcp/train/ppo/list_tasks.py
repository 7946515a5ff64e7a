"""The built-in trainer's tasks that can be made here, and the overrides of one."""

import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from dex_isaac_mcp.errors import DependencyMissingError
from dex_isaac_mcp.runners.worker_process import serve
from dex_isaac_mcp.train.host.overrides import override_text


def require_trainer(packages: tuple[str, ...] = ("gymnasium", "torch", "skrl")) -> None:
    if not all(map(find_spec, packages)):
        raise DependencyMissingError.of("the built-in trainer", "train")


def list_tasks(request: dict[str, Any]) -> dict[str, Any]:
    require_trainer()
    import gymnasium

    from dex_isaac_mcp.tasks.catalogue import ROBOT_TASKS, default_config

    newest = {(spec.namespace, spec.name): spec for spec in sorted(gymnasium.registry.values(), key=_version)}
    names = [*ROBOT_TASKS, *sorted(spec.id for spec in newest.values() if _imports(spec.entry_point))]
    match = request["match"].casefold()
    notes = [f"{name}: {task.about}" for name, task in ROBOT_TASKS.items() if match in name.casefold()]
    overrides = {}
    if match in map(str.casefold, names):
        config = default_config(match)
        overrides = {f"{key}={override_text(value)}": meaning for key, (value, meaning) in config.described().items()}
        notes.append(f"{config.task} defaults to {config.num_envs} envs and {config.max_iterations} iterations.")
    return {"tasks": names, "overrides": overrides, "notes": notes}


def _version(spec: Any) -> int:
    return int(spec.version or 0)


def _imports(entry_point: object) -> bool:
    """Gymnasium registers a function that only raises, for an env that it has dropped."""
    if not isinstance(entry_point, str):
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import_module(entry_point.partition(":")[0])
    except Exception:
        return False
    return True


if __name__ == "__main__":
    serve(list_tasks)
