"""Finds where a prop would come to stand, by lowering it alone onto the other props and the floor."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import mujoco
import numpy as np

from dex_isaac_mcp.engines.base import FLOOR, Prop
from dex_isaac_mcp.engines.mujoco.build import compile_spec, mujoco_errors, props_spec
from dex_isaac_mcp.models.shapes import collider_points
from dex_isaac_mcp.models.transforms import Array, apply, axis_angle_matrix, to_quaternion
from dex_isaac_mcp.motion.requests import Failure, PlaceRequest

_UP = np.array([0.0, 0, 1])
_GRID = np.linspace(-0.8, 0.8, 7)  # Where to look on a prop, in parts of the room that it has from its middle.
_STEP = 0.004  # m
_BISECTIONS = 6
_DEEPEST = 3.0  # How far below `pos` to look for a surface, in m.


class Spot(NamedTuple):
    """The prop's pose when it stands there, and what it stands on.

    Attributes:
        walls: How far the top of the prop that it goes into is above its bottom, in m. It is 0 on top of something.
    """

    position: Array
    rotation: Array
    support: str
    walls: float


def find_spots(request: PlaceRequest) -> list[Spot] | Failure:
    """The spots that the user's `pos` and `on` allow, the best first."""
    scene, on, pos = request.scene, request.on, request.pos
    lowering = _Lowering(request)
    if on is None:
        assert pos is not None
        spot = lowering.from_above(pos[:2], request.rotation, pos[2], pos[2] - _DEEPEST)
        return [spot] if isinstance(spot, Spot) else Failure("spot", f"{spot} Give another `pos`.")
    pose = scene.prop_pose(on)
    points = collider_points(scene.prop(on).link.colliders)
    heights = apply(pose, points)[:, 2]
    flat = np.argsort(np.abs(pose[2, :3]))[:2]  # The two of its axes that lie nearest to level.
    if pos is None:
        middle, halves = (points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0) / 2
        axes = np.eye(3)[flat] * (halves[flat] - lowering.radius).clip(0)[:, None]
        offsets = sorted(
            {tuple(np.array(parts) @ axes) for parts in product(_GRID, _GRID)},
            key=lambda offset: (np.linalg.norm(offset), offset),
        )
        places = [apply(pose, middle + offset)[:2] for offset in offsets]
    else:
        places = [pos[:2]]
    own_axis = request.rotation[:, np.abs(request.rotation[2]).argmin()]
    squaring = np.arctan2(pose[1, flat[0]], pose[0, flat[0]]) - np.arctan2(own_axis[1], own_axis[0])
    rotations = [axis_angle_matrix(_UP, yaw) @ request.rotation for yaw in (0, squaring, squaring + np.pi / 2)]
    spots = [lowering.from_above(place, rotations[0], heights.max(), heights.min()) for place in places]
    spots += [lowering.from_above(places[0], turned, heights.max(), heights.min()) for turned in rotations[1:]]
    movable = {prop.link.name for prop in scene.props if prop.dynamic}

    def is_on_or_in(spot: Spot) -> bool:
        is_below_the_rim = spot.position[2] - lowering.below < heights.max() - _STEP
        return spot.support == on or (spot.support in movable and is_below_the_rim)

    found = [spot for spot in spots if isinstance(spot, Spot) and is_on_or_in(spot)]
    if not found:
        if pos is None:
            return Failure("spot", f"There is no free spot on {on} for {request.prop}. Clear one, or give `pos`.")
        return Failure("spot", f"`pos` is not over a free part of {on}. Leave out one of the two.")
    lowest = min(spot.position[2] for spot in found)
    return sorted(found, key=lambda spot: (spot.position[2] > lowest + _STEP, spot.support != on))


class _Lowering:
    """A MuJoCo model of the floor and the props, in which only the held prop moves.

    Attributes:
        below: How far the upright prop reaches below its origin, in m.
        radius: How far it reaches sideways.
    """

    def __init__(self, request: PlaceRequest) -> None:
        scene = request.scene
        self._name = request.prop
        link = scene.prop(request.prop).link
        points = collider_points(link.colliders) @ request.rotation.T
        self.below = float(-points[:, 2].min())
        self.radius = float(np.linalg.norm(points[:, :2], axis=1).max())
        others = [prop for prop in scene.props if prop.link.name not in scene.carried]
        self._names = [FLOOR, request.prop, *(prop.link.name for prop in others)]
        fixed = [replace(prop, pose=scene.prop_pose(prop.link.name), dynamic=False) for prop in others]
        self._tops = {
            prop.link.name: float(apply(prop.pose, collider_points(prop.link.colliders))[:, 2].max()) for prop in fixed
        }
        with mujoco_errors():
            spec = props_spec(scene.setup, [Prop(link, np.eye(4), dynamic=True), *fixed])
            spec.option.enableflags = 0
            self._model = compile_spec(spec)
        self._data = mujoco.MjData(self._model)

    def from_above(self, place: Array, rotation: Array, top: float, bottom: float) -> Spot | str:
        """Lower the prop's underside from just above `top` towards `bottom`. If it finds no stand, this says why."""
        self._data.qpos[3:] = to_quaternion(rotation)
        free = top + self.below + _STEP
        if self._touched(place, free):  # `top` may be where its middle is to go, under a shelf or in a tight spot.
            free = top + _STEP
        if blocker := self._touched(place, free):
            return f"There, {self._name} would be inside {blocker}."
        while not (support := self._touched(place, free - _STEP)):
            free -= _STEP
            if free - self.below < bottom - _STEP:
                return f"There is nothing below that point for {self._name} to stand on."
        blocked = free - _STEP
        for _ in range(_BISECTIONS):
            middle = (free + blocked) / 2
            free, blocked = (free, middle) if self._touched(place, middle) else (middle, blocked)
        return Spot(
            np.array([*place, free]), rotation, support, max(self._tops.get(support, 0.0) - (free - self.below), 0.0)
        )

    def _touched(self, place: Array, height: float) -> str:
        model, data = self._model, self._data
        data.qpos[:3] = *place, height
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        if not data.ncon:
            return ""
        bodies: list[int] = model.geom_bodyid[data.contact.geom[data.contact.dist.argmin()]].tolist()
        return self._names[bodies[0] if bodies[1] == 1 else bodies[1]]
