"""The trainers that run someone else's script: Isaac Lab's, mjlab's, or the user's own."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, UnsupportedError
from dex_isaac_mcp.runners.base import read_record
from dex_isaac_mcp.settings import LAUNCH, words_of
from dex_isaac_mcp.train.host.runs import layouts
from dex_isaac_mcp.train.host.trainers.base import (
    USE_OWN_EVAL_SCRIPT,
    JobCommand,
    ReplayJob,
    Trainer,
    TrainingJob,
    flags_with_values,
    standard_flags,
)
from dex_isaac_mcp.train.host.trainers.libraries import RSL_RL, SKRL, Library, StepScale

if TYPE_CHECKING:
    from dex_isaac_mcp.train.host.runs.saved_config import SavedConfig
    from dex_isaac_mcp.train.host.runs.store import Run
    from dex_isaac_mcp.train.host.trainers.job_environment import Inventory, JobEnvironment

_HYDRA_ARGS = "hydra.run.dir=/tmp/hydra hydra.output_subdir=null"
_NOT_TEXT_TO_HYDRA = re.compile(r"[\d_.]+(e-?\d+)?|0[xob]\w+|true|false|null|none|inf|nan", re.IGNORECASE)
_FLAGS_OF_PLAY = ("--agent", "--algorithm", "--ml_framework", "--external_callback")
_SWITCHES_OF_PLAY = ("--enable_cameras",)
_MOST_ENVS_TO_PLAY = 100
_ENVS_TO_AUDIT = 64


class IsaacLabTrainer(Trainer):
    """Isaac Lab's own `train` and `play` scripts for one library, run unchanged under `train.external.launcher`.

    Attributes:
        run_name_arg: The argument that names the run, with `{run_name}` in it.
    """

    engine = "isaac"
    package = "Isaac Lab"
    is_always_steerable = True
    can_audit = True
    can_distribute = True
    library: Library
    run_name_arg: str

    def with_default_device(self, environment: "JobEnvironment") -> "JobEnvironment":
        return environment.on_cpu_if_no_gpu()

    def train_command(self, job: TrainingJob) -> JobCommand:
        request = job.request
        is_version_3 = job.inventory.isaaclab == 3
        flags = self._training_flags(job)
        hooks = ["--steer"]
        if request.fine_tune:
            if own_flag := self._fresh_optimizer_flag(job.inventory):
                flags.append(own_flag)
            else:
                hooks.append("--fresh-optimizer")
        if request.resume:
            hooks.append(f"--resumed-at={job.steps_before}")
        if request.world_size > 1:
            flags.append("--distributed")
            if is_version_3:  # With one timestamp, all ranks share a folder.
                flags.append(f"--run_timestamp={time.strftime('%Y-%m-%d_%H-%M-%S')}")
        words = self._script_command("train", request.task, hooks, job.environment, job.inventory)
        last, has_run_name = _last_arguments(job, _hydra_args(job.environment), self.run_name_arg)
        return JobCommand([*words, *flags, *last], has_run_name=has_run_name, announces_end=is_version_3)

    def audit_command(self, job: TrainingJob, flags: Sequence[str]) -> JobCommand:
        words = self._script_command("train", job.request.task, flags, job.environment, job.inventory)
        words += ["--num_envs", str(_ENVS_TO_AUDIT), "--seed", "0", *job.request.extra_args]
        words += _hydra_args(job.environment).split()
        # Isaac Lab 3 makes a run's folder in ./logs before it makes the env.
        return JobCommand(words, workdir=job.folder if job.inventory.isaaclab == 3 else None)

    def replay_command(self, job: ReplayJob) -> JobCommand:
        """Isaac Lab's own `play` builds the env and the policy, with the run's overrides. Our hooks watch it."""
        request, run = job.request, job.run
        inventory = self._inventory_for_replay(job)
        manifest = read_record(run.log_dir, "run.json") if run.log_dir else {}  # Isaac Lab 3 writes it.
        task = request.task or run.record.get("task") or manifest.get("task")
        if not task:
            raise BadArgumentError(f"the task of {run.name} is not known", "Give it as `task`.")
        kept = [word for word in _arguments_for_play(run.record) if word.partition("=")[0] not in job.without]
        return self._play_command(job, inventory, task, [*kept, *request.extra_args])

    def _inventory_for_replay(self, job: ReplayJob) -> "Inventory":
        inventory = job.environment.isaac_lab_inventory(job.tick)
        if not inventory.isaaclab:
            message = f"{job.run.name} is not a run of the built-in trainer, and the trainer's Python has no Isaac Lab"
            hint = f"{USE_OWN_EVAL_SCRIPT} For an Isaac Lab task, set ISAAC_MCP_PYTHON, or give runner='compose'."
            raise UnsupportedError(message, hint)
        if inventory.isaaclab == 2:
            job.environment.settings.require_licence()
        return inventory

    def _play_command(self, job: ReplayJob, inventory: "Inventory", task: str, arguments: Sequence[str]) -> JobCommand:
        environment, record = job.environment, job.run.record
        num_envs = max(2, min(job.episodes, record.get("num_envs") or _MOST_ENVS_TO_PLAY, _MOST_ENVS_TO_PLAY))
        words = self._script_command("play", task, job.outputs, environment.on_cpu_if_no_gpu(), inventory)
        words += ["--checkpoint", str(job.checkpoint), "--num_envs", str(num_envs), "--seed", str(job.request.seed)]
        if inventory.isaaclab == 3:
            words.append("--train_env_cfg")
        elif "--clip" in job.outputs or "--live" in job.outputs:
            words.append("--enable_cameras")
        words += [*arguments, *_hydra_args(environment).split()]
        path = environment.import_path_for(task)
        return JobCommand(words, {"ISAAC_MCP_TRAIN_PATH": path} if path else {})

    def _training_flags(self, job: TrainingJob) -> list[str]:
        return standard_flags(job.request)

    def _fresh_optimizer_flag(self, inventory: "Inventory") -> str | None:
        """The script's own flag for loading a checkpoint without its optimiser, if it has one."""
        return None

    def _device_flags(self, device: str) -> list[str]:
        return ["--device", device]

    def _script_command(
        self, action: str, task: str, hooks: Sequence[str], environment: "JobEnvironment", inventory: "Inventory"
    ) -> list[str]:
        """Begin the command of the script `action`, "train" or "play". `hooks` are flags for our launcher."""
        module, _, task_id = task.rpartition(":")
        launcher = _launcher_command(environment, hooks, module or inventory.modules.get(task_id))
        flags = list(inventory.flags.get(self.name, {}).get(task_id, ()))
        if environment.device:
            flags += self._device_flags(environment.device)
        if inventory.isaaclab == 3:
            return [*launcher, f"isaaclab.cli:{action}", "--rl_library", self.library.name, "--task", task_id, *flags]
        script = f"scripts/reinforcement_learning/{self.library.name}/{action}.py"
        if inventory.root and Path(inventory.root) != environment.workdir:
            script = f"{inventory.root}/{script}"
        elif not (inventory.root or environment.in_container):
            hint = "Install Isaac Lab from a checkout of its repository, or set ISAAC_MCP_TRAIN_SCRIPT."
            raise NotFoundError(f"the installed Isaac Lab has no {script}", hint)
        return [*launcher, script, "--task", task_id, "--headless", *flags]


