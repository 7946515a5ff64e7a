"""train_eval and train_play: each is a job in a folder of its own, which a later call can wait on."""

import base64
import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import JobFailedError, UnsupportedError, join_names
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import read_record
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.monitoring import history_of
from dex_isaac_mcp.train.host.runs import lineage, output, state
from dex_isaac_mcp.train.host.runs.checkpoints import checkpoint_of, find_checkpoint
from dex_isaac_mcp.train.host.runs.creation import NameTakenError, new_folder
from dex_isaac_mcp.train.host.runs.episodes import EPISODES, read_episodes, summarise
from dex_isaac_mcp.train.host.runs.rollbacks import session_of
from dex_isaac_mcp.train.host.runs.store import RECORD, Store
from dex_isaac_mcp.train.host.trainers import replay
from dex_isaac_mcp.train.host.trainers.profiles import Launch
from dex_isaac_mcp.train.tools.policies import Clip, Evaluate, Evaluation, OfCheckpoint, Play, Unfinished

_RESULT, _CLIP, _CONDITIONS = "result.json", "clip.gif", "conditions.json"


def evaluate_checkpoint(request: Evaluate, call: Call, without: Sequence[str] = ()) -> Evaluation | Unfinished:
    """`without` are the keys of those of the run's overrides that the env is to be made without."""
    job = _Replay(request, call, without)
    own = request.script or (None if job.is_built_in else call.settings.train.eval_script)

    def launch(folder: Path, checkpoint: Path) -> Launch:
        outputs = ["--episodes", str(request.episodes), "--out", str(folder / EPISODES)]
        if own:  # It gets the file itself, and may look for what lies beside it.
            return replay.own_script(request, job.site, own, job.checkpoint, outputs)
        return job.stock_launch(checkpoint, outputs, request.episodes)

    def result(folder: Path, common: dict[str, Any]) -> Evaluation:
        episodes = read_episodes(folder / EPISODES)
        metrics, warnings = summarise(episodes, request.episodes)
        if request.seed == job.run.seed():
            warnings.append("The seed is the one that the run was trained with, so the episodes may not be fresh.")
        means = {key: metrics[key].mean if key in metrics else None for key in ("return", "length", "success")}
        return Evaluation(
            **common,
            episodes=len(episodes),
            mean_return=means["return"],
            mean_length=means["length"],
            success_rate=means["success"],
            metrics=metrics,
            warnings=warnings,
        )

    return job.outcome("eval", EPISODES, launch, result)  # type: ignore[no-any-return]


def record_clip(request: Play, call: Call, without: Sequence[str] = ()) -> Clip | Unfinished:
    job = _Replay(request, call, without)

    def launch(folder: Path, checkpoint: Path) -> Launch:
        return job.stock_launch(checkpoint, ["--clip", str(folder / _CLIP), "--seconds", str(request.seconds)], 1)

    def result(folder: Path, common: dict[str, Any]) -> Clip:
        return Clip(**common, path=str(folder / _CLIP), seconds=read_record(folder, "clip.json")["seconds"])

    clip: Clip | Unfinished = job.outcome("clip", _CLIP, launch, result)
    if isinstance(clip, Unfinished):
        return clip
    return replace(clip, png_base64=base64.b64encode(Path(clip.path).with_suffix(".png").read_bytes()).decode())


def play_live(request: Play, call: Call) -> int:
    """In the foreground, until Ctrl-C. Returns the exit status."""
    job = _Replay(replace(request, runner=request.runner or "local"), call)
    if job.site.runner_name != "local":
        raise UnsupportedError("the live view runs only on this machine", "Leave out --runner, or --live.")
    started = job.site.job(call.settings.cache, job.stock_launch(job.checkpoint, ["--live"], 1).command)
    command = [sys.executable if word == supervisor.PYTHON else word for word in started.command]
    with suppress(KeyboardInterrupt):
        return subprocess.call(command, cwd=started.cwd, env={**os.environ, **started.env})
    return 0


