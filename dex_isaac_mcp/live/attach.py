"""`wrap`, which opens a live session for an env and hooks the env's methods.

A wrapper class would fail the type checks of one RL library or another, so the env's own methods are replaced instead.
"""

import atexit
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from dex_isaac_mcp.config.curriculum import CurriculumSource, read_curriculum
from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError, WrongStateError, short_repr
from dex_isaac_mcp.live.curriculum import StagePosition
from dex_isaac_mcp.live.envs import adapter_for
from dex_isaac_mcp.live.envs.base import EnvAdapter
from dex_isaac_mcp.live.learners import learner_for
from dex_isaac_mcp.live.request_handlers import serve_requests
from dex_isaac_mcp.live.session import LiveSession, SessionOptions
from dex_isaac_mcp.live.steered_run import is_distributed
from dex_isaac_mcp.live.writer import print_notice
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.tasks.added_rewards import describe_error

E = TypeVar("E")

_RUN_DIR = "ISAAC_MCP_RUN_DIR"


def wrap(
    env: E,
    session_dir: str | os.PathLike[str] | None = None,
    curriculum: CurriculumSource | None = None,
    task_id: str | None = None,
    service_every_steps: int | None = None,
    *,
    replay: str | os.PathLike[str] | None = None,
    watchdog: bool = True,
) -> E:
    """Let the `live_*` tools watch and steer this env. Returns it, with `attach_runner` and `register_command` added.

    Args:
        env: An Isaac Lab, mjlab or Gymnasium env, bare or inside its RL library's wrapper; or an `EnvAdapter`.
        session_dir: The session's files go into `live/` in this folder. If `train_start` launched the script, the
            default is the run's folder.
        curriculum: "terrain", the path of a curriculum's JSON file, or the same content as Python values.
        task_id: A name to show for the task.
        service_every_steps: Without a runner, the number of steps that count as one iteration, 100 by default. With
            a runner, requests for pictures and traces are also served this often during a rollout.
        replay: The `session_dir` of an earlier run, whose changes are made again at the same iterations.
        watchdog: Whether a NaN rolls the run back.
    """
    run_dir = os.environ.get(_RUN_DIR)
    folder = session_dir or run_dir
    if not folder:
        raise BadArgumentError("wrap was given no session_dir", "Give it a folder, such as the run's log folder.")
    if service_every_steps is not None and not (isinstance(service_every_steps, int) and service_every_steps > 0):
        message = f"service_every_steps cannot be {short_repr(service_every_steps)}"
        raise BadArgumentError(message, "Give a whole number of at least 1.")

    # What train_start was given takes precedence over the script's own arguments.
    from_launch = mailbox.read(Path(run_dir, mailbox.STEERING)) if run_dir else {}
    curriculum = from_launch.get("curriculum", curriculum)
    interventions = from_launch.get("replay") or []
    if replay and not interventions:
        interventions = mailbox.interventions(Path(replay).expanduser())
    plan = None if curriculum is None else read_curriculum(curriculum)

    adapter = adapter_for(env)
    tap = getattr(adapter.env.step, "__self__", None)
    if not isinstance(tap, Tap):
        options = SessionOptions(
            task=task_id or getattr(getattr(adapter.env, "spec", None), "id", None),
            service_every_steps=service_every_steps,
            has_curriculum=curriculum is not None,
            plan=plan,
            replay=interventions,
            watchdog=watchdog,
            stage=StagePosition(**from_launch["stage"]) if "stage" in from_launch else None,
        )
        tap = Tap(adapter.env, _open_session(adapter, Path(folder).expanduser().absolute() / mailbox.FOLDER, options))
    elif (curriculum is not None or interventions or not watchdog) and not from_launch:
        hint = "Call wrap once, before the runner is made."
        raise WrongStateError("the env is already wrapped, with other options", hint)
    for target in (env, adapter.env):
        vars(target).update(attach_runner=tap.attach_runner, register_command=tap.register_command)
    return env


