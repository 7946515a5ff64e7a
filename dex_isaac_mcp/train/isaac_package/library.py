"""Takes from `templates/` the terms that a task uses, in the words of one release of Isaac Lab."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dex_isaac_mcp.train.tools.tasks import IsaacLabRelease

TEMPLATES = Path(__file__).with_name("templates")

# What the templates say for 3.0, as patterns, with what 2.3 has in its place.
_WORDS_OF_2_3 = {
    r"\.torch\b": "",
    r"_to_sim_index\(": "_to_sim(",
    r"actuators\.target_command\.set_position_index\(value=": "set_joint_position_target(target=",
    r"actuators\.applied_effort": "data.applied_torque",
    r"W_INDEX = 3": "W_INDEX = 0",
}


class _Template(NamedTuple):
    """One module of terms: its docstring and imports, and each top-level statement by the name that it binds."""

    header: str
    statements: dict[str, str]


def for_release(text: str, release: IsaacLabRelease) -> str:
    """Reword a template's source for a release."""
    if release == "2.3":
        for pattern, words in _WORDS_OF_2_3.items():
            text = re.sub(pattern, words, text)
    return text


def has_term(module: str, name: str) -> bool:
    """Whether the templates have a function of that name in that module."""
    return module in _module_names() and name in _read(module).statements


def term_modules(wanted: Iterable[tuple[str, str]], is_rough: bool) -> dict[str, str]:
    """Give the source of each module, with only the wanted (module, name) pairs in it, and all that those need."""
    kept: dict[str, set[str]] = defaultdict(set)

    def template_of(module: str) -> _Template:
        return _read("rough_ground" if module == "ground" and is_rough else module)

    def keep(module: str, name: str) -> None:
        statements = template_of(module).statements
        if name in kept[module] or name not in statements:
            return
        kept[module].add(name)
        for node in ast.walk(ast.parse(statements[name])):
            match node:
                case ast.Attribute(ast.Name(other), attribute) if has_term(other, attribute):
                    keep(other, attribute)
                case ast.Name(own):
                    keep(module, own)

    for module, name in wanted:
        keep(module, name)
    sources = {}
    for module, names in kept.items():
        header, statements = template_of(module)
        sources[module] = header + "".join(text for name, text in statements.items() if name in names)
    return sources


@cache
def _module_names() -> set[str]:
    return {path.stem for path in (TEMPLATES / "terms").glob("*.py")}


@cache
def _read(module: str) -> _Template:
    """Each statement comes with the blank lines and comments before it."""
    text = (TEMPLATES / "terms" / f"{module}.py").read_text("utf-8")
    lines, start = text.splitlines(keepends=True), 0
    header, statements = "", {}
    for node in ast.parse(text).body:
        source, start = "".join(lines[start : node.end_lineno]), node.end_lineno or start
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
                statements[name] = source
            case _:
                header += source
    return _Template(header + "\n", statements)
