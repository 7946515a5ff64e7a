"""train_start: everything is checked before the run's folder is made."""

import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from dex_isaac_mcp import __version__
from dex_isaac_mcp.config.curriculum import TERRAIN, read_plan
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import BadArgumentError, short_repr
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.settings import LAUNCH
from dex_isaac_mcp.train.host.built_in import BuiltIn
from dex_isaac_mcp.train.host.runs import layouts, sessions
from dex_isaac_mcp.train.host.runs.carried import knobs_of
from dex_isaac_mcp.train.host.runs.checkpoints import find_checkpoint
from dex_isaac_mcp.train.host.runs.creation import NameTakenError, new_folder
from dex_isaac_mcp.train.host.runs.provenance import git_state
from dex_isaac_mcp.train.host.runs.resuming import Resumption, resumption
from dex_isaac_mcp.train.host.runs.saved_config import saved_config
from dex_isaac_mcp.train.host.runs.store import NAME, Run, Store
from dex_isaac_mcp.train.host.trainers import distributed, profiles
from dex_isaac_mcp.train.host.trainers.choice import (
    Choice,
    choose_environment,
    choose_trainer,
    on_what_there_is,
    trainer_python,
)
from dex_isaac_mcp.train.host.trainers.job_environment import JobEnvironment
from dex_isaac_mcp.train.host.trainers.modules import with_module_of
from dex_isaac_mcp.train.tools.runs import Resumed, Start, Started


class CheckedStart(NamedTuple):
    """A request to start a run that has passed every check, with its defaults filled in.

    Other features use `request`, `warnings` and the properties. The other fields are for submitting the job.
    """

    request: Start
    site: JobEnvironment
    choice: Choice
    built_in: BuiltIn
    opening: dict[str, bytes]
    warnings: list[str]
    resumed: Resumption | None

    @property
    def profile(self) -> str:
        """The name of the trainer that would run it."""
        return self.choice.profile

    @property
    def robot_config(self) -> dict[str, Any] | None:
        """The robot JSON that a built-in robot task would train on, with its model's absolute path as `usd`."""
        return self.built_in.robot.config if self.built_in.robot else None

    @property
    def episode_metrics(self) -> list[str]:
        """All the metrics that an episode of the task gives. Empty where they are not known beforehand."""
        return self.built_in.metrics

    @property
    def has_user_code(self) -> bool:
        """Whether the task may be defined by code that the user edits."""
        return self.profile != "builtin" or ":" in self.request.task

    @property
    def can_audit(self) -> bool:
        """Whether `Runs.start_audit` can play this trainer's env."""
        return self.profile not in ("script", "mjlab")


def start_run(request: Start, call: Call) -> Started:
    checked, store = check_start(request, call), Store(call.settings)
    for name in _names(checked.request, store):
        with suppress(NameTakenError):
            return _submit(checked._replace(request=replace(checked.request, run_name=name)), store, Context(call))
    raise _taken(str(request.run_name))


def check_start(request: Start, call: Call) -> CheckedStart:
    settings, store, context = call.settings, Store(call.settings), Context(call)
    if resumed := (resumption(request, store) if request.resume else None):
        request, settings = resumed.request, resumed.settings
    settings = with_module_of(request.task, settings)
    _check_names(request, store)
    parent, opening = None, _opening_file(resumed.opening if resumed else _opening(request, call))
    if resumed:
        parent = resumed.run
    elif request.checkpoint:
        path, parent = find_checkpoint(request.checkpoint, store)
        request = replace(request, checkpoint=str(path))
    elif request.fine_tune:
        raise BadArgumentError("there is nothing to fine-tune", "Give a `checkpoint`.")
    library = layouts.library_of(Path(request.checkpoint)) if request.checkpoint else None
    profile = request.profile or settings.train.profile or ("script" if settings.train.script else None)
    engine = request.engine or ("isaac" if settings.engine == "isaac" and not profile else None)
    wants_isaac = engine == "isaac" or profile in ("skrl", "rsl_rl")
    site = choose_environment(settings, request.runner, wants_isaac, request.device, request.sbatch_args)
    built_in = BuiltIn(request, site, parent, context)
    choice = choose_trainer(request.task, profile, engine, library, site, context.tick, built_in.check)
    sizes = _sizes(request, parent) if request.checkpoint else []  # Before the defaults are filled in.
    if choice.profile == "builtin":
        request, site = built_in.request, replace(site, device=site.device or "cpu")
    elif choice.profile != "script":
        site = on_what_there_is(site)
    _check_fit(request, choice, library)
    if choice.found.isaaclab == 2 and choice.profile != "builtin":
        settings.require_licence()
    warnings = [*built_in.warnings, *(resumed.warnings if resumed else _forgotten(request, parent, sizes))]
    warnings += distributed.check(request, choice.profile, site, bool(opening))
    if opening and choice.profile == "script":
        warnings.append(
            "Your script follows a curriculum or another run's live changes only if it calls dex_isaac_mcp.wrap."
        )
    return CheckedStart(request, site, choice, built_in, opening, warnings, resumed)


