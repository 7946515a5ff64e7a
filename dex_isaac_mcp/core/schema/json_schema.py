"""The JSON Schema of a dataclass. Schemas are flat, with no `$ref`, and repeat nothing needlessly."""

from dataclasses import MISSING, fields, is_dataclass
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from dex_isaac_mcp.core.schema.fields import Json, Rule, given_members, is_required, members, rule_of

Schema = dict[str, Any]

_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", NoneType: "null"}


def input_schema(cls: Any) -> Schema:
    """The schema of a command's arguments."""
    properties: Schema = {}
    for declared in cls.arguments() if hasattr(cls, "arguments") else fields(cls):
        rule = rule_of(declared)
        # An argument that is not given is simply left out. Only gains are documented to take null.
        kinds = given_members(declared.type)
        schema = _union(members(declared.type) if dict[str, float | None] in kinds else kinds, rule)
        items = schema.get("items", {})
        if "properties" in items and any(items == earlier.get("items") for earlier in properties.values()):
            schema["items"] = {"type": ["object", "string"]}  # Its description names the argument that it is like.
        if declared.default not in (MISSING, None, (), "") and declared.default is not False:
            schema["default"] = declared.default
        properties[declared.name] = {**schema, "description": rule.doc}
    required = [declared.name for declared in fields(cls) if is_required(declared)]
    return {**_object(properties, required), "additionalProperties": False}


def output_schema(kind: Any) -> Schema:
    """The schema of a result. For a union of results it is one object, which requires the keys that all have."""
    return _merged(members(kind))


def result_schema(command: Any) -> Schema:
    """The schema of what a command answers: its declared result, and the link that the host may add to that."""
    schema = output_schema(command.spec.result)
    if command.spec.shows:
        description = "Where a person can look at this in a browser. Present only while `dex-isaac ui` is running."
        schema["properties"]["dashboard_url"] = {"type": "string", "description": description}
    return schema


def _merged(kinds: tuple[Any, ...]) -> Schema:
    schemas = [_result(member) for member in kinds]
    properties: Schema = {}
    for member in schemas:
        for name, schema in member["properties"].items():
            known = properties.setdefault(name, schema)
            if known != schema:
                properties[name] = {"anyOf": [known, schema]}
    required = [name for name in properties if all(name in member.get("required", ()) for member in schemas)]
    return _object(properties, required)


def _result(cls: Any) -> Schema:
    if not is_dataclass(cls):
        return _object({}, [])
    properties: Schema = {}
    required = []
    for declared in fields(cls):
        rule = rule_of(declared)
        if rule.inline:
            inlined = output_schema(declared.type)
            properties.update(inlined["properties"])
            required += inlined.get("required", [])
            continue
        schema = _union(given_members(declared.type) if rule.optional else members(declared.type), rule)
        properties[declared.name] = {**schema, "description": rule.doc} if rule.doc else schema
        if not rule.optional:
            required.append(declared.name)
    return _object(properties, required)


def _object(properties: Schema, required: list[str]) -> Schema:
    return {"type": "object", "properties": properties, **({"required": required} if required else {})}


def _union(kinds: tuple[Any, ...], rule: Rule) -> Schema:
    """Members differ in JSON type, and each keyword applies to one type alone, so they merge with no anyOf."""
    if len(kinds) > 1 and all(map(is_dataclass, kinds)):
        return _merged(kinds)
    schemas = [_single(kind, rule) for kind in kinds if not (kind is int and float in kinds)]
    merged = {key: value for schema in schemas for key, value in schema.items()}
    if "minimum" in merged and "additionalProperties" in merged:  # A number's bounds go for a map's too.
        merged["additionalProperties"] = {"type": merged["additionalProperties"]["type"]}
    if len(schemas) > 1:
        merged["type"] = [schema["type"] for schema in schemas]
    if "enum" in merged and NoneType in kinds:
        merged["enum"].append(None)
    return merged


def _single(kind: Any, rule: Rule) -> Schema:
    origin, inner = get_origin(kind), get_args(kind)
    nested = rule._replace(fewest=0, most=None)
    if is_dataclass(kind):
        return output_schema(kind)
    if origin is Literal:
        return {"type": "string", "enum": list(inner)}
    if kind is Json:
        return {"type": ["number", "array", "object", "string", "boolean"]}
    if origin is dict and inner[1] is Json:
        return {"type": "object"}
    if origin is dict:
        return {"type": "object", "additionalProperties": _union(members(inner[1]), nested)}
    if origin in (tuple, list):
        fixed = origin is tuple and inner[-1] is not ...
        fewest, most = (len(inner), len(inner)) if fixed else (rule.fewest or None, rule.most)
        return _given(type="array", items=_union(members(inner[0]), nested), minItems=fewest, maxItems=most)
    if kind is str:
        return _given(type="string", maxLength=rule.most)
    if kind in (int, float):
        return _given(type=_NAMES[kind], minimum=_terse(rule.low), maximum=_terse(rule.high))
    return {"type": _NAMES[kind]}


def _terse(bound: float | None) -> float | None:
    return int(bound) if bound is not None and bound == int(bound) else bound


def _given(**keywords: Any) -> Schema:
    return {key: value for key, value in keywords.items() if value is not None}
