"""The CLI's commands that are not tools. Where one returns a result to print, its `ok` decides the exit status."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn, get_args

from dex_isaac_mcp.core.schema import dump, parse
from dex_isaac_mcp.errors import DependencyMissingError, DockerError, JobFailedError
from dex_isaac_mcp.frontends.cli.flags import Parser, UsageError, add_flags, read_flags
from dex_isaac_mcp.frontends.cli.skill import DEFAULT_SKILLS_FOLDER, install_skill
from dex_isaac_mcp.gym_tools.host import server_command
from dex_isaac_mcp.gym_tools.tools import Serve
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.host.dashboard_links import has_dashboard_extra
from dex_isaac_mcp.host.doctor import check_machine
from dex_isaac_mcp.host.selftest import run_selftest
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.docker import compose_command, compose_env, make_mounted_folders
from dex_isaac_mcp.settings import LAUNCH, EngineName, RunnerName
from dex_isaac_mcp.train.tools.policies import PlayPolicy


def _parse_engine_flags(name: str, description: str, argv: list[str]) -> argparse.Namespace:
    parser = Parser(f"dex-isaac {name}", description)
    parser.add_argument(
        "--engine", choices=get_args(EngineName), help="The physics engine to check. Default: ISAAC_MCP_ENGINE."
    )
    parser.add_argument(
        "--runner", choices=get_args(RunnerName), help="Where the simulator runs. Default: where `sim up` would run it."
    )
    return parser.parse_args(argv)


def doctor(argv: list[str]) -> dict[str, Any]:
    """Run `dex-isaac doctor`."""
    description = (
        "Check that this machine has what an engine needs, and say how to fix what is missing. A check marked "
        "`problem` stops that engine from running. One marked `absent` is optional for it. Nothing is changed."
    )
    flags = _parse_engine_flags("doctor", description, argv)
    checks = check_machine(Host().settings, flags.engine, flags.runner)
    return {"ok": all(check.status != "problem" for check in checks), "checks": dump(checks)}


def selftest(argv: list[str]) -> dict[str, Any]:
    """Run `dex-isaac selftest`."""
    description = (
        "Test a physics engine on this machine against answers that are known exactly, and write a JSON report. "
        "The test starts its own simulator, so one that you have running is not affected."
    )
    flags = _parse_engine_flags("selftest", description, argv)
    settings = Host().settings
    engine = flags.engine or settings.engine
    return run_selftest(settings, engine, flags.runner, lambda line: print(line, file=sys.stderr))


def skill(argv: list[str]) -> dict[str, Any]:
    """Run `dex-isaac skill install`."""
    parser = Parser("dex-isaac skill", "Install a skill that teaches an agent to improve a policy with the exp tools.")
    parser.add_argument("action", choices=["install"], help="Write the skill's SKILL.md.")
    parser.add_argument(
        "--to",
        type=Path,
        default=DEFAULT_SKILLS_FOLDER,
        help=f"The folder that holds the agent's skills. Default: ./{DEFAULT_SKILLS_FOLDER}.",
    )
    parser.add_argument("--force", action="store_true", help="Replace an installed copy, even if it has been edited.")
    flags = parser.parse_args(argv)
    return {"ok": True, "path": str(install_skill(flags.to, flags.force))}


def play_live(args: dict[str, Any]) -> None:
    """Run `dex-isaac train play --live`."""
    from dex_isaac_mcp.train.host.handlers import play_live

    status = play_live(PlayPolicy.from_json(args), Call(Host().settings))
    if status:
        raise JobFailedError(f"the live view ended with status {status}", "Its output is above.")


def serve_envs(argv: list[str]) -> NoReturn:
    """Replace this process by the env server, which imports libraries that the CLI must not."""
    parser = Parser("dex-isaac env serve", Serve.description())
    add_flags(parser, Serve)
    serve = parse(Serve, read_flags(Serve, parser.parse_args(argv)))
    command, env = server_command("server", [json.dumps({**vars(serve), "key": None})])
    if serve.key:
        env["GYM_API_KEY"] = serve.key  # On the command line, `ps` would show it.
    os.execve(command[0], command, {**os.environ, **env})


def serve_dashboard(argv: list[str], as_json: bool) -> NoReturn:
    """Replace this process by the dashboard's server, which imports libraries that the CLI must not."""
    description = (
        "Serve the dashboard on this machine until you press Ctrl-C: one address for the robots, runs, goals and calls "
        "of ISAAC_MCP_HOME. Stopping it stops no simulator and no run."
    )
    parser = Parser("dex-isaac ui", description)
    parser.add_argument("--port", type=int, help="The port to listen on. Default: the one that this home last used.")
    port = parser.parse_args(argv).port
    if port is not None and not 0 < port < 2**16:
        raise UsageError(f"--port is {port}", "Give a port from 1 to 65535, or leave it out.")
    if not has_dashboard_extra():
        raise DependencyMissingError.of("the dashboard", "ui")
    request = json.dumps({"port": port, "as_json": as_json})
    os.execv(sys.executable, [sys.executable, str(LAUNCH), "frontends.dashboard.main", request])


def compose(argv: list[str]) -> dict[str, Any]:
    """Replace this process by `docker compose`, with the folders, the user and the files that the runner would use."""
    settings = Host().settings
    make_mounted_folders(settings)
    command = compose_command(settings, gpu=True, display=os.environ.get("DISPLAY", "").startswith(":"))
    try:
        os.execvpe("docker", ["docker", *command, *argv], compose_env(settings))
    except FileNotFoundError:
        raise DockerError("Docker is not installed", "Install Docker Engine with its compose plugin.") from None
