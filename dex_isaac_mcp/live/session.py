"""A live session inside the training process: what happens at each step, between rollouts, and at the end."""

import math
import os
import socket
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from dex_isaac_mcp import __version__
from dex_isaac_mcp.config.curriculum import CurriculumPlan
from dex_isaac_mcp.errors import WorkbenchError, WrongStateError
from dex_isaac_mcp.live.curriculum import ActiveCurriculum, StagePosition, terrain_plan
from dex_isaac_mcp.live.envs.base import EnvAdapter
from dex_isaac_mcp.live.guard import Guard
from dex_isaac_mcp.live.learners.base import Learner
from dex_isaac_mcp.live.meter import REWARD
from dex_isaac_mcp.live.recording_queue import RecordingQueue
from dex_isaac_mcp.live.steered_run import BY_THE_RUN, Cause, SteeredRun
from dex_isaac_mcp.live.tools.record import GuardOutcome
from dex_isaac_mcp.live.watchdog import Watchdog
from dex_isaac_mcp.live.writer import SessionWriter, print_notice
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.tasks.added_rewards import describe_error

_DEFAULT_ITERATION_STEPS = 100
_NEVER_STEPS = 2**62
_MOST_UNREAD_STEPS = 1000
_PUBLISH_KNOBS_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 3600
_THE_RUN = Cause(BY_THE_RUN)
_INITIAL_CURRICULUM = Cause("the curriculum", "The run was started with this curriculum.")


class TrainingStopped(SystemExit):
    """Raised in the training loop when the run is stopped, once the final checkpoint is saved.

    If nothing catches it, the process exits with status 0.
    """


@dataclass
class SessionOptions:
    """What a session is started with.

    Attributes:
        plan: The curriculum's stages. None with `has_curriculum` means that they are made from the terrain levels.
        replay: Another run's interventions, to be repeated.
        stage: Where in the curriculum a resumed run continues.
    """

    task: str | None = None
    service_every_steps: int | None = None
    has_curriculum: bool = False
    plan: CurriculumPlan | None = None
    replay: list[Record] = field(default_factory=list)
    watchdog: bool = True
    stage: StagePosition | None = None


