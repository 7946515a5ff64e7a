"""The CLI's commands that are no tools. Each returns a result to print, whose `ok` decides the exit status."""

import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn, get_args

from dex_isaac_mcp.core.schema import dump, parse
from dex_isaac_mcp.errors import DockerError, JobFailedError
from dex_isaac_mcp.frontends.cli.flags import Parser, add_flags, read_flags
from dex_isaac_mcp.frontends.cli.skill import USUAL_FOLDER, install
from dex_isaac_mcp.gym_tools.host import server_command
from dex_isaac_mcp.gym_tools.tools import Serve
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.host.doctor import examine
from dex_isaac_mcp.host.selftest import run_selftest
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.docker import compose_command, compose_env, make_mounted_folders
from dex_isaac_mcp.settings import EngineName, RunnerName
from dex_isaac_mcp.train.tools.policies import Play


def _placement(name: str, description: str, words: list[str]) -> Any:
    parser = Parser(f"dex-isaac {name}", description)
    parser.add_argument("--engine", choices=get_args(EngineName), help="Default: ISAAC_MCP_ENGINE.")
    parser.add_argument("--runner", choices=get_args(RunnerName), help="Default: as sim_up would choose.")
    return parser.parse_args(words)


def doctor(words: list[str]) -> dict[str, Any]:
    given = _placement("doctor", "Check this machine for an engine, and say what to fix.", words)
    findings = examine(Host().settings, given.engine, given.runner)
    return {"ok": all(each.status != "problem" for each in findings), "checks": dump(findings)}


def selftest(words: list[str]) -> dict[str, Any]:
    given, settings = (
        _placement("selftest", "Run the engine contract here, and write a report.", words),
        Host().settings,
    )
    return run_selftest(
        settings, given.engine or settings.engine, given.runner, lambda line: print(line, file=sys.stderr)
    )


def skill(words: list[str]) -> dict[str, Any]:
    parser = Parser("dex-isaac skill", "Install the improvement loop as a skill for an agent.")
    parser.add_argument("action", choices=["install"])
    parser.add_argument("--to", type=Path, default=USUAL_FOLDER, help=f"The skills folder. Default: ./{USUAL_FOLDER}.")
    parser.add_argument("--force", action="store_true", help="Replace one that differs.")
    given = parser.parse_args(words)
    return {"ok": True, "path": str(install(given.to, given.force))}


def play_live(args: dict[str, Any]) -> None:
    from dex_isaac_mcp.train.host.evaluation import play_live

    if status := play_live(Play.from_json(args), Call(Host().settings)):
        raise JobFailedError(f"the live view ended with status {status}", "Its output is above.")


def serve_envs(words: list[str]) -> NoReturn:
    """Becomes the server, which imports what the CLI must not. Its key stays off the command line."""
    parser = Parser("dex-isaac env serve", Serve.description())
    add_flags(parser, Serve)
    given = vars(parse(Serve, read_flags(Serve, parser.parse_args(words)))).copy()
    key = {"GYM_API_KEY": given["key"]} if given["key"] else {}
    command, env = server_command("server", [json.dumps({**given, "key": None})])
    os.execve(command[0], command, {**os.environ, **env, **key})


def compose(words: list[str]) -> dict[str, Any]:
    """Becomes `docker compose`, with the folders, the user and the files that the runner would give it."""
    settings = Host().settings
    make_mounted_folders(settings)
    command = compose_command(settings, gpu=True, display=os.environ.get("DISPLAY", "").startswith(":"))
    try:
        os.execvpe("docker", ["docker", *command, *words], compose_env(settings))
    except FileNotFoundError:
        raise DockerError("Docker is not installed", "Install Docker Engine with its compose plugin.") from None
