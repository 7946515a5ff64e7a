"""Derives command-line flags from a command's declaration.

This module only turns the words of a command line into JSON. The command itself checks the values.
"""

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
_METAVARS = {bool: "true|false", int: "N", float: "X", str: "TEXT", dict: "NAME=X", Json: "JSON"}
# A JSON object, or a list of numbers or strings. Another word in brackets, such as [es].*, is a regular expression.
_JSON_CONTAINER = r'\s*(\{|\[[\s\d.,"+\-\]eEnul]*$|\[\s*")'


class UsageError(BadRequestError):
    """The command line itself is wrong."""

    code = "usage"


class Parser(argparse.ArgumentParser):
    """An argument parser that raises `UsageError`, with a hint, instead of exiting."""

    def __init__(self, prog: str, description: str) -> None:
        super().__init__(prog, description=description, allow_abbrev=False)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # argparse would take -1e-3 and -1,0,2 for flags.

    def error(self, message: str) -> NoReturn:
        unknown = re.match(r"unrecognized arguments: (--[\w-]+)", message)
        guess = did_you_mean(unknown[1], self._option_string_actions) if unknown else ""
        is_exp_tool = self.prog.split()[1:2] == ["exp"]
        if flag := re.search("--(extra|sbatch)-args", message):
            guess = f"""Give flags as a JSON list, like this: {flag[0]} '["--name", "value"]'. """
        elif is_exp_tool and re.search(r" --[\w-]+=|--(settings|changes): expected", message):
            guess += """Give a flag of your script as JSON, like this: '{"--lr": 0.01}'. """
        raise UsageError(message, f"{guess}See `{self.prog} --help`.")


def add_flags(parser: Parser, command: type[Command]) -> None:
    """Add a flag for each argument of a command. Both --max-points and --max_points are accepted."""
    for declared in command.arguments():
        member_types = given_members(declared.type)
        spellings = dict.fromkeys((f"--{declared.name.replace('_', '-')}", f"--{declared.name}"))
        flag, *aliases = spellings
        takes_many = any(get_origin(member) in (tuple, dict) for member in member_types)
        options: dict[str, Any] = {"dest": declared.name, "metavar": _metavar(member_types)}
        if member_types == (bool,):
            options |= {"nargs": "?", "const": "true"}
            parser.add_argument(f"--no-{flag[2:]}", dest=declared.name, action="store_const", const="false")
        elif takes_many:
            options |= {"nargs": "+", "action": "extend"}
        parser.add_argument(flag, help=_help_text(declared), **options)
        for alias in aliases:
            parser.add_argument(alias, help=argparse.SUPPRESS, **options)
    if first := _positional_field(command):
        count = "*" if get_origin(given_members(first.type)[0]) is tuple else "?"
        parser.add_argument("_first", nargs=count, metavar=first.name.upper(), help=f"The same as --{first.name}.")


def read_flags(command: type[Command], flags: argparse.Namespace) -> dict[str, Any]:
    """Convert the parsed flags to the command's arguments, as JSON values."""
    args = {}
    for declared in command.arguments():
        words = getattr(flags, declared.name)
        if declared is _positional_field(command) and flags._first not in (None, []):
            if words is not None:
                raise UsageError(
                    f"{declared.name} is given twice", "Give it either with its flag or as the first argument."
                )
            words = flags._first
        if words is not None:
            word_list = [words] if isinstance(words, str) else words
            args[declared.name] = _parse_flag(declared.type, word_list, declared.name)
        elif is_required(declared):
            raise UsageError(f"--{declared.name} is missing", f"This flag is required. {rule_of(declared).doc}")
    return args