def submit_audit(checked: CheckedStart, result: Path, metric: str, lower_is_better: bool, context: Context) -> None:
    request, site, (profile, found), built_in, *_ = checked
    folder, robot = result.parent, checked.robot_config
    if folder.exists():
        return
    flags = ["--audit", str(result), f"--metric={metric}", *["--lower"] * lower_is_better]
    files = {"robot.json": json.dumps(robot).encode()} if robot else {}
    with suppress(NameTakenError), new_folder(folder, {"task": request.task}, files):
        if profile == "builtin":
            flags += ["--task", request.task, *["--robot", str(folder / "robot.json")] * bool(robot)]
            command = [trainer_python(site, found), str(LAUNCH), "train.ppo.audit", *flags, "--", *request.extra_args]
            job = replace(site, device="cpu").job(folder, command, files=built_in.files)
        else:
            command = profiles.stock_command(site, found, profile, "train", request.task, flags)
            command += ["--num_envs", "64", "--seed", "0", *request.extra_args, *profiles.hydra_args(site).split()]
            if found.isaaclab == 3:  # It makes a run's folder in ./logs before it makes the env.
                train = site.settings.train._replace(workdir=folder)
                site = replace(site, settings=replace(site.settings, train=train))
            job = site.job(folder, command)
        checked.site.submit(job, context.tick)


def _check_names(request: Start, store: Store) -> None:
    if not request.task:
        raise BadArgumentError("`task` is missing", "Give one that train_tasks lists, or a run's name as `resume`.")
    if request.task.startswith("-") or not request.task.strip():
        raise BadArgumentError(f"{short_repr(request.task)} is no task", "train_tasks lists them.")
    if request.run_name is None:
        return
    if not NAME.fullmatch(request.run_name):
        hint = "Use up to 100 of the ASCII letters, digits, _ . and -, and begin with a letter or a digit."
        raise BadArgumentError(f"{short_repr(request.run_name)} cannot be a run's name", hint)
    if store.is_taken(request.run_name):
        raise _taken(request.run_name)


def _opening(request: Start, call: Call) -> mailbox.Record:
    """What `wrap` begins by. It has their content, since the job may not see the files that it is from."""
    if not (request.curriculum or request.replay):
        return {}
    if request.curriculum and request.replay:
        raise BadArgumentError("a replay has the changes of its run's curriculum in it", "Give one of the two.")
    if request.replay:
        return {"replay": mailbox.interventions(sessions.find(request.replay, call.settings).folder)}
    return {"curriculum": dump(read_plan(str(request.curriculum)) or TERRAIN)}


def _opening_file(opening: mailbox.Record) -> dict[str, bytes]:
    if not opening:
        return {}
    return {mailbox.OPENING: json.dumps({"version": mailbox.FORMAT_VERSION, **opening}, indent=1).encode()}


def _taken(name: str) -> BadArgumentError:
    hint = f"Choose another, or leave run_name out. To go on with that run, give resume={name!r}."
    return BadArgumentError(f"the run name {name!r} is taken", hint)


def _check_fit(request: Start, choice: Choice, library: str | None) -> None:
    profile = choice.profile
    if request.robot and profile != "builtin":
        raise BadArgumentError(f"the {profile} profile brings its own robot", "Leave `robot` out.")
    if library and library != {"builtin": "skrl", "mjlab": "rsl_rl", "script": library}.get(profile, profile):
        hint = "Give a checkpoint of the same library, or change `profile`."
        raise BadArgumentError(f"the checkpoint is {library}'s, and the profile is {profile}", hint)


