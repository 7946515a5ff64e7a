"""Handles policy_check, policy_stress, policy_import and policy_export in the host."""

from dataclasses import replace
from pathlib import Path

from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.policy.host.requests import CheckRequest, DeliverRequest, ImportRequest, StressRequest
from dex_isaac_mcp.policy.tools.files import ExportPolicy, ImportPolicy, PolicyExported, PolicyImported
from dex_isaac_mcp.policy.tools.testing import CheckPolicy, PolicyChecked, PolicyStressed, StressPolicy
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.replay_jobs import export_checkpoint
from dex_isaac_mcp.train.tools.policies import CheckpointCommand, Unfinished

EXPORTED_SUFFIXES = (".json", ".onnx", ".md", ".robot.json", ".robot.xml")


def check(command: CheckPolicy, call: Call) -> PolicyChecked:
    """Handle policy_check."""
    path = _writable(command.path, command.overwrite)
    if path and Path(path).resolve() == Path(command.policy).resolve():
        raise BadArgumentError("`path` is the policy JSON that is being checked", "Give another `path`.")
    return Context(call).run_worker(CheckRequest(replace(command, path=path)))


def stress(command: StressPolicy, call: Call) -> PolicyStressed:
    """Handle policy_stress."""
    return Context(call).run_worker(StressRequest(command))


def import_policy(command: ImportPolicy, call: Call) -> PolicyImported:
    """Handle policy_import."""
    return Context(call).run_worker(ImportRequest(replace(command, path=_writable(command.path, command.overwrite))))


def export(command: ExportPolicy, call: Call) -> PolicyExported | Unfinished:
    """Handle policy_export. A job in the trainer's Python writes the network, and a worker checks and delivers it."""
    path = _writable(command.path, command.overwrite, EXPORTED_SUFFIXES)
    request = CheckpointCommand(
        run_name=command.run_name,
        checkpoint=command.checkpoint,
        task=command.task,
        runner=command.runner,
        timeout=command.timeout,
    )
    job = export_checkpoint(request, call)
    if isinstance(job, Unfinished):
        return job
    return Context(call).run_worker(DeliverRequest(job, path))


def _writable(path: str | None, overwrite: bool, suffixes: tuple[str, ...] = (".json",)) -> str | None:
    """Make a policy JSON's path absolute. Refuses it if it, or a file beside it with one of `suffixes`, is in use."""
    if path is None:
        return None
    file = Path(path).expanduser().absolute()
    if file.suffix.lower() != ".json":
        raise BadArgumentError(f"{file} does not end in .json", "Give the path of the policy JSON to write.")
    for taken in (file, *(file.with_suffix(suffix) for suffix in suffixes)):
        if taken.is_dir() or (taken.exists() and not overwrite):
            raise BadArgumentError(
                f"{taken} already exists", "Give another `path`, or overwrite=true to replace files."
            )
    return str(file)