def read_json(text: str, what: str) -> Any:
    """Parse JSON from the command line. `what` names it in the error."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        hint = """Put JSON in single quotes, like this: '{"n": 5}'."""
        raise UsageError(f"{what} is not valid JSON ({error})", hint) from None


def _positional_field(command: type[Command]) -> "Field[Any] | None":
    """Return the first argument, if it may go without its flag: one word, as in `sim step 120`, or a list of names."""
    first = next((field for field in fields(command) if field.name != "plot"), None)
    member_types = given_members(first.type) if first else ()
    return first if member_types in ((str,), (int,), (bool,), (tuple[str, ...],), (tuple[str, ...], str)) else None


def _parse_flag(annotation: Any, words: Sequence[str], name: str) -> Any:
    """Convert the words after the flag `name` to a JSON value of the annotated type."""
    if annotation is Json:
        return _parse_any(words[0], name)
    member_types = given_members(annotation)
    type_by_origin = {get_origin(member): member for member in member_types}
    list_type, map_type = type_by_origin.get(tuple), type_by_origin.get(dict)
    if not (list_type or map_type):
        return _parse_scalar(words[0], member_types, name)
    item_type = get_args(list_type)[0] if list_type else None
    if is_dataclass(item_type):
        return _parse_records(words, name)
    if get_origin(item_type) is tuple and get_args(item_type)[0] is float:
        return _parse_vectors(words, len(get_args(item_type)), name)
    if len(words) == 1 and re.match(_JSON_CONTAINER, words[0]):
        return read_json(words[0], name)
    if map_type and (len(member_types) == 1 or any("=" in word for word in words)):
        return _parse_map(words, given_members(get_args(map_type)[1]), name)
    if not list_type and len(words) == 1 and (str in member_types or bool in member_types):
        return _parse_scalar(words[0], member_types, name)
    if item_type is str or get_origin(item_type) is Literal:
        return list(words)
    numbers = [_parse_number(part, name) for part in ",".join(words).split(",") if part.strip()]
    return numbers[0] if float in member_types and len(numbers) == 1 else numbers


def _parse_vectors(words: Sequence[str], length: int, name: str) -> list[list[float | None]]:
    """Parse a list of vectors, given as their numbers in a row, with or without brackets."""
    numbers = [_parse_number(part, name) for part in re.findall(r"[^\s,\[\]]+", " ".join(words))]
    return [numbers[start : start + length] for start in range(0, len(numbers), length)]


def _parse_scalar(word: str, member_types: tuple[Any, ...], name: str) -> Any:
    if member_types == (bool,):
        if word.lower() not in _BOOLEANS:
            hint = "The flag alone, with no value, means true."
            raise UsageError(f"--{name} takes true or false, not {short_repr(word)}", hint)
        return _BOOLEANS[word.lower()]
    if bool in member_types and word.lower() in ("true", "false"):
        return word.lower() == "true"
    if str in member_types or not {int, float}.intersection(member_types):
        return word
    return _parse_number(word, name)


def _parse_records(words: Sequence[str], name: str) -> list[Any]:
    """Parse a list of records. Each word is a record as text, a JSON object, or a JSON list of records."""
    records: list[Any] = []
    for word in words:
        if word.strip():
            value = read_json(word, name) if word.lstrip().startswith(("[", "{")) else word
            records.extend(value if isinstance(value, list) else [value])
    return records


def _parse_map(words: Sequence[str], value_types: tuple[Any, ...], name: str) -> dict[str, Any]:
    """Parse words of the form NAME=VALUE, among which may be JSON objects."""
    entries = {}
    for word in words:
        if word.lstrip().startswith("{"):
            entries.update(read_json(word, name))
    words = [word for word in words if not word.lstrip().startswith("{")]
    for word in words:
        if "=" not in word:
            message = f"{short_repr(word)} in --{name} is not NAME=VALUE"
            raise UsageError(message, "Write each entry like this: elbow=0.5.")
    for word in words:
        if value_types == (Json,):
            key, _, value = word.partition("=")
            entries[key] = _parse_any(value, name)
        elif hasattr(value_types[0], "from_text"):
            key, _, value = word.partition("=")
            entries[key] = read_json(value, name) if value.lstrip().startswith("{") else value
        else:
            # A text value may contain "=". Otherwise the name may, since it can be a regular expression.
            key, _, value = word.partition("=") if str in value_types else word.rpartition("=")
            entries[key] = _parse_map_value(value, value_types, name)
    return entries


def _parse_map_value(word: str, value_types: tuple[Any, ...], name: str) -> Any:
    """Parse a number or, where the types allow them, true, false, numbers separated by commas, or text."""
    if bool in value_types and word.lower() in ("true", "false"):
        return word.lower() == "true"
    if str in value_types and word.lstrip("+-").lower() in ("nan", "inf"):
        return word
    try:
        if "," in word and any(get_origin(value_type) is tuple for value_type in value_types):
            return [_parse_number(part, name) for part in word.strip("[]() ").split(",")]
        return _parse_number(word, name)
    except UsageError:
        if str in value_types:
            return word
        raise


def _parse_any(word: str, name: str) -> Any:
    """Parse a word as JSON if it looks like JSON, and otherwise as the value of a NAME=VALUE."""
    if word.lstrip().startswith(("[", "{", '"')) or word == "null":
        return read_json(word, name)
    return _parse_map_value(word, (bool, tuple[float, ...], str), name)


def _parse_number(word: str, name: str) -> float | None:
    for convert in (int, float):
        with suppress(ValueError):
            return convert(word)
    if word == "null":
        return None
    raise UsageError(f"--{name} takes a number, not {short_repr(word)}", "Write a plain number, with no unit.")


def _metavar(member_types: tuple[Any, ...]) -> str:
    """Return what stands for a flag's value in the help, such as `X|NAME=X`."""

    def placeholder(annotation: Any) -> str:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is tuple:
            return placeholder(given_members(arguments[0])[0])
        # A Literal shows its choices, and a record the name of its class.
        return _METAVARS.get(origin or annotation) or "|".join(arguments) or annotation.__name__.upper()

    return "|".join(dict.fromkeys(map(placeholder, member_types)))


def _help_text(declared: "Field[Any]") -> str:
    text = rule_of(declared).doc
    if declared.default not in (MISSING, None, (), ""):
        text += f" Default: {json.dumps(declared.default)}."
    if is_required(declared):
        text += " Required."
    return text.replace("%", "%%")
