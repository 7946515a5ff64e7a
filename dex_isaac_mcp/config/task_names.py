"""The names of the built-in robot tasks, for code that must not import the tasks themselves."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

REACH = "Reach"
CUBE_HOLD = "CubeHold"
CUBE_REORIENT = "CubeReorient"
LIFT = "Lift"
VELOCITY = "Velocity"

TASK_FILE = "task.py"
"""What a job's own copy of a task file is called."""
ROBOT_FILE = "robot.json"
"""Likewise, its robot JSON."""
EXPORTED = "exported"
"""The folder, inside a job's own, of the package that its task was exported as."""

DEFAULT_ROBOTS = {
    REACH: "franka",
    CUBE_HOLD: "allegro_hand",
    CUBE_REORIENT: "allegro_hand",
    LIFT: "franka",
    VELOCITY: "go1",
}
"""Each robot task, with the robot that it trains when none is given or loaded."""


def split_task_file(task: str) -> tuple[Path, str] | None:
    """Give the file and the name of a task FILE.py:NAME, or None for any other task. A bare FILE.py has no name."""
    file, _, name = (f"{task}:" if task.lower().endswith(".py") else task).rpartition(":")
    return (Path(file), name) if file.lower().endswith(".py") else None


def with_absolute_file(task: str) -> str:
    """Name the file of a task FILE.py:NAME so that it is found from any folder. Any other task stays as it is."""
    file_task = split_task_file(task)
    return f"{file_task[0].expanduser().absolute()}:{file_task[1]}" if file_task else task


def without_folder(task: str) -> str:
    """What tells tasks apart. Copies of a task file in different folders, as of experiments, count as one task."""
    file_task = split_task_file(task)
    return f"{file_task[0].name}:{file_task[1]}" if file_task else task


def own_robot(task: str) -> str | None:
    """The robot of a built-in task, or the text that a task's file assigns to `ROBOT`. The file is not run for this."""
    file_task = split_task_file(task)
    if not file_task:
        return DEFAULT_ROBOTS.get(find_robot_task(task) or "")
    robot = None
    with suppress(OSError, SyntaxError, ValueError):  # Running the file reports these.
        robot = robot_named_in(file_task[0].read_bytes())
    beside = file_task[0].parent / (robot or "")
    return str(beside) if beside.is_file() else robot


def robot_named_in(source: bytes) -> str | None:
    """The plain text that a task's file last assigns to `ROBOT`."""
    robot = None
    for statement in ast.parse(source).body:
        match statement:
            case ast.Assign([ast.Name("ROBOT")], value) | ast.AnnAssign(ast.Name("ROBOT"), _, value):
                robot = value.value if isinstance(value, ast.Constant) and isinstance(value.value, str) else None
    return robot


def is_robot_task(task: str) -> bool:
    """Whether it is a built-in robot task, or a task file."""
    return bool(find_robot_task(task) or split_task_file(task))


def find_robot_task(name: str) -> str | None:
    """Give a robot task's proper name for that name in any letter case, or None for any other task."""
    return next((task for task in DEFAULT_ROBOTS if task.casefold() == name.casefold()), None)


def module_name(task: str, robot: Mapping[str, Any]) -> str:
    """The default name of a task's package, such as go2_velocity. `robot` is its robot JSON."""
    file_task = split_task_file(task)
    own_name = file_task[0].stem if file_task else re.sub(r"(?<=[a-z])(?=[A-Z])", "_", find_robot_task(task) or task)
    robot_name, own_name = as_module_name(robot.get("name") or "robot"), as_module_name(own_name)
    return as_module_name(own_name if own_name.startswith(robot_name) else f"{robot_name}_{own_name}")


def as_module_name(text: str) -> str:
    """Make any text into a name that Python can import, and Gymnasium can register."""
    name = "_".join(re.findall(r"[a-z0-9]+", text.lower()))[:60].strip("_")
    return name if name[:1].isalpha() else f"task_{name}".strip("_")
