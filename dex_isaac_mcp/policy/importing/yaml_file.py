"""Reads a YAML file that someone else wrote, as plain data. No tag in it is executed."""

import re
from pathlib import Path
from typing import Any

import yaml

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadFileError, LimitError


class _PlainLoader(yaml.SafeLoader):
    """Reads a node with any tag, such as `!!python/tuple`, as the list, map or text that it would be without it."""

    def construct_untagged(self, _: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        return self.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value


_PlainLoader.add_multi_constructor("", _PlainLoader.construct_untagged)
# PyYAML would read 2e-2 as text.
_PlainLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a file that holds one map."""
    too_large = LimitError(f"{path} is over the limit of 4 MiB for a description", "Check that it is the right file.")
    if path.stat().st_size > limits.DESCRIPTION_BYTES:
        raise too_large
    try:
        data = yaml.load(path.read_bytes(), _PlainLoader)
        if _expanded_size(data, {}) > limits.DESCRIPTION_BYTES:
            raise too_large
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        problem = " ".join(str(error).replace('in "<byte string>", ', "at ").split())[:300]
        raise BadFileError(f"{path} cannot be read as YAML: {problem}", "Check that it is the right file.") from None
    if not isinstance(data, dict):
        raise BadFileError(f"{path} does not hold a map of keys", "Give the description that came with the network.")
    return data


def _expanded_size(value: Any, sizes: dict[int, int]) -> int:
    """How many values there are once every alias is written out."""
    if not isinstance(value, dict | list):
        return 1
    if id(value) not in sizes:
        items = value.values() if isinstance(value, dict) else value
        sizes[id(value)] = 1 + sum(_expanded_size(item, sizes) for item in items)
    return sizes[id(value)]
