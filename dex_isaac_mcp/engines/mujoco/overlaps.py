"""Which links overlap in a pose: those that would collide, and those that are spared because a joint joins them."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import mujoco

from dex_isaac_mcp.engines.base import FLOOR, HARMLESS_OVERLAP, Setup
from dex_isaac_mcp.engines.mujoco.build import compile_model
from dex_isaac_mcp.models.transforms import Array

Depths = dict[tuple[str, str], float]


class Overlaps:
    def __init__(self, setup: Setup) -> None:
        self._robot, self._model = setup.model, compile_model(setup, ())
        self._data, self._first = mujoco.MjData(self._model), 0 if setup.fix_root_link else 7
        self._names = [FLOOR, *(link.name for link in setup.model.links)]

    def colliding(self, positions: Array) -> Depths:
        """In metres. The floor counts as a link."""
        self._place(positions)
        mujoco.mj_collision(self._model, self._data)
        return self._deepest(zip(self._data.contact.geom.tolist(), self._data.contact.dist.tolist(), strict=True))

    def jointed(self, positions: Array) -> Depths:
        self._place(positions)
        geoms = defaultdict(list)
        for geom, body in enumerate(self._model.geom_bodyid.tolist()):
            if self._model.geom_contype[geom]:  # Not one that a tendon only goes around.
                geoms[self._names[body]].append(geom)
        pairs = [pair for joint in self._robot.movable for pair in product(geoms[joint.parent], geoms[joint.child])]
        return self._deepest(
            (pair, mujoco.mj_geomDistance(self._model, self._data, *pair, 1e-3, None)) for pair in pairs
        )

    def _place(self, positions: Array) -> None:
        self._data.qpos[self._first :] = positions
        mujoco.mj_kinematics(self._model, self._data)

    def _deepest(self, distances: Iterator[tuple[tuple[int, int], float]]) -> Depths:
        depths: Depths = {}
        for geoms, distance in distances:
            first, second = (self._names[body] for body in sorted(self._model.geom_bodyid[list(geoms)]))
            if -distance > depths.get((first, second), HARMLESS_OVERLAP):
                depths[first, second] = -distance
        return dict(sorted(depths.items(), key=lambda item: -item[1]))
