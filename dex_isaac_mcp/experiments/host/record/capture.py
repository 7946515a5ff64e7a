"""Puts the user's code on record for an experiment that is about to run."""

import shutil
from itertools import count
from pathlib import Path

from dex_isaac_mcp.errors import WrongStateError
from dex_isaac_mcp.experiments.host.record import snapshot
from dex_isaac_mcp.experiments.host.record.changes import CODE
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import DIFF, MANIFEST, digest_of, write, write_text
from dex_isaac_mcp.experiments.host.record.records import Code, Experiment
from dex_isaac_mcp.train.host.runs.provenance import git


def capture(board: GoalState, experiment: Experiment, folder: Path, files: list[str]) -> None:
    """The snapshot, and its difference from that of the nearest ancestor; or with none, from the last commit."""
    ledger, number = board.ledger, experiment.number
    work = ledger.work_of(number, experiment.proposal)
    copy = next(path for n in count(1) if not (path := work / f"code-{n}").exists())
    snapshot.take(folder, files, copy)
    manifest = {name: snapshot.fingerprint(copy / name) for name in files}
    if (parent := next((each for each in board.ancestors(experiment) if each.code), None)) and parent.code:
        edited = snapshot.edited(theirs := ledger.manifest(parent.number), manifest)
        before, commit = ledger.settings.logs / parent.code.snapshot, parent.code.commit
        diff = snapshot.diff({name: _as_it_was(name, theirs, before, folder, commit) for name in edited}, copy)
        if CODE in experiment.proposal.changes and not edited:
            shutil.rmtree(copy)
            raise WrongStateError(
                f"{experiment.id} declares an edit, and the code is as {parent.id} had it", "Make the edit first."
            )
    else:
        edited, diff = [], snapshot.uncommitted(folder, files)
    write(ledger.folder_of(number) / MANIFEST, {"files": manifest})
    write_text(ledger.folder_of(number) / DIFF, diff)
    commit = git(folder, "rev-parse", "--verify", "--quiet", "HEAD").decode().strip() or None
    kept = str(copy.relative_to(ledger.settings.logs))
    ledger.save(number, Code(str(board.goal.code), kept, digest_of(manifest), tuple(edited[:1000]), commit))


def _as_it_was(name: str, manifest: snapshot.Manifest, copy: Path, folder: Path, commit: str | None) -> bytes | None:
    """From the parent's snapshot; or where that is gone, as in a clone, from its commit. None where neither has it."""
    if name not in manifest:
        return b""
    if (copy / name).exists():
        return snapshot.content(copy / name)
    content = git(folder, "cat-file", "blob", "--end-of-options", f"{commit}:./{name}") if commit else b""
    return content if snapshot.digest(content) == manifest[name] else None
