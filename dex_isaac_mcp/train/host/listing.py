"""train_list. It reads no metrics."""

from dex_isaac_mcp.errors import DockerError, SlurmError
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.runs import state
from dex_isaac_mcp.train.host.runs.store import Run, Store
from dex_isaac_mcp.train.tools.runs import ListRuns, RunRow, Runs


def list_runs(command: ListRuns, call: Call) -> Runs:
    rows, unreachable = [], {}
    for run in Store(call.settings).all():
        runner, now = run.record.get("runner"), None
        if runner not in unreachable or (run.folder and (run.folder / supervisor.EXIT).exists()):
            try:
                now = standing_of(run, call.settings)
            except (DockerError, SlurmError) as error:
                unreachable[runner] = f"{error.message}, so the state of its unfinished runs is not known."
        rows.append(row_of(run, now))
    return Runs(rows, warnings=list(unreachable.values()))


def standing_of(run: Run, settings: Settings) -> state.JobStatus | None:
    if not run.folder:
        return None
    return state.standing(run.folder, settings, run.products(), run.record.get("announces_end", False))


def row_of(run: Run, now: state.JobStatus | None) -> RunRow:
    log_dir = str(run.log_dir) if run.log_dir else None
    if not now:
        return RunRow(run.name, False, "unknown" if run.folder else None, log_dir, None)
    return RunRow(run.name, now.is_alive, now.container_status, log_dir, now.state)
