"""Reads a daemon's reply back into the result type that its command declares.

This is the inverse of `core.schema.dump`. `core.schema.parse` does not serve here, because it checks a user's input:
it knows no inline fields and no lists, and it takes a null for a missing value.
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, get_args, get_origin

from dex_isaac_mcp.core.schema.fields import given_members, rule_of

Result = TypeVar("Result")


def parse_reply(result_type: type[Result], reply: Mapping[str, Any]) -> Result:
    """Build a result from its JSON form. Keys that it does not declare are ignored, and absent ones become None."""
    values = {}
    for field in fields(result_type):  # type: ignore[arg-type]
        value = reply if rule_of(field).inline else reply.get(field.name)
        values[field.name] = _parse_value(field.type, value)
    return result_type(**values)


def _parse_value(declared_type: Any, value: Any) -> Any:
    candidates = given_members(declared_type)
    result_types = [candidate for candidate in candidates if is_dataclass(candidate)]
    list_types = [candidate for candidate in candidates if get_origin(candidate) is list]
    if isinstance(value, dict) and result_types:
        return parse_reply(_best_match(result_types, value), value)
    if isinstance(value, list) and list_types:
        (item_type,) = get_args(list_types[0])
        return [_parse_value(item_type, item) for item in value]
    return value


def _best_match(result_types: list[Any], value: Mapping[str, Any]) -> Any:
    """The member of a union that declares the most of the value's keys."""
    return max(result_types, key=lambda result_type: sum(field.name in value for field in fields(result_type)))
