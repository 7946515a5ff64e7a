"""The built-in trainer's tasks, by name."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium

from dex_isaac_mcp.config import task_names
from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.scene.load import LoadedRobot, load_robot
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.cube import HOLD_CONFIG, REORIENT_CONFIG, HoldEnv, ReorientEnv
from dex_isaac_mcp.tasks.gym_env import make_gym_env
from dex_isaac_mcp.tasks.reach import REACH_CONFIG, ReachEnv
from dex_isaac_mcp.tasks.robot_env import CreateEngine, RobotEnv

Env = gymnasium.Env[Any, Any]


class RobotTask(NamedTuple):
    """A task that is made from a robot: its default config, its env's class, and a sentence that describes it."""

    config: TaskConfig
    make: Callable[..., RobotEnv]
    description: str


ROBOT_TASKS = {
    task_names.REACH: RobotTask(REACH_CONFIG, ReachEnv, "An arm brings its tool point to a goal."),
    task_names.CUBE_HOLD: RobotTask(HOLD_CONFIG, HoldEnv, "A hand keeps hold of a cube while the hand is rolled over."),
    task_names.CUBE_REORIENT: RobotTask(REORIENT_CONFIG, ReorientEnv, "A hand turns a cube on its palm to a goal."),
}


def default_config(task: str) -> TaskConfig:
    """The default config of a robot task or a Gymnasium id, whose name may be in any letter case.

    `MODULE:ID` first imports the module that registers the id.
    """
    module, _, name = task.rpartition(":")
    if module:
        _import_task_module(module)
    known = {known_name.casefold(): known_name for known_name in (*gymnasium.registry, *ROBOT_TASKS)}
    found = name if name in gymnasium.registry else known.get(name.casefold())
    if not found:
        hint = f"It trains {join_names(ROBOT_TASKS)} and Gymnasium ids. train_tasks lists them."
        raise NotFoundError(
            f"the built-in trainer has no task {short_repr(task)}", did_you_mean(name, known.values()) + hint
        )
    if found in ROBOT_TASKS:
        return ROBOT_TASKS[found].config
    return TaskConfig(f"{module}:{found}" if module else found, num_envs=32, max_iterations=150, env={})


def load_task_robot(
    config: TaskConfig, robot: str | None, settings: Settings, engine: str = "mujoco"
) -> LoadedRobot | None:
    """Load a task's robot as the daemon would. The result is None for a Gymnasium env, which has no robot."""
    if config.task not in ROBOT_TASKS:
        if robot:
            hint = f"Leave out `robot`, or train one of the robot tasks: {join_names(ROBOT_TASKS)}."
            raise BadArgumentError(f"{config.task} uses no robot", hint)
        return None
    options = LoadOptions(robot=robot, engine=engine, dt=config.env.dt, ground=getattr(config.env, "ground", False))
    loaded = load_robot(options, settings)
    if not loaded.roles.driven:
        raise BadArgumentError(f"{loaded.name} has no driven joint", "Give a robot that has one as `robot`.")
    return loaded


def env_maker(
    config: TaskConfig, robot: LoadedRobot | None, render: bool = False, create: CreateEngine = MujocoEngine
) -> Callable[[], Env]:
    """Give a function that makes one env of a task. `render` makes a Gymnasium env that can give pictures."""
    if robot:
        return partial(ROBOT_TASKS[config.task].make, config, robot, create)
    return partial(make_gym_env, config, render)


def _import_task_module(module: str) -> None:
    try:
        importlib.import_module(module)
    except (ImportError, TypeError) as error:
        hint = (
            "Start the run from the module's folder, put that folder on ISAAC_MCP_TRAIN_PATH, or install the module in "
            "the trainer's Python."
        )
        raise NotFoundError(f"the module {short_repr(module)} cannot be imported: {error}", hint) from None
    except Exception as error:  # A module that is written for Isaac Lab may raise anything here.
        message = f"the module {short_repr(module)} raised {type(error).__name__} as it was imported: {error}"
        raise NotFoundError(message, "Correct the module. If it registers an Isaac Lab task, give `profile`.") from None
