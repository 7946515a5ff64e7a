"""The daemon's flags: what to load, and what overrides the robot JSON."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from dex_isaac_mcp.robot.config import Actuator
from dex_isaac_mcp.settings import DEFAULT_DT, EngineName, Settings
from dex_isaac_mcp.typed import arg, parse


@dataclass(frozen=True)
class Options:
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


def flag_parser(settings: Settings) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("simd.py", description="Run the simulator daemon.", allow_abbrev=False)
    add = parser.add_argument
    add("--robot", help="a robot JSON, a model file or the name of an example (default: ISAAC_MCP_ROBOT, or franka)")
    add("--usd", help="a model file or URL: loaded by itself, or in place of the one in --robot's JSON")
    add("--socket", type=Path, default=settings.socket, help="where to listen (default: ISAAC_MCP_SOCKET)")
    add("--engine", choices=get_args(EngineName), default=settings.engine, help="default: ISAAC_MCP_ENGINE")
    add("--gui", action="store_true", help="serve the live view on loopback")
    add("--headless", dest="gui", action="store_false", help="serve no view (the default)")
    add("--sliders", action="store_true", help="serve the live view, with its slider per driven joint")
    add("--no-ground", dest="ground", action="store_false", help="leave out the floor")
    add("--no-self-collision", dest="self_collisions", action="store_false", default=None, help="links pass each other")
    add("--ground", action="store_true", default=True, help="undo an earlier --no-ground")
    add("--self-collision", dest="self_collisions", action="store_true", default=None, help="links collide")
    add("--pos-iters", type=int, help="PhysX position iterations")
    add("--stiffness", type=float, help="for all driven joints, in N·m/rad or N/m")
    add("--damping", type=float, help="for all driven joints, in N·m·s/rad or N·s/m")
    add("--effort", type=float, help="the limit for all driven joints, in N·m or N")
    add("--dt", type=seconds, help="the step in seconds, as 0.002 or 1/500 (default: 1/120)")
    add("--device", help="cpu or cuda:N; the embedded engine takes only cpu")
    add("--supervised", action="store_true", help=argparse.SUPPRESS)  # A runner keeps the log.
    add("--leave-after", type=_positive, metavar="SECONDS", help="exit when no request has come for this long")
    return parser


def seconds(text: str) -> float:
    top, _, bottom = text.partition("/")
    return float(top) / (float(bottom or 1) or float("nan"))


def _positive(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise argparse.ArgumentTypeError(f"{text} is not a number of seconds above 0")
    return float(text)


def options_from(flags: argparse.Namespace) -> Options:
    plain = ("robot", "usd", "engine", "ground", "self_collisions", "pos_iters", "dt", "device")
    values = {name: getattr(flags, name) for name in plain}
    values["usd"] = flags.usd or None
    gains = {name: getattr(flags, name) for name in ("stiffness", "damping", "effort")}
    return parse(Options, {**values, "actuator": gains, "gui": flags.gui or flags.sliders})
