"""The `ISAAC_MCP_*` settings: read once, then passed in."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.errors import BadArgumentError, ConsentError, did_you_mean

PREFIX = "ISAAC_MCP_"
PLANNER_PYTHON = PREFIX + "PLANNER_PYTHON"  # In a daemon's environment, the Python in which its motions are planned.
PACKAGE_DIR = Path(__file__).resolve().parent
IN_CLONE = not (PACKAGE_DIR / "examples").is_dir()
EXAMPLES_DIR, DOCKER_DIR = ((PACKAGE_DIR.parent if IN_CLONE else PACKAGE_DIR) / name for name in ("examples", "docker"))
LAUNCH = PACKAGE_DIR / "launch.py"
CONTAINER_WORKDIR = Path("/workspace/isaaclab")
DEFAULT_DT = 1 / 120
LICENCE_URL = "https://docs.isaacsim.omniverse.nvidia.com/latest/common/licenses.html"

_YES = ("yes", "y", "true", "1")

EngineName = Literal["mujoco", "isaac", "physx"]
RunnerName = Literal["local", "compose", "slurm"]
RendererName = Literal["auto", "gl", "raster"]
ProfileName = Literal["builtin", "exported", "skrl", "rsl_rl", "mjlab", "script"]


class TrainSettings(NamedTuple):
    """How training jobs are launched. docs/guides/training.md describes each field.

    For `args` and `run_name_arg`, None means the trainer's default, and "" means that no argument is passed.
    """

    service: str = "isaac-lab"
    profile: str | None = None
    workdir: Path | None = None
    script: str | None = None
    args: str | None = None
    run_name_arg: str | None = None
    eval_script: str | None = None
    stall_seconds: float = 600.0
    path: str = ""


class SlurmSettings(NamedTuple):
    """What is asked of Slurm for each job. An empty field leaves the choice to the cluster."""

    partition: str = ""
    gpus: str = ""
    time: str = ""
    image: str = ""
    args: str = ""


@frozen
class Settings:
    """Where the workbench keeps its files, and what it runs. docs/reference/configuration.md describes each field."""

    home: Path
    socket: Path
    robot: str | None = None
    engine: str = "mujoco"
    runner: str = "local"
    renderer: str = "auto"
    tools: tuple[str, ...] | None = None
    python: str | None = None
    logs_dir: Path | None = None
    compose_dir: Path = DOCKER_DIR
    compose_files: tuple[Path, ...] = ()
    simd_service: str = "simd"
    accept_eula: bool = False
    telemetry: bool = False
    train: TrainSettings = TrainSettings()
    slurm: SlurmSettings = SlurmSettings()
    experiments_dir: Path | None = None
    answer_seconds: float = 50.0
    sim: str | None = None

    @property
    def logs(self) -> Path:
        """The folder of training runs and their logs."""
        return self.logs_dir or self.home / "logs"

    @property
    def experiments(self) -> Path:
        """The folder of goals and their experiments."""
        return self.experiments_dir or self.home / "experiments"

    @property
    def cache(self) -> Path:
        """The folder of converted models, pictures, reports and the daemon's files."""
        return self.home / ".cache"

    @property
    def outputs(self) -> Path:
        """The folder for the daemon's traces, plots, recordings and reports."""
        return self.cache / "sims" / self.sim if self.sim else self.cache

    @property
    def named_sockets(self) -> Path:
        """The folder of the named daemons' sockets. It is beside the default daemon's socket."""
        return self.socket.parent if self.sim else self.socket.with_name(f"{self.socket.name}.named")

    def for_sim(self, name: str | None) -> "Settings":
        """These settings, for the daemon of this name. With None, they are for the default daemon."""
        if name == self.sim:
            return self
        folder = self.named_sockets
        socket = folder / f"{name}.sock" if name else folder.with_name(folder.name.removesuffix(".named"))
        return replace(self, socket=socket, sim=name)

    @classmethod
    def from_env(cls, env: Mapping[str, str] = os.environ) -> "Settings":
        """Read the settings from environment variables. Raises `BadArgumentError` for a value that is not allowed."""

        def text(name: str) -> str:
            return env.get(PREFIX + name, "").strip()

        def path(name: str, default: Path) -> Path:
            return Path(text(name)).expanduser().absolute() if text(name) else default

        def choice(name: str, choices: tuple[str, ...]) -> str:
            value = text(name).lower() or choices[0]
            if value not in choices:
                hint = f"{did_you_mean(value, choices)}Set it to one of: {', '.join(choices)}."
                raise BadArgumentError(f"{PREFIX}{name} is {text(name)!r}", hint)
            return value

        def is_on(name: str) -> bool:
            return choice(name, ("no", "n", "false", "0", *_YES)) in _YES

        def seconds(name: str, default: float) -> float:
            if text(name) and not text(name).replace(".", "", 1).isdecimal():
                message = f"{PREFIX}{name} is {text(name)!r}, which is not a number"
                raise BadArgumentError(message, "Set it to a number of seconds.")
            return float(text(name) or default)

        home = path("HOME", _default_home(env))
        slurm = SlurmSettings(*(text(f"SLURM_{name.upper()}") for name in SlurmSettings._fields))
        if slurm.image and "://" not in slurm.image:
            slurm = slurm._replace(image=str(path("SLURM_IMAGE", home)))
        separator = env.get("COMPOSE_PATH_SEPARATOR") or os.pathsep
        return cls(
            home=home,
            socket=path("SOCKET", home / ".cache" / "simd.sock"),
            robot=text("ROBOT") or None,
            engine=choice("ENGINE", get_args(EngineName)),
            runner=choice("RUNNER", get_args(RunnerName)),
            renderer=choice("RENDERER", get_args(RendererName)),
            tools=tuple(text("TOOLS").lower().replace(",", " ").split()) or None,
            python=str(path("PYTHON", home)) if "/" in text("PYTHON") else _on_path(text("PYTHON")),
            logs_dir=path("LOGS_DIR", home / "logs"),
            compose_dir=path("COMPOSE_DIR", DOCKER_DIR),
            compose_files=tuple(Path(entry) for entry in env.get("COMPOSE_FILE", "").split(separator) if entry),
            simd_service=text("SIMD_SERVICE") or "simd",
            accept_eula=is_on("ACCEPT_EULA"),
            telemetry=is_on("TELEMETRY"),
            train=TrainSettings(
                service=text("TRAIN_SERVICE") or TrainSettings().service,
                profile=choice("TRAIN_PROFILE", get_args(ProfileName)) if text("TRAIN_PROFILE") else None,
                workdir=path("TRAIN_WORKDIR", home) if text("TRAIN_WORKDIR") else None,
                script=text("TRAIN_SCRIPT") or None,
                args=env.get(PREFIX + "TRAIN_ARGS"),
                run_name_arg=env.get(PREFIX + "RUN_NAME_ARG"),
                eval_script=text("EVAL_SCRIPT") or None,
                stall_seconds=seconds("STALL_SECONDS", TrainSettings().stall_seconds),
                path=text("TRAIN_PATH"),
            ),
            slurm=slurm,
            experiments_dir=path("EXPERIMENTS_DIR", home / "experiments"),
            answer_seconds=seconds("ANSWER_SECONDS", 50.0),
        )

    def daemon_env(self) -> dict[str, str]:
        """The variables through which a daemon gets the settings that it has no flag for."""
        values = {
            "HOME": str(self.home),
            "RENDERER": self.renderer,
            "ROBOT": self.robot or "",
            "ACCEPT_EULA": "yes" if self.accept_eula else "",
            "TELEMETRY": "yes" if self.telemetry else "",
        }
        if self.train.path:
            values["TRAIN_PATH"] = self.train.path
        return {PREFIX + name: value for name, value in values.items()}

    def recorded(self) -> dict[str, object]:
        """The settings as plain JSON values, as a run's folder stores them."""
        import json

        nested = {**vars(self.for_sim(None)), "train": self.train._asdict(), "slurm": self.slurm._asdict()}
        del nested["sim"]
        return dict(json.loads(json.dumps(nested, default=str)))

    @classmethod
    def restored(cls, recorded: Mapping[str, Any]) -> "Settings":
        """The reverse of `recorded`. The choice of tools is left out, since it belongs to one MCP server."""
        values: dict[str, Any] = {**recorded, "tools": None}
        for name in ("home", "socket", "logs_dir", "compose_dir", "experiments_dir"):
            values[name] = Path(recorded[name]) if recorded[name] else None
        values["compose_files"] = tuple(map(Path, recorded["compose_files"]))
        train = TrainSettings(**recorded["train"])
        values["train"] = train._replace(workdir=Path(train.workdir) if train.workdir else None)
        values["slurm"] = SlurmSettings(**recorded["slurm"])
        return cls(**values)

    def require_licence(self) -> None:
        """Raise `ConsentError` unless the user has accepted NVIDIA's licence."""
        if not self.accept_eula:
            hint = (
                f"Only the user can accept it: read {LICENCE_URL}, and to accept, set {PREFIX}ACCEPT_EULA=yes in the "
                f"environment of the MCP server or the shell. Telemetry stays off unless {PREFIX}TELEMETRY=yes."
            )
            raise ConsentError("Isaac Sim needs NVIDIA's licence to be accepted", hint)


def words_of(name: str, text: str) -> list[str]:
    """A setting that holds arguments, split as a shell would split it. Nothing is expanded."""
    import shlex

    try:
        return shlex.split(text)
    except ValueError as error:
        raise BadArgumentError(f"{PREFIX}{name} cannot be split into words: {error}", "Check its quotes.") from None


def _on_path(program: str) -> str | None:
    if not program:
        return None
    import shutil

    return shutil.which(program) or program


def _default_home(env: Mapping[str, str]) -> Path:
    if IN_CLONE:
        return PACKAGE_DIR.parent
    usual = "Library/Application Support" if sys.platform == "darwin" else ".local/share"
    return Path(env.get("XDG_DATA_HOME") or Path.home() / usual) / "dex-isaac-mcp"
