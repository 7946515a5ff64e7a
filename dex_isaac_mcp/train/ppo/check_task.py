"""The worker that tries a task as its job would run it, so that a fault is found before there is a run."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.gains import GAIN_NAMES
from dex_isaac_mcp.errors import BadArgumentError, LimitError, UnsupportedError, WorkbenchError
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.worker_requests import CheckedTask, CheckTask
from dex_isaac_mcp.train.ppo.list_tasks import TRAINER_PACKAGES, require_trainer

if TYPE_CHECKING:
    from dex_isaac_mcp.tasks.config import TaskConfig
    from dex_isaac_mcp.tasks.env import TaskEnv
    from dex_isaac_mcp.tasks.scene import TaskScene


def check_task(request: CheckTask) -> CheckedTask:
    """Check the overrides, the robot, the terms, the device and the checkpoint, and describe the task."""
    require_trainer(TRAINER_PACKAGES if request.is_job_python else ("gymnasium",))
    from dex_isaac_mcp.tasks.catalogue import default_config, env_maker
    from dex_isaac_mcp.tasks.checks import check_terms, robot_warnings
    from dex_isaac_mcp.tasks.robot_env import RobotEnv
    from dex_isaac_mcp.tasks.symmetry import describe_choices

    default = default_config(request.task, Path(request.task_copy) if request.task_copy else None)
    config = default.with_overrides(request.overrides)
    _check_sizes(config, request.num_envs or config.num_envs)
    scene = scene_of(config, request.robot, request.robot_origin)
    env = RobotEnv(check_terms(config, scene)) if scene else env_maker(config, None)()
    # torch takes seconds to import, so it is left alone unless there is something to check with it.
    needs_torch = request.is_job_python and (request.checkpoint or request.device not in (None, "cpu"))
    warnings = _check_with_torch(request, default, env) if needs_torch else []
    if not isinstance(env, RobotEnv):
        return CheckedTask(config.task)
    return describe_task(env.task, [*warnings, *robot_warnings(env.task)], describe_choices(env.task))


def scene_of(config: "TaskConfig", robot: Mapping[str, object] | None, origin: str | None) -> "TaskScene | None":
    """Set a robot JSON up for a task. An error says the `origin` of a robot that nobody named."""
    from dex_isaac_mcp.tasks.catalogue import load_scene

    if config.scene and not robot:
        hint = 'Give `robot`, or add a line ROBOT = "FILE" to the file.'
        raise BadArgumentError(f"{config.task} names no robot", hint)
    with tempfile.TemporaryDirectory() as folder:
        robot_file = Path(folder, "robot.json")
        robot_file.write_text(json.dumps(robot))
        try:
            return load_scene(config, str(robot_file) if robot else None, Settings.from_env())
        except WorkbenchError as error:
            error.message = error.message.replace(str(robot_file), "the robot JSON")
            if origin:
                error.hint += f" The robot is {origin}."
            raise


def describe_task(task: "TaskEnv", warnings: Sequence[str], choices: Sequence[str]) -> CheckedTask:
    """Describe a robot task that has been tried. The task's own advice is added to the warnings."""
    from dex_isaac_mcp.tasks.gait import GAIT_METRICS
    from dex_isaac_mcp.tasks.robot_env import RobotEnv

    env, robot = RobotEnv(task), task.scene.robot
    return CheckedTask(
        task=task.config.task,
        files=[str(file) for file in robot.setup.model.files],
        warnings=[*warnings, *env.advice()],
        gains={name: robot.gains.summary(name, robot.roles) for name in GAIN_NAMES},
        metrics=["return", "length", "terminated", *env.summary(), *(GAIT_METRICS if task.scene.legs else ())],
        choices=choices,
    )


def _check_sizes(config: "TaskConfig", num_envs: int) -> None:
    most = limits.BATCH_ENVS if config.scene else limits.BUILT_IN_ENVS
    if num_envs > most:
        hint = "Leave num_envs out. On a CPU, more envs than the task's own number rarely learn any sooner."
        raise LimitError(f"the built-in trainer takes up to {most:,} envs of this task", hint)
    samples = config.agent.rollouts * num_envs
    if samples < 2 * config.agent.mini_batches:
        message = f"an iteration's {samples} samples are too few for {config.agent.mini_batches} mini-batches"
        raise BadArgumentError(message, "Raise num_envs or agent.rollouts, or lower agent.mini_batches.")


def _check_with_torch(request: CheckTask, default: "TaskConfig", env: Any) -> list[str]:
    """Check the device and the checkpoint, and give warnings of the latter."""
    import torch

    from dex_isaac_mcp.train.ppo.agent import load_modules, make_agent, read_checkpoint, require_same_kind
    from dex_isaac_mcp.train.ppo.conditions import origin_warnings, starting_configs

    device = request.device or "cpu"
    if device != "cpu" and int(device.partition(":")[2]) >= torch.cuda.device_count():
        raise UnsupportedError(f"torch finds no {device} on this machine", 'Leave `device` out, or give "cpu".')
    if not request.checkpoint:
        return []
    recipe, modules = read_checkpoint(Path(request.checkpoint))
    config = starting_configs(default, recipe, request.overrides)[1]
    agent = make_agent(config.agent, env, 1, "cpu")
    load_modules(agent, modules, optimizer=False)
    require_same_kind(agent, config.agent, env, recipe)
    return origin_warnings(recipe, config.task, request.robot)
