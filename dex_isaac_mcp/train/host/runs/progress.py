"""How far a run has got, in iterations and in environment steps, without reading its metrics.

Both count from the run's own start, as its live session does. A number that is not known for sure is left out.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.train.host.runs.layouts import Checkpoint
from dex_isaac_mcp.train.host.runs.saved_config import SavedConfig, read_saved_config
from dex_isaac_mcp.train.host.runs.state import JobStatus
from dex_isaac_mcp.train.host.runs.store import Run
from dex_isaac_mcp.train.tools.runs import RunRow

# With one of these in `extra_args`, the trainer may count on from a checkpoint that the run's record does not name.
_LOADS_CHECKPOINT = re.compile(r"(--|agent\.|--agent\.)(resume|checkpoint)(=|$)")


class TrainingProgress(NamedTuple):
    """Completed iterations, and environment steps summed over all envs of all processes."""

    iteration: int | None = None
    env_steps: int | None = None


def run_row(run: Run, job: JobStatus | None) -> RunRow:
    """Sum up a run for train_list. `job` is None for a run from elsewhere, or where the runner cannot be reached."""
    unknown_status = "unknown" if run.folder else None
    reached = so_far(run)
    return RunRow(
        run_name=run.name,
        running=job.is_alive if job else False,
        container_status=job.container_status if job else unknown_status,
        log_dir=str(run.log_dir) if run.log_dir else None,
        state=job.state if job else None,
        iteration=reached.iteration,
        env_steps=reached.env_steps,
    )


def so_far(run: Run) -> TrainingProgress:
    """Read a run's progress from its live session. A run that never had one has no known progress."""
    status = run.steering()
    iteration = status.get("iteration")
    if not isinstance(iteration, int):
        return TrainingProgress()
    if isinstance(status.get("env_steps"), int) and run.world_size == 1:
        return TrainingProgress(iteration, status["env_steps"])
    # The session of a distributed run, or of an earlier release, has not counted the steps. They follow from the saved
    # rollout length, except in a user's script, which may end the session's iterations where it likes.
    if not (run.trainer.is_always_steerable and run.log_dir):
        return TrainingProgress(iteration)
    per_iteration = _env_steps_per_iteration(run, read_saved_config(run.log_dir))
    return TrainingProgress(iteration, iteration * per_iteration if per_iteration else None)


def planned_steps(run: Run) -> int | None:
    """The step of its metrics at which a run is to end, from the configuration that its trainer saved."""
    saved = read_saved_config(run.log_dir) if run.log_dir else None
    scale = run.trainer.step_scale(run, saved) if saved else None
    return scale.step_at(saved.max_iterations) if saved and saved.max_iterations and scale else None


def at_checkpoints(run: Run, checkpoints: Sequence[Checkpoint]) -> list[TrainingProgress]:
    """Work out the progress at each checkpoint from the step in its name."""
    unknown = [TrainingProgress()] * len(checkpoints)
    if not (checkpoints and run.folder and run.log_dir):
        return unknown
    if any(_LOADS_CHECKPOINT.match(word) for word in run.record.get("extra_args", ())):
        return unknown
    saved = read_saved_config(run.log_dir)
    scale = run.trainer.step_scale(run, saved)
    if not scale:
        return unknown
    per_iteration = _env_steps_per_iteration(run, saved)

    def at_step(step: int | None) -> TrainingProgress:
        if step is None or step < scale.start:
            return TrainingProgress()
        # skrl may save part of the way through an iteration.
        env_steps = (step - scale.start) * per_iteration // scale.per_iteration if per_iteration else None
        return TrainingProgress(scale.iterations_at(step), env_steps)

    return [at_step(checkpoint.step) for checkpoint in checkpoints]


def _env_steps_per_iteration(run: Run, saved: SavedConfig) -> int | None:
    """The session counted the envs that were really made, so its number comes before the saved one."""
    session = run.session_folder()
    counted = mailbox.read(session / mailbox.SESSION).get("num_envs") if session else None
    num_envs = counted or saved.num_envs
    if not (isinstance(num_envs, int) and isinstance(saved.rollouts, int)):
        return None
    return saved.rollouts * num_envs * run.world_size
