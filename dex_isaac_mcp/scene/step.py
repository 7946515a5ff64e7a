"""What happened in one physics step: the accelerations and the forces that sensors feel."""

from collections.abc import Collection
from functools import cached_property
from typing import cast

import numpy as np

from dex_isaac_mcp.engines.base import GRAVITY, Contact, ReportsJointWrenches
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.bodies import Bodies, find_place
from dex_isaac_mcp.scene.rig import Rig

UP = np.array([0.0, 0, GRAVITY])  # What an accelerometer reads at rest, in the world frame.

_NEGLIGIBLE_NEWTONS = 1e-6


class Step:
    """Make this just before a step, and read it after that step, before anything else changes the rig.

    All that it gives is for the moment at which the step began. A wrench is a force (N) and a torque (N·m) in the world
    frame.

    Attributes:
        start: The bodies before the step.
    """

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.start = Bodies(rig)
        self._pushes = {find_place(rig, name).body: push.present_wrench for name, push in rig.pushes.items()}

    def acceleration(self, body: int, point: Array) -> Array:
        """The acceleration of the body's point that is at this position in the world, in m/s²."""
        rate = self._twist_rates[body]
        turning = np.cross(self.start.spin(body), self.start.velocity(body, point))
        return np.asarray(rate[:3] + np.cross(rate[3:], point) + turning)

    def contacts_on(self, bodies: Collection[int]) -> list[Contact]:
        """The contacts between these bodies and any others, each with one of these as its `first`."""
        found = []
        for contact in self.contacts:
            if contact.first in bodies and contact.second not in bodies:
                found.append(contact)
            elif contact.second is not None and contact.second in bodies and contact.first not in bodies:
                found.append(Contact(contact.second, contact.first, -contact.force, contact.position))
        return found

    def own_load(self, body: int, about: Array) -> Array:
        """The wrench of one body's weight, its inertia and any push on it, without its contacts."""
        start = self.start
        mass, centre, inertia = start.links[body].inertial.moved(start.poses[body])
        wrench = self._pushes.get(body, np.zeros(6))
        if mass:
            spin = start.spin(body)
            force = mass * (self.acceleration(body, centre) + UP)
            torque = inertia @ self._twist_rates[body, 3:] + np.cross(spin, inertia @ spin)
            wrench = wrench - np.concatenate([force, torque])
        return moved_wrench(wrench, centre, about)

    def load_of(self, bodies: Collection[int], about: Array) -> Array:
        """The wrench that these bodies put on whatever holds them: their weight, inertia, contacts and pushes."""
        load = sum((self.own_load(body, about) for body in bodies), np.zeros(6))
        for contact in self.contacts_on(bodies):
            point = self.start.centre(contact.first) if contact.position is None else contact.position
            load += moved_wrench(np.array([*contact.force, 0, 0, 0]), point, about)
        return load

    def compensated_weight(self, body: int, about: Array) -> Array:
        """The share of a link's weight that the model's gravity compensation cancels."""
        link = self.start.links[body]
        if not link.gravity_compensation:
            return np.zeros(6)
        weight = (link.weighed_mass - link.inertial.mass) * UP
        return moved_wrench(np.array([*weight, 0, 0, 0]), self.start.centre(body), about)

    def joint_wrench(self, joint: int, about: Array) -> Array:
        """What a joint passed from its parent to its child, from an engine that has `joint_wrenches`."""
        model = self.rig.setup.model
        child = model.link_index[model.movable[joint].child]
        return moved_wrench(self._joint_wrenches[joint], self.start.poses[child, :3, 3], about)

    def joint_load(self, joint: int, about: Array) -> Array:
        """The wrench that all beyond a joint puts on it, from such an engine."""
        model = self.rig.setup.model
        beyond = [model.link_index[name] for name in model.subtree(model.movable[joint].child)]
        # An engine compensates gravity with forces on the links. A real robot does it with its motors, through joints.
        return sum((self.compensated_weight(body, about) for body in beyond), -self.joint_wrench(joint, about))

    @cached_property
    def _twist_rates(self) -> Array:
        return self.start.twist_rates(Bodies(self.rig), self.rig.setup.dt)

    @cached_property
    def contacts(self) -> list[Contact]:
        """All the contacts that bore a force."""
        return [each for each in self.rig.engine.contacts() if np.abs(each.force).max() > _NEGLIGIBLE_NEWTONS]

    @cached_property
    def _joint_wrenches(self) -> Array:
        return cast(ReportsJointWrenches, self.rig.engine).joint_wrenches()


def moved_wrench(wrench: Array, at: Array, about: Array) -> Array:
    """Give a wrench that acts at one point as one about another."""
    return np.concatenate([wrench[:3], wrench[3:] + np.cross(at - about, wrench[:3])])
