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

  demo                  pose, test, film and tune a hand, and write its report
  sim TOOL [FLAGS]      run a tool: sim_range_test is `sim range-test`; `sim --help` lists them
  robot TOOL [FLAGS]    list, check, init or export a robot; no daemon is needed
  train TOOL [FLAGS]    start, follow and evaluate training; `train --help` lists the tools
  live TOOL [FLAGS]     watch, diagnose and steer a run while it trains; `live --help` lists the tools
  exp TOOL [FLAGS]      go from a goal to a verified policy, one hypothesis at a time
  skill install         install that loop as a skill for an agent
  env TOOL [FLAGS]      make, step, reset, look at and close a Gymnasium env; `env serve` serves envs over HTTP
  call TOOL [JSON]      run any tool with its arguments as JSON, or as - from standard input
  tools                 list every tool
  doctor [--engine E]   check this machine, and say what to fix
  selftest [--engine E] run the engine contract here, and write a report
  compose ARGS          docker compose on the Isaac container, as your user

A terminal gets tables; a pipe, or --json, gets JSON. Exit status: 0, 1 for a failed command, 2 for bad usage."""
_CHORES = ("doctor", "selftest", "skill", "compose")
_SHORTHANDS = {
    ("sim", "pause"): ["play", "false"],
    **{("env", action): ["control", "--action", action] for action in ("reset", "look", "close")},
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    as_json = "--json" in words or not sys.stdout.isatty()
    try:
        succeeded = _run([word for word in words if word != "--json"], as_json)
        sys.stdout.flush()
        return 0 if succeeded else 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt as interrupt:
        _report(CancelledError("interrupted", str(interrupt) or "The call was cancelled."), as_json)
        return 130
    except (WorkbenchError, OSError) as error:
        _report(to_workbench_error(error), as_json)
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _report(error: WorkbenchError, as_json: bool) -> None:
    if as_json:
        print(json.dumps(error.to_json()))
    if not as_json or sys.stderr.isatty() != sys.stdout.isatty():
        print(f"dex-isaac: {error}", file=sys.stderr)


def _run(words: list[str], as_json: bool) -> bool:
    first, rest = (words or [""])[0], words[1:]
    if first in ("-h", "--help", "help"):
        print(USAGE)
    elif first == "--version":
        print(__version__)
    elif first == "demo":
        _demo(rest)
    elif first == "tools":
        Parser("dex-isaac tools", "List every tool.").parse_args(rest)
        _print({"tools": [{"name": c.spec.tool, "description": c.description()} for c in tool_index.tools()]}, as_json)
    elif first in _CHORES:
        from dex_isaac_mcp.frontends.cli import admin_commands

        _print(result := getattr(admin_commands, first)(rest), as_json)
        return bool(result["ok"])
    elif first == "call":
        _call(rest, as_json)
    elif words[:2] == ["env", "serve"]:
        from dex_isaac_mcp.frontends.cli.admin_commands import serve_envs

        serve_envs(words[2:])
    elif first in tool_index.GROUPS:
        _tool(first, rest, as_json)
    else:
        guess = did_you_mean(first, ["demo", "tools", "call", *_CHORES, *tool_index.GROUPS])
        raise UsageError(
            f"unknown command {short_repr(first)}" if first else "no command", f"{guess}Choose one:", USAGE
        )
    return True


def _find(tool: str) -> type[Command]:
    try:
        return tool_index.find_tool(tool.replace("-", "_"))
    except BadRequestError as error:
        raise UsageError(error.message, error.hint) from None


def _call(words: list[str], as_json: bool) -> None:
    parser = Parser("dex-isaac call", "Run any tool.")
    parser.add_argument("tool", help="Its name, as sim_step.")
    parser.add_argument("args", nargs="?", default="{}", help="A JSON object, or - to read one from standard input.")
    _add_out(parser)
    given = parser.parse_args(words)
    args = read_json(sys.stdin.read() if given.args == "-" else given.args, "the argument")
    if not isinstance(args, dict):
        raise UsageError("the arguments must be a JSON object", """Write them as '{"n": 5}'.""")
    _execute(_find(given.tool), args, given.out, as_json)


def _tool(group: str, words: list[str], as_json: bool) -> None:
    if not words or words[0] in ("-h", "--help"):
        lines = [f"usage: dex-isaac {group} TOOL [FLAGS]\n"]
        for each in tool_index.tools([group]):
            name = str(each.spec.tool).partition("_")[2].replace("_", "-")
            lines.append(f"  {name:20}{each.description().partition('. ')[0].rstrip('.')}")
        lines += [f"  {word:20}Short for `{' '.join(long)}`" for (of, word), long in _SHORTHANDS.items() if of == group]
        lines += [f"  {'serve':20}Serve envs over HTTP"] * (group == "env")
        if not words:
            raise UsageError("no tool is named", "Choose one:", "\n".join(lines))
        print(*lines, sep="\n")
        return
    words = [*_SHORTHANDS.get((group, words[0]), words[:1]), *words[1:]]
    command = _find(f"{group}_{words[0]}")
    parser = Parser(f"dex-isaac {group} {words[0]}", command.description())
    add_flags(parser, command)
    if any(hasattr(kind, "png_base64") for kind in members(command.spec.result)):
        _add_out(parser)
    if command.spec.tool == "train_play":
        parser.add_argument("--live", action="store_true", help="Show it in a browser until Ctrl-C, and make no clip.")
    given = parser.parse_args(words[1:])
    if getattr(given, "live", False):
        from dex_isaac_mcp.frontends.cli import admin_commands

        admin_commands.play_live(read_flags(command, given))
        return
    _execute(command, read_flags(command, given), getattr(given, "out", None), as_json)


def _add_out(parser: Parser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE.png", help="Save the picture here, and print only its path.")


def _execute(command: type[Command], args: dict[str, Any], out: Path | None, as_json: bool) -> None:
    if out and out.suffix.lower() != ".png":
        raise UsageError(f"pictures are PNG, and --out is {out}", "Give it a name that ends in .png.")
    host = Host()
    with _progress() as on_progress:
        result = host.request(str(command.spec.tool), args, on_progress=on_progress)
    if out and "png_base64" not in result:
        result.setdefault("warnings", []).append(f"This call made no picture, so {out} was not written.")
    if "png_base64" in result and {"path", "plot"} & set(result) and not out:
        del result["png_base64"]
    elif "png_base64" in result and (out or not as_json):
        path = (out or host.settings.cache / "pictures" / f"{command.spec.wire or command.spec.tool}.png").absolute()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(base64.b64decode(result.pop("png_base64")))
        is_only_file = result.get("path", ".png").endswith(".png")
        result["plot" if "plot" in result else "path" if is_only_file else "picture"] = str(path)
    _print(result, as_json)
    if str(command.spec.tool).startswith("live_") and not (as_json or out):
        from dex_isaac_mcp.frontends.cli.terminal import open_for_person

        open_for_person(result.get("view_url") or result.get("path"))


def _demo(words: list[str]) -> None:
    from dex_isaac_mcp.host.demo import run_demo

    Parser("dex-isaac demo", "Pose, test, tune and film a hand, on a daemon of its own.").parse_args(words)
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
