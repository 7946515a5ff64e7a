"""Makes one env of a built-in task as its job would, so that a fault is found before there is a run."""

import json
import tempfile
from pathlib import Path
from typing import Any

from dex_isaac_mcp.config.gains import GAIN_NAMES
from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError, WorkbenchError
from dex_isaac_mcp.runners.worker_process import serve
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.ppo.list_tasks import require_trainer


def check(request: dict[str, Any]) -> dict[str, Any]:
    """`here` is whether the job runs under this Python. torch takes seconds to import, so only a need does that."""
    require_trainer(("gymnasium", "torch", "skrl") if request["here"] else ("gymnasium",))
    from dex_isaac_mcp.tasks.catalogue import default_config, env_maker, load_task_robot
    from dex_isaac_mcp.tasks.robot_env import RobotEnv

    config = default_config(request["task"]).overridden(request["overrides"])
    samples = config.agent.rollouts * (request["num_envs"] or config.num_envs)
    if samples < 2 * config.agent.mini_batches:
        hint = "Raise num_envs or agent.rollouts, or lower agent.mini_batches."
        raise BadArgumentError(f"{samples} samples are too few for {config.agent.mini_batches} mini-batches", hint)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "robot.json")).write_text(json.dumps(request["robot"]))
        try:
            plan = load_task_robot(config, request["robot"] and str(path), Settings.from_env())
            env = env_maker(config, plan)()
        except WorkbenchError as error:
            error.message = error.message.replace(str(path), "the robot JSON")
            error.hint += f" The robot is {request['origin']}." if request["origin"] else ""
            raise
    if request["here"] and (request["checkpoint"] or request["device"] not in (None, "cpu")):
        _check_with_torch(request, config, env)
    if not (plan and isinstance(env, RobotEnv)):
        return {"task": config.task, "files": [], "warnings": [], "gains": {}, "metrics": []}
    return {
        "task": config.task,
        "files": list(map(str, plan.setup.model.files)),
        "warnings": [
            *(
                str(each)
                for each in (*plan.findings, *plan.setup.model.findings)
                if each.severity != "info" or each.code == "gains_sized"
            ),
            *env.advice(),
        ],
        "gains": {gain: plan.gains.summary(gain, plan.roles) for gain in GAIN_NAMES},
        "metrics": ["return", "length", "terminated", *env.summary()],
    }


def _check_with_torch(request: dict[str, Any], config: Any, env: Any) -> None:
    import torch

    from dex_isaac_mcp.train.ppo.agent import load_modules, make_agent, read_checkpoint

    device = request["device"] or "cpu"
    if device != "cpu" and int(device.partition(":")[2]) >= torch.cuda.device_count():
        raise UnsupportedError(f"torch finds no {device}", 'Leave `device` out, or give "cpu".')
    if request["checkpoint"]:
        load_modules(make_agent(config.agent, env, 1, "cpu"), read_checkpoint(Path(request["checkpoint"]))[1], False)


if __name__ == "__main__":
    serve(check)
