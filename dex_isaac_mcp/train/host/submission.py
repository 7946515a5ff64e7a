"""Checks a request to start a run, and submits its job. Everything is checked before the run's folder is made."""

import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from dex_isaac_mcp import __version__
from dex_isaac_mcp.config.curriculum import TERRAIN, read_curriculum
from dex_isaac_mcp.config.task_names import ROBOT_FILE, TASK_FILE, with_absolute_file
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import BadArgumentError, short_repr
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import Job
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.overrides import not_repeated
from dex_isaac_mcp.train.host.runs import layouts, sessions
from dex_isaac_mcp.train.host.runs.checkpoints import find_checkpoint
from dex_isaac_mcp.train.host.runs.creation import NameTakenError, new_folder
from dex_isaac_mcp.train.host.runs.provenance import git_state
from dex_isaac_mcp.train.host.runs.resuming import Resumption, prepare_resume
from dex_isaac_mcp.train.host.runs.saved_config import read_saved_config
from dex_isaac_mcp.train.host.runs.store import GIT_DIFF, NAME, Run, Store
from dex_isaac_mcp.train.host.trainers import distributed
from dex_isaac_mcp.train.host.trainers.base import JobCommand, Trainer, TrainingJob
from dex_isaac_mcp.train.host.trainers.choice import choose_trainer
from dex_isaac_mcp.train.host.trainers.job_environment import (
    Inventory,
    JobEnvironment,
    choose_environment,
    with_task_module,
)
from dex_isaac_mcp.train.host.trainers.libraries import Library
from dex_isaac_mcp.train.host.trainers.registry import OWN_SCRIPT, trainer_named
from dex_isaac_mcp.train.host.trainers.task_setup import TaskSetup, set_up_own_task
from dex_isaac_mcp.train.tools.runs import Start, Started


@frozen
class CheckedStart:
    """A request to start a run that has passed every check, with its defaults filled in.

    Attributes:
        environment: Where its job would run.
        setup: What is known of its task beforehand.
        opening: The curriculum or the live changes that the run's live session is to begin with.
    """

    request: Start
    warnings: list[str]
    trainer: Trainer
    environment: JobEnvironment
    inventory: Inventory
    setup: TaskSetup
    opening: mailbox.Record
    resumption: Resumption | None

    @property
    def profile(self) -> str:
        """The name of the trainer that would run it."""
        return self.trainer.name

    @property
    def robot_config(self) -> dict[str, Any] | None:
        """The robot JSON that a built-in robot task would train on, with its model's absolute path as `usd`."""
        return self.setup.robot.config if self.setup.robot else None

    @property
    def episode_metrics(self) -> list[str]:
        """All the metrics that an episode of the task gives. Empty where they are not known beforehand."""
        return list(self.setup.metrics)

    @property
    def has_user_code(self) -> bool:
        """Whether the task may be defined by code that the user edits."""
        return self.trainer.has_user_code(self.request.task)

    @property
    def can_audit(self) -> bool:
        """Whether `Runs.start_audit` can play this trainer's env."""
        return self.trainer.can_audit


def check_start(request: Start, call: Call) -> CheckedStart:
    """Refuse a request that cannot run. Otherwise choose its trainer and fill in its defaults."""
    settings = call.settings
    store = Store(settings)
    context = Context(call)
    if request.task:
        request = replace(request, task=with_absolute_file(request.task))
    resumption = prepare_resume(request, store) if request.resume else None
    if resumption:
        request = resumption.request
        settings = resumption.settings
    settings = with_task_module(request.task, settings)
    _check_names(request, store)
    opening = resumption.opening if resumption else _requested_opening(request, call.settings)

    parent = None  # The run whose checkpoint this one begins from.
    if resumption:
        parent = resumption.run
    elif request.checkpoint:
        path, parent = find_checkpoint(request.checkpoint, store)
        request = replace(request, checkpoint=str(path))
    elif request.fine_tune:
        raise BadArgumentError("there is nothing to fine-tune", "Give a `checkpoint` to begin from.")
    library = layouts.library_of(Path(request.checkpoint)) if request.checkpoint else None

    requested = _requested_trainer(request, settings)
    engine = request.engine
    if not engine and not requested and settings.engine == "isaac":
        engine = "isaac"
    wants_isaac = engine == "isaac" or (requested is not None and requested.engine == "isaac")
    environment = choose_environment(settings, request.runner, wants_isaac, request.device, request.sbatch_args)
    set_up = partial(set_up_own_task, request, environment, parent, context)
    choice = choose_trainer(request.task, requested, engine, library, environment, context.tick, set_up)
    trainer = choice.trainer
    setup = choice.setup or TaskSetup(request)
    environment = trainer.with_default_device(environment)
    _check_trainer_fits(request, trainer, library)
    if trainer.package and choice.inventory.isaaclab == 2:
        settings.require_licence()

    warnings = list(setup.warnings)
    if resumption:
        warnings += resumption.warnings
    elif request.checkpoint:
        warnings += _left_behind_warnings(request, setup.request, parent)
    warnings += distributed.check(setup.request, trainer, environment, is_steered=bool(opening))
    if opening and not trainer.is_always_steerable:
        warnings.append(
            "Your script follows a curriculum or another run's live changes only if it calls dex_isaac_mcp.wrap."
        )
    return CheckedStart(setup.request, warnings, trainer, environment, choice.inventory, setup, opening, resumption)


