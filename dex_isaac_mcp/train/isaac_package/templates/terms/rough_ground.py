"""Rough ground. heights.npy has one square of each kind at its full height, and each level scales that."""

from dataclasses import MISSING
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import trimesh
from isaaclab.terrains import SubTerrainBaseCfg
from isaaclab.utils import configclass

from ..env import TaskEnv

LEVELS = 10


@cache
def full_heights() -> Any:
    """The heights in metres, as (kinds, y, x)."""
    return np.load(Path(__file__).with_name("heights.npy"))


@cache
def full_heights_on(device: str) -> torch.Tensor:
    """Those heights, on a device."""
    return torch.tensor(full_heights(), device=device)


def square_mesh(difficulty: float, cfg: Any) -> tuple[list[trimesh.Trimesh], Any]:
    """The surface of one square, and its middle. Each cell is split along the diagonal on which x and y both rise."""
    heights = full_heights()[cfg.kind] * int(difficulty * LEVELS) / (LEVELS - 1)
    heights = np.pad(heights, (0, 1), mode="edge")  # So it meets the next square.
    count = len(heights)
    x, y = np.meshgrid(*[np.linspace(0, cfg.size[0], count)] * 2)
    corner = np.arange(count * count).reshape(count, count)[:-1, :-1].reshape(-1, 1)
    faces = np.concatenate([corner + np.array([0, 1, count + 1]), corner + np.array([0, count + 1, count])])
    mesh = trimesh.Trimesh(np.stack([x, y, heights], axis=2).reshape(-1, 3), faces, process=False)
    middle = x[0, :-1].mean()
    return [mesh], np.array([middle, middle, 0.0])


@configclass
class SquareCfg(SubTerrainBaseCfg):
    """One kind of ground."""

    function = square_mesh
    kind: Any = MISSING
    """Its place in heights.npy."""


def height_above(env: TaskEnv, points: torch.Tensor) -> torch.Tensor:
    """How high these points, which are (envs, points, 3) from each env's origin, are above the env's square."""
    terrain, heights = env.scene.terrain, full_heights_on(env.device)
    count = heights.shape[1]
    cells = (points[..., :2] * count / terrain.cfg.terrain_generator.size[0] + (count - 1) / 2).clamp(0, count - 1.001)
    column, row = cells.long().unbind(-1)
    along_x, along_y = cells.frac().unbind(-1)
    kind = terrain.terrain_types[:, None]
    beside = torch.where(along_x > along_y, heights[kind, row, column + 1], heights[kind, row + 1, column])
    more, less = torch.maximum(along_x, along_y), torch.minimum(along_x, along_y)
    full = (1 - more) * heights[kind, row, column] + (more - less) * beside + less * heights[kind, row + 1, column + 1]
    return points[..., 2] - full * terrain.terrain_levels[:, None] / (LEVELS - 1)
