"""Records which code a run was started from."""

import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_LONGEST_DIFF = 16 << 20
_MOST_UNTRACKED = 200


def git_state(folders: Iterable[Path]) -> tuple[dict[str, Any] | None, bytes]:
    """Describe the repository of the first folder that is in one, and give its uncommitted changes as a diff."""
    for folder in folders:
        top = git(folder, "rev-parse", "--show-toplevel").decode(errors="replace").strip()
        if top:
            root = Path(top)
            commit = git(root, "rev-parse", "--verify", "--quiet", "HEAD").decode().strip()
            diff = git(root, "diff", "--no-ext-diff", "--no-textconv", "--no-color", "HEAD" if commit else "--cached")
            untracked = git(root, "ls-files", "-z", "--others", "--exclude-standard", "--directory").split(b"\0")
            state = {
                "repository": top,
                "commit": commit or None,
                "diff_is_whole": len(diff) <= _LONGEST_DIFF,
                "untracked": [name.decode(errors="replace") for name in untracked if name][:_MOST_UNTRACKED],
            }
            return state, diff[:_LONGEST_DIFF]
    return None, b""


def git(folder: Path, *args: str) -> bytes:
    """Run git in a folder and give its output, or nothing where it fails."""
    command = ["git", "--no-optional-locks", "-C", str(folder), *args]
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return b""
