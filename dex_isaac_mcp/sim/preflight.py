"""The worker that reads a robot before a daemon starts, as a daemon with the same flags would.

This finds a fault before a start that takes minutes, and tells a container what to mount. It also fills the cache, so
that Isaac's Python needs no mesh parser, lxml, xacro or MuJoCo.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from dex_isaac_mcp.config.paths import find_file
from dex_isaac_mcp.config.robot import Attachment, RobotConfig, read_config
from dex_isaac_mcp.engines.isaac.kit import kit_step
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, RemoteAssetError
from dex_isaac_mcp.models.converted import write_converted
from dex_isaac_mcp.models.load import load_model, locate_model
from dex_isaac_mcp.models.model_files import is_usd
from dex_isaac_mcp.scene.load import prepare_robot
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.scene.source import Locate, locate_robot, read_source, search_folders
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.daemon_flags import flag_parser, options_from
from dex_isaac_mcp.sim.host.placement import PreflightRequest

_PROBE_SECONDS = 60
_IS_KIT = "from importlib.util import find_spec as has; print(bool(has('isaaclab') and not has('isaaclab_newton')))"


def files_of(request: PreflightRequest) -> list[str]:
    """Read the robot that the flags name, and give the paths of its files. Raises what the daemon would raise."""
    settings = Settings.from_env()
    os.chdir(settings.home)
    parser = flag_parser(settings)
    parser.error = _refuse_flags  # type: ignore[method-assign]
    options = options_from(parser.parse_args(request.flags))
    is_isaac = options.engine == "isaac"
    if is_isaac:
        _check_step(options.dt, request)
    locate = partial(_locate_for_isaac, settings) if is_isaac else partial(locate_model, cache=settings.cache)
    files: list[Path | str] = []
    try:
        if robot := locate_robot(options, settings, []):
            files.append(robot)
        if isinstance(robot, Path) and robot.suffix.lower() == ".json":
            files += _read_parts(robot, options, settings, locate)
        source = read_source(options, settings, locate)
        files += prepare_robot(source, settings).setup.model.files
        if is_isaac and not is_usd(source.model.source) and not source.config.attachments:
            write_converted(source.model, source.config.xacro_args, settings.cache / "meshes")
    except RemoteAssetError:  # Isaac may be able to open a remote asset that cannot be read here.
        pass
    except NotFoundError:
        if not request.in_container:  # A path that is missing here may exist in the container.
            raise
    return [str(file) for file in dict.fromkeys(files)]


def _read_parts(path: Path, options: LoadOptions, settings: Settings, locate: Locate) -> list[Path]:
    """Read each model of a robot JSON that has attachments by itself, as the daemon will, and give their files.

    One that cannot be found here is passed over, since the daemon may find it and will then need the others.
    """
    config = read_config(path)
    if not config.attachments:
        return []
    meshes = settings.cache / "meshes"
    files: list[Path] = []
    parts: list[RobotConfig | Attachment] = [config, *config.attachments]
    for part in parts:
        with suppress(RemoteAssetError, NotFoundError):
            if part is config and options.usd:
                found = locate(options.usd, search_folders(settings))
            else:
                found = locate(part.usd, [path.parent])
            model = load_model(found, meshes, part.variants, part.xacro_args)
            files += model.files
            if options.engine == "isaac" and not is_usd(found):
                write_converted(model, part.xacro_args, meshes)
    return files


def _locate_for_isaac(settings: Settings, reference: str, folders: Sequence[Path]) -> Path:
    """Kit opens the URL of a USD by itself. Any other model is fetched here, where all its readers are."""
    return find_file(reference, folders) if is_usd(reference) else locate_model(reference, folders, settings.cache)


def _check_step(dt: float, request: PreflightRequest) -> None:
    """Refuse a physics step that Kit cannot take. Newton takes any, so a user's own Python is asked which it has."""
    try:
        kit_step(dt)
    except BadArgumentError:
        if request.in_container or _has_kit(request.python or sys.executable):
            raise


def _has_kit(python: str) -> bool:
    answer = subprocess.run([python, "-c", _IS_KIT], capture_output=True, timeout=_PROBE_SECONDS, check=False)
    return answer.stdout.split()[-1:] == [b"True"]


def _refuse_flags(message: str) -> NoReturn:
    raise BadArgumentError(message, "See the flags in `scripts/simd.py --help`.")
