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
from dex_isaac_mcp.commands.live.stages import TERRAIN, read_plan
from dex_isaac_mcp.commands.train.runs import Start, Started
from dex_isaac_mcp.errors import BadArgumentError, shown
from dex_isaac_mcp.host.call import Call
from dex_isaac_mcp.host.context import Context
from dex_isaac_mcp.host.train.built_in import BuiltIn
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.training import layouts, profiles, sessions
from dex_isaac_mcp.training.checkpoints import find_checkpoint
from dex_isaac_mcp.training.choice import Choice, choose_site, choose_trainer, on_what_there_is, trainer_python
from dex_isaac_mcp.training.creation import NameTakenError, new_folder
from dex_isaac_mcp.training.provenance import git_state
from dex_isaac_mcp.training.site import Site
from dex_isaac_mcp.training.store import NAME, Run, Store
from dex_isaac_mcp.typed import dump


class Checked(NamedTuple):
    """A request that can run, with its defaults filled in. `opening` is the file that `wrap` begins by."""

    request: Start
    site: Site
    choice: Choice
    built_in: BuiltIn
    opening: dict[str, bytes]
    warnings: list[str]


def start(request: Start, call: Call) -> Started:
    checked, store = check(request, call), Store(call.settings)
    for name in _names(checked.request, store):
        with suppress(NameTakenError):
            return _submit(checked._replace(request=replace(checked.request, run_name=name)), store, Context(call))
    raise _taken(str(request.run_name))


def check(request: Start, call: Call) -> Checked:
    settings, store, context = call.settings, Store(call.settings), Context(call)
    _check_names(request, store)
    parent, opening = None, _opening(request, call)
    if request.checkpoint:
        path, parent = find_checkpoint(request.checkpoint, store)
        request = replace(request, checkpoint=str(path))
    elif request.fine_tune:
        raise BadArgumentError("there is nothing to fine-tune", "Give a `checkpoint`.")
    library = layouts.library_of(Path(request.checkpoint)) if request.checkpoint else None
    profile = request.profile or settings.train.profile or ("script" if settings.train.script else None)
    engine = request.engine or ("isaac" if settings.engine == "isaac" and not profile else None)
    wants_isaac = engine == "isaac" or profile in ("skrl", "rsl_rl")
    site = choose_site(settings, request.runner, wants_isaac, request.device, request.sbatch_args)
    built_in = BuiltIn(request, site, parent, context)
    choice = choose_trainer(request.task, profile, engine, library, site, context.tick, built_in.check)
    if choice.profile == "builtin":
        request, site = built_in.request, replace(site, device=site.device or "cpu")
    elif choice.profile != "script":
        site = on_what_there_is(site)
    _check_fit(request, choice, library)
    if choice.found.isaaclab == 2 and choice.profile != "builtin":
        settings.require_licence()
    warnings = [*built_in.warnings, *_forgotten(request, parent)]
    if opening and choice.profile == "script":
        warnings.append("Your script follows the curriculum or the replay only if it calls dex_isaac_mcp.wrap.")
    return Checked(request, site, choice, built_in, opening, warnings)


def _check_names(request: Start, store: Store) -> None:
    if request.task.startswith("-") or not request.task.strip():
        raise BadArgumentError(f"{shown(request.task)} is no task", "train_tasks lists them.")
    if request.run_name is None:
        return
    if not NAME.fullmatch(request.run_name):
        hint = "Use up to 100 of the ASCII letters, digits, _ . and -, and begin with a letter or a digit."
        raise BadArgumentError(f"{shown(request.run_name)} cannot be a run's name", hint)
    if store.is_taken(request.run_name):
        raise _taken(request.run_name)


def _opening(request: Start, call: Call) -> dict[str, bytes]:
    """The file that `wrap` begins by. It has their content, since the job may not see the files that it is from."""
    if not (request.curriculum or request.replay):
        return {}
    if request.curriculum and request.replay:
        raise BadArgumentError("a replay has the changes of its run's curriculum in it", "Give one of the two.")
    if request.replay:
        opening = {"replay": mailbox.interventions(sessions.find(request.replay, call.settings).folder)}
    else:
        opening = {"curriculum": dump(read_plan(str(request.curriculum)) or TERRAIN)}
    return {mailbox.OPENING: json.dumps({"version": mailbox.FORMAT_VERSION, **opening}, indent=1).encode()}


def _taken(name: str) -> BadArgumentError:
    hint = f"Choose another, or leave run_name out. To go on from that run, give checkpoint={name!r}."
    return BadArgumentError(f"the run name {name!r} is taken", hint)


def _check_fit(request: Start, choice: Choice, library: str | None) -> None:
    profile = choice.profile
    if request.robot and profile != "builtin":
        raise BadArgumentError(f"the {profile} profile brings its own robot", "Leave `robot` out.")
    if library and library != {"builtin": "skrl", "mjlab": "rsl_rl", "script": library}.get(profile, profile):
        hint = "Give a checkpoint of the same library, or change `profile`."
        raise BadArgumentError(f"the checkpoint is {library}'s, and the profile is {profile}", hint)


def _forgotten(request: Start, parent: Run | None) -> list[str]:
    earlier = parent.record.get("extra_args", []) if parent else []
    changed = parent.steering().get("changed", {}) if parent else {}
    earlier = [*earlier, *(f"{name}={json.dumps(value, separators=(',', ':'))}" for name, value in changed.items())]
    keys = {word.partition("=")[0] for word in request.extra_args}
    if dropped := [word for word in earlier if "=" in word and word.partition("=")[0] not in keys]:
        return [f"The checkpoint was trained with {' '.join(dropped)}, which this run does not repeat."]
    return []


def _names(request: Start, store: Store) -> Iterator[str]:
    if request.run_name:
        yield request.run_name
        return
    task = re.sub(r"[^A-Za-z0-9]+", "-", request.task.rpartition(":")[2]).strip("-").lower()[:60] or "run"
    stem = f"{task}-{time.strftime('%m%d-%H%M%S')}"
    yield from (name for n in count(1) if not store.is_taken(name := f"{stem}-{n}" if n > 1 else stem))


def _submit(checked: Checked, store: Store, context: Context) -> Started:
    request, site, choice, built_in, opening, warnings = checked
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
        launch = profiles.isaac_lab(request, site, choice.found, choice.profile)
    reads = [*launch.files, *([Path(request.checkpoint)] if request.checkpoint else [])]
    job = site.job(folder, launch.command, {"WANDB_DIR": str(folder), **launch.env}, reads)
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
        warnings=warnings,
    )
