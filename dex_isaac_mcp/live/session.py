"""One steered run: what happens at each step, between rollouts, and at the end."""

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
from dex_isaac_mcp.live.changes import Cause, ChangeLog
from dex_isaac_mcp.live.curriculum import Climb, Standing, terrain_ladder
from dex_isaac_mcp.live.envs.base import EnvAdapter
from dex_isaac_mcp.live.guard import Watch
from dex_isaac_mcp.live.learners.base import Learner
from dex_isaac_mcp.live.meter import REWARD
from dex_isaac_mcp.live.recording_queue import RecordingQueue
from dex_isaac_mcp.live.watchdog import Watchdog
from dex_isaac_mcp.live.writer import SessionWriter, say
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.tasks.added_rewards import described

USUAL_STEPS = 100

_MOST_UNREAD_STEPS = 1000
_KNOBS_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 3600
_THE_RUN, _GIVEN = Cause("the run"), Cause("the curriculum", "It was given at the start.")


class TrainingStopped(SystemExit):
    """Raised in the training loop by `stop`, once the final checkpoint is saved. Uncaught, it exits with status 0."""


@dataclass
class Opening:
    """How a session begins. `plan` is None for the terrain ladder. `stage` is where a resumed run goes on in it."""

    task: str | None = None
    every_steps: int | None = None
    has_plan: bool = False
    plan: CurriculumPlan | None = None
    replay: list[Record] = field(default_factory=list)
    watchdog: bool = True
    stage: Standing | None = None