def _forgotten(request: Start, parent: Run | None, sizes: list[str]) -> list[str]:
    """What the checkpoint's run had, and a start from the checkpoint alone does not."""
    earlier = [*sizes, *(parent.record.get("extra_args", []) if parent else [])]
    changed = parent.steering().get("changed", {}) if parent else {}
    earlier = [*earlier, *(f"{name}={json.dumps(value, separators=(',', ':'))}" for name, value in changed.items())]
    keys = {word.partition("=")[0] for word in request.extra_args}
    if dropped := [word for word in earlier if "=" in word and word.partition("=")[0] not in keys]:
        advice = f" To go on with all as it was, give resume={parent.name!r}." if parent else ""
        return [f"The checkpoint was trained with {' '.join(dropped)}, which this run does not repeat.{advice}"]
    return []


def _sizes(request: Start, parent: Run | None) -> list[str]:
    """The earlier run's num_envs and seed, where this one leaves them to a default that may be another."""
    names = [name for name in ("num_envs", "seed") if getattr(request, name) is None]
    if parent and parent.record.get("task", "").casefold() == request.task.casefold():
        earlier = dict(parent.record)
        if earlier.get("profile") == "builtin" and earlier.get("seed") == profiles.BUILT_IN_SEED:
            del earlier["seed"]
    else:
        folder = Path(str(request.checkpoint)).parent
        log_dir = (parent and parent.log_dir) or (folder.parent if folder.name == "checkpoints" else folder)
        earlier = saved_config(log_dir)._asdict()
    return [f"{name}={earlier[name]}" for name in names if earlier.get(name) is not None]


def _names(request: Start, store: Store) -> Iterator[str]:
    if request.run_name:
        yield request.run_name
        return
    task = re.sub(r"[^A-Za-z0-9]+", "-", request.task.rpartition(":")[2]).strip("-").lower()[:60] or "run"
    stem = f"{task}-{time.strftime('%m%d-%H%M%S')}"
    yield from (name for n in count(1) if not store.is_taken(name := f"{stem}-{n}" if n > 1 else stem))


def _submit(checked: CheckedStart, store: Store, context: Context) -> Started:
    request, site, choice, built_in, opening, warnings, resumed = checked
    env_steps = resumed.env_steps if resumed else 0
    folder, robot = store.runs_dir / str(request.run_name), built_in.robot
    files = dict(opening)
    if choice.profile == "builtin":
        files |= {"robot.json": json.dumps(robot.config, indent=1).encode()} if robot else {}
        own = replace(request, robot=robot and str(folder / "robot.json"))
        launch = replace(profiles.built_in(own, site, trainer_python(site, choice.found), folder), files=built_in.files)
    elif choice.profile == "script":
        launch = profiles.own_script(request, site)
    elif choice.profile == "mjlab":
        launch = profiles.mjlab(request, site)
    else:
        launch = profiles.isaac_lab(request, site, choice.found, choice.profile, env_steps)
    reads = [*launch.files, *([Path(request.checkpoint)] if request.checkpoint else [])]
    site, words = distributed.spread(request, site, launch.command)
    job = distributed.on_each_node(request, site.job(folder, words, {"WANDB_DIR": str(folder), **launch.env}, reads))
    folders = [path.parent for path in launch.files if choice.profile == "script"]
    folders += [robot.folder] if robot and robot.folder else []
    git, diff = git_state([*folders, *[site.workdir] * bool(site.settings.train.workdir), Path.cwd()])
    python = "python" if site.in_container else sys.executable
    command = [python if word == supervisor.PYTHON else word for word in job.command]
    record: dict[str, Any] = {
        **vars(request),
        "profile": choice.profile,
        "runner": site.runner_name,
        "device": site.device,
        "robot": robot and robot.origin,
        "command": command,
        "workdir": str(site.workdir),
        "named": launch.named,
        "announces_end": launch.announces_end,
        "files": list(map(str, launch.files)),
        "env_steps": env_steps,
        "git": git,
        "release": __version__,
        "settings": site.settings.recorded(),
    }
    with new_folder(folder, record, files | ({"git.diff": diff} if git else {})):
        site.submit(job, context.tick)
    handle, logs = site.runner.handle(folder), str(store.logs)
    return Started(
        folder.name,
        handle,
        request.task,
        command,
        logs,
        str(folder),
        site.runner_name,
        choice.profile,
        robot=record["robot"],
        resumed=_told(resumed) if resumed else None,
        warnings=warnings,
    )


def _told(resumed: Resumption) -> Resumed:
    request, opening = resumed.request, resumed.opening
    return Resumed(
        resumed.run.name,
        str(request.checkpoint),
        request.num_envs,
        request.seed,
        request.max_iterations,
        knobs_of(opening.get("replay", ())),
        stage=opening.get("stage", {}).get("name"),
    )
