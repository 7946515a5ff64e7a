"""Chooses the trainer for a task, and refuses a task that no trainer has."""

import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dex_isaac_mcp.config.task_names import DEFAULT_ROBOTS, is_robot_task, split_task_file
from dex_isaac_mcp.errors import (
    BadArgumentError,
    DependencyMissingError,
    NotFoundError,
    UnsupportedError,
    WorkbenchError,
    did_you_mean,
    join_names,
    short_repr,
)
from dex_isaac_mcp.runners.base import Tick
from dex_isaac_mcp.train.host.trainers.base import Trainer
from dex_isaac_mcp.train.host.trainers.job_environment import Inventory, JobEnvironment
from dex_isaac_mcp.train.host.trainers.libraries import Library
from dex_isaac_mcp.train.host.trainers.registry import BUILT_IN, EXPORTED, INSTALLABLE, OWN_SCRIPT
from dex_isaac_mcp.train.host.trainers.task_setup import TaskSetup


class TrainerChoice(NamedTuple):
    """A trainer, what is installed in its Python, and for a task of ours what checking the task found."""

    trainer: Trainer
    inventory: Inventory
    setup: TaskSetup | None = None


def choose_trainer(
    task: str,
    requested: Trainer | None,
    engine: str | None,
    library: Library | None,
    environment: JobEnvironment,
    tick: Tick,
    set_up: Callable[[Inventory, bool], TaskSetup],
) -> TrainerChoice:
    """Take the requested trainer; or else Isaac Lab or mjlab, if it has the task; or else the built-in one.

    A robot task of ours is exported if Isaac Lab is asked for.

    Args:
        library: That of the checkpoint to be loaded. A trainer that uses it is preferred.
        set_up: Tries a task of ours, and raises if it cannot be trained. Its second argument is whether to export it.
    """
    _check_engine(requested, engine)
    has_robot = is_robot_task(task)
    if requested is EXPORTED and not has_robot:
        hint = f"Give {join_names(DEFAULT_ROBOTS)} or FILE.py:NAME, or leave out `profile`."
        raise BadArgumentError(f"{short_repr(task)} is no robot task, so it cannot be exported", hint)
    if split_task_file(task) and requested not in (None, BUILT_IN, OWN_SCRIPT):
        _require_exported_library(requested)
    environment.require_image()
    if requested is OWN_SCRIPT:
        return TrainerChoice(OWN_SCRIPT, Inventory())
    inventory = environment.inventory(tick)
    candidates = [requested] if requested else [trainer for trainer in INSTALLABLE if engine in (None, trainer.engine)]
    candidates.sort(key=lambda trainer: trainer.library is not library)
    if inventory and (trainer := _first_with_task(_listed_name(task, inventory), candidates, inventory)):
        return TrainerChoice(trainer, inventory)

    if has_robot and (requested.engine if requested else engine) == "isaac":
        return _choose_exported(requested, inventory, environment, set_up)

    built_in_refusal = None
    may_be_built_in = engine != "isaac" and (engine == "mujoco" or has_robot or not environment.in_container)
    if requested is BUILT_IN or (not requested and may_be_built_in):
        try:
            return TrainerChoice(BUILT_IN, inventory or Inventory(), set_up(inventory or Inventory(), False))
        except WorkbenchError as error:
            is_unknown_task = error.code in ("dependency_missing", "not_found") and not has_robot
            if requested or not (is_unknown_task and inventory and inventory.tasks):
                raise
            built_in_refusal = error

    if not inventory or (environment.in_container and not inventory.tasks and not inventory.mjlab):
        # The image's tasks cannot be listed, so only its own script can refuse this one.
        return TrainerChoice(candidates[0], inventory or Inventory())
    installed = [trainer for trainer in candidates if trainer.name in inventory.tasks]
    if not installed:
        raise built_in_refusal or _not_installed(candidates[0], environment)
    if ":" in task:  # It names the module that registers it, which only the job imports.
        return TrainerChoice(installed[0], inventory)
    inventory = environment.inventory(tick, thorough=True) or inventory
    if trainer := _first_with_task(task, candidates, inventory):
        return TrainerChoice(trainer, inventory)
    raise _unknown_task(task, candidates[0], inventory, built_in_refusal)


def _choose_exported(
    requested: Trainer | None,
    inventory: Inventory | None,
    environment: JobEnvironment,
    set_up: Callable[[Inventory, bool], TaskSetup],
) -> TrainerChoice:
    """An image in which no Isaac Lab can be seen is taken to hold version 2, as the container does."""
    _require_exported_library(requested)
    if not (inventory and inventory.isaaclab):
        if not environment.in_container:
            raise _not_installed(EXPORTED, environment)
        inventory = Inventory(isaaclab=2)
    if inventory.isaaclab == 2:
        environment.settings.require_licence()
    return TrainerChoice(EXPORTED, inventory, set_up(inventory, True))


def _require_exported_library(requested: Trainer | None) -> None:
    if requested and requested.library is not EXPORTED.library:
        message = f"an exported task has an agent config only for skrl, and not for {requested.name}"
        raise UnsupportedError(message, "Leave out `profile`.")


def _check_engine(requested: Trainer | None, engine: str | None) -> None:
    if engine == "physx":
        raise UnsupportedError("there is no trainer on the 'physx' engine", "Use 'mujoco' or 'isaac'.")
    if engine == "isaac" and requested and requested.engine not in (None, engine):
        message = f"the profile {requested.name!r} does not run on Isaac"
        raise BadArgumentError(message, "Leave out `engine` or `profile`.")


def _listed_name(task: str, inventory: Inventory) -> str:
    """Drop the MODULE of MODULE:ID where the inventory lists that ID as registered by that module."""
    module, _, task_id = task.rpartition(":")
    return task_id if inventory.modules.get(task_id) == module.partition(".")[0] else task


def _first_with_task(task: str, trainers: Sequence[Trainer], inventory: Inventory) -> Trainer | None:
    return next((trainer for trainer in trainers if task in inventory.tasks.get(trainer.name, ())), None)


def _not_installed(trainer: Trainer, environment: JobEnvironment) -> DependencyMissingError:
    hint = f"Set ISAAC_MCP_PYTHON to a Python that has {trainer.package}"
    if trainer.engine == "isaac":
        hint += ", or unset it to train in the container"
    python = environment.settings.python or sys.executable
    return DependencyMissingError(f"{python} has no {trainer.package}", f"{hint}.")


def _unknown_task(
    task: str, preferred: Trainer, inventory: Inventory, built_in_refusal: WorkbenchError | None
) -> WorkbenchError:
    if other := _first_with_task(task, INSTALLABLE, inventory):
        return BadArgumentError(f"{task} has no configuration for {preferred.name}", f"Give profile={other.name!r}.")
    guess = did_you_mean(task, {name for names in inventory.tasks.values() for name in names})
    if built_in_refusal and not guess:
        return built_in_refusal
    hint = f"{guess}train_tasks lists the tasks. Give a task that a module of yours registers as MODULE:TASK."
    return NotFoundError(f"unknown task {short_repr(task)}", hint)
