"""The adapter for mjlab's manager-based env."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from dex_isaac_mcp.live.arrays import to_numpy
from dex_isaac_mcp.live.envs.base import Probe
from dex_isaac_mcp.live.envs.managed import ManagerBasedAdapter
from dex_isaac_mcp.live.envs.mujoco_model import MujocoScene, effort_limits
from dex_isaac_mcp.media.clip import Frame


class Mjlab(ManagerBasedAdapter):
    """Adds mjlab's efforts, contact sensors and pictures, from its MuJoCo model."""

    name = "mjlab"

    def __init__(self, env: Any) -> None:
        super().__init__(env, {name: entity for name, entity in env.scene.entities.items() if entity.is_articulated})

    def probe(self, index: int) -> Probe:
        probe = super().probe(index)
        if robot := self.robot:
            probe.labels["effort_limit"] = effort_limits(self.env.sim.mj_model)[robot.indexing.joint_ids.tolist()]
            probe.signals["torque"] = self.signal(robot.data, "qfrc_actuator", index)
        for name, sensor in self.env.scene.sensors.items():
            if re.search("(?i)foot|feet", name) and "found" in getattr(getattr(sensor, "cfg", None), "fields", ()):
                probe.labels["foot_names"] = feet = list(sensor.primary_names)
                probe.signals["foot_contact"] = partial(_foot_contacts, sensor, len(feet), index)
        return probe

    def camera(self, index: int) -> Callable[[], Frame]:
        data = self.env.sim.data
        origin = to_numpy(self.env.scene.env_origins, index)
        return MujocoScene(
            self.env.sim.mj_model, lambda: (to_numpy(data.xpos[index]), to_numpy(data.xmat[index])), origin
        ).view


def _foot_contacts(sensor: Any, feet: int, index: int) -> Any:
    return to_numpy(sensor.data.found, index).reshape(feet, -1).any(axis=1)
