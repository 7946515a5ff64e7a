"""The parameters that a run has saved as YAML or JSON; or what differs between those of several runs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.runners.worker_process import serve

# These name the run or its folders, and so always differ.
_IDENTITY = ("log_dir", "run_name", "experiment.experiment_name", "experiment.directory", "io_descriptors_output_dir")
_LARGEST_FILE = 8 << 20
_MOST_VALUES = 200_000
_DEEPEST = 32


class _Loader(yaml.SafeLoader):
    """Isaac Lab saves Python tags. They are read as plain data, and nothing that they name is imported."""


def _plain(loader: Any, suffix: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return node.value or suffix


_Loader.add_multi_constructor("", _plain)


def differences(request: dict[str, Any]) -> dict[str, Any]:
    """Saved parameters are compared only among the runs that have them."""
    runs = request["runs"]
    warnings: list[str] = []
    saved = [_saved(run["files"], warnings) for run in runs]
    if bare := [run["name"] for run, values in zip(runs, saved, strict=True) if not values]:
        warnings.append(f"No saved parameters were found for {join_names(bare)}.")
    rows = []
    launches = [{key: _text(value) for key, value in run["launch"].items() if value is not None} for run in runs]
    for group in (launches, saved):
        for key in dict.fromkeys(key for values in group for key in values):
            is_repeated = group is saved and any(key in launch for launch in launches)
            differs = len({values.get(key) for values in group if values}) > 1
            if differs and not (is_repeated or key.endswith(_IDENTITY)):
                rows.append((key, [values[key][:200] if key in values else None for values in group]))
    return {"differences": rows, "warnings": warnings}


def _saved(files: list[str], warnings: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for path in map(Path, files):
        if path.suffix.lower() not in (".yaml", ".yml", ".json"):
            continue
        try:
            if path.stat().st_size > _LARGEST_FILE:
                raise ValueError("it is over 8 MiB")
            raw = path.read_bytes()
            data = json.loads(raw) if path.suffix.lower() == ".json" else yaml.load(raw, _Loader)
            for count, (key, text) in enumerate(_flat(data, "" if path.name == "config.json" else path.stem, 0)):
                if count > _MOST_VALUES:
                    raise ValueError("it has too many values")
                values[key] = text
            values.pop("version", None)
        except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
            warnings.append(f"{path} was not compared: {' '.join(str(error).split())[:200]}")
    return values


def _flat(data: Any, key: str, depth: int) -> Iterator[tuple[str, str]]:
    if depth > _DEEPEST:
        raise ValueError("it is nested too deeply")
    if isinstance(data, list) and any(isinstance(item, dict | list) for item in data):
        data = dict(enumerate(data))
    if isinstance(data, dict):
        for name, value in data.items():
            yield from _flat(value, f"{key}.{name}" if key else str(name), depth + 1)
    else:
        yield key, _text(data)


def _text(value: Any) -> str:
    """1 and 1.0 are the same weight."""
    value = int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value
    return value if isinstance(value, str) else json.dumps(value, default=str)


if __name__ == "__main__":
    serve(lambda request: differences(request) if "runs" in request else _saved(request["files"], []))
