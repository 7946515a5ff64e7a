"""Where the links and props of a rig are, and how they move.

It is all worked out from the joints and the free bodies, so it means the same on every engine. A twist is six numbers
in the world frame: the velocity of the body's point that is at the world's origin, and its angular velocity.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.engines.base import FreeBody
from dex_isaac_mcp.errors import not_found
from dex_isaac_mcp.models.dynamics import dynamics_of
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.transforms import Array, apply
from dex_isaac_mcp.scene.rig import Rig


class Place(NamedTuple):
    """A frame that is fixed to a body: the body's index in the engine, and the frame's pose in that body."""

    body: int
    in_body: Array


def find_place(rig: Rig, name: str) -> Place:
    """Look up a link, another named frame of a model, or a prop. Raises `NotFoundError`."""
    model = rig.setup.model
    if name in model.frame_names:
        frame = model.find_frame(name)
        return Place(model.link_index[frame.link], frame.pose)
    if name in rig.props:
        return Place(len(model.links) + list(rig.props).index(name), np.eye(4))
    raise not_found("link or prop", name, [*model.frame_names, *rig.props], most=16, plural="links and props")


class Bodies:
    """The poses and velocities of all of a rig's bodies, at the moment when this is made.

    Attributes:
        links: The mass and the shapes of each body: the model's links, and then the props.
        poses: (bodies, 4, 4), in the world frame.
        joint_speeds: By joint, in rad/s or m/s.
    """

    def __init__(self, rig: Rig) -> None:
        setup = rig.setup
        self._tree = dynamics_of(setup.model)
        self.links: list[Link] = [*setup.model.links, *(prop.link for prop in rig.props.values())]
        self.poses = rig.engine.body_poses()
        state = rig.engine.read_state()
        self.joint_speeds = state.velocities
        # Each free body, by the range of the bodies that it carries.
        self._free: dict[range, FreeBody] = {
            robot.links: state.bases[robot.base] for robot in setup.robots if robot.floats
        }
        for body, prop in enumerate(rig.props.values(), len(setup.model.links)):
            if prop.dynamic:
                self._free[range(body, body + 1)] = state.props[prop]

    def pose(self, place: Place) -> Array:
        """A frame's pose in the world."""
        return np.asarray(self.poses[place.body] @ place.in_body)

    def centre(self, body: int) -> Array:
        """A body's centre of mass, in the world frame."""
        return apply(self.poses[body], self.links[body].inertial.centre)

    def velocity(self, body: int | range, point: Array) -> Array:
        """The velocity of the body's point that is at this position in the world, in m/s. Both may be several."""
        return np.asarray(self._twists[body, :3] + np.cross(self._twists[body, 3:], point))

    def spin(self, body: int) -> Array:
        """A body's angular velocity in the world frame, in rad/s."""
        return np.asarray(self._twists[body, 3:])

    def twist_rates(self, later: "Bodies", seconds: float) -> Array:
        """The rate of change of each body's twist now, from the joints' and free bodies' velocities a step later."""
        tree = self._tree
        carried = self._twists[tree.children]
        own = self.joint_twists * self.joint_speeds[:, None]
        # A joint's axis turns and moves with its links.
        drift = np.hstack(
            [
                np.cross(carried[:, 3:], own[:, :3]) + np.cross(carried[:, :3], own[:, 3:]),
                np.cross(carried[:, 3:], own[:, 3:]),
            ]
        )
        rates = self._summed(self.joint_twists * ((later.joint_speeds - self.joint_speeds) / seconds)[:, None] + drift)
        for bodies, now in self._free.items():
            linear = (later._free[bodies].linear - now.linear) / seconds
            angular = (later._free[bodies].angular - now.angular) / seconds
            linear -= np.cross(angular, now.pose[:3, 3]) + np.cross(now.angular, now.linear)
            rates[bodies] += [*linear, *angular]
        return rates

    def joints_moving(self, body: int | None) -> Array:
        """For each joint, whether it moves this body. None moves a prop, the floor or an unknown body."""
        moves = self._tree.moves
        return np.asarray(moves[body] > 0 if body in range(len(moves)) else np.zeros(moves.shape[1], bool))

    def carried(self, by_link: Array) -> Array:
        """For each joint, add up the rows of the links that it moves."""
        return np.asarray(self._tree.moves.T @ by_link)

    @cached_property
    def joint_twists(self) -> Array:
        """The twist that each joint adds at a velocity of 1: (joints, 6)."""
        return self._tree.joint_twists(self.poses)

    @cached_property
    def _twists(self) -> Array:
        twists = self._summed(self.joint_twists * self.joint_speeds[:, None])
        for bodies, free in self._free.items():
            twists[bodies] += [*(free.linear - np.cross(free.angular, free.pose[:3, 3])), *free.angular]
        return twists

    def _summed(self, by_joint: Array) -> Array:
        """For each body, add up the rows of the joints that move it."""
        sums = np.zeros((len(self.poses), 6))
        sums[: len(self._tree.moves)] = self._tree.moves @ by_joint
        return sums