class LiveSession:
    """Drives the steering of one run. The env calls `step`, and the learner calls the methods of `Hooks`.

    A fault in steering never ends the training: it is logged as a problem, and the run continues.

    Args:
        serve_requests: Carries out the waiting requests; with True as its second argument, only the recordings.
    """

    def __init__(
        self,
        env: EnvAdapter,
        folder: Path,
        options: SessionOptions,
        serve_requests: Callable[["LiveSession", bool], None],
    ) -> None:
        self.run = SteeredRun(env, SessionWriter(folder))
        self.recordings = RecordingQueue(self.run)
        self.watchdog = Watchdog(self.run, options.watchdog and not self.run.is_distributed)
        self.curriculum: ActiveCurriculum | None = None
        self.guard: Guard | None = None
        self.state = "starting"
        self.is_stopping = False
        self._options = options
        self._serve_requests = serve_requests
        self._service_every_steps = options.service_every_steps or _DEFAULT_ITERATION_STEPS
        self._has_stepped = False
        self._learner_ends_iterations = False
        self._to_replay = deque(options.replay)
        self._iteration_seconds: deque[float] = deque(maxlen=9)
        self._iteration_began = self._knobs_published = time.monotonic()
        self._paused_at = 0.0
        self._start_time = time.time()
        # A curriculum that needs the learner, a command or the replay is loaded later, in `begin`.
        must_wait = options.stage or (options.plan and options.plan.needs_more_than_env())
        if options.has_curriculum and not must_wait:
            try:
                self.load_curriculum(options.plan, _INITIAL_CURRICULUM)
            except WorkbenchError:
                self.run.writer.close()
                raise
        self.publish_description()
        self.run.publish_knobs()
        self.publish_status()

    @property
    def active_guard(self) -> Guard | None:
        """The guard that is watching a change now, if there is one."""
        return self.guard if self.guard and self.guard.is_watching else None

    def attach(self, learner: Learner) -> None:
        """Connect the RL library, which brings checkpoints and the `agent.*` knobs."""
        if attached := self.run.learner:
            if learner is attached or (learner.trainer and learner.trainer is attached.trainer):
                return  # The launcher of train_start has attached it already.
            raise WrongStateError("a runner is already attached to this env", "Wrap a new env for a new runner.")
        self.run.learner = learner
        self.run.fallbacks = []
        self.run.knob_set.add(learner.knobs())
        learner.hook(self)
        if learner.counts_iterations:
            self._learner_ends_iterations = True
            self._service_every_steps = self._options.service_every_steps or _NEVER_STEPS
        self.publish_description()
        self.run.publish_knobs()

    def load_curriculum(self, plan: CurriculumPlan | None, cause: Cause, stage: StagePosition | None = None) -> None:
        """Start a curriculum at its first stage, or continue it at `stage`. With no plan, it climbs the terrain."""
        plan = plan or terrain_plan(self.run)
        self.curriculum = ActiveCurriculum(self.run, plan)
        self.run.writer.replace(mailbox.CURRICULUM, {"plan": plan})
        if stage:
            self.curriculum.continue_from(stage)
        else:
            self.curriculum.enter(0, cause)

    def begin(self) -> None:
        """Start training. A curriculum or a replay that does not fit the env raises here, before any update."""
        if self.state != "starting":
            return
        self.state = "running"
        run = self.run
        run.knob_set.reread_start_values()
        run.check_replay(list(self._to_replay))
        run.log_event("start", self._options.task or run.env.name, _THE_RUN)
        if self._options.has_curriculum and not self.curriculum:
            self.load_curriculum(self._options.plan, _INITIAL_CURRICULUM, self._options.stage)
        self._replay_due_changes()
        if run.interventions and run.learner and not self._has_stepped:
            run.env.restart()  # The first episodes began before these changes were made.
        run.fallbacks = []  # No rollback may undo what the run was started with.
        self._call_safely(run.save_fallback)
        self._iteration_began = time.monotonic()
        run.publish_knobs()
        self.publish_status()

    def step(self, env_step: Callable[..., Any], action: Any) -> Any:
        """Step the env, and count the outcome.

        This is the hot path. Nothing in it reads a value from the GPU, unless a recording is under way.
        """
        run = self.run
        if not self._has_stepped:
            self._has_stepped = True
            run.env.begin()
            self.begin()
        result = self.call_env(env_step, action)
        try:
            if run.added_terms:
                result = run.env.with_added_rewards(result)
            rewards, terminated, truncated, log = run.env.outcome(result)
            run.meter.add(rewards, terminated, truncated, log)
            if self.recordings.pending:
                self.recordings.record_step(action, run.meter.accumulator.latest_dones(), terminated)
        except Exception as error:
            self._report_failure(error)
        run.steps += 1
        if run.steps % self._service_every_steps == 0:
            if self._learner_ends_iterations:
                self._call_safely(self._serve_requests, self, True)
            else:
                self.iterated({})
        elif run.meter.accumulator.steps >= _MOST_UNREAD_STEPS:
            self._call_safely(run.meter.read_steps)
        return result

    def restart_episodes(self) -> None:
        """Stop counting the episodes that are under way, because the env is being reset."""
        self._call_safely(self.run.meter.restart_episodes)

    def call_env(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call the env's `step` or `reset`. If it raises, the watchdog tries it again without the recent changes."""
        try:
            return method(*args, **kwargs)
        except Exception as error:
            result = self.watchdog.retry_without_changes(lambda: method(*args, **kwargs), error)
        verdict = "The change made the env raise an exception, so it was undone."
        self._call_safely(self.after_rollback, "rolled_back", verdict, by_watchdog=True)
        return result

    def iterated(self, metrics: Mapping[str, float]) -> bool:
        """End an iteration, and carry out the waiting requests. Returns whether the envs were restarted."""
        if self.state not in ("running", "paused"):
            return False
        self._iteration_seconds.append(time.monotonic() - self._iteration_began)
        was_rescued = bool(self._call_safely(self._finish_iteration, metrics))
        self._call_safely(self._publish_and_serve)
        if self.is_stopping:
            self.close("stopped")
            raise TrainingStopped(0)
        self._iteration_began = time.monotonic()
        return was_rescued

    def rescue(self, error: Exception) -> bool:
        """Roll back if a NaN caused this exception of the trainer's. Returns whether it did."""
        learner = self.run.learner
        if not learner:
            return False
        return bool(self._call_safely(lambda: learner.is_caused_by_nan(error) and self._rescue(describe_error(error))))

    def after_rollback(self, outcome: GuardOutcome, verdict: str, by_watchdog: bool = False) -> None:
        """End a guard that was watching with this outcome, and bring the curriculum in line with the restored run."""
        if guard := self.active_guard:
            guard.end(outcome, verdict)
        self._restore_stage(by_watchdog)

    def pause(self, cause: Cause) -> None:
        """Hold the training between two rollouts."""
        self.state = "paused"
        self._paused_at = time.monotonic()
        self.run.log_event("pause", "", cause)
        self.run.publish_knobs()  # A scheduler may have moved one since they were written, and no later write comes.

    def resume(self, cause: Cause) -> None:
        """End a pause, if there is one."""
        if self.state == "paused":
            self.state = "running"
            self.run.log_event("resume", "", cause)

    def publish_description(self) -> None:
        """Write session.json, which says what the run is and what it can do."""
        run, env = self.run, self.run.env
        absent = dict(env.absent)
        adapters = [env.name]
        if run.learner:
            adapters.append(run.learner.name)
        else:
            absent["checkpoints"] = (
                "The training script has not called env.attach_runner, so there are no agent knobs either, and a "
                "rollback restores only the knobs."
            )
        if run.is_distributed:
            absent["changes"] = "The run is distributed, and a change would reach only its first process."
        description = {
            "time": self._start_time,
            "release": __version__,
            "task": self._options.task,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "boot": mailbox.boot_id(),
            "adapters": adapters,
            "num_envs": env.num_envs,
            "terrains": [] if "terrains" in absent else list(dict.fromkeys(env.ground().names or ())),
            "commands": {name: _first_doc_line(function) for name, function in run.commands.items()},
            "absent": absent,
        }
        run.writer.replace(mailbox.SESSION, description)

    def publish_status(self, reason: str | None = None) -> None:
        """Write status.json."""
        run, schedule = self.run, self.recordings.schedule
        status = {
            "state": self.state,
            "reason": reason,
            "by_request": self.is_stopping or None,
            **run.progress(),
            "seconds_per_iteration": median(self._iteration_seconds) if self._iteration_seconds else None,
            "headline": run.meter.headline(),
            "stage": run.stage,
            "curriculum": self.curriculum.report() if self.curriculum else None,
            "changed": dict(run.knob_set.changed),
            "guard": self.guard.report if self.guard else None,
            "rescues": self.watchdog.rescues,
            "to_replay": len(self._to_replay),
            "clips_every": schedule.every if schedule else None,
        }
        run.writer.replace(mailbox.STATUS, {key: value for key, value in status.items() if value is not None})

    def close(self, state: str = "finished", reason: str | None = None) -> None:
        """End the session in this state. Only the first call has an effect."""
        if self.state in ("starting", "running", "paused"):
            if state == "finished" and self.run.learner and self.run.learner.is_cut_short:
                state = "stopped"
                reason = "The run ended before its last iteration."
            self.state = state
            self._call_safely(self._write_final_state, reason)
            self.run.writer.close()

    def _write_final_state(self, reason: str | None) -> None:
        hint = "To watch one of its checkpoints, use train_play."
        for pending in list(self.recordings.pending):
            self.recordings.abort(pending, WrongStateError("the run ended before the recording was finished", hint))
        if guard := self.active_guard:
            verdict = "The run ended before the guard could judge the change, so its last checkpoint has the change."
            guard.end("cancelled", verdict)
        self.run.log_event("end", f"{self.state}. {reason}" if reason else self.state, _THE_RUN)
        self.publish_status(reason)
        self.run.publish_knobs()

    def _finish_iteration(self, learner_metrics: Mapping[str, float]) -> bool:
        """Log the metrics, and let the watchdog, the guard and the curriculum act. Returns whether it rescued."""
        run = self.run
        run.iteration += 1
        run.surviving_iterations += 1
        means = run.meter.end_iteration(run.iteration, learner_metrics)
        logged = {name: value if math.isfinite(value) else None for name, value in means.items()}
        run.writer.append(mailbox.METRICS, {**run.progress(), "metrics": logged})
        run.check_recovery()
        not_finite = [name for name in (REWARD, *learner_metrics) if not math.isfinite(means.get(name, 0))]
        if not_finite or (run.learner and not run.learner.is_finite()):
            return self._rescue(f"There is NaN or infinity in {', '.join(not_finite) or 'the weights'}")
        self.watchdog.note_healthy_iteration()
        run.check_changes_hold()
        if guard := self.active_guard:
            if guard.judge():
                self._restore_stage(by_watchdog=False)
        else:
            self._make_scheduled_changes()
        self.recordings.start_progress_clip_if_due()
        return False

    def _make_scheduled_changes(self) -> None:
        try:
            self._replay_due_changes()
            if self.curriculum:
                self.curriculum.promote_if_ready()
        except WorkbenchError as error:
            self.run.log_event("problem", str(error), _THE_RUN)

    def _replay_due_changes(self) -> None:
        while self._to_replay and self._to_replay[0]["iteration"] <= self.run.surviving_iterations:
            intervention = self._to_replay.popleft()
            self.run.replay(intervention, Cause("the replay", intervention.get("why")))

    def _rescue(self, problem: str) -> bool:
        problem = f"{problem.rstrip('.')}."
        guard = self.active_guard
        if not self.watchdog.rescue(problem, guard.snapshot if guard else None):
            return False
        self.after_rollback("rolled_back", f"{problem} The run was rolled back to before the change.", by_watchdog=True)
        self.publish_status()
        return True

    def _restore_stage(self, by_watchdog: bool) -> None:
        """Follow a rollback in the curriculum. A stage that the watchdog had to leave is not entered again unasked."""
        if not self.curriculum:
            return
        if not self.curriculum.has_stage(self.run.stage):
            self.curriculum = None
            problem = "The run was rolled back to before its curriculum was loaded, and now has none."
            self.run.log_event("problem", problem, _THE_RUN)
            return
        stage_changed = self.curriculum.follow_rollback()
        if stage_changed and by_watchdog:
            self.curriculum.automatic = False

    def _publish_and_serve(self) -> None:
        """Write the status and carry out the requests. While the run is paused, this does not return."""
        if time.monotonic() - self._knobs_published > _PUBLISH_KNOBS_SECONDS:
            self._knobs_published = time.monotonic()
            self.run.publish_knobs()
        self.publish_status()
        self._serve_requests(self, False)
        if self.state == "paused":
            while self.state == "paused" and not self.is_stopping:
                time.sleep(0.02)
                self._serve_requests(self, False)
                if time.monotonic() - self._paused_at > _LONGEST_PAUSE_SECONDS:
                    self.resume(Cause(BY_THE_RUN, "Nobody resumed the run within an hour."))
            self.publish_status()

    def _call_safely(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call steering code. If it raises, report that and return None, so that the training continues."""
        try:
            return function(*args, **kwargs)
        except Exception as error:
            self._report_failure(error)
        return None

    def _report_failure(self, error: Exception) -> None:
        if self.run.log_problem_once(f"Steering failed: {describe_error(error)}"):
            print_notice(f"Steering failed ({describe_error(error)}). Training continues.")


def _first_doc_line(function: Callable[..., Any]) -> str:
    return (function.__doc__ or "").strip().partition("\n")[0]
