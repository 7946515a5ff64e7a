"""Scores or records a checkpoint, in a job with a folder of its own, which a later call can wait on."""

import base64
import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from dex_isaac_mcp.config.policy import EXPORTED_NETWORK
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import JobFailedError, UnsupportedError, join_names
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import read_record
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.metrics.history import read_history
from dex_isaac_mcp.train.host.overrides import knob_text
from dex_isaac_mcp.train.host.runs import lineage, output, state
from dex_isaac_mcp.train.host.runs.checkpoints import MEANS_LAST, checkpoint_of, find_checkpoint
from dex_isaac_mcp.train.host.runs.creation import NameTakenError, new_folder
from dex_isaac_mcp.train.host.runs.episodes import EPISODES, read_episodes, summarise
from dex_isaac_mcp.train.host.runs.store import RECORD, Store
from dex_isaac_mcp.train.host.trainers.base import JobCommand, ReplayJob
from dex_isaac_mcp.train.host.trainers.job_environment import recorded_environment
from dex_isaac_mcp.train.host.trainers.registry import player_of
from dex_isaac_mcp.train.tools.policies import (
    CheckpointCommand,
    Clip,
    Evaluate,
    Evaluation,
    Finished,
    PlayPolicy,
    Unfinished,
)

Result = TypeVar("Result", bound=Finished)
MakeCommand = Callable[[Path, Path], JobCommand]
"""Writes a job's command from the job's folder and the path of its copy of the checkpoint."""

_RESULT = "result.json"
_CLIP = "clip.gif"
_CONDITIONS = "conditions.json"


def evaluate_checkpoint(request: Evaluate, call: Call, without: Sequence[str]) -> Evaluation | Unfinished:
    """Score a checkpoint, as `Runs.evaluate` describes."""
    replay = _Replay(request, call, without)
    script = request.script
    if not script and replay.run.trainer.uses_eval_script_setting:
        script = call.settings.train.eval_script

    trainer = replay.run.trainer
    is_other_engine = request.engine not in (None, trainer.engine)
    if is_other_engine and (script or not trainer.takes_robot):
        message = "`engine` can change only a task file or a built-in robot task, with no `script`"
        raise UnsupportedError(message, "Export the policy with policy_export. policy_run then runs it on any engine.")

    def make_command(folder: Path, checkpoint: Path) -> JobCommand:
        outputs = ["--episodes", str(request.episodes), "--out", str(folder / EPISODES)]
        if script:
            return replay.script_command(script, outputs)
        engine = request.engine if is_other_engine else None
        return replay.trainer_command(folder, checkpoint, outputs, request.episodes, engine)

    folder = replay.run_job("eval", EPISODES, make_command)
    if isinstance(folder, Unfinished):
        return folder
    episodes = read_episodes(folder / EPISODES)
    metrics, warnings = summarise(episodes, request.episodes)
    if request.seed == replay.run.seed():
        warnings.append("The run was trained with this seed, so the policy may have met these episodes in training.")
    means = {name: estimate.mean for name, estimate in metrics.items()}
    evaluation = Evaluation(
        **replay.finished_fields(folder),
        episodes=len(episodes),
        mean_return=means.get("return"),
        mean_length=means.get("length"),
        success_rate=means.get("success"),
        metrics=metrics,
        engine=request.engine,
        warnings=warnings,
    )
    return replay.hand_over(evaluation)


def record_clip(request: PlayPolicy, call: Call, without: Sequence[str]) -> Clip | Unfinished:
    """Record a checkpoint to a GIF, as `Runs.play` describes."""
    replay = _Replay(request, call, without)

    def make_command(folder: Path, checkpoint: Path) -> JobCommand:
        outputs = ["--clip", str(folder / _CLIP), "--seconds", str(request.seconds)]
        return replay.trainer_command(folder, checkpoint, outputs, episodes=1)

    folder = replay.run_job("clip", _CLIP, make_command)
    if isinstance(folder, Unfinished):
        return folder
    gif = folder / _CLIP
    seconds = read_record(folder, "clip.json")["seconds"]
    clip = replay.hand_over(Clip(**replay.finished_fields(folder), path=str(gif), seconds=seconds))
    return replace(clip, png_base64=base64.b64encode(gif.with_suffix(".png").read_bytes()).decode())


