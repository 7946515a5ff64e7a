"""A command's declaration as command-line flags. This only turns words into JSON; the command checks the values."""

import argparse
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any, Literal, NoReturn, get_args, get_origin

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.schema import Json, rule_of
from dex_isaac_mcp.core.schema.fields import given_members, is_required
from dex_isaac_mcp.errors import BadRequestError, did_you_mean, short_repr

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class UsageError(BadRequestError):
    """The command line itself is wrong."""

    code = "usage"


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str) -> None:
        super().__init__(prog, description=description, allow_abbrev=False)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # argparse would take -1e-3 and -1,0,2 for flags.

    def error(self, message: str) -> NoReturn:
        unknown = re.match(r"unrecognized arguments: (--[\w-]+)", message)
        guess = did_you_mean(unknown[1], self._option_string_actions) if unknown else ""
        if flag := re.search("--(extra|sbatch)-args", message):
            guess = f"""Give flags as JSON, as {flag[0]} '["--name", "value"]'. """
        elif self.prog.split()[1:2] == ["exp"] and re.search(r" --[\w-]+=|--(settings|changes): expected", message):
            guess += """Give a flag of your script as JSON, as '{"--lr": 0.01}'. """
        raise UsageError(message, f"{guess}See `{self.prog} --help`.")


def add_flags(parser: Parser, command: type[Command]) -> None:
    for declared in fields(command):
        kinds = given_members(declared.type)
        spellings = dict.fromkeys((f"--{declared.name.replace('_', '-')}", f"--{declared.name}"))
        flag, *aliases = spellings
        many = any(get_origin(kind) in (tuple, dict) for kind in kinds)
        options: dict[str, Any] = {"dest": declared.name, "metavar": _placeholder(kinds)}
        if kinds == (bool,):
            options |= {"nargs": "?", "const": "true"}
            parser.add_argument(f"--no-{flag[2:]}", dest=declared.name, action="store_const", const="false")
        elif many:
            options |= {"nargs": "+", "action": "extend"}
        parser.add_argument(flag, help=_help(declared), **options)
        for alias in aliases:
            parser.add_argument(alias, help=argparse.SUPPRESS, **options)
    if first := _positional(command):
        count = "*" if get_origin(given_members(first.type)[0]) is tuple else "?"
        parser.add_argument("_first", nargs=count, metavar=first.name.upper(), help=f"The same as --{first.name}.")


def read_flags(command: type[Command], given: argparse.Namespace) -> dict[str, Any]:
    args = {}
    for declared in fields(command):
        words = getattr(given, declared.name)
        if declared is _positional(command) and given._first not in (None, []):
            if words is not None:
                raise UsageError(f"{declared.name} is given twice", "Give it once.")
            words = given._first
        if words is not None:
            args[declared.name] = _value(declared.type, [words] if isinstance(words, str) else words, declared.name)
        elif is_required(declared):
            raise UsageError(f"--{declared.name} is missing", f"Give it. ({declared.name}: {rule_of(declared).doc})")
    return args


def read_json(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        hint = """Put JSON in single quotes, as '{"n": 5}'."""
        raise UsageError(f"{what} is not valid JSON ({error})", hint) from None


def _positional(command: type[Command]) -> "Field[Any] | None":
    """A first argument that is one word, or a list of names, may go without its flag, as in `sim step 120`."""
    first = next((each for each in fields(command) if each.name != "plot"), None)
    kinds = given_members(first.type) if first else ()
    return first if kinds in ((str,), (int,), (bool,), (tuple[str, ...],), (tuple[str, ...], str)) else None


def _value(kind: Any, words: Sequence[str], name: str) -> Any:
    if kind is Json:
        return _any(words[0], name)
    kinds = given_members(kind)
    containers = {get_origin(each): each for each in kinds if get_origin(each) in (tuple, dict)}
    if tuple in containers and is_dataclass(get_args(containers[tuple])[0]):
        entries = [read_json(word, name) if word.lstrip()[:1] in "[{" else word for word in words if word.strip()]
        return [each for entry in entries for each in (entry if isinstance(entry, list) else [entry])]
    if containers and len(words) == 1 and re.match(r'\s*(\{|\[[\s\d.,"+\-\]eEnul]*$|\[\s*")', words[0]):
        return read_json(words[0], name)
    if dict in containers and (len(kinds) == 1 or any("=" in word for word in words)):
        if bare := [word for word in words if "=" not in word]:
            raise UsageError(f"{short_repr(bare[0])} in --{name} is not NAME=VALUE", "Write it as in elbow=0.5.")
        inner = given_members(get_args(containers[dict])[1])
        if inner == (Json,):
            return {key: _any(value, name) for key, _, value in (word.partition("=") for word in words)}
        pairs = (word.partition("=") if str in inner else word.rpartition("=") for word in words)
        return {key: _entry(value, inner, name) for key, _, value in pairs}
    if tuple in containers and _is_text(get_args(containers[tuple])[0]):
        return list(words)
    if containers:
        numbers = [_number(part, name) for word in words for part in word.split(",") if part.strip()]
        return numbers[0] if float in kinds and len(numbers) == 1 else numbers
    if kinds == (bool,):
        if words[0].lower() not in _BOOLEANS:
            raise UsageError(f"--{name} takes true or false, not {short_repr(words[0])}", "Correct it.")
        return _BOOLEANS[words[0].lower()]
    return words[0] if str in kinds or kinds[0] not in (int, float) else _number(words[0], name)


def _entry(word: str, kinds: tuple[Any, ...], name: str) -> Any:
    """The value of a NAME=VALUE: a number, or where they are taken, true or false, numbers with commas, or text."""
    if bool in kinds and word.lower() in ("true", "false"):
        return word.lower() == "true"
    try:
        if "," in word and any(get_origin(kind) is tuple for kind in kinds):
            return [_number(part, name) for part in word.strip("[]() ").split(",")]
        return word if str in kinds and word.lstrip("+-").lower() in ("nan", "inf") else _number(word, name)
    except UsageError:
        if str in kinds:
            return word
        raise


def _any(word: str, name: str) -> Any:
    """JSON where it is that, and otherwise what a NAME=VALUE would give."""
    if word.lstrip()[:1] in ("[", "{", '"') or word == "null":
        return read_json(word, name)
    return _entry(word, (bool, tuple[float, ...], str), name)


def _is_text(kind: Any) -> bool:
    return kind is str or get_origin(kind) is Literal


def _number(word: str, name: str) -> float | None:
    for convert in (int, float):
        with suppress(ValueError):
            return convert(word)
    if word == "null":
        return None
    raise UsageError(f"--{name} takes a number, not {short_repr(word)}", "Correct it.")


def _placeholder(kinds: tuple[Any, ...]) -> str:
    def one(kind: Any) -> str:
        origin, inner = get_origin(kind), get_args(kind)
        if origin is tuple:
            return one(given_members(inner[0])[0])
        words = {bool: "true|false", int: "N", float: "X", str: "TEXT", dict: "NAME=X", Json: "JSON"}
        return words.get(origin or kind) or "|".join(inner) or kind.__name__.upper()

    return "|".join(dict.fromkeys(map(one, kinds)))


def _help(declared: "Field[Any]") -> str:
    rule = rule_of(declared)
    default = "" if declared.default in (MISSING, None, (), "") else f" Default: {json.dumps(declared.default)}."
    return (rule.doc + default + " Required." * is_required(declared)).replace("%", "%%")
