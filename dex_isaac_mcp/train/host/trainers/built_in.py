"""The built-in trainer, `train.ppo`, as the host starts it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dex_isaac_mcp.config.task_names import TASK_FILE, split_task_file
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.settings import LAUNCH
from dex_isaac_mcp.train.host.runs import output
from dex_isaac_mcp.train.host.trainers.base import (
    JobCommand,
    ReplayJob,
    Trainer,
    TrainingJob,
    flags_with_values,
    standard_flags,
)
from dex_isaac_mcp.train.host.trainers.libraries import SKRL, StepScale
from dex_isaac_mcp.train.tools.runs import DEFAULT_SEED

if TYPE_CHECKING:
    from dex_isaac_mcp.train.host.runs.saved_config import SavedConfig
    from dex_isaac_mcp.train.host.runs.store import Run
    from dex_isaac_mcp.train.host.trainers.job_environment import JobEnvironment

_FIRST_STEP = re.compile(r"(?m)^Loaded .*; counting from step (\d+)$")  # As train.ppo.train prints it.


class BuiltInTrainer(Trainer):
    """skrl's PPO under a loop of our own, on the robot tasks and on any Gymnasium env."""

    name: str = "builtin"
    library = SKRL
    engine = "mujoco"
    default_seed = DEFAULT_SEED
    takes_robot = True
    is_always_steerable = True
    logs_in_run_folder = True
    overrides_are_knobs = True
    uses_library_loop = False
    uses_eval_script_setting = False
    is_played_by_isaac_lab = False
    can_audit = True

    def has_user_code(self, task: str) -> bool:
        return ":" in task

    def with_default_device(self, environment: "JobEnvironment") -> "JobEnvironment":
        return replace(environment, device=environment.device or "cpu")

    def train_command(self, job: TrainingJob) -> JobCommand:
        request = job.request
        words = [job.environment.built_in_python(job.inventory), str(LAUNCH), "train.ppo.train"]
        words += ["--task", request.task, "--log-dir", str(job.folder), *standard_flags(request)]
        words += flags_with_values({"--robot": job.robot_file, "--task-file": job.task_file})
        words += flags_with_values({"--device": job.environment.device})
        if request.fine_tune:
            words.append("--fine-tune")
        file_task = split_task_file(request.task)
        return JobCommand(
            [*words, "--", *request.extra_args],
            files=job.robot_model_files,
            code_folders=[file_task[0].parent] if file_task else [],
            announces_end=True,
        )

    def audit_command(self, job: TrainingJob, flags: Sequence[str]) -> JobCommand:
        words = [job.environment.built_in_python(job.inventory), str(LAUNCH), "train.ppo.audit", *flags]
        words += flags_with_values(
            {"--task": job.request.task, "--robot": job.robot_file, "--task-file": job.task_file}
        )
        return JobCommand([*words, "--", *job.request.extra_args], files=job.robot_model_files, on_cpu=True)

    def replay_command(self, job: ReplayJob) -> JobCommand:
        request, record = job.request, job.run.record
        require_own_task(job)
        words = [_replay_python(job), str(LAUNCH), "train.ppo.replay"]
        words += ["--checkpoint", str(job.checkpoint), "--seed", str(request.seed)]
        words += [f"--without={key}" for key in job.without]
        words += job.outputs
        words += flags_with_values({"--launched": launched_overrides(job)})
        files = [Path(file) for file in record["files"]]
        folder = (job.source or job.run).folder
        if folder and (folder / TASK_FILE).exists():
            files.append(folder / TASK_FILE)
            words += ["--task-file", str(folder / TASK_FILE)]
        words += flags_with_values({"--engine": job.engine})
        return JobCommand([*words, "--", *request.extra_args], files=files, on_cpu=True)

    def step_scale(self, run: "Run", saved: "SavedConfig") -> StepScale | None:
        """It counts on from the checkpoint that it began with, unless it fine-tunes."""
        if not saved.rollouts:
            return None
        match = _FIRST_STEP.search(output.head(run.folder / supervisor.LOG)) if run.folder else None
        return StepScale(int(match[1]) if match else 0, saved.rollouts)

    def resumed_num_envs(self, record: Mapping[str, Any], saved: "SavedConfig") -> int | None:
        """The number that the run really had, because a task's default may have changed since."""
        return saved.num_envs or record.get("num_envs")


def require_own_task(job: ReplayJob) -> None:
    """Refuse a request that names another task than its run's. A checkpoint of ours brings its own."""
    asked, own = job.request.task, job.run.record["task"]
    if asked and asked.casefold() != own.casefold():
        raise BadArgumentError(f"the task of the run {job.run.name} is {own}, not {asked}", "Leave `task` out.")


def launched_overrides(job: ReplayJob) -> int | None:
    """A checkpoint lists this many overrides from the launch, and then the live changes. None if that is not known."""
    return len(job.source.record.get("extra_args", ())) if job.source else None


def _replay_python(job: ReplayJob) -> str:
    """Prefer the Python that trained the run, if both jobs are outside a container and it still exists.

    The isaac engine needs the Python of the settings, which has Isaac Lab.
    """
    record = job.run.record
    if job.engine == "isaac":
        return job.environment.python
    trained_in_container = record["runner"] == "compose" or record["settings"]["slurm"]["image"]
    if not (trained_in_container or job.environment.in_container) and Path(record["command"][0]).is_file():
        return str(record["command"][0])
    return job.environment.python
