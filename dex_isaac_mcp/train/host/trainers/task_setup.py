"""Settles which robot a task of ours uses, and tries the task in a worker before there is a run."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from dex_isaac_mcp.config.task_names import (
    DEFAULT_ROBOTS,
    REACH,
    ROBOT_FILE,
    TASK_FILE,
    find_robot_task,
    is_robot_task,
    module_name,
    own_robot,
    split_task_file,
)
from dex_isaac_mcp.errors import BadArgumentError, ProtocolError, join_names
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.runners.worker import run_worker
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.runs.store import Run
from dex_isaac_mcp.train.host.trainers import tuned_robot
from dex_isaac_mcp.train.host.trainers.job_environment import Inventory, JobEnvironment
from dex_isaac_mcp.train.host.trainers.tuned_robot import TrainedRobot
from dex_isaac_mcp.train.host.worker_requests import CheckTask, ExportedPackage, WritePackage
from dex_isaac_mcp.train.tools.runs import DEFAULT_SEED, Start


class TaskSetup(NamedTuple):
    """A request with what is known of its task beforehand. Only of a task of ours is more known than the request.

    Attributes:
        request: With its defaults filled in.
        robot_model_files: The files that the robot's model consists of.
        metrics: All that an episode gives, where that is known.
        choices: What the task worked out from the robot.
        source: The content of the task's file, if it has one.
        package: The task, where it has been exported for Isaac Lab.
    """

    request: Start
    robot: TrainedRobot | None = None
    robot_model_files: Sequence[Path] = ()
    warnings: Sequence[str] = ()
    metrics: Sequence[str] = ()
    choices: Sequence[str] = ()
    source: bytes | None = None
    package: ExportedPackage | None = None


class RobotChoice(NamedTuple):
    """A task's robot, and the `params` of the daemon's status if one answers."""

    robot: TrainedRobot | None = None
    loaded_params: dict[str, Any] | None = None


def set_up_own_task(
    request: Start,
    environment: JobEnvironment,
    parent: Run | None,
    context: Context,
    inventory: Inventory,
    is_exported: bool,
) -> TaskSetup:
    """Choose the robot and make one env of the task, so that a fault is found before there is a run.

    Args:
        parent: The run whose checkpoint the new run begins from.
        is_exported: Whether it is to be trained on Isaac Lab, and not by the built-in trainer.
    """
    file_task = split_task_file(request.task)
    task_file = file_task and (
        parent.folder / TASK_FILE if request.resume and parent and parent.folder else file_task[0]
    )
    robot, loaded_params = choose_robot(request.task, request.robot, parent, environment.settings, context.call)
    overrides = (*robot.overrides, *request.extra_args) if robot else request.extra_args
    common: dict[str, Any] = {
        "task": request.task,
        "task_copy": str(task_file) if task_file else None,
        "overrides": overrides,
        "robot": robot.config if robot else None,
        "robot_origin": robot.origin if robot and not request.robot else None,
        "checkpoint": request.checkpoint,
    }
    package = None
    if is_exported:
        module, release = module_name(request.task, robot.config if robot else {}), inventory.release
        export = WritePackage(**common, module=module, release=release, fine_tune=request.fine_tune, is_for_job=True)
        package = run_worker(environment.settings, context.tick, export)
        checked = package.checked
    else:
        device = environment.device if environment.runner_name == "local" else None
        check = CheckTask(
            **common, num_envs=request.num_envs, device=device, is_job_python=not environment.in_container
        )
        python = environment.built_in_python(inventory).replace(supervisor.PYTHON, sys.executable)
        checked = run_worker(environment.settings, context.tick, check, python)
    if request.robot and not robot:
        hint = f"Leave `robot` out, or train one of the robot tasks: {join_names(DEFAULT_ROBOTS)}."
        raise BadArgumentError(f"{checked.task} uses no robot", hint)
    warnings = [*checked.warnings, *(package.differences if package else ())]
    if robot and loaded_params and _has_other_gains(loaded_params, robot, checked.gains):
        warnings.append(
            "The simulator has this robot loaded with other gains than this run uses. To train with those, save them "
            "with robot_export and give that file as `robot`."
        )
    seed = DEFAULT_SEED if request.seed is None else request.seed
    filled = replace(request, task=checked.task, extra_args=overrides, seed=seed)
    files, source = [Path(file) for file in checked.files], task_file.read_bytes() if task_file else None
    return TaskSetup(filled, robot, files, warnings, checked.metrics, checked.choices, source, package)


def choose_robot(task: str, named: str | None, parent: Run | None, settings: Settings, call: Call) -> RobotChoice:
    """Take the robot that is named; or the checkpoint's; or the task file's; or the daemon's; or the default."""
    if not is_robot_task(task):
        return RobotChoice()
    loaded_params = _params_in_daemon(call)
    return RobotChoice(_first_robot(task, named, parent, settings, call, bool(loaded_params)), loaded_params)


def _params_in_daemon(call: Call) -> dict[str, Any] | None:
    """Give the `params` of the daemon's status, or None where no daemon answers."""
    try:
        return dict(call.ask("status")["params"])
    except ProtocolError:
        return None


def _has_other_gains(loaded_params: Mapping[str, Any], robot: TrainedRobot, gains: Mapping[str, object]) -> bool:
    is_same_model = robot.config["usd"] == loaded_params["usd"]
    return is_same_model and any(loaded_params[name] != value for name, value in gains.items())


def _first_robot(
    given_task: str, named: str | None, parent: Run | None, settings: Settings, call: Call, has_daemon: bool
) -> TrainedRobot | None:
    task = find_robot_task(given_task)
    if named:
        return tuned_robot.from_file(named, settings.home)
    if parent and parent.folder and (parent.folder / ROBOT_FILE).exists():
        repository = (parent.record.get("git") or {}).get("repository")
        robot = tuned_robot.from_file(str(parent.folder / ROBOT_FILE), settings.home)
        return robot._replace(origin=f"that of the run {parent.name}", folder=Path(repository) if repository else None)
    if not task and (in_file := own_robot(given_task)):
        return tuned_robot.from_file(in_file, settings.home)
    if has_daemon or settings.sim:  # A simulator that was named is never passed over.
        return tuned_robot.from_daemon(call.send("tuned", {}), has_floor=task == REACH)
    default = settings.robot or DEFAULT_ROBOTS.get(task or "")
    return tuned_robot.from_file(default, settings.home) if default else None
