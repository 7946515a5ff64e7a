"""Turns a dataclass into plain JSON values."""

import math
from dataclasses import fields, is_dataclass
from typing import Any

from dex_isaac_mcp.core.schema.fields import rule_of


def dump(value: Any) -> Any:
    """Turn a result into dicts, lists and plain values. NaN and infinity, which JSON lacks, become None."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [dump(item) for item in value]
    if isinstance(value, dict):
        return {key: dump(item) for key, item in value.items()}
    if not is_dataclass(value):
        return value
    result = {}
    for declared in fields(value):
        rule = rule_of(declared)
        item = dump(getattr(value, declared.name))
        if rule.inline:
            result.update(item)
        elif not (rule.optional and item in (None, [], {})):
            result[declared.name] = item
    return result
