"""The worker that makes one env of a built-in task as its job would, so that a fault is found before there is a run."""

import json
import tempfile
from pathlib import Path
from typing import Any

from dex_isaac_mcp.config.gains import GAIN_NAMES
from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError, WorkbenchError
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.worker_requests import CheckedTask, CheckTask
from dex_isaac_mcp.train.ppo.list_tasks import TRAINER_PACKAGES, require_trainer


def check_task(request: CheckTask) -> CheckedTask:
    """Check the overrides, the robot, the device and the checkpoint, and describe the task."""
    require_trainer(TRAINER_PACKAGES if request.is_job_python else ("gymnasium",))
    from dex_isaac_mcp.tasks.catalogue import default_config, env_maker, load_task_robot
    from dex_isaac_mcp.tasks.robot_env import RobotEnv

    config = default_config(request.task).with_overrides(request.overrides)
    samples = config.agent.rollouts * (request.num_envs or config.num_envs)
    if samples < 2 * config.agent.mini_batches:
        message = f"an iteration's {samples} samples are too few for {config.agent.mini_batches} mini-batches"
        raise BadArgumentError(message, "Raise num_envs or agent.rollouts, or lower agent.mini_batches.")
    with tempfile.TemporaryDirectory() as folder:
        robot_file = Path(folder, "robot.json")
        robot_file.write_text(json.dumps(request.robot))
        try:
            robot = load_task_robot(config, str(robot_file) if request.robot else None, Settings.from_env())
            env = env_maker(config, robot)()
        except WorkbenchError as error:
            error.message = error.message.replace(str(robot_file), "the robot JSON")
            if request.robot_origin:
                error.hint += f" The robot is {request.robot_origin}."
            raise
    # torch takes seconds to import, so it is left alone unless there is something to check with it.
    if request.is_job_python and (request.checkpoint or request.device not in (None, "cpu")):
        _check_with_torch(request, config, env)
    if not (robot and isinstance(env, RobotEnv)):
        return CheckedTask(config.task)
    findings = (*robot.findings, *robot.setup.model.findings)
    warnings = [str(finding) for finding in findings if finding.severity != "info" or finding.code == "gains_sized"]
    return CheckedTask(
        task=config.task,
        files=[str(file) for file in robot.setup.model.files],
        warnings=[*warnings, *env.advice()],
        gains={name: robot.gains.summary(name, robot.roles) for name in GAIN_NAMES},
        metrics=["return", "length", "terminated", *env.summary()],
    )


def _check_with_torch(request: CheckTask, config: Any, env: Any) -> None:
    import torch

    from dex_isaac_mcp.train.ppo.agent import load_modules, make_agent, read_checkpoint

    device = request.device or "cpu"
    if device != "cpu" and int(device.partition(":")[2]) >= torch.cuda.device_count():
        raise UnsupportedError(f"torch finds no {device} on this machine", 'Leave `device` out, or give "cpu".')
    if request.checkpoint:
        agent = make_agent(config.agent, env, 1, "cpu")
        _, modules = read_checkpoint(Path(request.checkpoint))
        load_modules(agent, modules, optimizer=False)
