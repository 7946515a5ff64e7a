"""Turns JSON values into a dataclass, strictly: nothing is coerced, dropped or guessed."""

import math
import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from types import NoneType
from typing import Any, Literal, TypeVar, get_args, get_origin

from dex_isaac_mcp.core.schema.fields import Json, Rule, given_members, is_required, members, rule_of
from dex_isaac_mcp.errors import BadArgumentError, did_you_mean, join_names, short_repr

T = TypeVar("T")

_JSON_TYPES: dict[Any, tuple[type, ...]] = {
    bool: (bool,),
    int: (int, float),
    float: (int, float),
    str: (str,),
    Literal: (str,),
    tuple: (list, tuple),
}
_UNPRINTABLE = re.compile("[\0\ud800-\udfff]")


def parse(cls: type[T], data: Mapping[str, Any], noun: str = "argument", prefix: str = "") -> T:
    """Build `cls` from `data`, or raise `BadArgumentError`. A null stands for a value that is not given.

    Args:
        noun: What a message calls a field, such as "argument" or "key".
        prefix: What a message puts before a field's name, such as "solver." for a nested object.
    """
    declared = {field.name: field for field in fields(cls)}  # type: ignore[arg-type]
    for key in data:
        if key not in declared:
            hint = f"{did_you_mean(str(key), declared)}The {noun}s here are: {join_names(declared, 20)}."
            raise BadArgumentError(f"unknown {noun} {short_repr(f'{prefix}{key}')}", hint)
    values = {}
    for name, field in declared.items():
        if data.get(name) is not None:
            values[name] = _Checker(rule_of(field), noun).check(field.type, data[name], prefix + name)
        elif is_required(field):
            hint = _with_description("It is required.", name, rule_of(field))
            raise BadArgumentError(f"the {noun} '{prefix}{name}' is missing", hint)
    return cls(**values)


def describe(kind: Any) -> str:
    """A type in words, for messages and the reference."""
    origin, inner = get_origin(kind) or kind, get_args(kind)
    if len(members(kind)) > 1:
        return " or ".join(describe(member) for member in given_members(kind))
    if origin is Literal:
        return "one of " + ", ".join(inner)
    if origin is tuple:
        kinds = given_members(inner[0])
        items = {float: "numbers", int: "whole numbers", str: "texts"}.get(kinds[0]) if len(kinds) == 1 else None
        if items is None:
            return f"a list (each {describe(inner[0])})"
        return f"a list of {items}" if inner[-1] is ... else f"a list of {len(inner)} {items}"
    if origin is dict:
        return f"an object (each value {describe(inner[1])})"
    if isinstance(kind, type) and is_dataclass(kind):
        as_object = f"an object with the keys {', '.join(field.name for field in fields(kind))}"
        return f"text or {as_object}" if hasattr(kind, "from_text") else as_object
    words = {bool: "true or false", int: "a whole number", float: "a number", str: "text", Json: "any JSON"}
    return words.get(origin, "an object")


def _with_description(hint: str, name: str, rule: Rule) -> str:
    return f"{hint} ({name}: {rule.doc})" if rule.doc else hint


class _Checker:
    """Checks one field's value against its type and its rule. `where` is the value's name in a message."""

    def __init__(self, rule: Rule, noun: str) -> None:
        self.rule = rule
        self.noun = noun

    def check(self, kind: Any, value: Any, where: str) -> Any:
        if kind is Json or (value is None and NoneType in members(kind)):
            return value
        for member in given_members(kind):
            if isinstance(value, str) and hasattr(member, "from_text"):
                return member.from_text(value)
            accepted = _JSON_TYPES.get(get_origin(member) or member, (dict,))
            if member is int and float in members(kind) and isinstance(value, float):
                continue  # Where both are taken, each stays what it is.
            if isinstance(value, accepted) and isinstance(value, bool) == (member is bool):
                return self._convert(member, value, where)
        raise self._wrong(where, describe(kind), value)

    def _convert(self, kind: Any, value: Any, where: str) -> Any:
        origin, inner = get_origin(kind), get_args(kind)
        if kind is int or kind is float:
            return self._number(kind, value, where)
        if kind is str:
            return self._text(value, where)
        if origin is Literal and value not in inner:
            message = f"{where} must be {describe(kind)}, not {short_repr(value)}"
            raise BadArgumentError(message, f"{did_you_mean(value, inner)}Choose one of those.")
        if origin is tuple:
            if inner[-1] is ...:
                self._check_length(tuple, value, where)
            elif len(value) != len(inner):
                raise self._wrong(where, describe(kind), value)
            return tuple(self._nested().check(inner[0], item, f"{where}[{i}]") for i, item in enumerate(value))
        if origin is dict:
            self._check_length(dict, value, where)
            nested = self._nested()
            return {
                nested.check(str, key, f"a key of {where}"): nested.check(inner[1], item, f"{where}[{short_repr(key)}]")
                for key, item in value.items()
            }
        if isinstance(kind, type) and is_dataclass(kind):
            return parse(kind, value, self.noun, where + ".")
        return value

    def _nested(self) -> "_Checker":
        return _Checker(self.rule._replace(fewest=0, most=None), self.noun)

    def _number(self, kind: type, value: float, where: str) -> float:
        low, high = self.rule.low, self.rule.high
        if isinstance(value, float) and not math.isfinite(value):
            raise self._wrong(where, "a finite number", value)
        if kind is int and value != int(value):
            raise self._wrong(where, describe(int), value)
        if low is not None and high is not None and not low <= value <= high:
            style = "," if kind is int else "g"
            raise self._wrong(where, f"from {low:{style}} to {high:{style}}", value)
        if abs(value) > 1e300:
            raise self._wrong(where, "a finite number", value)
        return int(value) if kind is int else float(value)

    def _text(self, value: str, where: str) -> str:
        self._check_length(str, value, where)
        if _UNPRINTABLE.search(value):
            raise self._wrong(where, "valid Unicode with no NUL", value)
        if self.rule.pattern and not re.fullmatch(self.rule.pattern, value):
            raise self._wrong(where, "a plain name, with no slash, leading dot or other special character", value)
        return value

    def _check_length(self, kind: type, value: Any, where: str) -> None:
        fewest, most = self.rule.fewest, self.rule.longest(kind)
        if not fewest <= len(value) <= most:
            unit = "characters" if kind is str else "entries"
            message = f"{where} has {len(value):,} {unit}; the limit is {fewest} to {most:,}"
            raise BadArgumentError(message, f"Give a number of {unit} in that range.")

    def _wrong(self, where: str, expected: str, value: Any) -> BadArgumentError:
        hint = _with_description("Correct the value.", where, self.rule)
        return BadArgumentError(f"{where} must be {expected}, not {short_repr(value)}", hint)
