"""train_tasks."""

import sys

from dex_isaac_mcp.errors import ProtocolError
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.runners.worker import ask_worker
from dex_isaac_mcp.train.host.trainers.choice import choose_environment, trainer_python
from dex_isaac_mcp.train.host.trainers.job_environment import Inventory
from dex_isaac_mcp.train.tools.runs import ListTasks, Tasks

_MOST_LISTED = 60


def list_tasks(command: ListTasks, call: Call) -> Tasks:
    settings, context, notes = call.settings, Context(call), []
    site = choose_environment(settings, command.runner, settings.engine == "isaac", None)
    site.require_image()
    if not (found := site.inventory(context.tick, thorough=True)):
        notes.append("This machine has no apptainer, so the image's tasks are not listed.")
    tasks, overrides = dict(found.tasks if found else {}), None
    python = trainer_python(site, found or Inventory()).replace(supervisor.PYTHON, sys.executable)
    try:
        ours = ask_worker(settings, context.tick, "train.ppo.list_tasks", {"match": command.match}, python)
        tasks, overrides = {"builtin": ours["tasks"], **tasks}, ours["overrides"]
        notes += ours["notes"]
    except ProtocolError as error:
        notes.append(str(error))
    if settings.train.script:
        notes.append(f"By default train_start runs {settings.train.script}, whose tasks are not known here.")
    tasks = {
        key: [name for name in names if command.match.casefold() in name.casefold()] for key, names in tasks.items()
    }
    if not any(tasks.values()):
        notes.append("No task matches. One whose packages are missing is not listed; train_start names what it lacks.")
    for profile, names in tasks.items():
        if len(names) > _MOST_LISTED:
            notes.append(f"{_MOST_LISTED} of the {len(names)} tasks of {profile} are shown. Give `match` for others.")
    return Tasks({key: names[:_MOST_LISTED] for key, names in tasks.items() if names}, overrides=overrides, notes=notes)
