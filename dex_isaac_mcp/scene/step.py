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
        for contact in self._contacts:
            if contact.first in bodies and contact.second not in bodies:
                found.append(contact)
            elif contact.second is not None and contact.second in bodies and contact.first not in bodies:
                found.append(Contact(contact.second, contact.first, -contact.force, contact.position))
        return found

    def load_of(self, bodies: Collection[int], about: Array) -> Array:
        """The wrench that these bodies put on whatever holds them: their weight, inertia, contacts and pushes."""
        start = self.start
        load = np.zeros(6)
        for body in bodies:
            mass, centre, inertia = start.links[body].inertial.moved(start.poses[body])
            wrench = self._pushes.get(body, np.zeros(6))
            if mass:
                spin = start.spin(body)
                force = mass * (self.acceleration(body, centre) + UP)
                torque = inertia @ self._twist_rates[body, 3:] + np.cross(spin, inertia @ spin)
                wrench = wrench - np.concatenate([force, torque])
            load += moved_wrench(wrench, centre, about)
        for contact in self.contacts_on(bodies):
            point = start.centre(contact.first) if contact.position is None else contact.position
            load += moved_wrench(np.array([*contact.force, 0, 0, 0]), point, about)
        return load

    def joint_load(self, joint: int, about: Array) -> Array:
        """The wrench that all beyond a joint puts on it, from an engine that has `joint_wrenches`."""
        model = self.rig.setup.model
        child = model.movable[joint].child
        load = moved_wrench(-self._joint_wrenches[joint], self.start.poses[model.link_index[child], :3, 3], about)
        # An engine compensates gravity with forces on the links. A real robot does it with its motors, through joints.
        for body in (model.link_index[name] for name in model.subtree(child)):
            link = model.links[body]
            if lifted_mass := link.inertial.mass - link.weighed_mass:
                load += moved_wrench(np.array([*(-lifted_mass * UP), 0, 0, 0]), self.start.centre(body), about)
        return load

    @cached_property
    def _twist_rates(self) -> Array:
        return self.start.twist_rates(Bodies(self.rig), self.rig.setup.dt)

    @cached_property
    def _contacts(self) -> list[Contact]:
        return [each for each in self.rig.engine.contacts() if np.abs(each.force).max() > _NEGLIGIBLE_NEWTONS]

    @cached_property
    def _joint_wrenches(self) -> Array:
        return cast(ReportsJointWrenches, self.rig.engine).joint_wrenches()


def moved_wrench(wrench: Array, at: Array, about: Array) -> Array:
    """Give a wrench that acts at one point as one about another."""
    return np.concatenate([wrench[:3], wrench[3:] + np.cross(at - about, wrench[:3])])
