"""Starts, reloads and stops the daemon.

The results of `up` and `reload` are the JSON form of `Started`: the daemon's status is passed on as it came.
"""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import (
    CancelledError,
    ProtocolError,
    ReloadedError,
    StartError,
    StillGoingError,
    WrongStateError,
)
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.runners.base import Job, read_record, wait_until
from dex_isaac_mcp.runners.call import RELOAD_NOTE, Call
from dex_isaac_mcp.runners.compose import is_mounted
from dex_isaac_mcp.runners.registry import get_runner, runner_of
from dex_isaac_mcp.runners.supervisor import write_json
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.host.daemon_state import DaemonState, to_flags
from dex_isaac_mcp.sim.host.placement import Placement
from dex_isaac_mcp.sim.host.waiting import StartWaiter, is_starting, stopping
from dex_isaac_mcp.sim.tools.session import Down, Reload, StopResult, Up
from dex_isaac_mcp.sim.tools.wire import PROTOCOL_VERSION, Load

_GRACE_SECONDS = 3  # How long a daemon gets to end, before the next and harder way is tried.
_GIVE_UP_SECONDS = 30  # How long sim_down waits for a start to give up.


def up(command: Up, call: Call) -> Any:
    """Handle sim_up: start a daemon unless one is running, and give its status."""
    settings = call.settings
    waiter = StartWaiter(call, command.timeout)
    with waiter.start_lock():  # Of two starts at once, the second finds the first one's daemon.
        if _is_under_way(command, settings):
            return _await_daemon(waiter, outlives_wait=True)
        if status := _settled_status(waiter):
            if command != replace(Up(), timeout=command.timeout):
                status["note"] = (
                    f"The arguments were ignored, because the simulator is already running with {status['robot']}. "
                    "Use sim_reload to change what is loaded."
                )
            if call.catch_up():
                status["note"] = f"{RELOAD_NOTE} {status.get('note', '')}".rstrip()
            return {"already_up": True, **status}
        placement = Placement.choose(settings, command.engine, command.runner)
        gui = placement.has_window_by_default() if command.gui is None else command.gui
        flags = to_flags(_load_arguments(replace(command, gui=gui)))
        job = placement.job([*flags, *command.extra_args], waiter.run_worker)
        return _start_daemon(command, placement, job, waiter)


def reload(command: Reload, call: Call) -> Any:
    """Handle sim_reload, in the running daemon if it can load the robot, and otherwise in a new one."""
    settings = call.settings
    waiter = StartWaiter(call, command.timeout)
    with waiter.start_lock():
        if _is_under_way(command, settings):
            return _await_daemon(waiter, outlives_wait=True)
        if started := _restart_if_needed(command, waiter):
            return started
    return {"already_up": False, **call.send("load", _load_arguments(command))}


def _restart_if_needed(command: Reload, waiter: StartWaiter) -> Any:
    """Start a new daemon and give its status, or give None if the running one can load the robot itself.

    For Isaac and for a container, the robot is read before the old daemon is stopped, so a bad file leaves it running.
    """
    settings = waiter.settings
    folder = address.run_folder(settings.socket)
    is_running = bool(_settled_status(waiter))
    if is_running and not (command.robot or command.usd) and waiter.call.catch_up():
        raise ReloadedError(RELOAD_NOTE, "Nothing was reloaded. Look at sim_status, and call again or give `robot`.")
    # A daemon that died has left its socket, and what it had loaded is kept too.
    state = DaemonState.read(settings.socket) if is_running or settings.socket.is_socket() else None
    old_placement = Placement(settings, state.engine, runner_of(folder, settings).name) if state else None
    if old_placement and command.engine in (None, old_placement.engine):
        placement = replace(old_placement, runner=command.runner or old_placement.runner)
    else:
        placement = Placement.choose(settings, command.engine, command.runner)
    is_same_placement = placement == old_placement
    flags = _reload_flags(command, state, keep_device=is_same_placement)
    if is_running and (not state or (is_same_placement and state.reloads)):
        files = placement.files_of(flags, waiter.run_worker)
        if placement.runner == "local" or all(is_mounted(file, folder, settings) for file in files):
            return None
    if is_running and not (state and state.supervised):
        message = "this reload needs a new daemon, but the running one was started in the foreground"
        raise WrongStateError(message, "Stop it in its terminal, and start it again with the new settings.")
    job = placement.job(flags, waiter.run_worker)
    _stop_daemon(waiter.call)
    return _start_daemon(command, placement, job, waiter)


