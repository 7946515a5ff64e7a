"""Finds the links that overlap in a pose, with MuJoCo's collision detection."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any
from weakref import WeakKeyDictionary

import mujoco
import numpy as np

from dex_isaac_mcp.engines.base import FLOOR, HARMLESS_OVERLAP, Prop, Setup
from dex_isaac_mcp.engines.mujoco.build import compile_spec, mujoco_errors, props_spec, scene_spec
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.shapes import Inertial
from dex_isaac_mcp.models.transforms import Array

Depths = dict[tuple[str, str], float]
"""The depth of each overlap in metres, by the names of its two links, the deepest first."""


class Overlaps:
    """Measures one robot's overlaps in any pose. Those no deeper than a resting contact are left out."""

    def __init__(self, setup: Setup) -> None:
        self._robot = setup.model
        with mujoco_errors():
            self._model = compile_spec(scene_spec(setup, ()))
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


def overlaps_of_prop(setup: Setup, props: Sequence[Prop], poses: Array, body: int) -> dict[tuple[int, int], float]:
    """Give `Engine.overlaps` for one prop. Only the bodies near it are compiled, so a crowded scene costs no more.

    Args:
        poses: Those of the links and the props.
        body: The prop's index among those.
    """
    model = setup.model
    links = [*model.links, *(prop.link for prop in props)]
    prop = props[body - len(model.links)]
    radii = np.array([_radius(link) for link in links])
    is_near = np.linalg.norm(poses[:, :3, 3] - poses[body, :3, 3], axis=1) <= radii + radii[body]
    if not prop.dynamic:  # Two fixed bodies never collide.
        is_near &= [*(not setup.is_fixed(link.name) for link in model.links), *(other.dynamic for other in props)]
    near = [index for index in np.flatnonzero(is_near).tolist() if index != body]
    obstacles = [Prop(Link(str(index), Inertial(), (), links[index].colliders), poses[index], False) for index in near]
    with mujoco_errors():
        spec = props_spec(
            replace(setup, ground=setup.ground and prop.dynamic), [Prop(prop.link, poses[body], True), *obstacles]
        )
        compiled = compile_spec(spec)
    data = mujoco.MjData(compiled)
    mujoco.mj_kinematics(compiled, data)
    mujoco.mj_collision(compiled, data)
    return deepest_by_pair(data, np.array([-1, body, *near])[compiled.geom_bodyid])


def deepest_by_pair(data: Any, geom_bodies: Array) -> dict[tuple[int, int], float]:
    """Give the depth of MuJoCo's contacts as `Engine.overlaps` does. `geom_bodies` has each geom's body."""
    depths: dict[tuple[int, int], float] = {}
    for geoms, distance in zip(data.contact.geom, data.contact.dist, strict=True):
        first, second = sorted(geom_bodies[geoms].tolist())
        depths[first, second] = max(depths.get((first, second), 0), -distance)
    return depths


_radii: WeakKeyDictionary[Link, float] = WeakKeyDictionary()


def _radius(link: Link) -> float:
    """The radius of a sphere about a link's origin that holds its colliders."""
    if (radius := _radii.get(link)) is None:
        reaches = [np.linalg.norm(geom.triangles().vertices, axis=1).max() for geom in link.colliders]
        radius = _radii[link] = 1.01 * float(max(reaches, default=-np.inf))  # A round shape bulges past its triangles.
    return radius
