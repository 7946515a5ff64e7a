"""Reads a JSON file that a person wrote, and says where it is wrong."""

import json
import re
from pathlib import Path
from typing import Any

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadFileError, LimitError, short_repr


def read_json_file(path: Path, noun: str) -> Any:
    """Read a JSON file, and refuse one with a repeated key. `noun` is what it should be, as in "a robot JSON"."""

    def no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result = {}
        for key, value in pairs:
            if key in result:
                raise BadFileError(f"{path} has the key {short_repr(key)} twice", "Remove one of them.")
            result[key] = value
        return result

    with path.open("rb") as file:
        raw = file.read(limits.ROBOT_JSON_BYTES + 1)
    if len(raw) > limits.ROBOT_JSON_BYTES:
        raise LimitError(f"{path} is over the limit of 1 MiB for {noun}", "Check that it is the right file.")
    try:
        return json.loads(raw, object_pairs_hook=no_repeats)  # Given bytes, json finds the BOM and the UTF by itself.
    except json.JSONDecodeError as error:
        message = f"{path}, line {error.lineno}, column {error.colno}: {re.sub(' at$', '', error.msg)}"
        hint = (
            "Correct the JSON. It needs straight double quotes and doubled backslashes, "
            "and allows no comments or trailing commas."
        )
        raise BadFileError(message, hint) from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise BadFileError(f"{path}, line {line}: the text is not Unicode", "Save the file as UTF-8.") from None
    except (RecursionError, ValueError):
        message = f"{path} is nested deeper than the limit of {limits.JSON_DEPTH}, or has a number with too many digits"
        raise BadFileError(message, "Check that it is the right file.") from None
