"""The handlers of train_tasks and task_init."""

import sys
from dataclasses import replace
from pathlib import Path

from dex_isaac_mcp.errors import BadArgumentError, ProtocolError
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.runners.worker import run_worker
from dex_isaac_mcp.train.host.trainers.job_environment import Inventory, choose_environment
from dex_isaac_mcp.train.host.trainers.registry import BUILT_IN
from dex_isaac_mcp.train.host.worker_requests import ListBuiltInTasks, WriteTaskFile
from dex_isaac_mcp.train.tools.runs import ListTasks, TaskList
from dex_isaac_mcp.train.tools.tasks import InitTask, TaskFile

_MOST_LISTED = 60


def init_task(command: InitTask, call: Call) -> TaskFile:
    """Handle task_init."""
    path = command.path and str(Path(command.path).expanduser().absolute())
    if command.robot:
        return Context(call).run_worker(WriteTaskFile(replace(command, path=path)))
    try:
        loaded = call.send("tuned", {})
    except ProtocolError as error:
        if error.code != "daemon_down":
            raise
        message = "task_init was given no robot, and no simulator is running to take one from"
        raise BadArgumentError(message, "Give `robot`, or call sim_up first.") from None
    robot = loaded["robot_config"] or loaded["config"]["usd"]
    written = Context(call).run_worker(WriteTaskFile(replace(command, path=path, robot=robot)))
    warning = "The task names the robot's file. To train with gains that were set since, save them with robot_export."
    return replace(written, warnings=[*(written.warnings or ()), warning])


def list_tasks(command: ListTasks, call: Call) -> TaskList:
    """List the matching tasks of the built-in trainer and of the trainers that the job's Python has."""
    settings = call.settings
    context = Context(call)
    environment = choose_environment(settings, command.runner, settings.engine == "isaac", None)
    environment.require_image()
    notes = []
    inventory = environment.inventory(context.tick, thorough=True)
    if not inventory:
        notes.append("This machine has no apptainer, so the image's tasks are not listed.")
        inventory = Inventory()
    tasks = inventory.tasks
    overrides = None
    python = environment.built_in_python(inventory).replace(supervisor.PYTHON, sys.executable)
    try:
        built_in = run_worker(settings, context.tick, ListBuiltInTasks(command.match), python)
    except ProtocolError as error:
        notes.append(str(error))
    else:
        tasks = {BUILT_IN.name: built_in.names, **tasks}
        overrides = built_in.overrides
        notes += built_in.notes
    if settings.train.script:
        notes.append(
            f"By default train_start runs your own script, {settings.train.script}. Its tasks cannot be listed here, "
            "so give train_start any task name that the script accepts."
        )

    listed = {}
    for profile, names in tasks.items():
        matching = [name for name in names if command.match.casefold() in name.casefold()]
        if matching:
            listed[profile] = matching[:_MOST_LISTED]
        if len(matching) > _MOST_LISTED:
            notes.append(
                f"{_MOST_LISTED} of the {len(matching)} tasks of {profile} are shown. Narrow them with `match`."
            )
    if not listed:
        notes.append(
            "No task matches. A task whose packages are not installed is not listed, but train_start with its name "
            "says which package is missing."
        )
    return TaskList(listed, overrides=overrides, notes=notes)
