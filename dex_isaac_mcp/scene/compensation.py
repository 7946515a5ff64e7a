"""The feed-forward efforts with which drives cancel the robot's own weight."""

import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.engines.base import GRAVITY, Setup
from dex_isaac_mcp.models.dynamics import dynamics_of
from dex_isaac_mcp.models.kinematics import transmission
from dex_isaac_mcp.models.transforms import Array


class GravityCompensation:
    """What the drives' `gravity_compensation` adds. Like a real controller, it knows the model but not its payloads."""

    def __init__(self, setup: Setup, gains: Gains) -> None:
        model = setup.model
        names = [joint.name for joint in model.movable]
        shares = np.array([gains.value("gravity_compensation", name) for name in names])
        powered = [name for name, share in zip(names, shares, strict=True) if share or gains.stiffness[name]]
        ratios = transmission(model, dict(zip(names, setup.start, strict=True)), powered)
        self._from_lifts = GRAVITY * (ratios * shares).T
        self._dynamics = dynamics_of(model)
        self._masses = self._dynamics.weighed_masses * [not link.payload_on for link in model.links]

    def efforts(self, link_poses: Array) -> Array:
        """Each drive's effort at these poses, if x, y or z were up: (..., joints, 3), in N·m or N."""
        return np.asarray(self._from_lifts @ self._dynamics.lifts(link_poses, self._masses))
