"""Copies the user's code for one experiment, and records how it differs from the parent's.

The experiment runs from the copy, so a later edit cannot reach a run that is queued or under way.
"""

import difflib
import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import LimitError, NotFoundError, WrongStateError
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import DIFF, MANIFEST, digest_of, write_text, write_versioned
from dex_isaac_mcp.experiments.host.record.records import CodeRecord, Experiment
from dex_isaac_mcp.experiments.host.record.run_settings import CODE
from dex_isaac_mcp.train.host.runs.provenance import git

Manifest = Mapping[str, str]
"""The fingerprint of each file, by its path within the code folder."""

_LARGEST_COPIED_BYTES = 1 << 20
_LONGEST_DIFF = 1 << 20
_MOST_EDITED_FILES = 1000
_ALWAYS_SKIPPED = {".git", "__pycache__"}
_OUTPUT_FOLDERS = {"logs", "outputs", "wandb", "node_modules"}
_PROJECT_FILES = ("pyproject.toml", "setup.py")


def capture(state: GoalState, experiment: Experiment, folder: Path, files: list[str]) -> None:
    """Take a snapshot for an experiment that is about to run, and put its manifest and diff on record.

    The diff is from the nearest ancestor that has a snapshot or, if none has, from the last commit.
    """
    ledger = state.ledger
    work_folder = ledger.work_folder(experiment.number, experiment.proposal)
    attempt = 1
    while (work_folder / f"code-{attempt}").exists():
        attempt += 1
    copy = work_folder / f"code-{attempt}"
    copy_files(folder, files, copy)
    manifest = {name: fingerprint(copy / name) for name in files}

    parent = next((ancestor for ancestor in state.ancestors(experiment) if ancestor.code), None)
    if parent and parent.code:
        parent_manifest = ledger.manifest(parent.number)
        edited = edited_files(parent_manifest, manifest)
        if CODE in experiment.proposal.changes and not edited:
            shutil.rmtree(copy)
            message = f"{experiment.id} proposes an edit of the code, but the code is the same as in {parent.id}"
            raise WrongStateError(message, "Make the edit first, then call exp_run again.")
        parent_copy = ledger.settings.logs / parent.code.snapshot
        before = {
            name: _earlier_content(name, parent_manifest, parent_copy, folder, parent.code.commit) for name in edited
        }
        diff = _diff(before, copy)
    else:
        edited = []
        diff = _uncommitted_diff(folder, files)

    write_versioned(ledger.folder_of(experiment.number) / MANIFEST, {"files": manifest})
    write_text(ledger.folder_of(experiment.number) / DIFF, diff)
    record = CodeRecord(
        folder=str(state.goal.code),
        snapshot=str(copy.relative_to(ledger.settings.logs)),
        digest=digest_of(manifest),
        edited=tuple(edited[:_MOST_EDITED_FILES]),
        commit=git(folder, "rev-parse", "--verify", "--quiet", "HEAD").decode().strip() or None,
    )
    ledger.save(experiment.number, record)


def files_in(folder: Path, excluded: Iterable[Path]) -> list[str]:
    """List the files of a code folder: those that git tracks or would add or, outside git, all that are not hidden.

    Args:
        excluded: Folders to leave out, unless they hold the code folder itself.
    """
    if not folder.is_dir():
        raise NotFoundError(f"the code folder {folder} does not exist", "Give exp_goal an existing folder as `code`.")
    skipped = [path.resolve() for path in excluded if path.resolve() not in (folder, *folder.parents)]
    found = []
    for name in _candidates(folder, skipped):
        file = folder / name
        if file.is_file() and _ALWAYS_SKIPPED.isdisjoint(name.parts) and not any(map(file.is_relative_to, skipped)):
            found.append(name.as_posix())
        if len(found) > limits.SNAPSHOT_FILES:
            hint = "Give exp_goal a smaller folder as `code`, or have git ignore the files that are not code."
            raise LimitError(f"{folder} has over {limits.SNAPSHOT_FILES:,} files, too many for a snapshot", hint)
    return sorted(set(found))


def fingerprint(file: Path) -> str:
    """A digest of a file's content or, for a file too large to copy, its size and time."""
    status = file.stat()
    if status.st_size > _LARGEST_COPIED_BYTES:
        return f"{status.st_size} bytes of {status.st_mtime:.0f}"
    return _content_digest(file.read_bytes())


def edited_files(before: Manifest, after: Manifest) -> list[str]:
    """The files that were changed, added or removed."""
    return sorted(name for name in {*before, *after} if before.get(name) != after.get(name))