def export_checkpoint(request: CheckpointCommand, call: Call) -> Finished | Unfinished:
    """Have a checkpoint's trainer write its network and its policy JSON into the job's folder."""
    replay = _Replay(request, call)
    folder = replay.run_job("export", EXPORTED_NETWORK, replay.export_command)
    return folder if isinstance(folder, Unfinished) else replay.hand_over(Finished(**replay.finished_fields(folder)))


def serve_live_view(request: PlayPolicy, call: Call) -> int:
    """Show a checkpoint in a browser, as `Runs.play_live` describes."""
    replay = _Replay(replace(request, runner=request.runner or "local"), call)
    if replay.environment.runner_name != "local":
        raise UnsupportedError("the live view runs only on this machine", "Leave out --runner, or leave out --live.")
    call.settings.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="view-", dir=call.settings.cache) as name, suppress(KeyboardInterrupt):
        folder = Path(name, "job")
        command = replay.trainer_command(folder, replay.checkpoint, ["--live"], episodes=1)
        job = replay.environment.job(folder, command.words, command.env)
        words = [sys.executable if word == supervisor.PYTHON else word for word in job.command]
        with new_folder(folder, {}, command.own_files):
            return subprocess.call(words, cwd=job.cwd, env={**os.environ, **job.env})
    return 0


