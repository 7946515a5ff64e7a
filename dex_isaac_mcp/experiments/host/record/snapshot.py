"""A copy of the user's code for one experiment, so that an edit cannot reach a run that is queued or under way."""

import difflib
import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import LimitError, NotFoundError
from dex_isaac_mcp.train.host.runs.provenance import git

Manifest = Mapping[str, str]

_LARGEST_COPY = 1 << 20
_LONGEST_DIFF = 1 << 20
_NEVER = {".git", "__pycache__"}
_OUTPUTS = {"logs", "outputs", "wandb", "node_modules"}
_PROJECT_FILES = ("pyproject.toml", "setup.py")


def files_in(folder: Path, ours: Iterable[Path]) -> list[str]:
    """Those that git has or would add; outside git, all that are not hidden. `ours` are folders to leave out."""
    if not folder.is_dir():
        raise NotFoundError(f"the code folder {folder} does not exist", "Give exp_goal another as `code`.")
    skipped = [each.resolve() for each in ours if each.resolve() not in (folder, *folder.parents)]
    found = []
    for name in _candidates(folder, skipped):
        if (folder / name).is_file() and not (
            _NEVER & set(name.parts) or any(map((folder / name).is_relative_to, skipped))
        ):
            found.append(name.as_posix())
        if len(found) > limits.SNAPSHOT_FILES:
            hint = "Give exp_goal a narrower folder as `code`, or have git ignore what is no code."
            raise LimitError(f"{folder} has over {limits.SNAPSHOT_FILES:,} files", hint)
    return sorted(set(found))


def take(folder: Path, files: list[str], copy: Path) -> None:
    """Large files, and all that is not listed, are linked to, so that the code finds them."""
    copy.mkdir(parents=True)
    for name in files:
        source, target = folder / name, copy / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.stat().st_size <= _LARGEST_COPY:
            shutil.copy(source, target)
    for inner in {parent for name in files for parent in Path(name).parents}:
        for entry in (folder / inner).iterdir():
            if entry.name not in _NEVER and not os.path.lexists(link := copy / inner / entry.name):
                link.symlink_to(entry)


def fingerprint(file: Path) -> str:
    if (status := file.stat()).st_size > _LARGEST_COPY:
        return f"{status.st_size} bytes of {status.st_mtime:.0f}"
    return digest(file.read_bytes())


def digest(data: bytes) -> str:
    """Line ends do not count, since git may change them."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:12]


def content(copied: Path) -> bytes | None:
    """None for a file that was only linked to."""
    return None if copied.is_symlink() else copied.read_bytes() if copied.is_file() else b""


def edited(before: Manifest, after: Manifest) -> list[str]:
    return sorted(name for name in {*before, *after} if before.get(name) != after.get(name))


def diff(before: Mapping[str, bytes | None], after: Path) -> str:
    """In the form of git's, from each file's earlier content."""
    parts = []
    for name, earlier in before.items():
        old, new = _lines(earlier), _lines(content(after / name))
        if old is None or new is None:
            parts.append(f"{name} differs. It is large or no text, or the parent's snapshot is gone.\n")
            continue
        for line in difflib.unified_diff(old, new, f"a/{name}", f"b/{name}"):
            parts.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    text = "".join(parts)
    return text[:_LONGEST_DIFF] + "\nThe rest is left out.\n" * (len(text) > _LONGEST_DIFF)


def uncommitted(folder: Path, files: Iterable[str]) -> str:
    """For code that has no parent's to be compared with."""
    changed = set(os.fsdecode(git(folder, "diff", "--name-only", "-z", "--relative", "HEAD")).split("\0")) & set(files)
    plain = ("--no-ext-diff", "--no-textconv", "--no-color", "--relative")
    text = git(folder, "--literal-pathspecs", "diff", *plain, "HEAD", "--", *sorted(changed)) if changed else b""
    return text[:_LONGEST_DIFF].decode(errors="replace")


def import_path(folder: Path, copy: Path, files: Iterable[str], search: Iterable[str]) -> str:
    """The places in the copy from which Python must import: its top, each project's, and those now on `search`."""
    inner = [Path(entry).resolve() for entry in search if entry]
    roots = [each.relative_to(folder) for each in inner if each.is_relative_to(folder)] + [Path()]
    projects = [Path(name).parent for name in files if Path(name).name in _PROJECT_FILES]
    roots += [root for project in projects for root in (project, project / "src") if (folder / root).is_dir()]
    return os.pathsep.join(dict.fromkeys(str(copy / root) for root in roots))


def _candidates(folder: Path, skipped: list[Path]) -> Iterator[Path]:
    if listing := git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard"):
        for name in (Path(os.fsdecode(each)) for each in listing.split(b"\0") if each):
            is_submodule = (folder / name / ".git").exists() and not (folder / name).is_symlink()
            yield from (name / each for each in _candidates(folder / name, skipped)) if is_submodule else [name]
        return
    for top, folders, names in os.walk(folder):
        folders[:] = [each for each in folders if _may_hold_code(Path(top, each)) and Path(top, each) not in skipped]
        yield from (Path(top, name).relative_to(folder) for name in names if not name.startswith("."))


def _may_hold_code(folder: Path) -> bool:
    return not (folder.name.startswith(".") or folder.name in _OUTPUTS or (folder / "pyvenv.cfg").exists())


def _lines(data: bytes | None) -> list[str] | None:
    with suppress(UnicodeDecodeError):
        if data is not None and b"\0" not in data:
            return [line.decode() for line in data.splitlines(keepends=True)]
    return None
