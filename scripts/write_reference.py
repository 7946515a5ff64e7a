#!/usr/bin/env python3
"""Write docs/reference/tools.md from the command declarations. With --check, fail where it is out of date."""

import json
import sys
from collections.abc import Iterator
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

from dex_isaac_mcp import tool_index
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.schema import rule_of
from dex_isaac_mcp.core.schema.fields import is_required
from dex_isaac_mcp.core.schema.json_schema import output_schema
from dex_isaac_mcp.core.schema.parsing import describe

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference" / "tools.md"
HEADER = """\
# Tools

Written by `scripts/write_reference.py`. Numbers are SI, Z is up, and quaternions are w, x, y, z. The tool
`sim_range_test` is `dex-isaac sim range-test` in the CLI, and `range_test` on the [socket](interfaces.md#the-socket).
A `?` marks a result key that is not always there.
"""
EFFECTS = {"read": "Changes nothing.", "write": "", "destroy": "Destructive."}


def section(command: type[Command]) -> Iterator[str]:
    spec = command.spec
    yield f"\n## `{spec.tool}`\n"
    yield f"{command.description().replace('<', '&lt;')} {EFFECTS[spec.effect]}".strip()
    if fields(command):
        yield "\n| Argument | Type | Default | Meaning |\n|---|---|---|---|"
    for each in fields(command):
        rule = rule_of(each)
        bounds = "" if rule.low is None or rule.high is None else f", {exact(rule.low)} to {exact(rule.high)}"
        default = "required" if is_required(each) else ""
        if each.default not in (MISSING, None):
            default = f"`{json.dumps(each.default)}`"
        yield f"| `{each.name}` | {describe(each.type)}{bounds} | {default} | {rule.doc.replace('<', '&lt;')} |"
    yield f"\nResult: {keys(output_schema(spec.result))}."


def exact(bound: float) -> str:
    return f"{bound:,.0f}" if bound == int(bound) and abs(bound) < 1e10 else f"{bound:g}"


def keys(schema: dict[str, Any], depth: int = 0) -> str:
    def key(name: str, value: dict[str, Any]) -> str:
        text = f"`{name}{'[]' * ('items' in value)}`{'?' * (name not in schema.get('required', ()))}"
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
