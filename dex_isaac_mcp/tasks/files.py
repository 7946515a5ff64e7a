"""Reads a task from a user's Python file."""

import linecache
import sys
import types
from dataclasses import fields, is_dataclass
from importlib.util import decode_source
from pathlib import Path
from typing import get_args

from dex_isaac_mcp.config.task_names import robot_named_in
from dex_isaac_mcp.core.schema import dump, parse
from dex_isaac_mcp.errors import BadArgumentError, BadFileError, NotFoundError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.tasks import terms
from dex_isaac_mcp.tasks.added_rewards import describe_error
from dex_isaac_mcp.tasks.config import TaskConfig

_TERM_CLASSES = {
    "actions": terms.ActionTerm,
    "observations": terms.ObservationTerm,
    "privileged_observations": terms.ObservationTerm,
    "commands": terms.CommandTerm,
    "rewards": terms.RewardTerm,
    "terminations": terms.TerminationTerm,
    "events": terms.EventTerm,
    "metrics": terms.MetricTerm,
}
_EVENT_MODES = get_args(next(each.type for each in fields(terms.EventTerm) if each.name == "mode"))


def read_task_file(path: Path, name: str, copy: Path | None = None) -> TaskConfig:
    """Run the file, and give the task that it has under `name`. Modules beside the file can be imported from it.

    Args:
        copy: The file to read, if it is not `path`. Errors and tracebacks still name `path`.
    """
    module = types.ModuleType("dex_isaac_task")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        source = (copy or path).read_bytes()
    except OSError as error:
        hint = "Give FILE.py:NAME. task_init writes such a file."
        raise NotFoundError(f"the task file {copy or path} cannot be read: {error.strerror}", hint) from None
    try:
        lines = decode_source(source).splitlines(keepends=True)
        linecache.cache[str(path)] = len(source), None, lines, str(path)  # An export reads the terms' source from here.
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise BadFileError(
            f"{path} cannot be loaded: {describe_error(error, str(path))}", "Correct the file."
        ) from None
    if getattr(module, "ROBOT", None) != robot_named_in(source):
        hint = """Write it as ROBOT = "my_robot.urdf". A relative path starts from the file's folder."""
        raise BadFileError(f"ROBOT in {path} is not a plain text", hint)
    tasks = {key: value for key, value in vars(module).items() if isinstance(value, TaskConfig)}
    if not name and len(tasks) == 1:
        [name] = tasks
    if name not in tasks:
        hint = f"Its tasks are: {join_names(tasks)}." if tasks else f"Define it, as in `{name} = velocity_task()`."
        raise NotFoundError(f"{path} has no task {short_repr(name)}", did_you_mean(name, tasks) + hint)
    config = tasks[name]
    config.task = f"{path}:{name}"
    try:
        _check_structure(config)
    except BadArgumentError as error:
        raise BadFileError(f"{config.task}: {error.message}", error.hint) from None
    return config


def _check_structure(config: TaskConfig) -> None:
    """Check what the file has assigned, as if it had been given as overrides."""
    if not (config.scene and is_dataclass(config.env)):
        raise BadArgumentError(
            "it has no scene", "Begin with a built-in task, such as velocity_task(), and change that."
        )
    for count in ("num_envs", "max_iterations"):
        if not (isinstance(getattr(config, count), int) and getattr(config, count) > 0):
            raise BadArgumentError(f"{count} is {short_repr(getattr(config, count))}", "Give a whole number from 1 up.")
    for group, term_class in _TERM_CLASSES.items():
        for name, term in getattr(config, group).items():
            if not isinstance(term, term_class):
                hint = f"Wrap it, as in {term_class.__name__}(function, ...)."
                raise BadArgumentError(f"{group}[{name!r}] is no {term_class.__name__}", hint)
            if not (isinstance(name, str) and name.isidentifier()):
                raise BadArgumentError(f"a term of {group} is named {name!r}", "Use only letters, digits and _.")
    for name, event in config.events.items():
        if event.mode not in _EVENT_MODES or (event.mode == "interval") != bool(event.interval_range_s):
            hint = f"The modes are {join_names(_EVENT_MODES)}. An interval event, and no other, has interval_range_s."
            raise BadArgumentError(f"the event {name!r} cannot have the mode {short_repr(event.mode)}", hint)
    if shared := set(config.observations) & set(config.privileged_observations):
        hint = "The critic sees all of the policy's observations anyway, so remove the privileged one."
        raise BadArgumentError(f"{min(shared)!r} is both an observation and a privileged one", hint)
    if not config.observations:
        raise BadArgumentError("its policy observes nothing", "Add a term to its `observations`.")
    if not any(term.time_out for term in config.terminations.values()):
        raise BadArgumentError("its episodes have no time limit", "Keep the termination term `time_out`.")
    for group in ("env", "agent", "action"):
        section = getattr(config, group)
        setattr(config, group, parse(type(section), dump(section), "setting", f"{group}."))
    for key, setting in config.settings().items():
        if key.partition(".")[0] not in ("env", "agent"):
            setting.change(setting.value)
