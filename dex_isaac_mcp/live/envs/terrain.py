"""The generated terrain of an Isaac Lab or mjlab env: rows of rising difficulty, and a kind in each column."""

from typing import Any

import numpy as np
import torch

from dex_isaac_mcp.live.curriculum import LEVEL_KNOB
from dex_isaac_mcp.live.envs.base import Ground
from dex_isaac_mcp.live.knobs import NEXT_RESET, Knob, attribute_knob


class Terrain:
    """Hooks the env's resets, to control which terrain level each env starts on.

    Attributes:
        max_level: From 0 up, each reset draws a level from 0 to this. At -1, the env makes its own choice.
    """

    def __init__(self, env: Any, terrain: Any) -> None:
        self.max_level = -1
        self._terrain = terrain
        self._rows, self._columns = terrain.terrain_origins.shape[:2]
        if manager := getattr(env, "curriculum_manager", None):  # It comes first in a reset, and may move envs too.
            self._compute, manager.compute = manager.compute, self._compute_then_place
        else:
            self._reset, env._reset_idx = env._reset_idx, self._place_then_reset

    @classmethod
    def of(cls, env: Any) -> "Terrain | None":
        """Hook the env's terrain. None if it has no generated one."""
        terrain = getattr(env.scene, "terrain", None) or getattr(env, "_terrain", None)
        return cls(env, terrain) if getattr(terrain, "terrain_origins", None) is not None else None

    def knob(self) -> Knob:
        return attribute_knob(self, "max_level", LEVEL_KNOB, NEXT_RESET, low=-1, high=self._rows - 1)

    def ground(self) -> Ground:
        kinds = self._kinds()
        names = [kinds[column] for column in self._terrain.terrain_types.tolist()] if kinds else None
        return Ground(self._terrain.terrain_levels.tolist(), names)

    def _kinds(self) -> list[str] | None:
        """The kind of terrain in each column. Without the generator's `curriculum`, kinds are random and not kept."""
        generator = self._terrain.cfg.terrain_generator
        if not getattr(generator, "curriculum", False):
            return None
        names = list(generator.sub_terrains)
        if type(self._terrain).__module__.startswith("mjlab") and len(names) == self._columns:
            return names
        shares = np.cumsum([kind.proportion for kind in generator.sub_terrains.values()])
        column_positions = np.arange(self._columns) / self._columns + 0.001
        return [names[kind] for kind in np.searchsorted(shares / shares[-1], column_positions, side="right")]

    def _compute_then_place(self, env_ids: Any = None) -> None:
        self._compute(env_ids=env_ids)
        self._place(env_ids)

    def _place_then_reset(self, env_ids: Any) -> None:
        self._place(env_ids)
        self._reset(env_ids)

    def _place(self, env_ids: Any) -> None:
        if self.max_level >= 0:
            terrain = self._terrain
            ids = slice(None) if env_ids is None else env_ids
            terrain.terrain_levels[ids] = levels = torch.randint_like(terrain.terrain_levels[ids], self.max_level + 1)
            terrain.env_origins[ids] = terrain.terrain_origins[levels, terrain.terrain_types[ids]]
