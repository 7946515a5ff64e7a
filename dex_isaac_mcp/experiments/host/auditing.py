"""exp_audit: a job that plays untrained policies. Its findings are kept, and reused for the same reward."""

import json
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import JobFailedError
from dex_isaac_mcp.experiments.host.record import audit as findings
from dex_isaac_mcp.experiments.host.record.changes import Values
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, digest_of, signed
from dex_isaac_mcp.experiments.host.record.records import KeptAudit, Revision
from dex_isaac_mcp.experiments.host.workspace import Workspace, has_users_code, portable
from dex_isaac_mcp.experiments.tools.loop import Audit
from dex_isaac_mcp.experiments.tools.results import Audited
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import Job, read_record
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.settings import LAUNCH
from dex_isaac_mcp.train.host.runs import output, state
from dex_isaac_mcp.train.host.runs.creation import NameTakenError, new_folder
from dex_isaac_mcp.train.host.start import Checked, check
from dex_isaac_mcp.train.host.trainers import profiles
from dex_isaac_mcp.train.host.trainers.choice import trainer_python

_PLAYED, _FETCHED, _ROBOT = "played.json", "fetched.json", "robot.json"
_SECONDS_TO_WAIT = 600
_ISAAC_ENVS = 64


def audit(command: Audit, call: Call) -> Audited:
    """Of the settings that a new proposal would have, with the code as it is now."""
    ledger = Ledger.find(call.settings, command.goal)
    board = GoalState(ledger)
    place, values = (
        Workspace(ledger, board.goal, call),
        board.settings_from(board.best, portable(ledger, command.changes)),
    )
    code = digest_of(place.manifest()) if place.folder else None
    return audit_of(ledger, board.goal, place, values, code, _SECONDS_TO_WAIT)


def audit_of(
    ledger: Ledger, goal: Revision, place: Workspace, values: Values, code: str | None, seconds: float
) -> Audited:
    checked, context = check(place.start_of(values), place.call), Context(place.call, seconds)
    if checked.choice.profile in ("script", "mjlab"):
        return findings.not_audited("Only built-in tasks, Gymnasium ids and Isaac Lab's stock scripts can be audited.")
    words, robot = (
        [word for word in checked.request.extra_args if not word.startswith("agent.")],
        checked.built_in.robot,
    )
    told = robot and {**robot.config, "usd": Path(robot.config["usd"]).name}
    key = digest_of([goal.task, dump([goal.criteria, goal.guards]), sorted(words), told, code])[:10]
    if (code or not has_users_code(checked)) and (kept := ledger.audit(key)):
        return kept
    folder = _submitted(_jobs_of(ledger) / key, checked, goal, context)
    while (now := state.standing(folder, checked.site.settings)).is_alive:
        if now.hung or now.has_stalled:
            state.stop(folder, checked.site.settings, now)
        elif not context.pause(now.reason or output.tail(folder / supervisor.LOG, 1), checked.site.runner_name):
            return Audited("running", (), ())
    supervisor.write_json(folder / _FETCHED)
    if not (played := read_record(folder, _PLAYED)):
        log = folder / supervisor.LOG
        if now.state == "stopped":
            raise JobFailedError("the audit was stopped", "exp_audit begins it again.", output.tail(log, 15))
        raise JobFailedError(f"the audit gave no result. {now.reason or ''}", f"See {log}.", output.tail(log, 15))
    audited = findings.examine(goal, played["episodes"], played["method"])
    ledger.save_audit(key, KeptAudit(**signed(), overrides=tuple(words), audit=audited))
    return audited


def stop_audits(ledger: Ledger) -> None:
    for folder in _jobs_of(ledger).glob("[!.]*"):
        if not (folder / _FETCHED).exists() and (now := state.standing(folder, ledger.settings)).is_alive:
            state.stop(folder, ledger.settings, now)
            supervisor.write_json(folder / _FETCHED)


def _jobs_of(ledger: Ledger) -> Path:
    return ledger.settings.logs / ".experiments" / f"{ledger.name}-audits"


def _submitted(stem: Path, checked: Checked, goal: Revision, context: Context) -> Path:
    """The job that has been begun for the same audit, unless its result has been fetched."""
    robot = checked.built_in.robot
    for number in count(1):
        if not (folder := Path(f"{stem}-{number}")).exists():
            files = {_ROBOT: json.dumps(robot.config).encode()} if robot else {}
            with suppress(NameTakenError), new_folder(folder, {"task": goal.task}, files):
                checked.site.submit(_job(folder, checked, goal), context.tick)
        if not (folder / _FETCHED).exists():
            return folder
    raise AssertionError


def _job(folder: Path, checked: Checked, goal: Revision) -> Job:
    request, site, (profile, found), built_in, *_ = checked
    measure = findings.headline(goal)
    flags = ["--audit", str(folder / _PLAYED), f"--metric={measure.metric}", *["--lower"] * (measure.sign < 0)]
    if profile == "builtin":
        flags += ["--task", request.task, *["--robot", str(folder / _ROBOT)] * bool(built_in.robot)]
        command = [trainer_python(site, found), str(LAUNCH), "train.ppo.audit", *flags, "--", *request.extra_args]
        return replace(site, device="cpu").job(folder, command, files=built_in.files)
    command = profiles.stock_command(site, found, profile, "train", request.task, flags)
    command += ["--num_envs", str(_ISAAC_ENVS), "--seed", "0", *request.extra_args, *profiles.hydra_args(site).split()]
    if found.isaaclab == 3:  # It makes a run's folder in ./logs before it makes the env.
        site = replace(site, settings=replace(site.settings, train=site.settings.train._replace(workdir=folder)))
    return site.job(folder, command)
