"""The worker that reads the parameters which runs have saved as YAML or JSON, and finds those that differ."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.train.host.worker_requests import CompareParameters, ParameterDifferences, ReadParameters
from dex_isaac_mcp.train.tools.metrics import Difference

# These name the run or its folders, and so always differ.
_IDENTITY = ("log_dir", "run_name", "experiment.experiment_name", "experiment.directory", "io_descriptors_output_dir")
_LARGEST_FILE = 8 << 20
_MOST_VALUES = 200_000
_DEEPEST = 32
_LONGEST_TEXT = 200


class _Loader(yaml.SafeLoader):
    """Isaac Lab saves Python tags. They are read as plain data, and nothing that they name is imported."""


def _construct_plain(loader: Any, suffix: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return node.value or suffix


_Loader.add_multi_constructor("", _construct_plain)


def read_parameters(request: ReadParameters) -> dict[str, str]:
    """Read one run's files. A file that cannot be read is skipped."""
    return _read_files(request.files, warnings=[])


def compare_parameters(request: CompareParameters) -> ParameterDifferences:
    """List the launch arguments that differ, and then the saved parameters that differ."""
    warnings: list[str] = []
    saved = [_read_files(run.files, warnings) for run in request.runs]
    without_files = [run.name for run, values in zip(request.runs, saved, strict=True) if not values]
    if without_files:
        warnings.append(f"No saved parameters were found for {join_names(without_files)}.")
    launches = [
        {key: _as_text(value) for key, value in run.launch.items() if value is not None} for run in request.runs
    ]
    launch_keys = {key for launch in launches for key in launch}
    of_saved = [difference for difference in _differences(saved) if difference.key not in launch_keys]
    return ParameterDifferences([*_differences(launches), *of_saved], warnings)


def _differences(runs: list[dict[str, str]]) -> Iterator[Difference]:
    """A run that has no values at all is not compared."""
    for key in dict.fromkeys(key for values in runs for key in values):
        distinct = {values.get(key) for values in runs if values}
        if len(distinct) > 1 and not key.endswith(_IDENTITY):
            yield Difference(key, [values[key][:_LONGEST_TEXT] if key in values else None for values in runs])


def _read_files(files: list[str], warnings: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for path in map(Path, files):
        if path.suffix.lower() not in (".yaml", ".yml", ".json"):
            continue
        try:
            if path.stat().st_size > _LARGEST_FILE:
                raise ValueError("it is over 8 MiB")
            raw = path.read_bytes()
            data = json.loads(raw) if path.suffix.lower() == ".json" else yaml.load(raw, _Loader)
            prefix = "" if path.name == "config.json" else path.stem
            for count, (key, text) in enumerate(_flatten(data, prefix, depth=0)):
                if count > _MOST_VALUES:
                    raise ValueError("it has too many values")
                values[key] = text
            values.pop("version", None)
        except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
            warnings.append(f"{path} was not compared: {' '.join(str(error).split())[:_LONGEST_TEXT]}")
    return values


def _flatten(data: Any, key: str, depth: int) -> Iterator[tuple[str, str]]:
    if depth > _DEEPEST:
        raise ValueError("it is nested too deeply")
    if isinstance(data, list) and any(isinstance(item, dict | list) for item in data):
        data = dict(enumerate(data))
    if isinstance(data, dict):
        for name, value in data.items():
            yield from _flatten(value, f"{key}.{name}" if key else str(name), depth + 1)
    else:
        yield key, _as_text(data)


def _as_text(value: Any) -> str:
    """Whole floats are written as integers, because 1 and 1.0 are the same weight."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, default=str)
