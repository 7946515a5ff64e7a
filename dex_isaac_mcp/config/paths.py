"""Finds the robots, files and ROS packages that users and models name."""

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
    not_found,
    short_repr,
)
from dex_isaac_mcp.settings import EXAMPLES_DIR

ROBOT_DATA = "example-robot-data"

_ROBOT_FILE = re.compile(r"\.(usd.?|urdf|xacro|xml|json)$")


def example_robots() -> dict[str, Path]:
    """Return the bundled robot JSONs, by name."""
    return {path.stem: path for path in sorted((EXAMPLES_DIR / "robots").glob("*.json"))}


def has_robot_data() -> bool:
    """Return whether example-robot-data, which the `robots` extra brings, is installed."""
    return any((folder / ROBOT_DATA).is_dir() for folder in _package_folders())


def package_search_path() -> str:
    """Return a ROS_PACKAGE_PATH through which another Python finds the packages that this one finds."""
    return os.pathsep.join(dict.fromkeys(str(folder) for folder in _package_folders() if folder.is_dir()))


def is_remote(reference: str) -> bool:
    """Return whether a reference is a URL or a Nucleus path, and not a local path or a package URI."""
    scheme, _, rest = reference.partition("://")
    return reference.startswith("{ISAAC") or bool(rest and scheme.lower() not in ("file", "package", "model"))


def named_robots(home: Path) -> dict[str, Path]:
    """Return every robot that can be named.

    Where names clash, the examples come first, then the robot JSONs in `home`/robots, then example-robot-data's URDFs.
    """
    robots = dict(example_robots())
    for path in sorted((home / "robots").glob("*.json")):
        robots.setdefault(path.stem.lower(), path)
    return robots | {name: path for name, path in data_models().items() if name not in robots}


def data_models() -> dict[str, Path]:
    """Return the URDFs of example-robot-data, by the file's name, or by its folder's name where two files share one."""
    folder = next((parent / ROBOT_DATA for parent in _package_folders() if (parent / ROBOT_DATA).is_dir()), None)
    models = sorted(folder.glob("robots/*/*/*.urdf")) if folder else []
    stems = [path.stem.lower() for path in models]
    return {
        stem if stems.count(stem) == 1 else path.parts[-3].removesuffix("_description"): path
        for stem, path in zip(stems, models, strict=True)
    }


def find_robot(name: str, folders: Sequence[Path]) -> Path:
    """Return the file of a robot that is given by name or by path.

    Args:
        folders: Where a relative path is looked for. The last one must be HOME.
    """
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
            files = sorted(path.name for path in Path(name).iterdir() if _ROBOT_FILE.search(path.name))
            hint = f"Give the path of the robot's file. The candidates in that folder are: {join_names(files)}."
            raise NotFoundError(f"{name} is a folder", hint) from None
        advice = "Give a name from robot_list, or the path of a robot JSON or a model file."
        raise not_found("robot", name, robots, advice) from error


def find_package(package: str, near: Path) -> Path:
    """Return the folder of a ROS package, for a file in the folder `near`."""
    above = [near, *near.parents]
    declared = (folder for folder in above if _package_name(folder) == package)
    named = (folder / package for folder in (*above, *_package_folders()))
    in_workspace = (
        manifest.parent
        for folder in _workspaces(above)
        for manifest in _manifests(folder)
        if _package_name(manifest.parent) == package
    )
    if found := next(filter(os.path.isdir, chain(declared, named, in_workspace)), None):
        return found
    raise NotFoundError(f"no ROS package {short_repr(package)} was found", _package_hint(near))