def start_run(request: Start, call: Call) -> Started:
    """Check a request and submit its job. If another process takes a generated name first, try the next."""
    checked = check_start(request, call)
    store = Store(call.settings)
    for name in _candidate_names(checked.request, store):
        with suppress(NameTakenError):
            return _submit(replace(checked, request=replace(checked.request, run_name=name)), store, Context(call))
    raise _name_taken(str(request.run_name))


def submit_audit(checked: CheckedStart, result: Path, metric: str, lower_is_better: bool, context: Context) -> None:
    """Submit the job that `Runs.start_audit` describes."""
    folder = result.parent
    if folder.exists():
        return
    flags = ["--audit", str(result), f"--metric={metric}"]
    if lower_is_better:
        flags.append("--lower")
    command = checked.trainer.audit_command(_training_job(checked, folder), flags)
    files = {**_task_files(checked), **command.own_files}
    with suppress(NameTakenError), new_folder(folder, {"task": checked.request.task}, files):
        checked.environment.submit(command.to_job(checked.environment, folder), context.tick)


def _check_names(request: Start, store: Store) -> None:
    if not request.task:
        raise BadArgumentError("`task` is missing", "Give a task that train_tasks lists, or a run's name as `resume`.")
    if request.task.startswith("-") or not request.task.strip():
        raise BadArgumentError(f"{short_repr(request.task)} cannot be a task's name", "train_tasks lists the tasks.")
    if request.run_name is None:
        return
    if not NAME.fullmatch(request.run_name):
        hint = "Use up to 100 of the ASCII letters, digits, _ . and -, and begin with a letter or a digit."
        raise BadArgumentError(f"{short_repr(request.run_name)} cannot be a run's name", hint)
    if store.is_taken(request.run_name):
        raise _name_taken(request.run_name)


def _name_taken(name: str) -> BadArgumentError:
    hint = f"Choose another name, or leave run_name out. To continue that run, give resume={name!r}."
    return BadArgumentError(f"the run name {name!r} is taken", hint)


def _requested_trainer(request: Start, settings: Settings) -> Trainer | None:
    if profile := request.profile or settings.train.profile:
        return trainer_named(profile)
    return OWN_SCRIPT if settings.train.script else None


def _requested_opening(request: Start, settings: Settings) -> mailbox.Record:
    """Read the curriculum or the changes to replay now, because the job may not see the files that they are in."""
    if request.curriculum and request.replay:
        hint = "A replay already repeats the changes that its run's curriculum made. Give only one of the two."
        raise BadArgumentError("`curriculum` and `replay` cannot be given together", hint)
    if request.replay:
        return {"replay": mailbox.interventions(sessions.find(request.replay, settings).folder)}
    if request.curriculum:
        return {"curriculum": dump(read_curriculum(request.curriculum) or TERRAIN)}
    return {}


def _check_trainer_fits(request: Start, trainer: Trainer, library: Library | None) -> None:
    """`library` is the one that wrote the checkpoint to be loaded."""
    if request.robot and not trainer.takes_robot:
        raise BadArgumentError(f"each task of the {trainer.name} profile brings its own robot", "Leave `robot` out.")
    if library and trainer.library not in (None, library):
        message = f"the checkpoint is {library.name}'s, so the {trainer.name} profile cannot load it"
        raise BadArgumentError(message, "Give a checkpoint of the profile's own library, or change `profile`.")


def _left_behind_warnings(given: Start, filled: Start, parent: Run | None) -> list[str]:
    """Name what the checkpoint's run had and a start from the checkpoint alone does not.

    Args:
        given: The request before its defaults were filled in.
        filled: The request after that.
    """
    earlier = [*_earlier_num_envs_and_seed(given, parent), *(parent.overrides() if parent else ())]
    dropped = not_repeated(earlier, filled.extra_args)
    if not dropped:
        return []
    warning = f"The checkpoint was trained with {' '.join(dropped)}, which this run does not repeat."
    if parent:
        warning += f" To continue that run with all its settings, give resume={parent.name!r}."
    return [warning]


