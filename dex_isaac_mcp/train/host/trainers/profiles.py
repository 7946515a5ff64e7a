"""Each trainer's command line."""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import field
from pathlib import Path

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, UnsupportedError
from dex_isaac_mcp.settings import LAUNCH, words_of
from dex_isaac_mcp.train.host.trainers.distributed import world_size
from dex_isaac_mcp.train.host.trainers.job_environment import Inventory, JobEnvironment
from dex_isaac_mcp.train.tools.runs import Start

SKRL_NAME_ARG = "agent.agent.experiment.experiment_name={run_name}"
RSL_RL_NAME_ARG = "--run_name={run_name}"
HYDRA_ARGS = "hydra.run.dir=/tmp/hydra hydra.output_subdir=null"
BUILT_IN_SEED = 42


@frozen
class Launch:
    """`named`: the trainer is told the run's name. `announces_end`: it surely says when it is done."""

    command: list[str]
    env: dict[str, str] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    named: bool = True
    announces_end: bool = False


def built_in(request: Start, site: JobEnvironment, python: str, folder: Path) -> Launch:
    command = [
        python,
        str(LAUNCH),
        "train.ppo.train",
        "--task",
        request.task,
        "--log-dir",
        str(folder),
        *_usual(request),
    ]
    command += _valued({"--robot": request.robot, "--device": site.device}) + ["--fine-tune"] * request.fine_tune
    return Launch([*command, "--", *request.extra_args], announces_end=True)


def own_script(request: Start, site: JobEnvironment) -> Launch:
    """It is taken for a copy of a stock script, unless the settings say otherwise."""
    if not (path := site.settings.train.script):
        raise BadArgumentError("the profile 'script' has no script", "Set ISAAC_MCP_TRAIN_SCRIPT.")
    if request.fine_tune:
        raise UnsupportedError("your own script decides what it loads", "Pass its flag for that in extra_args.")
    script, files = site.script(path)
    last, named = _last_words(request, site, HYDRA_ARGS, RSL_RL_NAME_ARG if "rsl_rl" in path else SKRL_NAME_ARG)
    flags = _usual(request)
    if world_size(request) > 1 and site.settings.train.args is None:
        flags.append("--distributed")
    command = [site.python, script, "--task", request.task, "--headless", *flags, *last]
    return Launch(command, visible_device(site), files, named)


def isaac_lab(request: Start, site: JobEnvironment, found: Inventory, library: str, env_steps: int = 0) -> Launch:
    """`env_steps` are those that each env took before a resumed run's checkpoint."""
    is_rsl_rl, flags, is_current = library == "rsl_rl", _usual(request), found.isaaclab == 3
    if is_rsl_rl and request.checkpoint and not is_current:
        run, file = _beside_new_run(request.checkpoint, site)
        flags = [*flags[:-2], "--resume", "--load_run", run, "--checkpoint", file]
    has_own_flag = is_rsl_rl and is_current
    flags += ["--no-resume_optimizer_state"] * (request.fine_tune and has_own_flag)
    if world_size(request) > 1:
        flags.append("--distributed")
        if is_current:  # With one, all ranks share a folder.
            flags.append(f"--run_timestamp={time.strftime('%Y-%m-%d_%H-%M-%S')}")
    hooks = ["--steer"] + ["--fresh-optimizer"] * (request.fine_tune and not has_own_flag)
    hooks += [f"--resumed-at={env_steps}"] if request.resume else []
    last, named = _last_words(request, site, hydra_args(site), RSL_RL_NAME_ARG if is_rsl_rl else SKRL_NAME_ARG)
    command = [*stock_command(site, found, library, "train", request.task, hooks), *flags, *last]
    return Launch(command, named=named, announces_end=is_current)


def stock_command(
    site: JobEnvironment, found: Inventory, library: str, action: str, task: str, hooks: Sequence[str]
) -> list[str]:
    """Isaac Lab's `train` or `play`, run by `tasks.stock.launcher` with these hooks."""
    module, _, task = task.rpartition(":")
    through = _launcher(hooks, module or found.modules.get(task))
    flags = [*found.flags.get(library, {}).get(task, ()), *_valued({"--device": site.device})]
    flags += [f"agent.device={site.device}"] if site.device and library == "rsl_rl" else []
    if found.isaaclab == 3:
        return [site.python, *through, f"isaaclab.cli:{action}", "--rl_library", library, "--task", task, *flags]
    script = f"scripts/reinforcement_learning/{library}/{action}.py"
    if found.root and Path(found.root) != site.workdir:
        script = f"{found.root}/{script}"
    elif not (found.root or site.in_container):
        hint = "Install it from a checkout, or set ISAAC_MCP_TRAIN_SCRIPT."
        raise NotFoundError(f"this Isaac Lab has no {script}", hint)
    return [site.python, *through, script, "--task", task, "--headless", *flags]


