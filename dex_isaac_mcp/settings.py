"""The `ISAAC_MCP_*` settings: read once, then passed in."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from dex_isaac_mcp.errors import BadArgumentError, suggestion

PREFIX = "ISAAC_MCP_"
PACKAGE_DIR = Path(__file__).resolve().parent
IN_CLONE = not (PACKAGE_DIR / "examples").is_dir()
EXAMPLES_DIR = (PACKAGE_DIR.parent if IN_CLONE else PACKAGE_DIR) / "examples"

EngineName = Literal["mujoco", "isaac", "physx"]
RunnerName = Literal["local", "compose", "slurm"]
RendererName = Literal["auto", "gl", "raster"]


@dataclass(frozen=True)
class Settings:
    """docs/settings.md describes each field."""

    home: Path
    socket: Path
    robot: str | None = None
    engine: str = "mujoco"
    runner: str = "local"
    renderer: str = "auto"
    tools: tuple[str, ...] | None = None

    @property
    def cache(self) -> Path:
        return self.home / ".cache"

    @classmethod
    def from_env(cls, env: Mapping[str, str] = os.environ) -> "Settings":
        def text(name: str) -> str:
            return env.get(PREFIX + name, "").strip()

        def path(name: str, default: Path) -> Path:
            return Path(text(name)).expanduser().absolute() if text(name) else default

        def choice(name: str, choices: tuple[str, ...]) -> str:
            value = text(name).lower() or choices[0]
            if value not in choices:
                hint = f"{suggestion(value, choices)}Set it to one of: {', '.join(choices)}."
                raise BadArgumentError(f"{PREFIX}{name} is {text(name)!r}", hint)
            return value

        home = path("HOME", _default_home(env))
        return cls(
            home=home,
            socket=path("SOCKET", home / ".cache" / "simd.sock"),
            robot=text("ROBOT") or None,
            engine=choice("ENGINE", get_args(EngineName)),
            runner=choice("RUNNER", get_args(RunnerName)),
            renderer=choice("RENDERER", get_args(RendererName)),
            tools=tuple(text("TOOLS").lower().replace(",", " ").split()) or None,
        )

    def daemon_env(self) -> dict[str, str]:
        """The variables through which a daemon gets the settings that it has no flag for."""
        return {PREFIX + "HOME": str(self.home), PREFIX + "RENDERER": self.renderer, PREFIX + "ROBOT": self.robot or ""}


def _default_home(env: Mapping[str, str]) -> Path:
    if IN_CLONE:
        return PACKAGE_DIR.parent
    usual = "Library/Application Support" if sys.platform == "darwin" else ".local/share"
    return Path(env.get("XDG_DATA_HOME") or Path.home() / usual) / "dex-isaac-mcp"
