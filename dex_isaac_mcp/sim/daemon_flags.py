"""The daemon's command-line flags."""

import argparse
from pathlib import Path
from typing import get_args

from dex_isaac_mcp.core.schema import parse
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.settings import EngineName, Settings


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


def options_from(flags: argparse.Namespace) -> LoadOptions:
    plain = ("robot", "usd", "engine", "ground", "self_collisions", "pos_iters", "dt", "device")
    values = {name: getattr(flags, name) for name in plain}
    values["usd"] = flags.usd or None
    gains = {name: getattr(flags, name) for name in ("stiffness", "damping", "effort")}
    return parse(LoadOptions, {**values, "actuator": gains, "gui": flags.gui or flags.sliders})