def find_file(reference: str, folders: Sequence[Path]) -> Path:
    """Return the file that a path, a `file://` URI or a `package://` URI names.

    Args:
        folders: Where a relative path is looked for, and where the search for a package starts.
    """
    if is_remote(reference):
        message = f"{short_repr(reference, 200)} is a remote asset, and nothing is downloaded for a local file"
        raise RemoteAssetError(message, "Download it yourself, and refer to the copy.")
    scheme, _, rest = reference.partition("://")
    if scheme.lower() in ("package", "model"):
        package, _, inside = rest.replace("\\", "/").partition("/")
        candidates: list[Path] = []
        for candidate in _package_candidates(package, inside, folders):  # The later places are slow to search.
            candidates.append(candidate)
            if os.path.isfile(candidate):  # noqa: PTH113
                break
        if package == ROBOT_DATA and not has_robot_data() and not any(map(os.path.isfile, candidates)):
            raise DependencyMissingError.of(reference, "robots")
        hint = _package_hint(folders[0])
    else:
        path = os.path.expanduser(unquote(rest) if rest else reference)  # noqa: PTH111 (Path's raises on a bad ~name)
        spellings = (path, path.replace("\\", "/"))
        candidates = list(dict.fromkeys(folder / spelling for folder in folders for spelling in spellings))
        hint = f"Check the path. It was looked for at: {join_names(map(str, candidates), 3)}."
    for candidate in candidates:
        if os.path.isfile(candidate):  # noqa: PTH113 (Path's raises on an over-long name)
            return candidate.resolve() if ".." in candidate.parts else candidate
    for candidate in candidates:
        if found := _find_ignoring_case(candidate):
            return found
    # `sim.host.lifecycle` recognises this message by its first two words.
    raise NotFoundError(f"no file {short_repr(reference, 300)} was found", _suggest_sibling(candidates[0]) + hint)


def find_moved_file(reference: str, near: Path) -> Path | None:
    """Guess which local file an absolute path from another machine means, for a model in the folder `near`.

    It is the file under `near`, a folder above it or a package, whose path has the longest ending in common with
    `reference`.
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
    candidates = [folder.joinpath(*names[start:]) for start in range(len(names) - 1) for folder in above]
    return next(filter(os.path.isfile, [*candidates, near.joinpath(*names[-1:])]), None)


def _siblings(path: Path) -> list[Path]:
    try:
        return [sibling for sibling in path.parent.iterdir() if sibling != path]
    except OSError:
        return []


def _find_ignoring_case(path: Path) -> Path | None:
    """Models made on Windows often name `link.STL` for `link.stl`."""
    matches = [other for other in _siblings(path) if other.name.lower() == path.name.lower() and other.is_file()]
    return matches[0] if len(matches) == 1 else None


def _suggest_sibling(path: Path) -> str:
    return did_you_mean(path.name, (other.name for other in _siblings(path) if other.suffix == path.suffix))


def _package_hint(near: Path) -> str:
    return (
        f"It was looked for in and above {near}, and on ROS_PACKAGE_PATH. Add the package's folder to that "
        "environment variable."
    )


def _package_candidates(package: str, inside: str, folders: Sequence[Path]) -> Iterator[Path]:
    above = [ancestor for folder in folders for ancestor in (folder, *folder.parents)]
    yield from (folder / package / inside for folder in (*above, *_package_folders()))
    # A package that was downloaded by itself is often in a folder of another name.
    yield from (folder / inside for folder in above[:4] if _package_name(folder) in (None, package))
    with suppress(NotFoundError):
        yield find_package(package, folders[0]) / inside


def _workspaces(above: list[Path]) -> list[Path]:
    """Return the folders in which packages may lie at any depth, as in a colcon workspace."""
    return [*(folder for folder in above if folder.name == "src"), *_env_paths("ROS_PACKAGE_PATH")]


def _manifests(workspace: Path) -> Iterator[Path]:
    return chain.from_iterable(workspace.glob("*/" * depth + "package.xml") for depth in (1, 2, 3))


def _package_name(folder: Path) -> str | None:
    try:
        declared = re.search(rb"<name>\s*([\w.-]+)", (folder / "package.xml").read_bytes())
    except OSError:
        return None
    return declared[1].decode() if declared else None


def _package_folders() -> Iterator[Path]:
    """Yield the folders that directly hold installed packages."""
    for entry in _env_paths("ROS_PACKAGE_PATH"):
        yield from (entry, entry.parent)
    yield from (prefix / "share" for prefix in (*_env_paths("AMENT_PREFIX_PATH"), Path(sys.prefix)))
    yield from (Path(entry, "cmeel.prefix", "share") for entry in sys.path if entry)


def _env_paths(variable: str) -> list[Path]:
    return [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if entry]
