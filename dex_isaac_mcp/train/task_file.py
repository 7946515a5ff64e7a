"""The worker of task_init, which writes a task file for a robot."""

import json
import os
import re
import textwrap
from importlib.resources import files
from itertools import count
from pathlib import Path

import jinja2

from dex_isaac_mcp.config import task_names
from dex_isaac_mcp.config.paths import named_robots
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import BadArgumentError, not_found
from dex_isaac_mcp.models.chains import hands_of, own_hands
from dex_isaac_mcp.models.legs import legs_of
from dex_isaac_mcp.robot.files import reference_to
from dex_isaac_mcp.scene.load import LoadedRobot, load_robot
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.worker_requests import WriteTaskFile
from dex_isaac_mcp.train.ppo.list_tasks import require_trainer
from dex_isaac_mcp.train.tools.tasks import TaskFile

_NAME = "Task"
_EXAMPLES = {
    task_names.VELOCITY: (
        'commands["base_velocity"].params["lin_vel_x"] = (-0.5, 1.5)',
        'events["friction"].params["friction_range"] = (0.2, 1.2)',
        'env.terrain = "rough"',
        "agent.symmetry = False  # Needed if a term of yours favours the left or the right.",
    ),
    task_names.REACH: ("env.goal_size = 0.3", "env.tolerance = 0.02"),
    task_names.LIFT: ("env.height = 0.2", "env.cube_mass = 0.2"),
    task_names.CUBE_HOLD: ("env.tilt = 1.5", "env.cube_size = 0.05"),
    task_names.CUBE_REORIENT: ("env.goal_angle = 1.0", "env.cube_size = 0.05"),
}


def write_task_file(request: WriteTaskFile) -> TaskFile:
    """Try the task on the robot, and only then write its file."""
    require_trainer(("gymnasium",))
    from dex_isaac_mcp.tasks.catalogue import ROBOT_TASKS, load_scene
    from dex_isaac_mcp.tasks.checks import check_terms, robot_warnings
    from dex_isaac_mcp.tasks.robot_env import RobotEnv
    from dex_isaac_mcp.tasks.symmetry import describe_choices

    settings, command = Settings.from_env(), request.command
    robot = load_robot(LoadOptions(robot=command.robot), settings)
    kind = _named_kind(command.kind) if command.kind else _fitting_kind(robot)
    path = _choose_path(command.path, command.overwrite, settings.home / "tasks", robot.name)
    make_config = ROBOT_TASKS[kind].make_config
    config = make_config()
    scene = load_scene(config, command.robot, settings)
    assert scene
    env = check_terms(config, scene)
    choices = describe_choices(env)
    reference = _robot_reference(str(command.robot), robot, path.parent, settings)
    template = files(__package__).joinpath("task_template.py.txt").read_text("utf-8")
    text = jinja2.Template(template, trim_blocks=True, keep_trailing_newline=True).render(
        name=_NAME,
        kind=kind,
        module=make_config.__module__,
        function=make_config.__name__,
        robot=json.dumps(reference, ensure_ascii=False),
        robot_name=_as_docstring(robot.name),
        file_name=_as_docstring(path.name),
        choices=[
            textwrap.fill(_as_docstring(each), 116, initial_indent="- ", subsequent_indent="  ") for each in choices
        ],
        rewards=[(name, term.weight) for name, term in config.rewards.items()],
        examples=_EXAMPLES[kind],
    )
    with atomic_write(path) as partial:
        partial.write_text(text, "utf-8")
    warnings = [*robot_warnings(env), *RobotEnv(env).advice()]
    return TaskFile(str(path), f"{path}:{_NAME}", kind, reference, choices, warnings=warnings)


def _named_kind(given: str) -> str:
    kind = task_names.find_robot_task(re.sub(r"[\W_]", "", given))
    if not kind:
        raise not_found("kind of task", given, task_names.DEFAULT_ROBOTS, plural="kinds")
    return kind


def _fitting_kind(robot: LoadedRobot) -> str:
    model = robot.setup.model
    if legs_of(model, robot.start):
        return task_names.VELOCITY
    if hands := hands_of(model):
        return task_names.LIFT if len(hands[0].fingers) <= 2 else task_names.REACH
    is_hand = any(len(hand.fingers) >= 3 for hand in own_hands(model))
    return task_names.CUBE_REORIENT if is_hand else task_names.REACH


def _choose_path(given: str | None, overwrite: bool, folder: Path, robot: str) -> Path:
    if not given:
        stem = re.sub(r"\W+", "_", robot, flags=re.ASCII).strip("_")[:80].lower() or "robot"
        paths = (folder / (f"{stem}.py" if number == 1 else f"{stem}_{number}.py") for number in count(1))
        return next(path for path in paths if overwrite or not path.exists())
    path = Path(given)
    if path.suffix.lower() != ".py" or path.is_dir():
        raise BadArgumentError(f"a task file cannot be named {path.name}", "Give a `path` of a file that ends in .py.")
    if path.exists() and not overwrite:
        raise BadArgumentError(f"{path} already exists", "Give another `path`, or overwrite=true to replace the file.")
    return path


def _robot_reference(given: str, robot: LoadedRobot, folder: Path, settings: Settings) -> str:
    """A name or a URL stays as it is. A file is named from the task file's folder."""
    if "://" in given or (given.lower() in named_robots(settings.home) and not os.path.lexists(given)):
        return given
    return reference_to(Path(robot.config_path or robot.setup.model.source), folder)


def _as_docstring(text: str) -> str:
    """Names come from users' files, and must not end the docstring that they are put in."""
    return json.dumps(text, ensure_ascii=False)[1:-1]