def down(command: Down, call: Call) -> StopResult:
    """Handle sim_down.

    A start that is under way is made to give up first. Otherwise it could outlive this call, or report the stop as a
    crash.
    """
    settings = call.settings
    call.seen_loads.pop(settings.socket, None)
    was_starting = is_starting(settings)
    with stopping(settings):
        has_given_up = wait_until(lambda: not is_starting(settings), _GIVE_UP_SECONDS)
        was_running = _stop_daemon(call)
    if not has_given_up:
        message = (
            f"a call of sim_up or sim_reload is still under way after {_GIVE_UP_SECONDS} s, and may start a daemon"
        )
        hint = "The process that made that call may be suspended. End it, and call sim_down again."
        raise WrongStateError(message, hint)
    return StopResult(was_starting or was_running)


@contextmanager
def temporary_daemon(settings: Settings, purpose: str) -> Iterator[Settings]:
    """Give settings under which a second daemon can be started, and stop that daemon at the end.

    Its socket is in a temporary folder of the cache, where a container can see it. `purpose` begins the folder's name.
    """
    settings.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{purpose}-", dir=settings.cache) as folder:
        temporary = replace(settings, socket=Path(folder, "simd.sock"), tools=None, sim=None)
        try:
            yield temporary
        finally:
            down(Down(), Call(temporary))


def is_gone(settings: Settings) -> bool:
    """Whether no runner has a daemon for this socket, and no process holds the socket."""
    folder = address.run_folder(settings.socket)
    return not (runner_of(folder, settings).is_running(folder) or address.is_claimed(settings.socket))


def explain_absence(error: ProtocolError, settings: Settings) -> ProtocolError:
    """Improve an error from the daemon's socket with what the host knows about the daemon.

    This asks the runner, which adds to the log how a container ended, and raises if it cannot tell whether one runs.
    """
    if error.code == "daemon_died":
        wait_until(lambda: is_starting(settings) or is_gone(settings), 1)
        error.details = address.log_tail(settings.socket)
    elif error.code == "daemon_down" and (is_starting(settings) or not is_gone(settings)):
        return ProtocolError(
            "the daemon is starting or stopping", "Call sim_up, which waits until it is ready.", code=error.code
        )
    elif error.code == "daemon_down" and address.starting_path(settings.socket).exists():
        message = "the daemon's last start failed in the background"
        hint = "The end of its log is below. Fix the cause, and call sim_up again."
        return ProtocolError(message, hint, address.log_tail(settings.socket), error.code)
    elif error.code == "daemon_down" and settings.sim:
        hint = f'sim_status lists those that are. To start this one, call sim_up with sim="{settings.sim}".'
        return ProtocolError(f"no simulator named {settings.sim!r} is running", hint, code=error.code)
    elif (
        error.message.startswith("no file")
        and runner_of(address.run_folder(settings.socket), settings).name == "compose"
    ):
        error.hint += f" The container sees only the folders that it mounts. Put the file under {settings.home}."
    return error


def _load_arguments(command: Up | Reload) -> dict[str, Any]:
    """The arguments that say what to load, as opposed to where the daemon runs. sim_up lacks some, which are None."""
    return {field.name: getattr(command, field.name, None) for field in fields(Load)}


def _reload_flags(command: Reload, state: DaemonState | None, keep_device: bool) -> list[str]:
    """The flags of the last load, followed by those that the reload changes. Of two, the later one counts."""
    flags = list(state.flags) if state else []
    if not keep_device:
        flags = [flag for flag in flags if not flag.startswith("--device")]
    if command.robot:
        flags.append("--usd=")  # An earlier `usd` replaced the old robot's model, and must not replace the new robot's.
    return flags + to_flags(_load_arguments(command))


def _request_of(command: Up | Reload) -> dict[str, Any]:
    """The call as it is stored during a start, so that a repeat of it is recognised whatever its timeout."""
    return {"tool": command.spec.tool, **dump(command), "timeout": None}


def _is_under_way(command: Up | Reload, settings: Settings) -> bool:
    """Whether the same call has been made before, and the daemon that it began is still starting."""
    path = address.starting_path(settings.socket)
    return read_record(path.parent, path.name).get("request") == _request_of(command) and not is_gone(settings)


