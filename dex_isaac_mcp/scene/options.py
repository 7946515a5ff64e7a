"""The daemon's flags: what to load, and what overrides the robot JSON."""

from dataclasses import dataclass

from dex_isaac_mcp.config.robot import Actuator
from dex_isaac_mcp.core.schema import arg
from dex_isaac_mcp.settings import DEFAULT_DT


@dataclass(frozen=True)
class LoadOptions:
    robot: str | None = arg("A robot JSON, a model file or the name of an example.", None, fewest=1)
    usd: str | None = arg("A model file.", None, fewest=1)
    engine: str = arg("The engine.", "mujoco")
    gui: bool = arg("Whether to serve the live view.", False)
    ground: bool = arg("Whether there is a floor.", True)
    self_collisions: bool | None = arg("Whether links collide with each other.", None)
    pos_iters: int | None = arg("PhysX position iterations.", None, low=1, high=255)
    actuator: Actuator = arg("Gains for all driven joints.", Actuator())
    dt: float = arg("The step, in seconds.", DEFAULT_DT, low=1e-5, high=0.1)
    device: str | None = arg("Where physics runs.", None)

    def to_flags(self) -> list[str]:
        """Flags that give these options again, but for the engine."""
        values = {
            **{name: getattr(self, name) for name in ("robot", "usd", "pos_iters", "dt", "device")},
            **vars(self.actuator),
        }
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value is not None]
        flags += ["--gui"] * self.gui + ["--no-ground"] * (not self.ground)
        return flags + {None: [], True: ["--self-collision"], False: ["--no-self-collision"]}[self.self_collisions]
