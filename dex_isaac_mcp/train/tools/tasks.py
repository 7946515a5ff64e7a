"""The tools that write a task file, and export a task."""

from typing import Literal

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out

IsaacLabRelease = Literal["3.0", "2.3"]


@frozen
class TaskFile:
    """The task file that task_init wrote."""

    path: str = out("The file. Edit it to make the task your own.")
    task: str = out("What train_start takes as `task`.")
    kind: str = out("The built-in task that it begins with.")
    robot: str = out("The robot that it names.")
    choices: list[str] = out("What the task works out from that robot, such as its feet and gait.")
    warnings: list[str] | None = out(optional=True)


@frozen
class InitTask(Command, tool="task_init", host=True, uses_daemon=True, result=TaskFile, effect="write"):
    """Write a short, commented Python file that defines a training task for a robot, and say what it found out about
    the robot.

    Use it to teach a robot something of your own: edit the file's rewards, observations and randomisation, and give
    it to train_start. To train a built-in task as it is, train_start needs no file.
    """

    robot: str | None = arg(
        "A robot JSON, a model file, or an example robot's name. By default, the file of the robot that is loaded "
        "in the simulator.",
        None,
        fewest=1,
        is_path=True,
    )
    kind: str | None = arg(
        "The built-in task to begin with: Velocity, Reach, Lift, CubeHold or CubeReorient. By default it is Velocity "
        "for a robot with legs, Lift for an arm with a gripper, CubeReorient for a hand, and otherwise Reach.",
        None,
        fewest=1,
    )
    path: str | None = arg(
        "The .py file to write. By default it is named after the robot, under tasks/ in ISAAC_MCP_HOME, with a number "
        "added if that name is taken.",
        None,
        fewest=1,
    )
    overwrite: bool = arg("Replace the file if it exists.", False)


@frozen
class TaskExported:
    """The Isaac Lab package that task_export wrote."""

    verdict: str = out("What was written, what has been checked, and what to do next.")
    path: str = out("The project's folder. Its README.md says how to install and train it.")
    task: str = out("What train_start takes as `task`, when it is called from that folder.")
    play_task: str = out("The same task with no randomisation, for scoring a policy.")
    checkpoint: str | None = out("The checkpoint that was given, converted for Isaac Lab's skrl.", optional=True)
    terms: dict[str, str] = out("What each term has become: one of Isaac Lab's own, written out, copied or left out.")
    differences: list[str] = out("Each way in which the task is not the same on Isaac Lab.")
    warnings: list[str] | None = out(optional=True)


@frozen
class ExportTask(Command, tool="task_export", host=True, uses_daemon=True, result=TaskExported, effect="write"):
    """Write a robot task as an ordinary Isaac Lab package: the robot's USD with its gains and motors, a manager-based
    env config, and skrl's agent config.

    The package imports nothing of this one, and writing it needs no Isaac Lab. A term that cannot be exported is
    refused by name and line. Just to train on Isaac Lab, call train_start with engine="isaac", which exports by itself.
    """

    task: str = arg(
        "Velocity, Reach, Lift, CubeHold, CubeReorient, or FILE.py:NAME for a task file such as task_init writes.",
        fewest=1,
    )
    robot: str | None = arg(
        "A robot JSON, a model file, or an example robot's name. By default, the one that train_start would take.",
        None,
        fewest=1,
        is_path=True,
    )
    path: str | None = arg(
        "The folder to write, whose name also names the package. By default it is named after the robot and the task, "
        "under exports/ in ISAAC_MCP_HOME, with a number added if that name is taken.",
        None,
        fewest=1,
    )
    isaaclab: IsaacLabRelease = arg(
        "The release of Isaac Lab to write for: 3.0 with Newton, or 2.3, which the container has.", "3.0"
    )
    extra_args: tuple[str, ...] = arg("Overrides to export it with, such as reward.alive.weight=1.", ())
    checkpoint: str | None = arg(
        "A policy of this task to convert and put into the folder: a run's name, RUN/NAME or a file. Its robot is then "
        "the default, but give that run's overrides again in extra_args.",
        None,
        fewest=1,
        is_path=True,
    )
    overwrite: bool = arg("Replace the package's files if the folder is not empty. Other files in it stay.", False)