def import_path(folder: Path, copy: Path, files: Iterable[str], search_path: Iterable[str]) -> str:
    """The folders in the copy that Python must import from, as a path list.

    They are the counterparts of those on `search_path`, then the top of the copy, then each project in it and its src/.
    """
    searched = [Path(entry).resolve() for entry in search_path if entry]
    roots = [path.relative_to(folder) for path in searched if path.is_relative_to(folder)]
    roots.append(Path())
    for project in (Path(name).parent for name in files if Path(name).name in _PROJECT_FILES):
        roots += [root for root in (project, project / "src") if (folder / root).is_dir()]
    return os.pathsep.join(dict.fromkeys(str(copy / root) for root in roots))


def _candidates(folder: Path, skipped: list[Path]) -> Iterator[Path]:
    if listing := git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard"):
        for entry in filter(None, listing.split(b"\0")):
            name = Path(os.fsdecode(entry))
            is_submodule = (folder / name / ".git").exists() and not (folder / name).is_symlink()
            if is_submodule:
                yield from (name / inner for inner in _candidates(folder / name, skipped))
            else:
                yield name
        return
    for top, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if _may_hold_code(Path(top, name)) and Path(top, name) not in skipped]
        yield from (Path(top, name).relative_to(folder) for name in names if not name.startswith("."))


def _may_hold_code(folder: Path) -> bool:
    return not (folder.name.startswith(".") or folder.name in _OUTPUT_FOLDERS or (folder / "pyvenv.cfg").exists())


def copy_files(folder: Path, files: list[str], copy: Path) -> None:
    """Make a snapshot. Large files, and all that is not listed, become symbolic links, so the code still finds them."""
    copy.mkdir(parents=True)
    for name in files:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        if (folder / name).stat().st_size <= _LARGEST_COPIED_BYTES:
            shutil.copy(folder / name, copy / name)
    for subfolder in {parent for name in files for parent in Path(name).parents}:
        for entry in (folder / subfolder).iterdir():
            link = copy / subfolder / entry.name
            if entry.name not in _ALWAYS_SKIPPED and not os.path.lexists(link):
                link.symlink_to(entry)


def _content_digest(data: bytes) -> str:
    """Line endings do not count, because git may change them."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:12]


def _copied_content(file: Path) -> bytes | None:
    """The content of a file in a snapshot: empty if there is no such file, and None if it is only a link."""
    if file.is_symlink():
        return None
    return file.read_bytes() if file.is_file() else b""


def _earlier_content(name: str, manifest: Manifest, copy: Path, folder: Path, commit: str | None) -> bytes | None:
    """A file from the parent's snapshot or, if that is gone, as in a clone, from its commit. None if neither has it."""
    if name not in manifest:
        return b""
    if (copy / name).exists():
        return _copied_content(copy / name)
    content = git(folder, "cat-file", "blob", "--end-of-options", f"{commit}:./{name}") if commit else b""
    return content if _content_digest(content) == manifest[name] else None


def _diff(before: Mapping[str, bytes | None], copy: Path) -> str:
    """A diff in git's format, from each file's earlier content to its content in the copy."""
    parts = []
    for name, earlier in before.items():
        old_lines = _text_lines(earlier)
        new_lines = _text_lines(_copied_content(copy / name))
        if old_lines is None or new_lines is None:
            parts.append(
                f"{name} differs, but is not shown: it is large or binary, or the parent's snapshot is gone.\n"
            )
            continue
        for line in difflib.unified_diff(old_lines, new_lines, f"a/{name}", f"b/{name}"):
            parts.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    text = "".join(parts)
    if len(text) > _LONGEST_DIFF:
        return text[:_LONGEST_DIFF] + "\nThe rest of the diff is left out, because it is too long.\n"
    return text


def _uncommitted_diff(folder: Path, files: Iterable[str]) -> str:
    listing = git(folder, "diff", "--name-only", "-z", "--relative", "HEAD")
    changed = set(os.fsdecode(listing).split("\0")) & set(files)
    if not changed:
        return ""
    plain = ("--no-ext-diff", "--no-textconv", "--no-color", "--relative")
    text = git(folder, "--literal-pathspecs", "diff", *plain, "HEAD", "--", *sorted(changed))
    return text[:_LONGEST_DIFF].decode(errors="replace")


def _text_lines(data: bytes | None) -> list[str] | None:
    """None for content that is unknown or is not text."""
    if data is None or b"\0" in data:
        return None
    try:
        return [line.decode() for line in data.splitlines(keepends=True)]
    except UnicodeDecodeError:
        return None
