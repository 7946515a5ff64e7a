"""The worker that lists the tasks which the built-in trainer can make, and the overrides of one."""

import warnings
from importlib import import_module
from importlib.util import find_spec

from dex_isaac_mcp.errors import DependencyMissingError
from dex_isaac_mcp.train.host.overrides import override_text
from dex_isaac_mcp.train.host.worker_requests import BuiltInTasks, ListBuiltInTasks

TRAINER_PACKAGES = ("gymnasium", "torch", "skrl")


def require_trainer(packages: tuple[str, ...] = TRAINER_PACKAGES) -> None:
    """Refuse to go on without the packages of the 'train' extra, before anything imports them."""
    if not all(map(find_spec, packages)):
        raise DependencyMissingError.of("the built-in trainer", "train")


def list_tasks(request: ListBuiltInTasks) -> BuiltInTasks:
    """List the robot tasks, and the newest version of each Gymnasium env whose packages are installed."""
    require_trainer()
    import gymnasium

    from dex_isaac_mcp.tasks.catalogue import ROBOT_TASKS, default_config

    oldest_first = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    newest = {(spec.namespace, spec.name): spec for spec in oldest_first}
    names = [*ROBOT_TASKS, *sorted(spec.id for spec in newest.values() if _can_import(spec.entry_point))]
    match = request.match.casefold()
    notes = [f"{name}: {task.description}" for name, task in ROBOT_TASKS.items() if match in name.casefold()]
    overrides = {}
    if match in map(str.casefold, names):
        config = default_config(match)
        overrides = {
            f"{key}={override_text(value)}": meaning for key, (value, meaning) in config.describe_settings().items()
        }
        notes.append(f"{config.task} defaults to {config.num_envs} envs and {config.max_iterations} iterations.")
    return BuiltInTasks(names, overrides, notes)


def _can_import(entry_point: object) -> bool:
    """For an env that it has dropped, Gymnasium registers a function that only raises, in place of a module's name."""
    if not isinstance(entry_point, str):
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import_module(entry_point.partition(":")[0])
    except Exception:
        return False
    return True