def _settled_status(waiter: StartWaiter) -> dict[str, Any] | None:
    """Wait for a daemon that is starting or stopping, and give its status, or None if there is no daemon."""
    found = waiter.wait_for(lambda: _read_status(waiter.call) or is_gone(waiter.settings))
    return found if isinstance(found, dict) else None


def _start_daemon(command: Up | Reload, placement: Placement, job: Job, waiter: StartWaiter) -> Any:
    """Submit the daemon's job, and wait for its status."""
    settings = waiter.settings
    runner = get_runner(placement.runner, settings)
    waiter.require_no_stop()
    settings.home.mkdir(parents=True, exist_ok=True)
    address.refusal_path(settings.socket).unlink(missing_ok=True)
    try:
        write_json(address.starting_path(settings.socket), request=_request_of(command))
        runner.start(job, waiter.tick)
    except BaseException:
        _stop_job(settings)
        raise
    waiter.restart_clock()  # The time that it took to build an image does not count towards the timeout.
    return _await_daemon(waiter, outlives_wait=placement.engine == "isaac")


def _await_daemon(waiter: StartWaiter, outlives_wait: bool) -> Any:
    """Wait for a daemon that is starting, and give its status. If the wait fails, stop the daemon.

    Args:
        outlives_wait: Whether the start continues after a cancel or the timeout. Isaac takes minutes to start, and an
            MCP client may not wait that long.
    """
    if outlives_wait:
        waiter.let_start_outlive_wait()
    try:
        status = waiter.wait_for(lambda: _status_while_starting(waiter.call))
        waiter.call.catch_up()
        return {"already_up": False, **status}
    except BaseException as error:
        if outlives_wait and isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt(waiter.after_cancel) from None
        if not (outlives_wait and isinstance(error, CancelledError | StillGoingError)):
            _stop_job(waiter.settings)
        raise


def _stop_job(settings: Settings) -> None:
    """Stop whatever a runner has started for this socket, whether or not it has come up."""
    folder = address.run_folder(settings.socket)
    address.starting_path(settings.socket).unlink(missing_ok=True)
    runner_of(folder, settings).stop(folder, _GRACE_SECONDS)


def _stop_daemon(call: Call) -> bool:
    """Stop the daemon, and return whether one was running.

    It is asked to shut down first. If a runner started it, it then gets SIGTERM, and at last SIGKILL.
    """
    settings = call.settings
    socket = settings.socket
    was_running = not is_gone(settings)
    with suppress(ProtocolError):
        call.ask("shutdown", _GRACE_SECONDS)
        was_running = True
        wait_until(lambda: is_gone(settings), _GRACE_SECONDS)
    _stop_job(settings)
    if not is_gone(settings):
        hint = "It was started in the foreground. End it in its own terminal."
        raise WrongStateError(f"the daemon at {socket} does not stop", hint, address.log_tail(socket))
    if socket.is_socket():
        with suppress(StartError):  # Taking the claim removes a socket that is stale, and no other.
            address.Claim(socket).release()
    return was_running


def _read_status(call: Call) -> dict[str, Any] | None:
    """The daemon's status, or None if no daemon answers."""
    try:
        status: dict[str, Any] = call.ask("status")
    except ProtocolError as error:
        if error.code in ("daemon_down", "daemon_died"):
            return None
        raise
    if status.get("protocol") != PROTOCOL_VERSION:
        raise WrongStateError(
            "the running daemon belongs to another release of dex-isaac-mcp", "Call sim_down, then sim_up."
        )
    return status


def _status_while_starting(call: Call) -> dict[str, Any] | None:
    """The daemon's status, or None while it is still starting. If it has ended, raise the reason."""
    socket = call.settings.socket
    folder = address.run_folder(socket)
    if runner_of(folder, call.settings).is_running(folder):
        return _read_status(call)
    if not address.log_path(socket).exists():
        raise StartError(f"{folder} was deleted during the start", "Call sim_up again.")
    try:
        refusal = ProtocolError.from_json(json.loads(address.refusal_path(socket).read_text()))
    except (OSError, ValueError):
        hint = "The end of its log is below. Fix the cause, and call sim_up again."
        raise StartError("the daemon died while it was starting", hint, address.log_tail(socket, 40)) from None
    refusal.details = f"The daemon did not start. Its log is {address.log_path(socket)}"
    raise refusal
