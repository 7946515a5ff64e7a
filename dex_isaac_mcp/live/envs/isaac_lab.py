"""The adapter for Isaac Lab's manager-based and direct envs, in 2.3 and 3.0."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from dex_isaac_mcp.live.arrays import to_numpy
from dex_isaac_mcp.live.envs.base import Probe
from dex_isaac_mcp.live.envs.managed import ManagerBasedAdapter
from dex_isaac_mcp.live.envs.term_knobs import config_knobs
from dex_isaac_mcp.live.knobs import Knob, config_keys
from dex_isaac_mcp.media.clip import Frame

_FOOT = re.compile(r"(?i)foot|feet|toe|ankle_roll|ankle_link")
_TOUCH_NEWTONS = 1.0


class IsaacLab(ManagerBasedAdapter):
    """Adds Isaac Lab's efforts, contact sensors and USD pictures, and the settings of a direct env."""

    def __init__(self, env: Any) -> None:
        self.name = "isaaclab" if hasattr(env, "reward_manager") else "isaaclab_direct"
        super().__init__(env, env.scene.articulations)

    def knobs(self) -> Iterator[Knob]:
        """Of a direct env, the knobs are the fields that its config adds to Isaac Lab's base config."""
        yield from super().knobs()
        if self.name == "isaaclab_direct":
            config = self.env.cfg
            base_config = next(cls for cls in type(config).__mro__ if cls.__module__.startswith("isaaclab."))
            base_fields = frozenset(config_keys(config)).intersection(base_config.__dataclass_fields__)  # type: ignore[attr-defined]
            yield from config_knobs(self.env, "env", skipped=base_fields)

    def probe(self, index: int) -> Probe:
        probe = super().probe(index)
        if robot := self.robot:
            if hasattr(robot.actuators, "applied_effort"):
                applied = self.signal(robot.actuators, "applied_effort", index)
                asked = self.signal(robot.actuators, "computed_effort", index)
            else:
                applied = self.signal(robot.data, "applied_torque", index)
                asked = self.signal(robot.data, "computed_torque", index)
            probe.labels["effort_limit"] = to_numpy(robot.data.joint_effort_limits, index)
            probe.signals.update(torque=applied, clipped=lambda: np.abs(asked()) > 1.001 * np.abs(applied()) + 1e-6)
        for sensor in self.env.scene.sensors.values():
            names = getattr(sensor, "body_names", None) if "Contact" in type(sensor).__name__ else None
            if feet := [body for body, name in enumerate(names or ()) if _FOOT.search(name)]:
                probe.labels["foot_names"] = [sensor.body_names[body] for body in feet]
                probe.signals["foot_contact"] = partial(_foot_contacts, sensor, feet, index)
        return probe

    def camera(self, index: int) -> Callable[[], Frame]:
        from dex_isaac_mcp.live.envs.usd_scene import UsdScene

        return UsdScene(self.env, index).view


def _foot_contacts(sensor: Any, feet: list[int], index: int) -> Any:
    kind = "net_normal_forces_w" if hasattr(type(sensor.data), "net_normal_forces_w") else "net_forces_w"
    return np.linalg.norm(to_numpy(getattr(sensor.data, kind), index)[feet], axis=1) > _TOUCH_NEWTONS
