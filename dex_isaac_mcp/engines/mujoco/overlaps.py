"""Finds the links that overlap in a pose, with MuJoCo's collision detection."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import mujoco

from dex_isaac_mcp.engines.base import FLOOR, HARMLESS_OVERLAP, Setup
from dex_isaac_mcp.engines.mujoco.build import compile_model
from dex_isaac_mcp.models.transforms import Array

Depths = dict[tuple[str, str], float]
"""The depth of each overlap in metres, by the names of its two links, the deepest first."""


class Overlaps:
    """Measures one robot's overlaps in any pose. Those no deeper than a resting contact are left out."""

    def __init__(self, setup: Setup) -> None:
        self._robot = setup.model
        self._model = compile_model(setup, ())
        self._data = mujoco.MjData(self._model)
        self._joints = [self._model.joint(joint.name).qposadr[0] for joint in setup.model.movable]
        self._names = [FLOOR, *(link.name for link in setup.model.links)]

    def colliding(self, positions: Array) -> Depths:
        """Find the overlaps between links that can collide, and with the floor, at these joint positions."""
        self._place(positions)
        mujoco.mj_collision(self._model, self._data)
        return self._deepest(zip(self._data.contact.geom.tolist(), self._data.contact.dist.tolist(), strict=True))

    def jointed(self, positions: Array) -> Depths:
        """Find the overlaps between links that share a joint, and so never collide, at these joint positions."""
        self._place(positions)
        geoms = defaultdict(list)
        for geom, body in enumerate(self._model.geom_bodyid.tolist()):
            if self._model.geom_contype[geom]:  # A geom that only guides a tendon has no collision bits.
                geoms[self._names[body]].append(geom)
        pairs = [pair for joint in self._robot.movable for pair in product(geoms[joint.parent], geoms[joint.child])]
        return self._deepest(
            (pair, mujoco.mj_geomDistance(self._model, self._data, *pair, 1e-3, None)) for pair in pairs
        )

    def _place(self, positions: Array) -> None:
        self._data.qpos[self._joints] = positions
        mujoco.mj_kinematics(self._model, self._data)

    def _deepest(self, distances: Iterator[tuple[tuple[int, int], float]]) -> Depths:
        depths: Depths = {}
        for geoms, distance in distances:
            first, second = (self._names[body] for body in sorted(self._model.geom_bodyid[list(geoms)]))
            if -distance > depths.get((first, second), HARMLESS_OVERLAP):
                depths[first, second] = -distance
        return dict(sorted(depths.items(), key=lambda item: -item[1]))