def _earlier_num_envs_and_seed(request: Start, parent: Run | None) -> list[str]:
    """Write the checkpoint's num_envs and seed as KEY=VALUE, where the request leaves them to a default."""
    if parent and parent.record.get("task", "").casefold() == request.task.casefold():
        earlier = dict(parent.record)
        if earlier.get("seed") == parent.trainer.default_seed:
            earlier["seed"] = None
    else:
        folder = Path(str(request.checkpoint)).parent
        log_dir = folder.parent if folder.name == "checkpoints" else folder
        earlier = read_saved_config(parent.log_dir if parent and parent.log_dir else log_dir)._asdict()
    left_out = [name for name in ("num_envs", "seed") if getattr(request, name) is None]
    return [f"{name}={earlier[name]}" for name in left_out if earlier.get(name) is not None]


def _candidate_names(request: Start, store: Store) -> Iterator[str]:
    """Give the name that was asked for; or else names made from the task and the time, without end."""
    if request.run_name:
        yield request.run_name
        return
    task = re.sub(r"[^A-Za-z0-9]+", "-", request.task.rpartition(":")[2]).strip("-").lower()[:60] or "run"
    stem = f"{task}-{time.strftime('%m%d-%H%M%S')}"
    for number in count(1):
        name = stem if number == 1 else f"{stem}-{number}"
        if not store.is_taken(name):
            yield name


def _training_job(checked: CheckedStart, folder: Path) -> TrainingJob:
    return TrainingJob(
        checked.request,
        checked.environment,
        checked.inventory,
        folder,
        robot_file=folder / ROBOT_FILE if checked.setup.robot else None,
        task_file=folder / TASK_FILE if checked.setup.source else None,
        robot_model_files=checked.setup.robot_model_files,
        steps_before=checked.resumption.steps_before if checked.resumption else 0,
        package=checked.setup.package,
    )


def _task_files(checked: CheckedStart) -> dict[str, bytes]:
    """The job's own copies of the robot JSON and of the task's file, which later edits do not reach."""
    config, source = checked.robot_config, checked.setup.source
    return ({ROBOT_FILE: json.dumps(config, indent=1).encode()} if config else {}) | (
        {TASK_FILE: source} if source else {}
    )


def _submit(checked: CheckedStart, store: Store, context: Context) -> Started:
    request = checked.request
    folder = store.runs_dir / str(request.run_name)
    command = checked.trainer.train_command(_training_job(checked, folder))
    environment = distributed.with_nodes(request, checked.environment)
    words = distributed.node_command(request, command.words)
    command = replace(command, words=words, env={"WANDB_DIR": str(folder), **command.env})
    job = command.to_job(environment, folder, [Path(request.checkpoint)] if request.checkpoint else [])
    job = distributed.on_each_node(request, job)

    git, diff = git_state(_code_folders(checked, command))
    record = _launch_record(checked, command, job, git)
    files = {**_task_files(checked), **command.own_files}
    if checked.opening:
        files[mailbox.STEERING] = json.dumps({"version": mailbox.FORMAT_VERSION, **checked.opening}, indent=1).encode()
    if git:
        files[GIT_DIFF] = diff
    with new_folder(folder, record, files):
        environment.submit(job, context.tick)
    return Started(
        run_name=folder.name,
        container=environment.runner.handle(folder),
        task=request.task,
        command=record["command"],
        logs_dir=str(store.logs),
        run_dir=str(folder),
        runner=environment.runner_name,
        profile=checked.profile,
        robot=record["robot"],
        choices=list(checked.setup.choices),
        resumed=checked.resumption.summary() if checked.resumption else None,
        warnings=checked.warnings,
    )


def _code_folders(checked: CheckedStart, command: JobCommand) -> list[Path]:
    """List where to look for the git repository that the run's code is in, the likeliest first."""
    folders = list(command.code_folders)
    robot = checked.setup.robot
    if robot and robot.folder:
        folders.append(robot.folder)
    if checked.environment.settings.train.workdir:
        folders.append(checked.environment.workdir)
    return [*folders, Path.cwd()]


def _launch_record(checked: CheckedStart, command: JobCommand, job: Job, git: dict[str, Any] | None) -> dict[str, Any]:
    """Make the content of launch.json. Its `env_steps` are those that each env had taken before this run."""
    environment = checked.environment
    python = "python" if environment.in_container else sys.executable
    return {
        **vars(checked.request),
        "profile": checked.profile,
        "runner": environment.runner_name,
        "device": environment.device,
        "robot": checked.setup.robot.origin if checked.setup.robot else None,
        "command": [python if word == supervisor.PYTHON else word for word in job.command],
        "workdir": str(environment.workdir),
        "named": command.has_run_name,
        "announces_end": command.announces_end,
        "files": [str(file) for file in command.files],
        "env_steps": checked.resumption.steps_before if checked.resumption else 0,
        "git": git,
        "release": __version__,
        "settings": environment.settings.recorded(),
    }
