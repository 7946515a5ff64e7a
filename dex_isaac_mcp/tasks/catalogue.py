"""The built-in trainer's tasks, by name, and the envs that are made from them."""

import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from dex_isaac_mcp.config import task_names
from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.scene.source import read_source
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.building import batch_env, engine_env
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.cube import cube_hold_task, cube_reorient_task
from dex_isaac_mcp.tasks.files import read_task_file
from dex_isaac_mcp.tasks.gym_env import make_gym_env
from dex_isaac_mcp.tasks.lift import lift_task
from dex_isaac_mcp.tasks.reach import reach_task
from dex_isaac_mcp.tasks.robot_env import RobotEnv
from dex_isaac_mcp.tasks.scene import RobotLoader, TaskScene
from dex_isaac_mcp.tasks.simulation.engine import CreateEngine
from dex_isaac_mcp.tasks.velocity import velocity_task

Env = gymnasium.Env[Any, Any]


class RobotTask(NamedTuple):
    """A task that is made from a robot: the function that gives its config, and a sentence that describes it."""

    make_config: Callable[[], TaskConfig]
    description: str


ROBOT_TASKS = {
    task_names.REACH: RobotTask(reach_task, "An arm brings its tool point to a goal."),
    task_names.CUBE_HOLD: RobotTask(cube_hold_task, "A hand keeps hold of a cube while the hand is rolled over."),
    task_names.CUBE_REORIENT: RobotTask(cube_reorient_task, "A hand turns a cube on its palm to a goal."),
    task_names.LIFT: RobotTask(lift_task, "An arm with a gripper lifts a cube from the floor."),
    task_names.VELOCITY: RobotTask(velocity_task, "A robot with legs walks at a commanded velocity."),
}


def default_config(task: str, copy: Path | None = None) -> TaskConfig:
    """The default config of a robot task or a Gymnasium id, whose name may be in any letter case.

    `MODULE:ID` first imports the module that registers the id, and `FILE.py:NAME` runs that file.

    Args:
        copy: A run's own copy of the task's file, which is read in its place.
    """
    if file_task := task_names.split_task_file(task_names.with_absolute_file(task)):
        return read_task_file(*file_task, copy)
    module, _, name = task.rpartition(":")
    if module:
        _import_task_module(module)
    known = {known_name.casefold(): known_name for known_name in (*gymnasium.registry, *ROBOT_TASKS)}
    found = name if name in gymnasium.registry else known.get(name.casefold())
    if not found:
        hint = f"It trains {join_names(ROBOT_TASKS)}, FILE.py:NAME and Gymnasium ids. train_tasks lists them."
        raise NotFoundError(
            f"the built-in trainer has no task {short_repr(task)}", did_you_mean(name, known.values()) + hint
        )
    if found in ROBOT_TASKS:
        return ROBOT_TASKS[found].make_config()
    return TaskConfig(f"{module}:{found}" if module else found, num_envs=32, max_iterations=150, env={})


def load_scene(config: TaskConfig, robot: str | None, settings: Settings, engine: str = "mujoco") -> TaskScene | None:
    """Load a robot as the daemon would, and set it up for a task. A Gymnasium env has no robot, and gives None."""
    if not config.scene:
        if robot:
            hint = f"Leave out `robot`, or train one of the robot tasks: {join_names(ROBOT_TASKS)}."
            raise BadArgumentError(f"{config.task} uses no robot", hint)
        return None
    ground = getattr(config.env, "ground", config.env.HAS_FLOOR)
    options = LoadOptions(robot=robot, engine=engine, dt=config.env.dt, ground=ground)
    return config.scene(RobotLoader(read_source(options, settings), settings), config.env)


def env_maker(
    config: TaskConfig, scene: TaskScene | None, render: bool = False, create: CreateEngine | None = MujocoEngine
) -> Callable[[], Env]:
    """Give a function that makes one env of a task, to evaluate a policy in.

    Args:
        render: Whether a Gymnasium env must be able to give pictures.
        create: Makes a robot task's engine. With None, or on rough ground, the env is on the batch instead.
    """
    if not scene:
        return partial(make_gym_env, config, render)
    if create and not scene.terrain:
        return lambda: RobotEnv(engine_env(config, scene, create))
    return lambda: RobotEnv(batch_env(config, scene, 1, threads=1, is_evaluating=True))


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
