"""Reads a robot as a daemon with the same flags would, and prints {"files": [...]} or the error.

That finds a fault before a start of minutes, tells a container what to mount, and fills the mesh cache, so that
Isaac's Python needs no mesh parser.
"""

import json

from dex_isaac_mcp.daemon.options import flag_parser, options_from
from dex_isaac_mcp.daemon.plan import locate_robot, make_plan
from dex_isaac_mcp.errors import NotFoundError, RemoteAssetError, WorkbenchError
from dex_isaac_mcp.robot.paths import find_file
from dex_isaac_mcp.settings import Settings


def main() -> None:
    settings = Settings.from_env()
    files: list[object] = []
    try:
        options = options_from(flag_parser(settings).parse_args())
        files += filter(None, [locate_robot(options, settings, [])])
        model = make_plan(options, settings, find_file if options.engine == "isaac" else None).setup.model
        files += model.files
    except RemoteAssetError:  # The daemon has the last word on those.
        pass
    except WorkbenchError as error:
        print(
            json.dumps({"files": list(map(str, files)), "missing": isinstance(error, NotFoundError), **error.to_json()})
        )
        return
    print(json.dumps({"files": list(map(str, files))}))


if __name__ == "__main__":
    main()
