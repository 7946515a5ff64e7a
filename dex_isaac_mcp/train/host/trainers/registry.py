"""Finds a trainer by the name that a request gives or a run has stored."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dex_isaac_mcp.errors import not_found
from dex_isaac_mcp.train.host.runs import layouts
from dex_isaac_mcp.train.host.trainers.base import Trainer, cannot_replay
from dex_isaac_mcp.train.host.trainers.built_in import BuiltInTrainer
from dex_isaac_mcp.train.host.trainers.exported import ExportedTaskTrainer
from dex_isaac_mcp.train.host.trainers.external import IsaacLabRslRl, IsaacLabSkrl, MjlabTrainer, ScriptTrainer

BUILT_IN = BuiltInTrainer()
OWN_SCRIPT = ScriptTrainer()
EXPORTED = ExportedTaskTrainer()
ISAAC_LAB = (IsaacLabSkrl(), IsaacLabRslRl())
INSTALLABLE = (*ISAAC_LAB, MjlabTrainer())
"""The trainers whose tasks an `Inventory` lists, in the order of preference."""

_BY_NAME: dict[str, Trainer] = {trainer.name: trainer for trainer in (BUILT_IN, EXPORTED, *INSTALLABLE, OWN_SCRIPT)}
_UNKNOWN = Trainer()


def trainer_named(profile: str) -> Trainer:
    """Find the trainer that a `profile` names."""
    if profile not in _BY_NAME:
        raise not_found("profile", profile, _BY_NAME)
    return _BY_NAME[profile]


def trainer_of(record: Mapping[str, Any]) -> Trainer:
    """Find a run's trainer from its launch.json. A run from elsewhere gets the base class, which knows nothing."""
    return _BY_NAME.get(str(record.get("profile")), _UNKNOWN)


def player_of(trainer: Trainer, checkpoint: Path) -> Trainer:
    """Find the trainer whose `replay_command` runs a checkpoint, for a run of `trainer`."""
    if not trainer.is_played_by_isaac_lab:
        return trainer
    library = layouts.library_of(checkpoint)
    for player in ISAAC_LAB:
        if player.library is library:
            return player
    raise cannot_replay(library.name if library else "an unknown library")
