"""The trainer that exports a robot task of ours, and has Isaac Lab's skrl scripts train it."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dex_isaac_mcp.config.task_names import ROBOT_FILE, TASK_FILE, module_name, split_task_file
from dex_isaac_mcp.train.host.trainers.base import JobCommand, ReplayJob, TrainingJob
from dex_isaac_mcp.train.host.trainers.built_in import BuiltInTrainer, launched_overrides, require_own_task
from dex_isaac_mcp.train.host.trainers.external import IsaacLabSkrl
from dex_isaac_mcp.train.tools.runs import DEFAULT_SEED

if TYPE_CHECKING:
    from dex_isaac_mcp.train.host.runs.saved_config import SavedConfig
    from dex_isaac_mcp.train.host.trainers.job_environment import Inventory
    from dex_isaac_mcp.train.host.worker_requests import ExportedPackage


class ExportedTaskTrainer(IsaacLabSkrl):
    """Each job has a package of its own in its folder, which is exported with that job's overrides and checkpoint.

    The run's checkpoints say how their task is made again, so the built-in trainer's replay can run them too.
    """

    name = "exported"
    default_seed = DEFAULT_SEED
    takes_robot = True
    overrides_are_knobs = True
    uses_eval_script_setting = False
    is_played_by_isaac_lab = False

    def has_user_code(self, task: str) -> bool:
        return ":" in task

    def train_command(self, job: TrainingJob) -> JobCommand:
        return self._with_package(super().train_command(_on_package(job)), job)

    def audit_command(self, job: TrainingJob, flags: Sequence[str]) -> JobCommand:
        return self._with_package(super().audit_command(_on_package(job), flags), job)

    def replay_command(self, job: ReplayJob) -> JobCommand:
        """Isaac Lab plays it, unless another engine is asked for."""
        if job.engine:
            return self.export_command(job)
        require_own_task(job)
        inventory = self._inventory_for_replay(job)
        package = _export_for_replay(job, inventory)
        job = job._replace(checkpoint=package.checkpoint_in(job.folder))
        command = self._play_command(job, inventory, f"{package.module}:{package.play_id}", ())
        conditions = {"settings": package.settings, "warnings": package.conditions}
        return replace(
            command,
            env={"ISAAC_MCP_TRAIN_PATH": str(package.folder_in(job.folder))},
            own_files={**package.job_files(), "conditions.json": json.dumps(conditions).encode()},
        )

    def export_command(self, job: ReplayJob) -> JobCommand:
        command = BuiltInTrainer().replay_command(job)
        return replace(command, words=[sys.executable, *command.words[1:]], needs_our_python=True)

    def resumed_num_envs(self, record: Mapping[str, Any], saved: "SavedConfig") -> int | None:
        """The number that the run really had, because a task's default may have changed since."""
        return saved.num_envs or record.get("num_envs")

    def _with_package(self, command: JobCommand, job: TrainingJob) -> JobCommand:
        assert job.package
        file_task = split_task_file(job.request.task)
        return replace(
            command,
            env={"ISAAC_MCP_TRAIN_PATH": str(job.package.folder_in(job.folder))},
            files=job.robot_model_files,
            code_folders=[file_task[0].parent] if file_task else [],
            own_files=job.package.job_files(),
        )


def _on_package(job: TrainingJob) -> TrainingJob:
    """The job as Isaac Lab's script is to see it. The overrides and `fine_tune` have gone into the package."""
    package = job.package
    assert package
    checkpoint = package.checkpoint and str(package.checkpoint_in(job.folder))
    task = f"{package.module}:{package.task_id}"
    return job._replace(request=replace(job.request, task=task, extra_args=(), checkpoint=checkpoint, fine_tune=False))


def _export_for_replay(job: ReplayJob, inventory: "Inventory") -> "ExportedPackage":
    from dex_isaac_mcp.runners.worker import run_worker
    from dex_isaac_mcp.train.host.worker_requests import Replayed, WritePackage

    source = job.source or job.run
    folder, task = Path(str(source.folder)), source.record["task"]
    robot = json.loads((folder / ROBOT_FILE).read_bytes())
    request = WritePackage(
        task=task,
        task_copy=str(folder / TASK_FILE) if split_task_file(task) else None,
        overrides=job.request.extra_args,
        robot=robot,
        module=module_name(task, robot),
        release=inventory.release,
        checkpoint=str(job.original),
        fine_tune=True,
        is_for_job=True,
        replay=Replayed(launched_overrides(job), job.without),
    )
    return run_worker(job.environment.settings, job.tick, request)