class _Replay:
    def __init__(self, request: OfCheckpoint, call: Call, without: Sequence[str] = ()) -> None:
        self.request, self.context, store = request, Context(call, request.timeout), Store(call.settings)
        self.run = store.find(request.run_name)
        self.checkpoint = checkpoint_of(self.run, request.checkpoint, store)
        is_own = any(place in self.checkpoint.parents for place in (self.run.folder, self.run.log_dir))
        self._source = self.run if is_own else find_checkpoint(str(self.checkpoint), store)[1]
        self.site = replay.site_of(self.run, request.runner, call.settings)
        self.is_built_in = self.run.record.get("profile") == "builtin"
        self._top, self._without = store.evals_of(self.run), without

    def stock_launch(self, checkpoint: Path, outputs: list[str], episodes: int) -> Launch:
        if self.is_built_in:
            self.site = replace(self.site, device="cpu")
            if self._source:
                outputs = [*outputs, f"--launched={len(self._source.record.get('extra_args', ()))}"]
            return replay.built_in(self.request, self.site, self.run, checkpoint, outputs, self._without)
        return replay.isaac_lab(
            self.request, self.site, self.run, checkpoint, outputs, self._without, episodes, self.context.tick
        )

    def outcome(
        self, kind: str, product: str, launch: Callable[[Path, Path], Launch], result: Callable[[Path, Any], Any]
    ) -> Any:
        asked = dump(replace(self.request, timeout=0, run_name=self.run.name))
        asked |= {"without": list(self._without)} if self._without else {}
        folder = self._submitted(f"{kind}-{hashlib.sha256(ascii(asked).encode()).hexdigest()[:8]}", asked, launch)
        common = {"run_name": self.run.name, "checkpoint": read_record(folder, RECORD)["file"], "job_dir": str(folder)}
        while (now := state.standing(folder, self.site.settings)).is_alive:
            if now.hung and now.quiet > self.site.settings.train.stall_seconds:
                state.stop(folder, self.site.settings, now)
            elif not self.context.pause(now.reason or output.tail(folder / supervisor.LOG, 1), self.site.runner_name):
                note = f"{now.reason or 'It goes on.'} Call again with the same arguments to wait for it."
                return Unfinished("pending" if now.state == "pending" else "running", **common, note=note)
        supervisor.write_json(folder / _RESULT, state=now.state, reason=now.reason)
        if now.state != "succeeded" or not (folder / product).exists():
            message = (
                f"the job {now.state}. {now.reason or ''}"
                if now.state != "succeeded"
                else f"the job wrote no {product}"
            )
            log = folder / supervisor.LOG
            raise (state.MachineFailedError if now.blames_machine else JobFailedError)(
                message.strip(), f"Its whole output is in {log}.", output.tail(log, 15)
            )
        finished = result(
            folder,
            {**common, "state": "succeeded", "seed": self.request.seed, "extra_args": list(self.request.extra_args)},
        )
        caveats = [*self._of_rollbacks(Path(finished.checkpoint)), *self._of_conditions(folder)]
        finished = replace(finished, warnings=[*(finished.warnings or ()), *caveats])
        if finished.checkpoint != str(self.checkpoint):
            newer = f"This is the job that an earlier call began. Call again for the newer {self.checkpoint.name}."
            finished = replace(finished, warnings=[newer, *(finished.warnings or ())])
        supervisor.write_json(folder / _RESULT, **dump(finished))
        return finished

    def _of_conditions(self, folder: Path) -> list[str]:
        """How the env differs from the one that the checkpoint was trained in. A robot task's job tells its part."""
        conditions = read_record(folder, _CONDITIONS)
        changes = lineage.live_changes(self._source or self.run, Path(read_record(folder, RECORD)["file"]))
        settled = {
            *conditions.get("settings", ()),
            *(word.partition("=")[0].strip() for word in self.request.extra_args),
        }
        left = [
            f"{name}={json.dumps(value, separators=(',', ':'))}"
            for name, value in changes.values.items()
            if not name.startswith("agent.") and name not in settled
        ]
        told = list(conditions.get("warnings", ()))
        if left:
            whose = "the checkpoint was trained with" if changes.is_exact else "the run had at its end"
            told.append(f"The env is as at the launch, without the live changes that {whose}: {join_names(left)}.")
        return told

    def _of_rollbacks(self, used: Path) -> list[str]:
        run = self._source or self.run
        undone = lineage.undone_checkpoints(run, history_of(run, self.context)) if session_of(run) else set()
        if used in undone:
            return [f"{used.name} is from a stretch that a rollback undid, so the run did not go on from it."]
        if self.request.checkpoint in (None, "last", "latest") and (last := run.checkpoints()[-1].path) in undone:
            return [f"The later {last.name} is passed over: it is from a stretch that a rollback undid."]
        return []

    def _submitted(self, stem: str, asked: dict[str, Any], launch: Callable[[Path, Path], Launch]) -> Path:
        """The job of the same request whose result nobody has fetched, or else a new one.

        The job reads a copy of the checkpoint: the run may overwrite its own, and `play` writes beside it.
        """
        for number in count(1):
            folder = self._top / f"{stem}-{number}"
            if not folder.exists():
                copy = folder / "checkpoints" / self.checkpoint.name
                made = launch(folder, copy)
                job = self.site.job(folder, made.command, made.env, [*made.files, self.checkpoint])
                with suppress(NameTakenError), new_folder(folder, {**asked, "file": str(self.checkpoint)}, {}):
                    if str(copy) in made.command:
                        copy.parent.mkdir()
                        copy.write_bytes(self.checkpoint.read_bytes())
                    self.site.submit(job, self.context.tick)
            if not ((folder / _RESULT).exists() or (folder / state.STOP).exists()):
                return folder
        raise AssertionError
