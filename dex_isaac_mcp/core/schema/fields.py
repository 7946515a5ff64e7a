"""How a field is documented and bounded."""

from dataclasses import MISSING, Field, field
from types import NoneType, UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin

from dex_isaac_mcp import limits

Json = object
"""Any JSON value, passed on as it is."""
Vec3 = tuple[float, float, float]
Color = tuple[float, float, float]
Quat = tuple[float, float, float, float]


class Rule(NamedTuple):
    """A field's description and bounds.

    `low` and `high` bound every number in the value. `fewest` and `most` bound the length of a list, a map or a text.
    """

    doc: str = ""
    low: float | None = None
    high: float | None = None
    fewest: int = 0
    most: int | None = None
    pattern: str | None = None
    is_path: bool = False
    optional: bool = False
    inline: bool = False

    def longest(self, kind: type) -> int:
        """The most characters or entries that a value of this type may have."""
        return self.most or (limits.TEXT_CHARACTERS if kind is str else limits.JOINTS)


def arg(doc: str, default: Any = MISSING, **bounds: Any) -> Any:
    """An input field. `bounds` are those of `Rule`; `is_path` lets the host resolve it in the caller's folder."""
    metadata = {Rule: Rule(doc, **bounds)}
    if default == {}:
        return field(default_factory=dict, metadata=metadata, kw_only=True)
    return field(default=default, metadata=metadata, kw_only=True)


def out(doc: str = "", *, optional: bool = False, inline: bool = False) -> Any:
    """A result field. An optional one is left out when it is empty; an inline one puts its keys in its parent."""
    metadata = {Rule: Rule(doc, optional=optional, inline=inline)}
    if optional:
        return field(default=None, metadata=metadata, kw_only=True)
    return field(metadata=metadata)


_PLAIN = Rule()


def rule_of(declared: "Field[Any]") -> Rule:
    """The rule that `arg` or `out` gave a field."""
    rule: Rule = declared.metadata.get(Rule, _PLAIN)
    return rule


def is_required(declared: "Field[Any]") -> bool:
    """Whether a field has no default."""
    return declared.default is MISSING and declared.default_factory is MISSING


def members(kind: Any) -> tuple[Any, ...]:
    """The members of a union, or the type alone."""
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def given_members(kind: Any) -> tuple[Any, ...]:
    """The members of a union other than None."""
    return tuple(member for member in members(kind) if member is not NoneType)
