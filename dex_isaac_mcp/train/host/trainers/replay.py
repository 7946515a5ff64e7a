"""The command that runs a checkpoint, to score it or to film it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError
from dex_isaac_mcp.runners.base import Tick, read_record
from dex_isaac_mcp.settings import LAUNCH, Settings, SlurmSettings
from dex_isaac_mcp.train.host.runs import layouts
from dex_isaac_mcp.train.host.runs.store import Run
from dex_isaac_mcp.train.host.trainers.choice import choose_environment, on_what_there_is
from dex_isaac_mcp.train.host.trainers.job_environment import Inventory, JobEnvironment
from dex_isaac_mcp.train.host.trainers.modules import with_module_of
from dex_isaac_mcp.train.host.trainers.profiles import Launch, hydra_args, stock_command, visible_device
from dex_isaac_mcp.train.tools.policies import OfCheckpoint

_OWN_SCRIPT = "Give train_eval your own `script`, or set ISAAC_MCP_EVAL_SCRIPT."
_KEPT_FLAGS = ("--agent", "--algorithm", "--ml_framework", "--external_callback")
_KEPT_SWITCHES = ("--enable_cameras",)
_MOST_ENVS = 100


def site_of(run: Run, runner: str | None, settings: Settings) -> JobEnvironment:
    """Where the run was trained and with which Python, whatever the settings are now."""
    if not (recorded := run.record.get("settings")):
        return choose_environment(settings, runner, settings.engine == "isaac", None)
    train = settings.train._replace(service=recorded["train"]["service"], path=recorded["train"].get("path", ""))
    train = train._replace(workdir=recorded["train"]["workdir"] and Path(recorded["train"]["workdir"]))
    then = replace(settings, python=recorded["python"], train=train, slurm=SlurmSettings(**recorded["slurm"]))
    if runner in (None, run.record["runner"]):
        return JobEnvironment(then, run.record["runner"], run.record["device"], tuple(run.record["sbatch_args"]))
    return JobEnvironment(
        replace(then, python=settings.python or then.python, train=settings.train._replace(path=train.path)), runner
    )


def own_script(
    request: OfCheckpoint, site: JobEnvironment, path: str, checkpoint: Path, outputs: Sequence[str]
) -> Launch:
    script, files = site.script(path)
    command = [site.python, script, "--checkpoint", str(checkpoint), "--seed", str(request.seed), *outputs]
    return Launch([*command, *request.extra_args], visible_device(site), files)


def built_in(
    request: OfCheckpoint,
    site: JobEnvironment,
    run: Run,
    checkpoint: Path,
    outputs: Sequence[str],
    without: Sequence[str],
) -> Launch:
    """`without` are the keys of those of the run's overrides that are left out."""
    if request.task and request.task.casefold() != run.record["task"].casefold():
        raise BadArgumentError(f"the run's task is {run.record['task']}", "Leave `task` out.")
    was_here = run.record["runner"] != "compose" and not run.record["settings"]["slurm"]["image"]
    trained_with = run.record["command"][0] if was_here and not site.in_container else ""
    python = trained_with if Path(trained_with).is_file() else site.python
    command = [python, str(LAUNCH), "train.ppo.replay", "--checkpoint", str(checkpoint), "--seed", str(request.seed)]
    command += [f"--without={key}" for key in without]
    return Launch([*command, *outputs, "--", *request.extra_args], files=list(map(Path, run.record["files"])))


def isaac_lab(
    request: OfCheckpoint,
    site: JobEnvironment,
    run: Run,
    checkpoint: Path,
    outputs: Sequence[str],
    without: Sequence[str],
    episodes: int,
    tick: Tick,
) -> Launch:
    """Isaac Lab's own `play` builds the env and the policy, with the run's overrides; our hooks watch it."""
    library = layouts.library_of(checkpoint)
    if library not in ("skrl", "rsl_rl") or run.record.get("profile") == "mjlab":
        kind = "mjlab" if run.record.get("profile") == "mjlab" else library or "an unknown library"
        raise UnsupportedError(f"a checkpoint of {kind} cannot be run from here", _OWN_SCRIPT)
    site.require_image()
    found = site.inventory(tick) or Inventory(isaaclab=2)
    if not found.isaaclab:
        hint = f"{_OWN_SCRIPT} For an Isaac Lab task, set ISAAC_MCP_PYTHON, or give runner='compose'."
        raise UnsupportedError("this is no run of the built-in trainer, and its Python has no Isaac Lab", hint)
    if found.isaaclab == 2:
        site.settings.require_licence()
    manifest = read_record(run.log_dir, "run.json") if run.log_dir else {}  # Isaac Lab 3 writes it.
    if not (task := request.task or run.record.get("task") or manifest.get("task")):
        raise BadArgumentError(f"the task of {run.name} is not known", "Give `task`.")
    command = stock_command(on_what_there_is(site), found, library, "play", task, outputs)
    envs = max(2, min(episodes, run.record.get("num_envs") or _MOST_ENVS, _MOST_ENVS))
    command += ["--checkpoint", str(checkpoint), "--num_envs", str(envs), "--seed", str(request.seed)]
    if found.isaaclab == 3:
        command.append("--train_env_cfg")
    elif "--clip" in outputs or "--live" in outputs:
        command.append("--enable_cameras")
    kept = [word for word in _overrides(run) if word.partition("=")[0] not in without]
    path = with_module_of(task, site.settings).train.path
    env = {"ISAAC_MCP_TRAIN_PATH": path} if path else {}
    return Launch([*command, *kept, *request.extra_args, *hydra_args(site).split()], env)


def _overrides(run: Run) -> list[str]:
    """Those of the run's `extra_args` that shape the env or the policy. `play` lacks the other flags."""
    words, kept = list(run.record.get("extra_args", [])), []
    for before, word in zip(["", *words], words, strict=False):
        is_override = re.match(r"[+~]*[\w.]+=", word) and not word.startswith(("env.seed=", "agent.seed="))
        if is_override or word.partition("=")[0] in (*_KEPT_FLAGS, *_KEPT_SWITCHES) or before in _KEPT_FLAGS:
            kept.append(word)
    return kept
