"""How a daemon's settings travel between processes: as command-line flags, and in the record of what it has loaded."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.protocol import address


class Switch(NamedTuple):
    """The two flags of a true-or-false option. Where both are given, the last one counts."""

    on: str
    off: str


SWITCHES = {
    "gui": Switch("--gui", "--headless"),
    "ground": Switch("--ground", "--no-ground"),
    "self_collisions": Switch("--self-collision", "--no-self-collision"),
}


def value_flag(option: str) -> str:
    """The flag of an option that takes a value, such as `--pos-iters` for `pos_iters`."""
    return "--" + option.replace("_", "-")


def to_flags(options: Mapping[str, object]) -> list[str]:
    """Write options, by name, as the daemon's flags. One that is None or an empty text is left out."""
    flags = []
    for name, value in options.items():
        if value is None or value == "":
            continue
        if name in SWITCHES:
            flags.append(SWITCHES[name].on if value else SWITCHES[name].off)
        else:
            flags.append(f"{value_flag(name)}={value}")
    return flags


@frozen
class DaemonState:
    """What a daemon writes to `loaded.json` at each load, so that sim_reload can keep it, even after a crash.

    Attributes:
        engine: The name of its engine.
        flags: The flags that would load the same robot again, without `--engine`.
        reloads: Whether it can load another robot in the same process.
        supervised: Whether a runner started it. If not, it runs in the foreground of someone's terminal.
    """

    engine: str
    flags: tuple[str, ...]
    reloads: bool
    supervised: bool

    @classmethod
    def read(cls, socket: Path) -> "DaemonState | None":
        """Read the record of the last daemon on this socket. None if there is none that can be read."""
        try:
            record = json.loads(address.loaded_path(socket).read_text())
            return cls(record["engine"], tuple(record["flags"]), record["reloads"], record.get("supervised", False))
        except (OSError, ValueError, KeyError):
            return None

    def write(self, socket: Path) -> None:
        """Write the record, if the disk allows. A robot is loaded just as well without it."""
        with suppress(OSError):
            address.loaded_path(socket).write_text(json.dumps({"version": 1, **dump(self)}))
