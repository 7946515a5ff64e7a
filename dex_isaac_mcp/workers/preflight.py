"""Reads a robot as a daemon with the same flags would, and gives its files.

That finds a fault before a start of minutes, tells a container what to mount, and fills the mesh cache, so that
Isaac's Python needs no mesh parser.
"""

import os
import subprocess
import sys
from typing import Any, NoReturn

from dex_isaac_mcp.daemon.options import flag_parser, options_from
from dex_isaac_mcp.daemon.plan import locate_robot, make_plan
from dex_isaac_mcp.engines.isaac.kit import kit_step
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, RemoteAssetError
from dex_isaac_mcp.robot.paths import find_file
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.workers.serve import serve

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
        files += make_plan(options, settings, find_file if options.engine == "isaac" else None).setup.model.files
    except RemoteAssetError:  # The daemon has the last word on those.
        pass
    except NotFoundError:
        if not request["in_container"]:  # A path that is missing here may exist there.
            raise
    return list(map(str, files))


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
