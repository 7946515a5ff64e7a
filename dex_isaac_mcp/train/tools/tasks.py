"""The tool that writes a task file."""

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out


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
        "A robot JSON, a model file, or a name that robot_list gives. By default, the file of the robot that is loaded "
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
