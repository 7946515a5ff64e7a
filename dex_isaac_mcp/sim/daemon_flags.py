"""The daemon's command line. Most flags are fields of `LoadOptions`, which gives their help, defaults and bounds."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import get_args

from dex_isaac_mcp.core.schema import parse, rule_of
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.settings import EngineName, Settings
from dex_isaac_mcp.sim.host.daemon_state import SWITCHES, to_flags, value_flag


def seconds(text: str) -> float:
    """Read a number such as 0.002, or a fraction such as 1/500. Dividing by 0 gives NaN, which is refused later."""
    numerator, _, denominator = text.partition("/")
    divisor = float(denominator or 1)
    return float(numerator) / (divisor or float("nan"))


def _positive_seconds(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise argparse.ArgumentTypeError(f"{text} is not a number of seconds above 0")
    return float(text)


# The fields of `LoadOptions` whose flag takes a value, each with the function that reads it.
_VALUE_OPTIONS: dict[str, Callable[[str], object]] = {
    "robot": str,
    "usd": str,
    "pos_iters": int,
    "dt": seconds,
    "device": str,
}
# The gains of `LoadOptions.actuator` that have a flag, each with its help.
_GAIN_OPTIONS = {
    "stiffness": "The stiffness of all joint drives, in N·m/rad or N/m.",
    "damping": "The damping of all joint drives, in N·m·s/rad or N·s/m.",
    "effort": "The effort limit of all joint drives, in N·m or N.",
}


def flag_parser(settings: Settings) -> argparse.ArgumentParser:
    """Make the parser of the daemon's flags. `settings` gives the default socket and engine."""
    parser = argparse.ArgumentParser("simd.py", description="Run the simulator daemon.", allow_abbrev=False)
    add = parser.add_argument
    helps = {field.name: rule_of(field).doc for field in fields(LoadOptions)}
    for name, read in _VALUE_OPTIONS.items():
        add(value_flag(name), type=read, help=helps[name])
    for name, text in _GAIN_OPTIONS.items():
        add(value_flag(name), type=float, help=text)
    for name, switch in SWITCHES.items():
        add(switch.on, dest=name, action="store_true", default=None, help=helps[name])
        add(switch.off, dest=name, action="store_false", default=None, help=f"The opposite of {switch.on}.")
    add("--sliders", action="store_true", help="Show the live view with its sliders, even after --headless.")
    add("--engine", choices=get_args(EngineName), default=settings.engine, help="Default: ISAAC_MCP_ENGINE.")
    add("--socket", type=Path, default=settings.socket, help="Where to listen. Default: ISAAC_MCP_SOCKET.")
    add("--sim", help=argparse.SUPPRESS)  # The name that the host started it under, which chooses its folder of files.
    add("--leave-after", type=_positive_seconds, metavar="SECONDS", help="Exit when no request has come for this long.")
    add("--supervised", action="store_true", help=argparse.SUPPRESS)  # A runner started the daemon, and keeps its log.
    return parser


def options_from(flags: argparse.Namespace) -> LoadOptions:
    """Check the parsed flags against the bounds of `LoadOptions`, and fill in its defaults."""
    values = {name: getattr(flags, name) for name in (*_VALUE_OPTIONS, *SWITCHES, "engine")}
    values["usd"] = flags.usd or None  # `--usd=` undoes an earlier `--usd`.
    values["gui"] = flags.gui or flags.sliders
    values["actuator"] = {name: getattr(flags, name) for name in _GAIN_OPTIONS}
    return parse(LoadOptions, values)


def flags_from(options: LoadOptions) -> list[str]:
    """Write the flags that `options_from` turns back into these options, except for the engine."""
    values = {name: getattr(options, name) for name in (*_VALUE_OPTIONS, *SWITCHES)}
    gains = {name: getattr(options.actuator, name) for name in _GAIN_OPTIONS}
    return to_flags(values | gains)
