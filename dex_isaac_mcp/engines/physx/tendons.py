"""Designs a PhysX 5.3 fixed tendon that acts as a rigid constraint between joints, such as a mimic.

PhysX does not apply a tendon's force to the joints. In each iteration it gives each link of the tendon the impulse

    -share * error / (links * response * dt)

along that link's joint axis, with the reaction on the link where the tendon starts. `response` is how fast that link
alone would move under a unit impulse. If the shares are the tendon's coefficients, as is usual, a follower's load
reaches its leader in the wrong ratio; and on a finger with a light tip the impulses enlarge the error, so the
simulation diverges. The shares here are chosen to give the constraint's true forces.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.models.transforms import Array, apply

Range = tuple[float, float]

# The fraction of the error that one iteration undoes. It leaves a margin: responses change with the pose, and 2 is
# unstable.
_CORRECTION = 0.7


class TendonChain(NamedTuple):
    """The arguments of one fixed tendon, with an entry in each list for each link.

    Attributes:
        links: The links that it runs through, beginning with the one that carries all the others.
        coefficients: How much each link's joint adds to the tendon's length.
        shares: Each link's share of the impulse, as in the module's formula.
    """

    links: list[str]
    coefficients: list[float]
    shares: list[float]


class TendonDesigner:
    """Works out tendons' shares from the robot's dynamics in the middle of its joint ranges, with its base held."""

    def __init__(self, model: RobotModel, dt: float) -> None:
        self._model = model
        self._columns = {joint.child: column for column, joint in enumerate(model.movable)}
        middle = {
            joint.name: (joint.lower + joint.upper) / 2 if joint.limited else joint.clamp(0.0)
            for joint in model.movable
        }
        poses = link_poses(model, middle)
        frames = [poses[joint.child] @ joint.in_child for joint in model.movable]
        self._pivots = [frame[:3, 3] for frame in frames]
        self._axes = [frame[:3, :3] @ joint.axis for frame, joint in zip(frames, model.movable, strict=True)]
        mass = np.diag([joint.stepped_armature(dt) for joint in model.movable])
        for name, link in model.merged_links().items():
            linear, angular = self._jacobians(name, apply(poses[name], link.inertial.centre))
            inertia = link.inertial.moved(poses[name]).inertia
            mass += link.inertial.mass * linear.T @ linear + angular.T @ inertia @ angular
        self._inverse_mass = np.linalg.inv(mass)

    def chain(self, coefficients: Mapping[str, float]) -> TendonChain:
        """Design the tendon that holds the sum of coefficient * position, over the named joints, at one value."""
        weights = np.array([coefficients.get(joint.name, 0.0) for joint in self._model.movable])
        paths = [self._path_to(joint.child) for joint in self._model.movable if joint.name in coefficients]
        shared = sum(len(set(links)) == 1 for links in zip(*(path[:-1] for path in paths), strict=False))
        start = paths[0][shared - 1]
        branches = {link: path[shared] for path in paths for link in path[shared:]}
        # The joint efforts of a unit impulse on each link. The reaction is along the axis of its branch's first joint.
        pushes = np.array(
            [
                self._efforts_of_push(link, link) - self._efforts_of_push(start, first)
                for link, first in branches.items()
            ]
        )
        coupling = pushes @ self._inverse_mass @ pushes.T
        effects = pushes @ self._inverse_mass @ weights  # How fast each impulse changes the constraint's error.
        impulses = np.linalg.lstsq(coupling, effects, rcond=None)[0]
        shares = _CORRECTION * len(branches) * impulses * coupling.diagonal() / (impulses @ effects)
        return TendonChain(
            [start, *branches], [0.0, *(weights[self._columns[link]] for link in branches)], [0.0, *shares]
        )

    def _efforts_of_push(self, link: str, along: str) -> Array:
        """The efforts of all joints that match a unit push on `link`, along the joint that carries `along`."""
        column = self._columns[along]
        linear, angular = self._jacobians(link, self._pivots[column])
        return np.asarray(self._axes[column] @ (angular if self._model.carrier[along].kind == "revolute" else linear))

    def _jacobians(self, link: str, point: Array) -> tuple[Array, Array]:
        """The Jacobians of the velocity of a point on a link, and of the link's angular velocity."""
        linear, angular = np.zeros((2, 3, len(self._columns)))
        for carried in self._path_to(link)[1:]:
            column = self._columns[carried]
            if self._model.carrier[carried].kind == "revolute":
                angular[:, column] = self._axes[column]
                linear[:, column] = np.cross(self._axes[column], point - self._pivots[column])
            else:
                linear[:, column] = self._axes[column]
        return linear, angular

    def _path_to(self, link: str) -> list[str]:
        """The first link of each rigid group, from its robot's base to this one."""
        model = self._model
        path = [link]
        while path[0] not in model.bases:
            path.insert(0, model.welded_to[model.carrier[path[0]].parent])
        return path


def ranges_moved_to_leaders(joints: Sequence[Joint]) -> dict[str, Range]:
    """The joints' limits of position, with those of each mimic follower put on the joint that leads it.

    PhysX takes one constraint at a time, once a substep. A light follower that its own limit and its tendon pull
    different ways kicks its leader harder each time. A follower keeps limits that its leader could not meet at all.
    """
    moved = {joint.name: (joint.lower, joint.upper) for joint in joints}
    for name, (leader, multiplier, offset) in _leaders(joints).items():
        low, high = sorted((limit - offset) / multiplier for limit in moved[name])
        low, high = max(low, moved[leader][0]), min(high, moved[leader][1])
        if low <= high:
            moved[leader] = (low, high)
            moved[name] = (-math.inf, math.inf)
    return moved


def speeds_moved_to_leaders(joints: Sequence[Joint], speeds: Mapping[str, float]) -> dict[str, float]:
    """Move each mimic follower's velocity limit to its leader, for the reason that `ranges_moved_to_leaders` gives."""
    moved = dict(speeds)
    for name, (leader, multiplier, _) in _leaders(joints).items():
        moved[leader] = min(moved[leader], speeds[name] / abs(multiplier))
        moved[name] = math.inf
    return moved


def _leaders(joints: Sequence[Joint]) -> dict[str, tuple[str, float, float]]:
    """For each follower, the joint at the head of its chain of mimics, with the multiplier and offset from there."""
    mimics = {joint.name: joint.mimic for joint in joints if joint.mimic and joint.mimic.multiplier}
    found = {}
    for name in mimics:
        leader, multiplier, offset = name, 1.0, 0.0
        for _ in mimics:
            if mimic := mimics.get(leader):
                offset += multiplier * mimic.offset
                leader, multiplier = mimic.leader, multiplier * mimic.multiplier
        if leader not in mimics:  # Mimics in a circle have no head.
            found[name] = leader, multiplier, offset
    return found
