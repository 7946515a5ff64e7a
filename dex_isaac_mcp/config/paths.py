"""Finds the files that users and models name."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

from dex_isaac_mcp.errors import (
    DependencyMissingError,
    NotFoundError,
    RemoteAssetError,
    did_you_mean,
    join_names,
    short_repr,
)
from dex_isaac_mcp.settings import EXAMPLES_DIR

ROBOT_DATA = "example-robot-data"


def example_robots() -> dict[str, Path]:
    return {path.stem: path for path in sorted((EXAMPLES_DIR / "robots").glob("*.json"))}


def has_robot_data() -> bool:
    return any((folder / ROBOT_DATA).is_dir() for folder in _package_folders())


def package_search_path() -> str:
    """A ROS_PACKAGE_PATH through which another Python finds the packages that this one does."""
    return os.pathsep.join(dict.fromkeys(str(folder) for folder in _package_folders() if folder.is_dir()))


def is_remote(reference: str) -> bool:
    scheme, _, rest = reference.partition("://")
    return reference.startswith("{ISAAC") or bool(rest and scheme.lower() not in ("file", "package", "model"))


def named_robots(home: Path) -> dict[str, Path]:
    """The examples, then those that robot_init has written, then the URDFs of example-robot-data."""
    robots = dict(example_robots())
    for path in sorted((home / "robots").glob("*.json")):
        robots.setdefault(path.stem.lower(), path)
    return robots | {name: path for name, path in data_models().items() if name not in robots}


def data_models() -> dict[str, Path]:
    """By the file's name, or by its folder's where two have the same."""
    folder = next((each / ROBOT_DATA for each in _package_folders() if (each / ROBOT_DATA).is_dir()), None)
    models = sorted(folder.glob("robots/*/*/*.urdf")) if folder else []
    stems = [path.stem.lower() for path in models]
    return {
        stem if stems.count(stem) == 1 else path.parts[-3].removesuffix("_description"): path
        for stem, path in zip(stems, models, strict=True)
    }


def find_robot(name: str, folders: Sequence[Path]) -> Path:
    """A robot by its name, or a file. The last of `folders` is HOME."""
    if found := example_robots().get(name.lower()):
        return found
    try:
        return find_file(name, [*folders, EXAMPLES_DIR.parent])
    except NotFoundError as error:
        robots = named_robots(folders[-1])
        if name.lower() in robots:
            return robots[name.lower()]
        if Path(name).suffix:
            raise
        if os.path.isdir(name):  # noqa: PTH112 (Path's raises on an over-long name)
            inside = sorted(
                each.name for each in Path(name).iterdir() if re.search(r"\.(usd.?|urdf|xacro|xml|json)$", each.name)
            )
            raise NotFoundError(
                f"{name} is a folder", f"Name the robot's file. It holds: {join_names(inside)}."
            ) from None
        hint = f"{did_you_mean(name, robots)}Give a robot JSON, a model file, or a name from robot_list: {join_names(robots)}."
        raise NotFoundError(f"unknown robot {short_repr(name)}", hint) from error


def find_package(package: str, near: Path) -> Path:
    """The folder of a ROS package, for a file in the folder `near`."""
    above = [near, *near.parents]
    declared = (folder for folder in above if _package_name(folder) == package)
    named = (folder / package for folder in (*above, *_package_folders()))
    beside = (
        each.parent
        for folder in _workspaces(above)
        for each in _manifests(folder)
        if _package_name(each.parent) == package
    )
    if found := next(filter(os.path.isdir, chain(declared, named, beside)), None):
        return found
    hint = f"It was looked for in and above {near}, and on ROS_PACKAGE_PATH: add the package's folder there."
    raise NotFoundError(f"no ROS package {short_repr(package)}", hint)


def find_file(reference: str, folders: Sequence[Path]) -> Path:
    """A file by its path, absolute or under one of `folders`, or by a `file://` or `package://` URI."""
    scheme, _, rest = reference.partition("://")
    if is_remote(reference):
        message = f"{short_repr(reference, 200)} is a remote asset, and is not fetched for a local file"
        raise RemoteAssetError(message, "Download it, and refer to the copy.")
    if scheme.lower() in ("package", "model"):
        package, _, inside = rest.replace("\\", "/").partition("/")
        candidates: list[Path] = []
        for candidate in _in_package(package, inside, folders):  # The later places are slow to search.
            candidates.append(candidate)
            if os.path.isfile(candidate):  # noqa: PTH113
                break
        if package == ROBOT_DATA and not has_robot_data() and not any(map(os.path.isfile, candidates)):
            raise DependencyMissingError.of(reference, "robots")
        hint = f"It was looked for in and above {folders[0]}, and on ROS_PACKAGE_PATH: add the package's folder there."
    else:
        path = os.path.expanduser(unquote(rest) if rest else reference)  # noqa: PTH111 (Path's raises on a bad ~name)
        spellings = (path, path.replace("\\", "/"))
        candidates = list(dict.fromkeys(folder / spelling for folder in folders for spelling in spellings))
        hint = f"Check the path. It was looked for at: {join_names(map(str, candidates), 3)}."
    for candidate in candidates:
        if os.path.isfile(candidate):  # noqa: PTH113 (Path's raises on an over-long name)
            return candidate.resolve() if ".." in candidate.parts else candidate
    for candidate in candidates:
        if twin := _in_other_case(candidate):
            return twin
    raise NotFoundError(f"no file {short_repr(reference, 300)}", _nearest(candidates[0]) + hint)


def find_moved_file(reference: str, near: Path) -> Path | None:
    """The file that an absolute path of another machine means, for a model in the folder `near`.

    That is the one whose path has the longest end in common with it, under `near`, a folder above, or a package.
    """
    path = unquote(reference.removeprefix("file://")).replace("\\", "/")
    if not re.match(r"/|[A-Za-z]:/", path):
        return None
    names = [name for name in path.split("/") if name not in ("", ".", "..")]
    if "share" in names[:-2]:
        with suppress(NotFoundError, DependencyMissingError):
            return find_file("package://" + path.rpartition("/share/")[2], [near])
    above = [near, *near.parents[:2]]
    # The file's name alone is too little to go by, except beside the model.
    ends = [folder.joinpath(*names[start:]) for start in range(len(names) - 1) for folder in above]
    return next(filter(os.path.isfile, [*ends, near.joinpath(*names[-1:])]), None)


def _siblings(path: Path) -> list[Path]:
    try:
        return [each for each in path.parent.iterdir() if each != path]
    except OSError:
        return []


def _in_other_case(path: Path) -> Path | None:
    """Models made on Windows often name `link.STL` for `link.stl`."""
    twins = [each for each in _siblings(path) if each.name.lower() == path.name.lower() and each.is_file()]
    return twins[0] if len(twins) == 1 else None


def _nearest(path: Path) -> str:
    return did_you_mean(path.name, (each.name for each in _siblings(path) if each.suffix == path.suffix))


def _in_package(package: str, inside: str, folders: Sequence[Path]) -> Iterator[Path]:
    above = [each for folder in folders for each in (folder, *folder.parents)]
    yield from (folder / package / inside for folder in (*above, *_package_folders()))
    # A package that was downloaded by itself is often in a folder of another name.
    yield from (folder / inside for folder in above[:4] if _package_name(folder) in (None, package))
    with suppress(NotFoundError):
        yield find_package(package, folders[0]) / inside


def _workspaces(above: list[Path]) -> list[Path]:
    """Folders in which packages lie at any depth, as in a colcon workspace."""
    on_path = [Path(entry) for entry in os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep) if entry]
    return [*(folder for folder in above if folder.name == "src"), *on_path]


def _manifests(workspace: Path) -> Iterator[Path]:
    return chain.from_iterable(workspace.glob("*/" * depth + "package.xml") for depth in (1, 2, 3))


def _package_name(folder: Path) -> str | None:
    try:
        declared = re.search(rb"<name>\s*([\w.-]+)", (folder / "package.xml").read_bytes())
    except OSError:
        return None
    return declared[1].decode() if declared else None


def _package_folders() -> Iterator[Path]:
    def entries(variable: str) -> list[Path]:
        return [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if entry]

    for entry in entries("ROS_PACKAGE_PATH"):
        yield from (entry, entry.parent)
    yield from (prefix / "share" for prefix in (*entries("AMENT_PREFIX_PATH"), Path(sys.prefix)))
    yield from (Path(entry, "cmeel.prefix", "share") for entry in sys.path if entry)