class Session:
    """`serve(session, looks_only)` answers the requests that wait."""

    def __init__(
        self, env: EnvAdapter, folder: Path, opening: Opening, serve: Callable[["Session", bool], None]
    ) -> None:
        self.course = course = ChangeLog(env, SessionWriter(folder))
        self.is_shared = int(os.environ.get("WORLD_SIZE") or 1) > 1
        self.studio, self.watchdog = RecordingQueue(course), Watchdog(course, opening.watchdog and not self.is_shared)
        self.climb: Climb | None = None
        self.watch: Watch | None = None
        self.state, self.paused_at = "starting", 0.0
        self.is_stopping = self._has_stepped = self._is_timed_by_learner = False
        self._opening, self._serve, self._steps = opening, serve, 0
        self._every = opening.every_steps or USUAL_STEPS
        self._replay = deque(opening.replay)
        self._durations: deque[float] = deque(maxlen=9)
        self._began = self._published = time.monotonic()
        self._started = time.time()
        if opening.has_plan and not (opening.stage or (opening.plan and opening.plan.needs_more_than_env())):
            try:
                self.load_plan(opening.plan, _GIVEN)
            except WorkbenchError:
                course.scribe.close()
                raise
        self.describe()
        course.publish()
        self.publish()

    def attach(self, learner: Learner) -> None:
        if attached := self.course.learner:
            if learner is attached or (learner.trainer and learner.trainer is attached.trainer):
                return  # The launcher of train_start was first.
            raise WrongStateError("a runner is attached already", "Wrap a new env for a new runner.")
        self.course.learner, self.course.fallbacks = learner, []
        self.course.panel.add(learner.knobs())
        learner.hook(self)
        if learner.counts_iterations:
            self._is_timed_by_learner, self._every = True, self._opening.every_steps or 2**62
        self.describe()
        self.course.publish()

    def describe(self) -> None:
        course, env = self.course, self.course.env
        absent = dict(env.absent)
        if not course.learner:
            absent["checkpoints"] = (
                "No runner is attached, so there are no agent knobs, and a rollback is of knobs alone."
            )
        if self.is_shared:
            absent["changes"] = "The run is distributed, and only its first process could be changed."
        facts = {
            "time": self._started,
            "release": __version__,
            "task": self._opening.task,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "boot": mailbox.boot_id(),
            "adapters": [env.name, *([course.learner.name] if course.learner else [])],
            "num_envs": env.num_envs,
            "terrains": [] if "terrains" in absent else list(dict.fromkeys(env.ground().names or ())),
            "commands": {
                name: (each.__doc__ or "").strip().partition("\n")[0] for name, each in course.commands.items()
            },
            "absent": absent,
        }
        course.scribe.replace(mailbox.SESSION, facts)

    def load_plan(self, plan: CurriculumPlan | None, cause: Cause, stage: Standing | None = None) -> None:
        plan = plan or terrain_ladder(self.course)
        self.climb = climb = Climb(self.course, plan)
        self.course.scribe.replace(mailbox.PLAN, {"plan": plan})
        if stage:
            climb.rejoin(stage)
        else:
            climb.enter(0, cause)

    def begin(self) -> None:
        """A curriculum or a replay that does not fit the env raises here, before anything is trained without it."""
        if self.state != "starting":
            return
        course, self.state = self.course, "running"
        course.panel.note_start()
        course.check_replay(list(self._replay))
        course.record("start", self._opening.task or course.env.name, _THE_RUN)
        if self._opening.has_plan and not self.climb:
            self.load_plan(self._opening.plan, _GIVEN, self._opening.stage)
        self._repeat_due()
        if course.kept and course.learner and not self._has_stepped:  # The first episodes began without those.
            course.env.restart()
        course.fallbacks = []  # Nothing goes back behind what the run was started with.
        self._shielded(course.keep_fallback)
        self._began = time.monotonic()
        course.publish()
        self.publish()

    def step(self, step: Callable[..., Any], action: Any) -> Any:
        """The hot path. Nothing in it reads a value off the device, unless a recording is under way."""
        course = self.course
        if not self._has_stepped:
            self._has_stepped = True
            course.env.begin()
            self.begin()
        result = self.tried(step, action)
        try:
            if course.terms:
                result = course.env.with_added_rewards(result)
            course.meter.add(*(outcome := course.env.outcome(result)))
            if self.studio.takes:
                self.studio.stepped(action, course.meter.tally.latest_dones(), outcome[1])
        except Exception as error:
            self._complain(error)
        self._steps += 1
        if self._steps >= self._every:
            self._steps = 0
            if self._is_timed_by_learner:
                self._shielded(self._serve, self, True)
            else:
                self.iterated({})
        elif course.meter.tally.steps >= _MOST_UNREAD_STEPS:
            self._shielded(course.meter.fold)
        return result

    def restart_episodes(self) -> None:
        self._shielded(self.course.meter.restart)

    def tried(self, work: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return work(*args, **kwargs)
        except Exception as error:
            result = self.watchdog.retried(lambda: work(*args, **kwargs), error)
        self._shielded(self.rewound, "rolled_back", "The change made the env raise, and was undone.", False)
        return result

    def iterated(self, metrics: Mapping[str, float]) -> bool:
        if self.state not in ("running", "paused"):
            return False
        self._durations.append(time.monotonic() - self._began)
        rescued = bool(self._shielded(self._take_stock, metrics))
        self._shielded(self._attend)
        if self.is_stopping:
            self.close("stopped")
            raise TrainingStopped(0)
        self._began = time.monotonic()
        return rescued

    def rescue(self, error: Exception) -> bool:
        learner = self.course.learner
        return bool(learner and self._shielded(lambda: learner.is_numeric(error) and self._rescue(described(error))))

    def rewound(self, outcome: str = "", verdict: str = "", may_promote: bool = True) -> None:
        """After the course has gone back. A stage that the watchdog had to leave is not entered again unasked."""
        if self.watch and self.watch.is_on:
            self.watch.end(outcome, verdict)
        if self.climb and not self.climb.holds(self.course.stage):
            self.climb = None
            self.course.record("problem", "The run went back to before its curriculum, and now has none.", _THE_RUN)
        if self.climb and self.climb.follow() and not may_promote:
            self.climb.automatic = False

    def resume(self, cause: Cause) -> None:
        if self.state == "paused":
            self.state = "running"
            self.course.record("resume", "", cause)

    def publish(self, reason: str | None = None) -> None:
        course, schedule = self.course, self.studio.schedule
        status = {
            "state": self.state,
            "reason": reason,
            "by_request": self.is_stopping or None,
            "iteration": course.iteration,
            "seconds_per_iteration": median(self._durations) if self._durations else None,
            "headline": course.meter.headline(),
            "stage": course.stage,
            "curriculum": self.climb and self.climb.report(),
            "changed": dict(course.panel.changed),
            "guard": self.watch and self.watch.report,
            "rescues": self.watchdog.rescues,
            "to_replay": len(self._replay),
            "clips_every": schedule and schedule.every,
        }
        course.scribe.replace(mailbox.STATUS, {key: value for key, value in status.items() if value is not None})

    def close(self, state: str = "finished", reason: str | None = None) -> None:
        if self.state in ("starting", "running", "paused"):
            if state == "finished" and self.course.learner and self.course.learner.is_cut_short:
                state, reason = "stopped", "It ended before its last iteration."
            self.state = state
            self._shielded(self._say_goodbye, reason)
            self.course.scribe.close()

    def _say_goodbye(self, reason: str | None) -> None:
        for take in list(self.studio.takes):
            self.studio.drop(take, WrongStateError("the run ended before the recording did", "Use train_play."))
        if self.watch and self.watch.is_on:
            self.watch.end("cancelled", "The run ended first, so the change is in its last checkpoint, unjudged.")
        self.course.record("end", f"{self.state}. {reason}" if reason else self.state, _THE_RUN)
        self.publish(reason)
        self.course.publish()

    def _take_stock(self, metrics: Mapping[str, float]) -> bool:
        """Returns whether the run had to be rescued."""
        course = self.course
        course.iteration += 1
        course.age += 1
        means = course.meter.close(course.iteration, metrics)
        logged = {name: value if value - value == 0 else None for name, value in means.items()}
        course.scribe.append(mailbox.METRICS, {"iteration": course.iteration, "metrics": logged})
        course.check_recovery()
        broken = [name for name in (REWARD, *metrics) if not math.isfinite(means.get(name, 0))]
        if broken or (course.learner and not course.learner.is_finite()):
            return self._rescue(f"NaN or infinity in {', '.join(broken) or 'the weights'}")
        self.watchdog.healthy()
        course.check_changes()
        if self.watch and self.watch.is_on:
            if self.watch.judge():
                self.rewound()
        else:
            self._move_on()
        if self.studio.schedule:
            self.studio.keep_schedule()
        return False

    def _move_on(self) -> None:
        try:
            self._repeat_due()
            if self.climb:
                self.climb.promote()
        except WorkbenchError as error:
            self.course.record("problem", str(error), _THE_RUN)

    def _repeat_due(self) -> None:
        while self._replay and self._replay[0]["iteration"] <= self.course.age:
            step = self._replay.popleft()
            self.course.repeat(step, Cause("the replay", step.get("why")))

    def _rescue(self, problem: str) -> bool:
        watched = self.watch.moment if self.watch and self.watch.is_on else None
        if rescued := self.watchdog.rescue(f"{problem.rstrip('.')}.", watched):
            self.rewound(
                "rolled_back", f"{problem.rstrip('.')}. The run is back where it was before the change.", False
            )
            self.publish()
        return rescued

    def _attend(self) -> None:
        course = self.course
        if time.monotonic() - self._published > _KNOBS_SECONDS:
            self._published = time.monotonic()
            course.publish()
        self.publish()
        self._serve(self, False)
        if self.state == "paused":
            while self.state == "paused" and not self.is_stopping:
                time.sleep(0.02)
                self._serve(self, False)
                if time.monotonic() - self.paused_at > _LONGEST_PAUSE_SECONDS:
                    self.resume(Cause("the run", "Nobody resumed it within an hour."))
            self.publish()

    def _shielded(self, work: Callable[..., Any], *args: Any) -> Any:
        try:
            return work(*args)
        except Exception as error:
            self._complain(error)
        return None

    def _complain(self, error: Exception) -> None:
        if self.course.report_once(f"Steering failed: {described(error)}"):
            say(f"Steering failed ({described(error)}). Training goes on.")
