"""Settles which robot a task of the built-in trainer uses, and tries the task in a worker before there is a run."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from dex_isaac_mcp.config.task_names import (
    DEFAULT_ROBOTS,
    REACH,
    TASK_FILE,
    find_robot_task,
    is_robot_task,
    own_robot,
    split_task_file,
)
from dex_isaac_mcp.errors import BadArgumentError, ProtocolError, join_names
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.runners.worker import run_worker
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.runs.store import ROBOT, Run
from dex_isaac_mcp.train.host.trainers import tuned_robot
from dex_isaac_mcp.train.host.trainers.job_environment import Inventory, JobEnvironment
from dex_isaac_mcp.train.host.trainers.tuned_robot import TrainedRobot
from dex_isaac_mcp.train.host.worker_requests import CheckTask
from dex_isaac_mcp.train.tools.runs import DEFAULT_SEED, Start


class TaskSetup(NamedTuple):
    """A request with what is known of its task beforehand. Only the built-in trainer knows more than the request.

    Attributes:
        request: With its defaults filled in.
        robot_model_files: The files that the robot's model consists of.
        metrics: All that an episode gives, where that is known.
        choices: What the task worked out from the robot.
        source: The content of the task's file, if it has one.
    """

    request: Start
    robot: TrainedRobot | None = None
    robot_model_files: Sequence[Path] = ()
    warnings: Sequence[str] = ()
    metrics: Sequence[str] = ()
    choices: Sequence[str] = ()
    source: bytes | None = None


def set_up_built_in_task(
    request: Start, environment: JobEnvironment, parent: Run | None, context: Context, inventory: Inventory
) -> TaskSetup:
    """Choose the robot and make one env of the task, so that a fault is found before there is a run.

    Args:
        parent: The run whose checkpoint the new run begins from.
    """
    robot = None
    loaded_params = None
    file_task = split_task_file(request.task)
    task_file = file_task and (
        parent.folder / TASK_FILE if request.resume and parent and parent.folder else file_task[0]
    )
    if is_robot_task(request.task):
        loaded_params = _params_in_daemon(context.call)
        robot = _choose_robot(request, parent, environment.settings, context.call, bool(loaded_params))
    overrides = (*robot.overrides, *request.extra_args) if robot else request.extra_args
    check = CheckTask(
        task=request.task,
        overrides=overrides,
        robot=robot.config if robot else None,
        robot_origin=robot.origin if robot and not request.robot else None,
        num_envs=request.num_envs,
        checkpoint=request.checkpoint,
        device=environment.device if environment.runner_name == "local" else None,
        is_job_python=not environment.in_container,
        task_copy=str(task_file) if task_file else None,
    )
    python = environment.built_in_python(inventory).replace(supervisor.PYTHON, sys.executable)
    checked = run_worker(environment.settings, context.tick, check, python)
    if request.robot and not robot:
        hint = f"Leave `robot` out, or train one of the robot tasks: {join_names(DEFAULT_ROBOTS)}."
        raise BadArgumentError(f"{checked.task} uses no robot", hint)
    warnings = list(checked.warnings)
    if robot and loaded_params and _has_other_gains(loaded_params, robot, checked.gains):
        warnings.append(
            "The simulator has this robot loaded with other gains than this run uses. To train with those, save them "
            "with robot_export and give that file as `robot`."
        )
    seed = DEFAULT_SEED if request.seed is None else request.seed
    filled = replace(request, task=checked.task, extra_args=overrides, seed=seed)
    files, source = [Path(file) for file in checked.files], task_file.read_bytes() if task_file else None
    return TaskSetup(filled, robot, files, warnings, checked.metrics, checked.choices, source)


def _params_in_daemon(call: Call) -> dict[str, Any] | None:
    """Give the `params` of the daemon's status, or None where no daemon answers."""
    try:
        return dict(call.ask("status")["params"])
    except ProtocolError:
        return None


def _has_other_gains(loaded_params: Mapping[str, Any], robot: TrainedRobot, gains: Mapping[str, object]) -> bool:
    is_same_model = robot.config["usd"] == loaded_params["usd"]
    return is_same_model and any(loaded_params[name] != value for name, value in gains.items())


def _choose_robot(
    request: Start, parent: Run | None, settings: Settings, call: Call, has_daemon: bool
) -> TrainedRobot | None:
    """Take the robot that is named; or the checkpoint's; or the task file's; or the daemon's; or the default."""
    task = find_robot_task(request.task)
    if request.robot:
        return tuned_robot.from_file(request.robot, settings.home)
    if parent and parent.folder and (parent.folder / ROBOT).exists():
        repository = (parent.record.get("git") or {}).get("repository")
        robot = tuned_robot.from_file(str(parent.folder / ROBOT), settings.home)
        return robot._replace(origin=f"that of the run {parent.name}", folder=Path(repository) if repository else None)
    if not task and (named := own_robot(request.task)):
        return tuned_robot.from_file(named, settings.home)
    if has_daemon or settings.sim:  # A simulator that was named is never passed over.
        return tuned_robot.from_daemon(call.send("tuned", {}), has_floor=task == REACH)
    default = settings.robot or DEFAULT_ROBOTS.get(task or "")
    return tuned_robot.from_file(default, settings.home) if default else None