class IsaacLabSkrl(IsaacLabTrainer):
    """Isaac Lab with skrl."""

    name = "skrl"
    library = SKRL
    run_name_arg = "agent.agent.experiment.experiment_name={run_name}"

    def step_scale(self, run: "Run", saved: "SavedConfig") -> StepScale | None:
        """It counts from 0, even when it begins from a checkpoint."""
        return StepScale(0, saved.rollouts) if saved.rollouts else None


class IsaacLabRslRl(IsaacLabTrainer):
    """Isaac Lab with rsl_rl."""

    name = "rsl_rl"
    library = RSL_RL
    run_name_arg = "--run_name={run_name}"

    def step_scale(self, run: "Run", saved: "SavedConfig") -> StepScale | None:
        return _rsl_rl_scale(run)

    def _training_flags(self, job: TrainingJob) -> list[str]:
        """Before version 3, the script takes no path to a checkpoint."""
        if job.inventory.isaaclab == 3 or not job.request.checkpoint:
            return standard_flags(job.request)
        run_pattern, file_name = _rsl_rl_checkpoint(job.request.checkpoint, job.environment)
        flags = standard_flags(replace(job.request, checkpoint=None))
        return [*flags, "--resume", "--load_run", run_pattern, "--checkpoint", file_name]

    def _fresh_optimizer_flag(self, inventory: "Inventory") -> str | None:
        return "--no-resume_optimizer_state" if inventory.isaaclab == 3 else None

    def _device_flags(self, device: str) -> list[str]:
        return ["--device", device, f"agent.device={device}"]


