"""Reads a robot as a daemon with the same flags would, and gives its files.

That finds a fault before a start of minutes, tells a container what to mount, and fills the cache, so that
Isaac's Python needs no mesh parser, lxml, xacro or MuJoCo.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from dex_isaac_mcp.config.paths import find_file
from dex_isaac_mcp.engines.isaac.kit import kit_step
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, RemoteAssetError
from dex_isaac_mcp.models.converted import write_converted
from dex_isaac_mcp.models.load import is_usd, locate_model
from dex_isaac_mcp.runners.worker_process import serve
from dex_isaac_mcp.scene.load import locate_robot, prepare_robot, read_source
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.daemon_flags import flag_parser, options_from

_PROBE_SECONDS = 60
_IS_KIT = "from importlib.util import find_spec as has; print(bool(has('isaaclab') and not has('isaaclab_newton')))"


def files_of(request: dict[str, Any]) -> list[str]:
    settings = Settings.from_env()
    os.chdir(settings.home)
    parser = flag_parser(settings)
    parser.error = _refuse  # type: ignore[method-assign]
    options, files = options_from(parser.parse_args(request["flags"])), list[object]()
    if options.engine == "isaac":
        _check_step(options.dt, request)
    try:
        files += filter(None, [locate_robot(options, settings, [])])
        source = read_source(
            options, settings, partial(_locate_for_isaac, settings) if options.engine == "isaac" else None
        )
        files += prepare_robot(source, settings).setup.model.files
        if options.engine == "isaac" and not is_usd(source.model.source):
            write_converted(source.model, source.config.xacro_args, settings.cache / "meshes")
    except RemoteAssetError:  # The daemon has the last word on those.
        pass
    except NotFoundError:
        if not request["in_container"]:  # A path that is missing here may exist there.
            raise
    return list(map(str, files))


def _locate_for_isaac(settings: Settings, reference: str, folders: Sequence[Path]) -> Path:
    """Kit opens the URL of a USD by itself. Any other model is fetched here, where all its readers are."""
    return find_file(reference, folders) if is_usd(reference) else locate_model(reference, folders, settings.cache)


def _check_step(dt: float, request: dict[str, Any]) -> None:
    """Newton takes any step, so a user's own Python is asked which Isaac Lab it has."""
    try:
        kit_step(dt)
    except BadArgumentError:
        if request["in_container"] or _has_kit(request["python"] or sys.executable):
            raise


def _has_kit(python: str) -> bool:
    answer = subprocess.run([python, "-c", _IS_KIT], capture_output=True, timeout=_PROBE_SECONDS, check=False)
    return answer.stdout.split()[-1:] == [b"True"]


def _refuse(message: str) -> NoReturn:
    raise BadArgumentError(message, "See the flags in `scripts/simd.py --help`.")


if __name__ == "__main__":
    serve(files_of)
