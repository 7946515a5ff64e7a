"""The `dex-isaac` command. A terminal gets tables, and a pipe gets JSON."""

import base64
import json
import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from dex_isaac_mcp import __version__, tool_index
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.schema.fields import members
from dex_isaac_mcp.errors import (
    BadRequestError,
    CancelledError,
    WorkbenchError,
    did_you_mean,
    short_repr,
    to_workbench_error,
)
from dex_isaac_mcp.frontends.cli.flags import Parser, UsageError, add_flags, read_flags, read_json
from dex_isaac_mcp.host import Host

USAGE = """\
usage: dex-isaac COMMAND [ARGUMENTS]

Getting started:
  demo                   Test, film and tune a robot hand, and write a report on it.
  ui [--port N]          Serve the dashboard, where you watch robots, runs and goals in a browser.
  doctor [--engine E]    Check this machine, and say how to fix what is missing.
  selftest [--engine E]  Test a physics engine against known answers, and write a report.

Tools, by group. `dex-isaac GROUP --help` lists a group, and the MCP tool sim_range_test is `sim range-test` here:
  sim TOOL [FLAGS]       Start the simulator, and move, test, tune or film its robot.
  robot TOOL [FLAGS]     List robots, check a model, or write or export a robot JSON.
  task TOOL [FLAGS]      Write a training task of your own for a robot.
  train TOOL [FLAGS]     Start and follow training runs, and evaluate their policies.
  live TOOL [FLAGS]      Watch, diagnose and steer a run while it trains.
  policy TOOL [FLAGS]    Run, check, stress, import and export policies.
  exp TOOL [FLAGS]       Improve a policy until it meets a goal, one hypothesis at a time.
  env TOOL [FLAGS]       Step a Gymnasium environment, or serve environments over HTTP.

Other commands:
  tools                  List every tool, with its description.
  call TOOL [JSON]       Run any tool with its arguments as JSON. Give - to read them from standard input.
  skill install          Install a skill that teaches an agent to use the exp tools.
  compose ARGS           Run docker compose for the Isaac container, as your user.

Results are tables on a terminal, and JSON on a pipe or with --json.
The exit status is 0 for success, 1 if the command failed, and 2 if the command line is wrong."""
_ADMIN_COMMANDS = ("doctor", "selftest", "skill", "compose")
_SHORTHANDS = {
    ("sim", "pause"): ["play", "false"],
    **{("env", action): ["control", "--action", action] for action in ("reset", "look", "close")},
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return the exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    as_json = "--json" in words or not sys.stdout.isatty()
    try:
        succeeded = _run([word for word in words if word != "--json"], as_json)
        sys.stdout.flush()
        return 0 if succeeded else 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt as interrupt:
        _print_error(CancelledError("interrupted", str(interrupt) or "The call was cancelled."), as_json)
        return 130
    except (WorkbenchError, OSError) as error:
        _print_error(to_workbench_error(error), as_json)
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _print_error(error: WorkbenchError, as_json: bool) -> None:
    if as_json:
        print(json.dumps(error.to_json()))
    # With JSON, add the text only if exactly one stream is a terminal, so that the two are not mixed.
    if not as_json or sys.stderr.isatty() != sys.stdout.isatty():
        print(f"dex-isaac: {error}", file=sys.stderr)


def _run(words: list[str], as_json: bool) -> bool:
    """Run a command, and return whether it succeeded."""
    first, *rest = words or [""]
    if first in ("-h", "--help", "help"):
        print(USAGE)
    elif first == "--version":
        print(__version__)
    elif first == "demo":
        _run_demo(rest)
    elif first == "tools":
        Parser("dex-isaac tools", "List every tool, with its description.").parse_args(rest)
        tools = [{"name": command.spec.tool, "description": command.description()} for command in tool_index.tools()]
        _print({"tools": tools}, as_json)
    elif first in _ADMIN_COMMANDS:
        from dex_isaac_mcp.frontends.cli import admin_commands

        result = getattr(admin_commands, first)(rest)
        _print(result, as_json)
        return bool(result["ok"])
    elif first == "ui":
        from dex_isaac_mcp.frontends.cli.admin_commands import serve_dashboard

        serve_dashboard(rest, as_json)
    elif first == "call":
        _run_call(rest, as_json)
    elif words[:2] == ["env", "serve"]:
        from dex_isaac_mcp.frontends.cli.admin_commands import serve_envs

        serve_envs(words[2:])
    elif first in tool_index.GROUPS:
        _run_group(first, rest, as_json)
    else:
        guess = did_you_mean(first, ["demo", "ui", "tools", "call", *_ADMIN_COMMANDS, *tool_index.GROUPS])
        message = f"unknown command {short_repr(first)}" if first else "no command is named"
        raise UsageError(message, f"{guess}Choose one:", USAGE)
    return True


def _find_tool(tool: str) -> type[Command]:
    try:
        return tool_index.find_tool(tool.replace("-", "_"))
    except BadRequestError as error:
        raise UsageError(error.message, error.hint) from None


def _run_call(argv: list[str], as_json: bool) -> None:
    parser = Parser("dex-isaac call", "Run any tool, with its arguments as JSON.")
    parser.add_argument("tool", help="The tool's name, such as sim_step.")
    parser.add_argument("args", nargs="?", default="{}", help="A JSON object, or - to read one from standard input.")
    _add_out_flag(parser)
    flags = parser.parse_args(argv)
    args = read_json(sys.stdin.read() if flags.args == "-" else flags.args, "the argument")
    if not isinstance(args, dict):
        raise UsageError("the arguments must be a JSON object", """Write them like this: '{"n": 5}'.""")
    _execute(_find_tool(flags.tool), args, flags.out, as_json)


def _run_group(group: str, argv: list[str], as_json: bool) -> None:
    if not argv:
        raise UsageError("no tool is named", "Choose one:", _group_usage(group))
    if argv[0] in ("-h", "--help"):
        print(_group_usage(group))
        return
    name, *rest = [*_SHORTHANDS.get((group, argv[0]), argv[:1]), *argv[1:]]
    command = _find_tool(f"{group}_{name}")
    parser = Parser(f"dex-isaac {group} {name}", command.description())
    add_flags(parser, command)
    if any(hasattr(result_type, "png_base64") for result_type in members(command.spec.result)):
        _add_out_flag(parser)
    if command.spec.tool == "train_play":
        live_help = "Show the policy in a browser until you press Ctrl-C, instead of recording a clip."
        parser.add_argument("--live", action="store_true", help=live_help)
    flags = parser.parse_args(rest)
    if getattr(flags, "live", False):
        from dex_isaac_mcp.frontends.cli import admin_commands

        admin_commands.play_live(read_flags(command, flags))
        return
    _execute(command, read_flags(command, flags), getattr(flags, "out", None), as_json)


def _group_usage(group: str) -> str:
    """List a group's tools, each with the first sentence of its description."""
    summaries = {}
    for command in tool_index.tools([group]):
        name = str(command.spec.tool).partition("_")[2].replace("_", "-")
        summaries[name] = command.description().partition(". ")[0].rstrip(".")
    for (shorthand_group, name), expansion in _SHORTHANDS.items():
        if shorthand_group == group:
            summaries[name] = f"Short for `{' '.join(expansion)}`"
    if group == "env":
        summaries["serve"] = "Serve Gymnasium environments over HTTP"
    lines = "\n".join(f"  {name:20}{summary}" for name, summary in summaries.items())
    return f"usage: dex-isaac {group} TOOL [FLAGS]\n\n{lines}\n\n`dex-isaac {group} TOOL --help` gives a tool's flags."


def _add_out_flag(parser: Parser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE.png", help="Save the picture here, and print only its path.")


def _execute(command: type[Command], args: dict[str, Any], out: Path | None, as_json: bool) -> None:
    if out and out.suffix.lower() != ".png":
        raise UsageError(f"pictures are saved as PNG, but --out is {out}", "Give a file name that ends in .png.")
    tool = str(command.spec.tool)
    host = Host(client="CLI")
    with _progress() as on_progress:
        result = host.request(tool, args, on_progress=on_progress)
    if "png_base64" not in result:
        if out:
            result.setdefault("warnings", []).append(f"This call made no picture, so {out} was not written.")
    elif out:
        _save_picture(result, out)
    elif "path" in result or "plot" in result:  # The tool has saved a file itself.
        del result["png_base64"]
    elif not as_json:
        _save_picture(
            result, host.settings.for_sim(args.get("sim")).outputs / "pictures" / f"{command.spec.wire or tool}.png"
        )
    _print(result, as_json)
    if tool.startswith("live_") and not (as_json or out):
        from dex_isaac_mcp.frontends.cli.terminal import open_on_desktop

        open_on_desktop(result.get("view_url") or result.get("path"))


def _save_picture(result: dict[str, Any], path: Path) -> None:
    """Move a result's picture to a file, and put the file's path in the result."""
    path = path.absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(base64.b64decode(result.pop("png_base64")))
    if "plot" in result:
        result["plot"] = str(path)
    elif result.get("path", ".png").endswith(".png"):
        result["path"] = str(path)
    else:  # `path` names another file, such as a clip.
        result["picture"] = str(path)


def _run_demo(argv: list[str]) -> None:
    from dex_isaac_mcp.host.demo import run_demo

    description = "Test, film and tune a robot hand, and write a report on it. The demo starts its own simulator."
    Parser("dex-isaac demo", description).parse_args(argv)
    run_demo(Host().settings, lambda line: print(line, flush=True), _progress)


def _progress() -> AbstractContextManager[Any]:
    if not sys.stderr.isatty():
        return nullcontext()
    from dex_isaac_mcp.frontends.cli.terminal import progress_bar

    return progress_bar()


def _print(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        from dex_isaac_mcp.frontends.cli.terminal import show

        show(result)