def mjlab(request: Start, site: JobEnvironment) -> Launch:
    """Its default logger is W&B, which would upload the run. `extra_args` come later, and can ask for that."""
    flags = {
        "--log-root": site.settings.logs / "rsl_rl",
        "--agent.logger": "tensorboard",
        "--env.scene.num-envs": request.num_envs,
        "--agent.seed": request.seed,
        "--agent.max-iterations": request.max_iterations,
        "--gpu-ids": site.device and ("None" if site.device == "cpu" else f"[{site.device.partition(':')[2]}]"),
    }
    if request.checkpoint:
        run, file = _beside_new_run(request.checkpoint, site)
        flags |= {"--agent.resume": "True", "--agent.load-run": run, "--agent.load-checkpoint": file}
    module, _, task = request.task.rpartition(":")
    through = _launcher(["--steer", *["--fresh-optimizer"] * request.fine_tune], module)
    last, named = _last_words(request, site, "", "--agent.run-name={run_name}")
    return Launch([site.python, *through, "-m", "mjlab.scripts.train", task, *_valued(flags), *last], named=named)


def hydra_args(site: JobEnvironment) -> str:
    """Outside a container, /tmp/hydra may be another user's."""
    return HYDRA_ARGS if site.runner_name == "compose" else HYDRA_ARGS.replace("/hydra ", f"/hydra-{os.getuid()} ")


def visible_device(site: JobEnvironment) -> dict[str, str]:
    """For a script whose flag for the device is not known. Under Slurm the variable is Slurm's."""
    if site.device is None or (site.runner_name == "slurm" and site.device != "cpu"):
        return {}
    return {"CUDA_VISIBLE_DEVICES": site.device.partition(":")[2]}


def _launcher(hooks: Sequence[str], module: str | None) -> list[str]:
    """`module` registers the task."""
    return [str(LAUNCH), "train.external.launcher", *hooks, *([f"--register={module}"] if module else []), "--"]


def _usual(request: Start) -> list[str]:
    return _valued(
        {f"--{name}": getattr(request, name) for name in ("num_envs", "seed", "max_iterations", "checkpoint")}
    )


def _valued(flags: dict[str, object]) -> list[str]:
    return [word for flag, value in flags.items() if value is not None for word in (flag, str(value))]


def _last_words(request: Start, site: JobEnvironment, train_args: str, name_arg: str) -> tuple[list[str], bool]:
    """`extra_args`, TRAIN_ARGS and the run-name argument; and whether there is one."""
    train, name = site.settings.train, str(request.run_name)
    naming = words_of("RUN_NAME_ARG", name_arg if train.run_name_arg is None else train.run_name_arg)
    if naming == [SKRL_NAME_ARG] and re.fullmatch(
        r"[\d_.]+(e-?\d+)?|0[xob]\w+|true|false|null|none|inf|nan", name, re.I
    ):
        name = f"'{name}'"  # Hydra would read it as a number or a constant.
    more = words_of("TRAIN_ARGS", train_args if train.args is None else train.args)
    return [*request.extra_args, *more, *(word.replace("{run_name}", name) for word in naming)], bool(naming)


def _beside_new_run(checkpoint: str, site: JobEnvironment) -> tuple[str, str]:
    """These trainers take two patterns, and look for them only in the task's experiment folder."""
    path = Path(checkpoint)
    if path.parents[2:3] not in ((site.settings.logs / "rsl_rl",), (site.workdir / "logs" / "rsl_rl",)):
        hint = f"Copy it to {site.settings.logs}/rsl_rl/EXPERIMENT/ANY_RUN/, with the task's experiment name."
        raise BadArgumentError(f"this trainer resumes only from a run of the same experiment, not from {path}", hint)
    return re.escape(path.parent.name) + "$", path.name