class _Replay:
    """One request to run a checkpoint, with the run, the file and the environment that it resolves to."""

    def __init__(self, request: CheckpointCommand, call: Call, without: Sequence[str] = ()) -> None:
        store = Store(call.settings)
        self._request = request
        self._without = without
        self._context = Context(call, request.timeout)
        self.run = store.find(request.run_name)
        self.checkpoint = checkpoint_of(self.run, request.checkpoint, store)
        is_of_this_run = any(folder in self.checkpoint.parents for folder in (self.run.folder, self.run.log_dir))
        self._source = self.run if is_of_this_run else find_checkpoint(str(self.checkpoint), store)[1]
        self.environment = recorded_environment(self.run.record, request.runner, call.settings)
        self._jobs_folder = store.evals_of(self.run)

    def trainer_command(
        self, folder: Path, checkpoint: Path, outputs: list[str], episodes: int, engine: str | None = None
    ) -> JobCommand:
        job = self._job(folder, checkpoint, outputs, episodes)._replace(engine=engine)
        return player_of(self.run.trainer, checkpoint).replay_command(job)

    def export_command(self, folder: Path, checkpoint: Path) -> JobCommand:
        job = self._job(folder, checkpoint, ["--export", str(folder)], episodes=1)
        return player_of(self.run.trainer, checkpoint).export_command(job)

    def _job(self, folder: Path, checkpoint: Path, outputs: list[str], episodes: int) -> ReplayJob:
        return ReplayJob(
            request=self._request,
            environment=self.environment,
            run=self.run,
            source=self._source,
            checkpoint=checkpoint,
            original=self.checkpoint,
            folder=folder,
            outputs=outputs,
            without=self._without,
            episodes=episodes,
            tick=self._context.tick,
        )

    def script_command(self, path: str, outputs: list[str]) -> JobCommand:
        """A user's script gets the checkpoint itself and not a copy, because it may look for the files beside it."""
        script, files = self.environment.script(path)
        words = [self.environment.python, script, "--checkpoint", str(self.checkpoint)]
        words += ["--seed", str(self._request.seed), *outputs, *self._request.extra_args]
        return JobCommand(words, self.environment.device_variables(), files)

    def run_job(self, kind: str, product: str, make_command: MakeCommand) -> Path | Unfinished:
        """Wait for this request's job, submitting it if need be. Give its folder once the file `product` is in it."""
        folder = self._find_or_submit(kind, make_command)
        settings = self.environment.settings
        log = folder / supervisor.LOG
        while (status := state.job_status(folder, settings)).is_alive:
            if status.hung and status.quiet > settings.train.stall_seconds:
                state.stop(folder, settings, status)
            elif not self._context.pause(status.reason or output.tail(log, 1), self.environment.runner_name):
                reason = status.reason or "The job is still running."
                return Unfinished(
                    state="pending" if status.state == "pending" else "running",
                    run_name=self.run.name,
                    checkpoint=str(_checkpoint_used(folder)),
                    job_dir=str(folder),
                    note=f"{reason} Call again with the same arguments to wait for it.",
                )
        supervisor.write_json(folder / _RESULT, state=status.state, reason=status.reason)
        if status.state == "succeeded" and (folder / product).exists():
            return folder
        if status.state == "succeeded":
            message = f"the job wrote no {product}"
        else:
            ending = "failed" if status.state == "failed" else f"was {status.state}"
            message = f"the job {ending}. {status.reason or ''}".strip()
        error = state.MachineFailedError if status.blames_machine else JobFailedError
        raise error(message, f"Its whole output is in {log}.", output.tail(log, 15))

    def finished_fields(self, folder: Path) -> dict[str, Any]:
        """Give the fields that every `Finished` result has."""
        return {
            "state": "succeeded",
            "run_name": self.run.name,
            "checkpoint": str(_checkpoint_used(folder)),
            "job_dir": str(folder),
            "seed": self._request.seed,
            "extra_args": list(self._request.extra_args),
        }

    def hand_over(self, result: Result) -> Result:
        """Add the warnings that any replay may have, and keep the result in the job's folder."""
        folder = Path(result.job_dir)
        used = Path(result.checkpoint)
        warnings = []
        if used != self.checkpoint:
            warnings.append(
                f"This result is of {used.name}, whose job an earlier call began. "
                f"Call again for the newer {self.checkpoint.name}."
            )
        warnings += [*(result.warnings or ()), *self._rollback_warnings(used), *self._env_warnings(folder, used)]
        result = replace(result, warnings=warnings)
        supervisor.write_json(folder / _RESULT, **dump(result))
        return result

    def _env_warnings(self, folder: Path, used: Path) -> list[str]:
        """Say how the env differs from the one that the checkpoint was trained in.

        The job of a built-in robot task reports on the settings that it knows itself.
        """
        conditions = read_record(folder, _CONDITIONS)
        accounted_for = set(conditions.get("settings", ()))
        accounted_for |= {word.partition("=")[0].strip() for word in self._request.extra_args}
        changes = lineage.live_changes(self._source or self.run, used)
        missing = [
            knob_text(name, value)
            for name, value in changes.values.items()
            if not name.startswith("agent.") and name not in accounted_for
        ]
        warnings = list(conditions.get("warnings", ()))
        if missing:
            whose = "the checkpoint was trained with" if changes.is_exact else "the run had at its end"
            warnings.append(
                f"The env is as it was at the launch, without the live changes that {whose}: {join_names(missing)}."
            )
        return warnings

    def _rollback_warnings(self, used: Path) -> list[str]:
        run = self._source or self.run
        if not run.session_folder():
            return []
        history = read_history(run, self._context.settings.cache, self._context.run_worker)
        undone = lineage.undone_checkpoints(run, history)
        if used in undone:
            return [f"{used.name} was saved in iterations that a rollback undid, so the run did not continue from it."]
        if self._request.checkpoint in MEANS_LAST:
            last = run.checkpoints()[-1].path
            if last in undone:
                return [
                    f"The later {last.name} was not used, because it was saved in iterations that a rollback undid."
                ]
        return []

    def _find_or_submit(self, kind: str, make_command: MakeCommand) -> Path:
        """Give the folder of the same request's job whose result nobody has fetched, or else submit a new job."""
        arguments = dump(replace(self._request, timeout=0, run_name=self.run.name))
        if not arguments.get("engine"):  # A job that an earlier release began has the fingerprint without it.
            arguments.pop("engine", None)
        if self._without:
            arguments["without"] = list(self._without)
        fingerprint = hashlib.sha256(ascii(arguments).encode()).hexdigest()[:8]
        for number in count(1):
            folder = self._jobs_folder / f"{kind}-{fingerprint}-{number}"
            if not folder.exists():
                self._submit(folder, arguments, make_command)
            if not ((folder / _RESULT).exists() or (folder / state.STOP).exists()):
                break
        return folder

    def _submit(self, folder: Path, arguments: dict[str, Any], make_command: MakeCommand) -> None:
        """The job reads a copy of the checkpoint: the run may overwrite its own, and `play` writes files beside it."""
        copy = folder / "checkpoints" / self.checkpoint.name
        command = make_command(folder, copy)
        environment = command.fitting(self.environment)
        job = command.to_job(environment, folder, [self.checkpoint])
        record = {**arguments, "file": str(self.checkpoint)}
        with suppress(NameTakenError), new_folder(folder, record, command.own_files):
            if str(copy) in command.words:
                copy.parent.mkdir()
                copy.write_bytes(self.checkpoint.read_bytes())
            environment.submit(job, self._context.tick)


def _checkpoint_used(folder: Path) -> Path:
    return Path(read_record(folder, RECORD)["file"])
