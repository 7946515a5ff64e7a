"""Checks a request for the built-in trainer, and settles which robot it trains."""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadArgumentError, LimitError, ProtocolError
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.runners.worker import ask_worker
from dex_isaac_mcp.train.host.runs.store import Run
from dex_isaac_mcp.train.host.trainers import tuned_robot
from dex_isaac_mcp.train.host.trainers.choice import DEFAULT_ROBOTS, trainer_python
from dex_isaac_mcp.train.host.trainers.job_environment import Inventory, JobEnvironment
from dex_isaac_mcp.train.host.trainers.profiles import BUILT_IN_SEED
from dex_isaac_mcp.train.tools.runs import Start


class BuiltIn:
    """Once `check` has passed, `request` has its defaults filled in, and `files` are the robot's.

    `metrics` are all that an episode gives, where that is known.
    """

    def __init__(self, request: Start, site: JobEnvironment, parent: Run | None, context: Context) -> None:
        self.request, self._site, self._parent, self._context = request, site, parent, context
        self.robot: tuned_robot.TrainedRobot | None = None
        self.files: list[Path] = []
        self.warnings: list[str] = []
        self.metrics: list[str] = []

    def check(self, found: Inventory) -> None:
        request, site, task = self.request, self._site, self.request.task.casefold()
        status = self._loaded() if task in DEFAULT_ROBOTS else None
        robot = self._robot(task, status) if task in DEFAULT_ROBOTS else None
        overrides = (*(robot.overrides if robot else ()), *request.extra_args)
        question: dict[str, Any] = {"task": request.task, "overrides": overrides, "robot": robot and robot.config}
        question |= {"num_envs": request.num_envs, "checkpoint": request.checkpoint, "here": not site.in_container}
        question |= {"device": site.device if site.runner_name == "local" else None}
        question |= {"origin": robot.origin if robot and not request.robot else None}
        python = trainer_python(site, found).replace(supervisor.PYTHON, sys.executable)
        checked = ask_worker(site.settings, self._context.tick, "train.ppo.check_task", question, python)
        if request.robot and not robot:
            raise BadArgumentError(f"{checked['task']} uses no robot", "Leave `robot` out, or train Reach or CubeHold.")
        if (request.num_envs or 0) > limits.BUILT_IN_ENVS:
            message = f"the built-in trainer takes up to {limits.BUILT_IN_ENVS:,} envs"
            raise LimitError(message, "Leave num_envs out: it steps them one by one, so more are no quicker.")
        seed = BUILT_IN_SEED if request.seed is None else request.seed
        self.request = replace(request, task=checked["task"], extra_args=overrides, seed=seed)
        self.robot, self.files, self.warnings = robot, list(map(Path, checked["files"])), checked["warnings"]
        self.metrics = checked["metrics"]
        is_loaded = robot and status and robot.config["usd"] == status["params"]["usd"]
        if is_loaded and status and any(status["params"][gain] != value for gain, value in checked["gains"].items()):
            self.warnings.append(
                "The daemon has other gains for this robot. To use them, give robot_export's file as `robot`."
            )

    def _robot(self, task: str, status: dict[str, Any] | None) -> tuned_robot.TrainedRobot:
        """The one that is named; or the checkpoint's; or the daemon's; or the default."""
        settings, parent = self._site.settings, self._parent
        if self.request.robot:
            return tuned_robot.from_file(self.request.robot, settings.home)
        if parent and parent.folder and (parent.folder / "robot.json").exists():
            repository = (parent.record.get("git") or {}).get("repository")
            robot = tuned_robot.from_file(str(parent.folder / "robot.json"), settings.home)
            return robot._replace(origin=f"that of the run {parent.name}", folder=repository and Path(repository))
        if not status:
            return tuned_robot.from_file(settings.robot or DEFAULT_ROBOTS[task], settings.home)
        return tuned_robot.as_loaded(self._context.call.send("tuned", {}), has_floor=task == "reach")

    def _loaded(self) -> dict[str, Any] | None:
        with suppress(ProtocolError):
            return dict(self._context.call.ask("status"))
        return None