def wrap_for_launcher(env: Any, runner: Any, session_dir: Path | None = None) -> LiveSession | None:
    """Wrap an env and attach its runner, for a run that train_start launched.

    A run that cannot be steered trains all the same, unless it was given a curriculum or a replay.
    """
    try:
        tap: Tap = wrap(env, session_dir).attach_runner.__self__
        tap.attach_runner(runner)
        return tap.session
    except Exception as error:
        if Path(os.environ.get(_RUN_DIR, ""), mailbox.STEERING).exists():
            raise
        print_notice(f"This run cannot be steered: {describe_error(error)}")
    return None


def _open_session(adapter: EnvAdapter, folder: Path, options: SessionOptions) -> LiveSession | None:
    """Open a session if possible. In a distributed run, only the first process gets one."""
    needs_session = options.has_curriculum or options.replay
    if needs_session and is_distributed():
        raise UnsupportedError("a distributed run takes no curriculum or replay", "Train in a single process.")
    if int(os.environ.get("RANK") or 0) != 0:
        return None
    try:
        return LiveSession(adapter, folder, options, serve_requests)
    except OSError as error:
        if needs_session:
            raise
        print_notice(f"This run cannot be steered: {error}. Training continues.")
        return None


class Tap:
    """The methods that `wrap` puts on an env. Without a session, it leaves `step`, `reset` and `close` alone."""

    def __init__(self, env: Any, session: LiveSession | None) -> None:
        self.session = session
        self._step, self._reset, self._close = env.step, env.reset, env.close
        if session:
            env.step, env.reset, env.close = self.step, self.reset, self.close
            atexit.register(self._on_exit)

    def attach_runner(self, runner: Any) -> None:
        """Connect an rsl_rl runner, skrl's Runner, trainer or agent, or a `Learner`. Call it before training begins."""
        if self.session:
            self.session.attach(learner_for(runner))

    def register_command(self, name: str, function: Callable[..., Any]) -> None:
        """Let `live_control` and a curriculum's stages call a function between rollouts, with keyword arguments."""
        if not (isinstance(name, str) and callable(function)):
            hint = 'Call it as register_command("name", function).'
            raise BadArgumentError("register_command needs a name and a function", hint)
        if self.session:
            self.session.run.commands[name] = function
            self.session.publish_description()

    def step(self, action: Any = None, **kwargs: Any) -> Any:
        """Step the env. Libraries name the one argument differently, so any keyword is taken as the action."""
        return self._require_session().step(self._step, kwargs.popitem()[1] if kwargs else action)

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        """Reset the env, and stop counting the episodes that this cuts short.

        A reset after the end of an episode changes no count, and a reset of only some of the envs is not tracked.
        """
        session = self._require_session()
        run = session.run
        is_partial = kwargs.get("env_ids") is not None or "reset_mask" in (kwargs.get("options") or ())
        if not is_partial and (run.env.resets_itself or not run.meter.accumulator.latest_dones()):
            session.restart_episodes()
        return session.call_env(self._reset, *args, **kwargs)

    def close(self, *args: Any, **kwargs: Any) -> Any:
        """Close the session, and then the env."""
        atexit.unregister(self._on_exit)
        self._close_session(sys.exc_info()[1])
        return self._close(*args, **kwargs)

    def _on_exit(self) -> None:
        is_interactive = hasattr(sys, "ps1")  # There, the last exception did not end the program.
        self._close_session(None if is_interactive else getattr(sys, "last_value", None))

    def _close_session(self, error: BaseException | None) -> None:
        if isinstance(error, Exception):
            self._require_session().close("failed", f"The training script raised {describe_error(error)}")
        else:
            self._require_session().close("stopped" if isinstance(error, KeyboardInterrupt) else "finished")

    def _require_session(self) -> LiveSession:
        assert self.session
        return self.session