class MjlabTrainer(Trainer):
    """mjlab's own `train` script, run unchanged under `train.external.launcher`."""

    name = "mjlab"
    can_evaluate = False
    library = RSL_RL
    engine = "mujoco"
    package = "mjlab"
    is_always_steerable = True
    is_played_by_isaac_lab = False

    def with_default_device(self, environment: "JobEnvironment") -> "JobEnvironment":
        return environment.on_cpu_if_no_gpu()

    def train_command(self, job: TrainingJob) -> JobCommand:
        """mjlab's default logger is W&B, which would upload the run. `extra_args` come later, and can ask for it."""
        request, environment = job.request, job.environment
        flags = {
            "--log-root": environment.settings.logs / "rsl_rl",
            "--agent.logger": "tensorboard",
            "--env.scene.num-envs": request.num_envs,
            "--agent.seed": request.seed,
            "--agent.max-iterations": request.max_iterations,
        }
        if environment.device:
            flags["--gpu-ids"] = "None" if environment.device == "cpu" else f"[{environment.gpu_index}]"
        if request.checkpoint:
            run_pattern, file_name = _rsl_rl_checkpoint(request.checkpoint, environment)
            flags |= {"--agent.resume": "True", "--agent.load-run": run_pattern, "--agent.load-checkpoint": file_name}
        module, _, task_id = request.task.rpartition(":")
        hooks = ["--steer", "--fresh-optimizer"] if request.fine_tune else ["--steer"]
        words = [*_launcher_command(environment, hooks, module), "-m", "mjlab.scripts.train", task_id]
        last, has_run_name = _last_arguments(job, "", "--agent.run-name={run_name}")
        return JobCommand([*words, *flags_with_values(flags), *last], has_run_name=has_run_name)

    def export_command(self, job: ReplayJob) -> JobCommand:
        """mjlab's `play` takes no overrides, so `train` builds the env and the policy. Our hook exports instead."""
        task = job.request.task or job.run.record["task"]
        module, _, task_id = task.rpartition(":")
        hooks = [*job.outputs, "--load", str(job.checkpoint)]
        words = [*_launcher_command(job.environment, hooks, module), "-m", "mjlab.scripts.train", task_id]
        flags = {
            "--log-root": job.checkpoint.parent,
            "--agent.logger": "tensorboard",
            "--agent.resume": "False",
            "--env.scene.num-envs": 2,
            "--gpu-ids": "None",
        }
        path = job.environment.import_path_for(task)
        words += [*job.run.record.get("extra_args", ()), *flags_with_values(flags)]
        return JobCommand(words, {"ISAAC_MCP_TRAIN_PATH": path} if path else {}, on_cpu=True)

    def step_scale(self, run: "Run", saved: "SavedConfig") -> StepScale | None:
        return _rsl_rl_scale(run)


