#!/usr/bin/env python3
"""Write docs/reference/tools.md from the command declarations. With --check, fail where it is out of date."""

import json
import sys
from collections.abc import Iterator
from dataclasses import MISSING
from pathlib import Path
from typing import Any

from dex_isaac_mcp import tool_index, toolsets
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.schema import rule_of
from dex_isaac_mcp.core.schema.fields import is_required
from dex_isaac_mcp.core.schema.json_schema import result_schema
from dex_isaac_mcp.core.schema.parsing import describe

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference" / "tools.md"
HEADER = """\
# Tools

`scripts/write_reference.py` writes this page from the tools' declarations. Numbers are in SI units, Z is up, and
quaternions are w, x, y, z. The tool `sim_range_test` is `dex-isaac sim range-test` on the command line, and
`range_test` on the [socket](formats.md#the-daemons-socket). In a result, `[]` marks a list, and `?` a key that is not
always there. [Toolsets](interfaces.md#toolsets) choose which tools an agent is offered.
"""
EFFECTS = {"read": "Changes nothing.", "write": "", "destroy": "Destructive."}


def section(command: type[Command]) -> Iterator[str]:
    """The lines of one tool's section."""
    spec = command.spec
    yield f"\n## `{spec.tool}`\n"
    yield f"{command.description().replace('<', '&lt;')} {EFFECTS[spec.effect]}".strip()
    sets = [f"`{name}`" for name in toolsets.SETS if spec.tool in toolsets.enabled_tools([name])]
    if sets:
        yield f"\nToolsets: {', '.join(sets)}."
    if command.arguments():
        yield "\n| Argument | Type | Default | Meaning |\n|---|---|---|---|"
    for argument in command.arguments():
        rule = rule_of(argument)
        bounds = "" if rule.low is None or rule.high is None else f", {exact(rule.low)} to {exact(rule.high)}"
        default = "required" if is_required(argument) else ""
        if argument.default not in (MISSING, None):
            default = f"`{json.dumps(argument.default)}`"
        yield f"| `{argument.name}` | {describe(argument.type)}{bounds} | {default} | {table_text(rule.doc)} |"
    yield f"\nResult: {keys(result_schema(command))}."


def table_text(text: str) -> str:
    """Text that stays text inside a cell of a Markdown table."""
    return text.replace("<", "&lt;").replace("|", "\\|")


def exact(bound: float) -> str:
    return f"{bound:,.0f}" if bound == int(bound) and abs(bound) < 1e10 else f"{bound:g}"


def keys(schema: dict[str, Any], depth: int = 0) -> str:
    def key(name: str, value: dict[str, Any]) -> str:
        text = f"`{name}[]`" if "items" in value else f"`{name}`"
        if name not in schema.get("required", ()):
            text += "?"
        inner = value.get("items", value)
        return f"{text} ({keys(inner, depth + 1)})" if "properties" in inner and not depth else text

    return ", ".join(key(name, value) for name, value in schema["properties"].items())


def main() -> int:
    text = HEADER + "\n".join(line for command in tool_index.tools() for line in section(command)) + "\n"
    if "--check" not in sys.argv:
        PAGE.write_text(text, "utf-8")
    elif PAGE.read_text("utf-8") != text:
        print("docs/reference/tools.md is out of date: run scripts/write_reference.py")
        return 1
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
