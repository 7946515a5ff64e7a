"""The built-in trainer's tasks, by name."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium

from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.scene.load import LoadedRobot, load_robot
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.cube import HOLD, REORIENT, HoldEnv, ReorientEnv
from dex_isaac_mcp.tasks.gym_env import make_gym_env
from dex_isaac_mcp.tasks.reach import REACH, ReachEnv
from dex_isaac_mcp.tasks.robot_env import RobotEnv

Env = gymnasium.Env[Any, Any]


class RobotTask(NamedTuple):
    config: TaskConfig
    make: Callable[[TaskConfig, LoadedRobot], RobotEnv]
    about: str


ROBOT_TASKS = {
    task.config.task: task
    for task in (
        RobotTask(REACH, ReachEnv, "An arm brings its tool point to a goal."),
        RobotTask(HOLD, HoldEnv, "A hand keeps a cube while it is rolled over."),
        RobotTask(REORIENT, ReorientEnv, "A hand turns a cube on its palm to a goal."),
    )
}


def default_config(task: str) -> TaskConfig:
    """A name matches in any letter case. `module:id` imports the module that registers the id."""
    module, _, name = task.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except (ImportError, TypeError) as error:
            hint = "Start the run from its folder, put that on ISAAC_MCP_TRAIN_PATH, or install it beside the trainer."
            raise NotFoundError(f"the module {short_repr(module)} cannot be imported: {error}", hint) from None
        except Exception as error:  # One that is written for Isaac Lab may raise anything here.
            message = f"the module {short_repr(module)} raised {type(error).__name__} as it was imported: {error}"
            raise NotFoundError(message, "Correct it. If its task is Isaac Lab's, give `profile`.") from None
    known = {each.casefold(): each for each in (*gymnasium.registry, *ROBOT_TASKS)}
    if not (found := name if name in gymnasium.registry else known.get(name.casefold())):
        hint = f"{did_you_mean(name, known.values())}It trains {join_names(ROBOT_TASKS)} and Gymnasium ids: see train_tasks."
        raise NotFoundError(f"the built-in trainer has no task {short_repr(task)}", hint)
    if found in ROBOT_TASKS:
        return ROBOT_TASKS[found].config
    return TaskConfig(f"{module}:{found}" if module else found, num_envs=32, max_iterations=150, env={})


def load_task_robot(config: TaskConfig, robot: str | None, settings: Settings) -> LoadedRobot | None:
    """The robot as the daemon would load it."""
    if config.task not in ROBOT_TASKS:
        if robot:
            raise BadArgumentError(
                f"{config.task} uses no robot", f"Leave `robot` out, or train {join_names(ROBOT_TASKS)}."
            )
        return None
    options = LoadOptions(robot=robot, dt=config.env.dt, ground=getattr(config.env, "ground", False))
    plan = load_robot(options, settings)
    if not plan.roles.driven:
        raise BadArgumentError(f"{plan.name} has no driven joint", "Give another robot.")
    return plan


def env_maker(config: TaskConfig, plan: LoadedRobot | None, drawn: bool = False) -> Callable[[], Env]:
    return partial(ROBOT_TASKS[config.task].make, config, plan) if plan else partial(make_gym_env, config, drawn)
