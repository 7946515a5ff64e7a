"""`wrap`: taps an env where it stands.

A wrapper class would fail the type checks of one library or another, so the env gets methods of its own instead.
"""

import atexit
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from dex_isaac_mcp.config.curriculum import Source, read_plan
from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError, WrongStateError, short_repr
from dex_isaac_mcp.live import requests
from dex_isaac_mcp.live.curriculum import Standing
from dex_isaac_mcp.live.envs import adapter_for
from dex_isaac_mcp.live.learners import learner_for
from dex_isaac_mcp.live.session import Opening, Session
from dex_isaac_mcp.live.writer import say
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.tasks.added_rewards import described

E = TypeVar("E")

_RUN_DIR = "ISAAC_MCP_RUN_DIR"


def wrap(
    env: E,
    session_dir: str | os.PathLike[str] | None = None,
    curriculum: Source | None = None,
    task_id: str | None = None,
    service_every_steps: int | None = None,
    *,
    replay: str | os.PathLike[str] | None = None,
    watchdog: bool = True,
) -> E:
    """Let the `live_*` tools watch and steer this env. Returns it, with `attach_runner` and `register_command` added.

    Args:
        env: Of Isaac Lab, mjlab or Gymnasium, bare or in its RL library's wrapper.
        session_dir: The session's files go into `live/` there. Under `train_start`, by default the run's folder.
        curriculum: "terrain", a JSON file, or the same as Python values.
        task_id: A name to show.
        service_every_steps: With no runner, the steps of an iteration: 100 by default. With one, how often pictures
            and traces are also served within a rollout.
        replay: The `session_dir` of an earlier run, whose interventions are made again at the same iterations.
        watchdog: Whether a NaN rolls the run back.
    """
    run_dir = os.environ.get(_RUN_DIR)
    if not (folder := session_dir or run_dir):
        raise BadArgumentError("wrap has no session_dir", "Give it a folder, such as the run's log folder.")
    if service_every_steps is not None and not (isinstance(service_every_steps, int) and service_every_steps > 0):
        raise BadArgumentError(
            f"service_every_steps is {short_repr(service_every_steps)}", "Give a whole number from 1."
        )
    given = mailbox.read(Path(run_dir, mailbox.OPENING)) if run_dir else {}
    curriculum = given.get("curriculum", curriculum)
    steps = given.get("replay") or (mailbox.interventions(Path(replay).expanduser()) if replay else [])
    plan = None if curriculum is None else read_plan(curriculum)
    adapter = adapter_for(env)
    if not isinstance(tap := getattr(adapter.env.step, "__self__", None), Tap):
        task = task_id or getattr(getattr(adapter.env, "spec", None), "id", None)
        stage = Standing(**given["stage"]) if "stage" in given else None
        opening = Opening(task, service_every_steps, curriculum is not None, plan, steps, watchdog, stage)
        tap = Tap(adapter.env, _open(adapter, Path(folder).expanduser().absolute() / mailbox.FOLDER, opening))
    elif (curriculum is not None or steps or not watchdog) and not given:
        raise WrongStateError(
            "the env is wrapped already, with other options", "Call wrap once, before the runner is made."
        )
    for each in (env, adapter.env):
        vars(each).update(attach_runner=tap.attach_runner, register_command=tap.register_command)
    return env


def wrap_for_launcher(env: Any, runner: Any, session_dir: Path | None = None) -> Session | None:
    """For the launchers. A run that cannot be steered trains all the same, unless it has a curriculum or a replay."""
    try:
        tap: Tap = wrap(env, session_dir).attach_runner.__self__
        tap.attach_runner(runner)
        return tap.session
    except Exception as error:
        if Path(os.environ.get(_RUN_DIR, ""), mailbox.OPENING).exists():
            raise
        say(f"This run cannot be steered: {described(error)}")
    return None


def _open(adapter: Any, folder: Path, opening: Opening) -> Session | None:
    """Of a distributed run, the first process alone has a session."""
    if (opening.has_plan or opening.replay) and int(os.environ.get("WORLD_SIZE") or 1) > 1:
        raise UnsupportedError("a distributed run takes no curriculum or replay", "Run it in one process.")
    if int(os.environ.get("RANK") or 0):
        return None
    try:
        return Session(adapter, folder, opening, requests.serve)
    except OSError as error:
        if opening.has_plan or opening.replay:
            raise
        say(f"This run cannot be steered: {error}. Training goes on.")
        return None


class Tap:
    def __init__(self, env: Any, session: Session | None) -> None:
        self.session, self._step, self._reset, self._close = session, env.step, env.reset, env.close
        if session:
            env.step, env.reset, env.close = self.step, self.reset, self.close
            atexit.register(self._exit)

    def attach_runner(self, runner: Any) -> None:
        """An rsl_rl runner, or skrl's Runner, trainer or agent. Call it before the training begins."""
        if self.session:
            self.session.attach(learner_for(runner))

    def register_command(self, name: str, function: Callable[..., Any]) -> None:
        """For `live_control` and a curriculum's stages to call between rollouts, with keyword arguments."""
        if not (isinstance(name, str) and callable(function)):
            raise BadArgumentError("a command is a name and a function", 'Call register_command("name", function).')
        if self.session:
            self.session.course.commands[name] = function
            self.session.describe()

    def step(self, action: Any = None, **named: Any) -> Any:
        return self._live().step(self._step, named.popitem()[1] if named else action)

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        """One that follows the end of an episode changes no count, and one of some envs only is not followed."""
        session = self._live()
        env, meter = session.course.env, session.course.meter
        is_whole = not (kwargs.get("env_ids") is not None or "reset_mask" in (kwargs.get("options") or ()))
        if is_whole and (env.resets_itself or not meter.tally.latest_dones()):
            session.restart_episodes()
        return session.tried(self._reset, *args, **kwargs)

    def close(self, *args: Any, **kwargs: Any) -> Any:
        atexit.unregister(self._exit)
        self._end(sys.exc_info()[1])
        return self._close(*args, **kwargs)

    def _exit(self) -> None:
        self._end(None if hasattr(sys, "ps1") else getattr(sys, "last_value", None))

    def _end(self, error: BaseException | None) -> None:
        if isinstance(error, Exception):
            self._live().close("failed", f"It raised {described(error)}")
        else:
            self._live().close("stopped" if isinstance(error, KeyboardInterrupt) else "finished")

    def _live(self) -> Session:
        assert self.session
        return self.session
