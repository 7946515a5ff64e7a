"""Chooses the runner and the trainer for a task, and refuses a task that is not there."""

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dex_isaac_mcp.errors import (
    BadArgumentError,
    DependencyMissingError,
    NotFoundError,
    UnsupportedError,
    WorkbenchError,
    did_you_mean,
    short_repr,
)
from dex_isaac_mcp.runners.base import Tick
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.trainers.job_environment import Inventory, JobEnvironment

STOCK = ("skrl", "rsl_rl", "mjlab")
DEFAULT_ROBOTS = {"reach": "franka", "cubehold": "allegro_hand", "cubereorient": "allegro_hand"}


class Choice(NamedTuple):
    profile: str
    found: Inventory


def choose_environment(
    settings: Settings,
    runner: str | None,
    wants_isaac: bool,
    device: int | str | None,
    sbatch_args: tuple[str, ...] = (),
) -> JobEnvironment:
    """Isaac with no PYTHON means the container. Locally, no GPU means the CPU."""
    if not runner:
        runner = "compose" if wants_isaac and settings.runner == "local" and not settings.python else settings.runner
    if sbatch_args and runner != "slurm":
        raise BadArgumentError(f"sbatch_args mean nothing to the {runner} runner", 'Give runner="slurm".')
    match = re.fullmatch(r"cpu|(?:cuda:)?(\d\d?)|", "" if device is None else str(device).strip().lower())
    if not match:
        raise BadArgumentError(f"device is {short_repr(device)}", 'Give the index of a GPU, or "cpu".')
    return JobEnvironment(settings, runner, f"cuda:{int(match[1])}" if match[1] else match[0] or None, sbatch_args)


def on_what_there_is(site: JobEnvironment) -> JobEnvironment:
    """A stock script takes the first GPU unless told otherwise, and dies where there is none."""
    has_gpu = any(Path("/dev", name).exists() for name in ("nvidiactl", "dxg"))
    return replace(site, device="cpu") if site.runner_name == "local" and not (site.device or has_gpu) else site


def trainer_python(site: JobEnvironment, found: Inventory) -> str:
    """For the built-in trainer. The Python of Isaac Lab or mjlab has a MuJoCo that is too old for it."""
    return sys.executable if (found.isaaclab or found.mjlab) and not site.in_container else site.python


def choose_trainer(
    task: str,
    profile: str | None,
    engine: str | None,
    preferred: str | None,
    site: JobEnvironment,
    tick: Tick,
    check_built_in: Callable[[Inventory], None],
) -> Choice:
    """`preferred` is the library of the checkpoint to be loaded."""
    if engine == "physx":
        raise UnsupportedError("there is no trainer on the 'physx' engine", "Use 'mujoco' or 'isaac'.")
    if engine == "isaac" and profile in ("builtin", "mjlab"):
        raise BadArgumentError(f"the profile {profile!r} does not run on Isaac", "Leave out `engine` or `profile`.")
    site.require_image()
    if profile == "script":
        return Choice(profile, Inventory())
    found = site.inventory(tick)
    candidates = [profile] if profile else [name for name in STOCK if engine in (None, _engine_of(name))]
    candidates.sort(key=lambda name: name != preferred)
    module, _, name = task.rpartition(":")
    is_listed = bool(found and found.modules.get(name) == module.partition(".")[0])
    if found and (offering := _offering(name if is_listed else task, candidates, found)):
        return Choice(offering, found)
    refusal = None
    is_ours = engine == "mujoco" or task.casefold() in DEFAULT_ROBOTS or not site.in_container
    if profile == "builtin" or (not profile and engine != "isaac" and is_ours):
        try:
            check_built_in(found or Inventory())
            return Choice("builtin", found or Inventory())
        except WorkbenchError as error:
            is_unknown = error.code in ("dependency_missing", "not_found") and task.casefold() not in DEFAULT_ROBOTS
            if profile or not (is_unknown and found and found.tasks):
                raise
            refusal = error
    if not found or (site.in_container and not found.tasks and not found.mjlab):
        return Choice(candidates[0], found or Inventory())  # The image's own script will be the judge.
    if not any(name in found.tasks for name in candidates):
        wanted = "mjlab" if candidates == ["mjlab"] else "Isaac Lab"
        hint = f"Set ISAAC_MCP_PYTHON to a Python that has it{', or unset it for the container' * (wanted != 'mjlab')}."
        raise refusal or DependencyMissingError(f"{site.settings.python or sys.executable} has no {wanted}", hint)
    if ":" in task:  # It names the module that registers it.
        return Choice(next(name for name in candidates if name in found.tasks), found)
    found = site.inventory(tick, thorough=True) or found
    if offering := _offering(task, candidates, found):
        return Choice(offering, found)
    if other := _offering(task, list(STOCK), found):
        raise BadArgumentError(f"{task} has no configuration for {candidates[0]}", f"Give profile={other!r}.")
    guess = did_you_mean(task, {name for names in found.tasks.values() for name in names})
    if refusal and not guess:
        raise refusal
    hint = f"{guess}train_tasks lists them. Give a task that a module of yours registers as MODULE:TASK."
    raise NotFoundError(f"unknown task {short_repr(task)}", hint)


def _engine_of(profile: str) -> str:
    return "mujoco" if profile == "mjlab" else "isaac"


def _offering(task: str, profiles: list[str], found: Inventory) -> str | None:
    return next((name for name in profiles if task in found.tasks.get(name, ())), None)
