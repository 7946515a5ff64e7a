"""Finds commands by name. Modules load only as far as the search goes, which keeps a CLI call quick."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path

from dex_isaac_mcp.commands.base import Command
from dex_isaac_mcp.errors import BadArgumentError, BadRequestError, listed, shown, suggestion

GROUPS = {
    "sim": (
        "sim.session",
        "sim.motion",
        "sim.reach",
        "sim.tuning",
        "sim.response",
        "sim.history",
        "sim.ordeals",
        "sim.evidence",
        "sim.props",
        "sim.pictures",
    ),
    "robot": ("robot",),
    "train": ("train.runs", "train.metrics", "train.policies"),
    "live": ("live.record", "live.steering", "live.watching"),
    "exp": ("exp.loop",),
    "env": ("env",),
}


def tools(groups: Iterable[str] | None = None) -> Iterator[type[Command]]:
    """The tools of these groups, or of all."""
    for group in groups or GROUPS:
        if group not in GROUPS:
            hint = f"{suggestion(group, GROUPS)}The groups are: {listed(GROUPS)}."
            raise BadArgumentError(f"unknown tool group {shown(group)}", hint)
        for module in GROUPS[group]:
            yield from (command for command in _declared_in(module) if command.spec.tool)


def find_tool(name: str, groups: Iterable[str] | None = None) -> type[Command]:
    offered = list(groups or GROUPS)
    if (group := name.partition("_")[0]) in offered and (command := _tool_in(group, name)):
        return command
    names = [str(command.spec.tool) for command in tools(offered)]
    raise BadRequestError(f"unknown tool {shown(name)}", f"{suggestion(name, names)}`dex-isaac tools` lists them.")


@cache
def wire_commands() -> dict[str, type[Command]]:
    modules = (*GROUPS["sim"], "wire")
    return {command.spec.wire: command for m in modules for command in _declared_in(m) if command.spec.wire}


def find_wire(name: str) -> type[Command]:
    known = wire_commands()
    if name in known:
        return known[name]
    tool = name if name.partition("_")[0] in GROUPS else f"sim_{name}"
    if any(command.spec.tool == tool and not command.spec.wire for command in tools()):
        hint = f"Call {tool} through MCP, the CLI or dex_isaac_mcp.host.Host."
        raise BadRequestError(f"{name!r} is the host's command, not the daemon's", hint)
    hint = f"{suggestion(name.removeprefix('sim_'), known)}On the wire, the tool sim_X is the command X."
    raise BadRequestError(f"unknown command {shown(name)}", hint)


@lru_cache(maxsize=128)
def _tool_in(group: str, name: str) -> type[Command] | None:
    """Reading a module's text takes a hundredth of the time of making its classes, so the likely one goes first."""

    def is_unlikely(module: str) -> bool:
        source = Path(__file__).parent / f"{module.replace('.', '/')}.py"
        return not (source.exists() and f'tool="{name}"' in source.read_text("utf-8"))

    modules = sorted(GROUPS.get(group, ()), key=is_unlikely)
    return next((each for module in modules for each in _declared_in(module) if each.spec.tool == name), None)


def _declared_in(name: str) -> Iterator[type[Command]]:
    module = import_module(f"dex_isaac_mcp.commands.{name}")
    for value in vars(module).values():
        if isinstance(value, type) and "spec" in vars(value) and value.__module__ == module.__name__:
            yield value