class ScriptTrainer(Trainer):
    """The user's own script. It is taken to be a copy of one of Isaac Lab's, unless the settings say otherwise."""

    name = "script"
    is_users_script = True
    can_distribute = True
    can_distribute_on_cpu = True

    def train_command(self, job: TrainingJob) -> JobCommand:
        request, environment = job.request, job.environment
        path = environment.settings.train.script
        if not path:
            raise BadArgumentError("the profile 'script' has no script to run", "Set ISAAC_MCP_TRAIN_SCRIPT.")
        if request.fine_tune:
            message = "`fine_tune` cannot be used here, because your own script decides what it loads"
            raise UnsupportedError(message, "Pass your script's own flag for fine-tuning in extra_args.")
        script, files = environment.script(path)
        original = IsaacLabRslRl if RSL_RL.name in path else IsaacLabSkrl
        last, has_run_name = _last_arguments(job, _HYDRA_ARGS, original.run_name_arg)
        words = [environment.python, script, "--task", request.task, "--headless", *standard_flags(request)]
        if request.world_size > 1 and environment.settings.train.args is None:
            words.append("--distributed")
        folders = [file.parent for file in files]
        return JobCommand([*words, *last], environment.device_variables(), files, folders, has_run_name=has_run_name)


def _launcher_command(environment: "JobEnvironment", hooks: Sequence[str], module: str | None) -> list[str]:
    """Begin a command that runs a script under our launcher. `module` is the one that registers the task."""
    words = [environment.python, str(LAUNCH), "train.external.launcher", *hooks]
    if module:
        words.append(f"--register={module}")
    return [*words, "--"]


def _hydra_args(environment: "JobEnvironment") -> str:
    """Outside a container, /tmp/hydra may be another user's."""
    if environment.runner_name == "compose":
        return _HYDRA_ARGS
    return _HYDRA_ARGS.replace("/hydra ", f"/hydra-{os.getuid()} ")


def _last_arguments(job: TrainingJob, default_args: str, default_run_name_arg: str) -> tuple[list[str], bool]:
    """Give `extra_args`, TRAIN_ARGS and the argument that names the run; and whether there is such an argument."""
    train = job.environment.settings.train
    naming = words_of("RUN_NAME_ARG", default_run_name_arg if train.run_name_arg is None else train.run_name_arg)
    run_name = str(job.request.run_name)
    if naming == [IsaacLabSkrl.run_name_arg] and _NOT_TEXT_TO_HYDRA.fullmatch(run_name):
        run_name = f"'{run_name}'"
    words = [*job.request.extra_args, *words_of("TRAIN_ARGS", default_args if train.args is None else train.args)]
    words += [word.replace("{run_name}", run_name) for word in naming]
    return words, bool(naming)


def _arguments_for_play(record: Mapping[str, Any]) -> list[str]:
    """Pick the run's `extra_args` that shape the env or the policy. `play` does not have the other flags."""
    kept = []
    previous = ""
    for word in record.get("extra_args", []):
        is_override = re.match(r"[+~]*[\w.]+=", word) and not word.startswith(("env.seed=", "agent.seed="))
        is_flag = word.partition("=")[0] in (*_FLAGS_OF_PLAY, *_SWITCHES_OF_PLAY)
        if is_override or is_flag or previous in _FLAGS_OF_PLAY:
            kept.append(word)
        previous = word
    return kept


def _rsl_rl_checkpoint(checkpoint: str, environment: "JobEnvironment") -> tuple[str, str]:
    """Name a checkpoint by a pattern for its run and one for its file, as rsl_rl's scripts take it.

    They look for it only in the task's own experiment folder.
    """
    path = Path(checkpoint)
    roots = (environment.settings.logs / "rsl_rl", environment.workdir / "logs" / "rsl_rl")
    if len(path.parents) < 3 or path.parents[2] not in roots:
        message = f"this trainer loads checkpoints only from a run of the same experiment, not from {path}"
        hint = f"Copy the file to {roots[0]}/EXPERIMENT/ANY_RUN/, where EXPERIMENT is the task's experiment name."
        raise BadArgumentError(message, hint)
    return re.escape(path.parent.name) + "$", path.name


def _rsl_rl_scale(run: "Run") -> StepScale | None:
    """rsl_rl gives a run's first iteration the number of the checkpoint that it loaded, or else 0."""
    loaded = run.record.get("checkpoint")
    first = layouts.step_of(Path(loaded)) if loaded else 0
    return None if first is None else StepScale(first - 1, 1)
