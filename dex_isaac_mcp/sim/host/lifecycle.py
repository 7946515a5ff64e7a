"""Starts, reloads and stops the daemon."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import CancelledError, ProtocolError, StartError, StillGoingError, WrongStateError
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.runners.base import Job, read_record, wait_until
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.compose import is_mounted
from dex_isaac_mcp.runners.registry import get_runner, runner_of
from dex_isaac_mcp.runners.supervisor import write_json
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.host.placement import Placement
from dex_isaac_mcp.sim.host.waiting import Waiter, is_starting, stopping
from dex_isaac_mcp.sim.tools.session import Reload, Stop, Stopped, Up
from dex_isaac_mcp.sim.tools.wire import PROTOCOL_VERSION, Load

_GRACE_SECONDS = 3
_GIVE_UP_SECONDS = 30
_SWITCHES = {
    "gui": ("--headless", "--gui"),
    "ground": ("--no-ground", "--ground"),
    "self_collisions": ("--no-self-collision", "--self-collision"),
}


def up(command: Up, call: Call) -> Any:
    settings, waiter = call.settings, Waiter(call, command.timeout)
    with waiter.turn():  # Of two starts at once, the second finds the first one's daemon.
        if _is_under_way(command, settings):
            return _await_daemon(waiter, goes_on=True)
        if status := _settled_status(waiter):
            if command != replace(Up(), timeout=command.timeout):
                status["note"] = f"The arguments were not applied: {status['robot']} is loaded. sim_reload changes it."
            return {"already_up": True, **status}
        placement = Placement.choose(settings, command.engine, command.runner)
        gui = placement.has_window_by_default() if command.gui is None else command.gui
        job = placement.job([*_flags(replace(command, gui=gui)), *command.extra_args], waiter.ask)
        return _start(command, placement, job, waiter)


def reload(command: Reload, call: Call) -> Any:
    """In the same process where it can be. Otherwise the robot is read first, and only then the daemon replaced."""
    settings, waiter = call.settings, Waiter(call, command.timeout)
    with waiter.turn():
        if _is_under_way(command, settings):
            return _await_daemon(waiter, goes_on=True)
        if started := _restart_if_needed(command, waiter):
            return started
    return {"already_up": False, **call.send("load", {f.name: getattr(command, f.name) for f in fields(Load)})}


def _restart_if_needed(command: Reload, waiter: Waiter) -> Any:
    """The new daemon's status, or None where the one that runs can load the robot itself."""
    settings, folder = waiter.settings, address.run_folder(waiter.settings.socket)
    status = _settled_status(waiter)
    loaded = _loaded(settings) if status or settings.socket.is_socket() else {}  # A daemon that died left its socket.
    was = Placement(settings, loaded["engine"], runner_of(folder, settings).name) if loaded else None
    if was and command.engine in (None, was.engine):
        placement = replace(was, runner=command.runner or was.runner)
    else:
        placement = Placement.choose(settings, command.engine, command.runner)
    kept = [f for f in loaded.get("flags", []) if placement == was or not f.startswith("--device")]
    flags = [*kept, *["--usd="] * bool(command.robot), *_flags(command)]
    if status and (not was or (placement == was and loaded["reloads"])):
        files = placement.files_of(flags, waiter.ask)
        if placement.runner == "local" or all(is_mounted(file, folder, settings) for file in files):
            return None
    if status and not loaded.get("supervised"):
        raise WrongStateError("this needs a new process, and the daemon runs in the foreground", "Start it again.")
    job = placement.job(flags, waiter.ask)
    _stop(waiter.call)
    return _start(command, placement, job, waiter)


def down(command: Stop, call: Call) -> Stopped:
    """A start that is under way gives up first, so that it neither outlives this nor takes it for a crash."""
    settings = call.settings
    was_starting = is_starting(settings)
    with stopping(settings):
        has_given_up = wait_until(lambda: not is_starting(settings), _GIVE_UP_SECONDS)
        was_running = _stop(call)
    if not has_given_up:
        message = f"a sim_up or sim_reload has not given up in {_GIVE_UP_SECONDS} s, and may yet start a daemon"
        raise WrongStateError(message, "Its process may be suspended. End that, and call sim_down again.")
    return Stopped(was_starting or was_running)


@contextmanager
def temporary_daemon(settings: Settings, purpose: str) -> Iterator[Settings]:
    """Settings with a socket of their own, in a passing folder that a container sees. Their daemon ends with them."""
    settings.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{purpose}-", dir=settings.cache) as folder:
        own = replace(settings, socket=Path(folder, "simd.sock"), tools=None)
        try:
            yield own
        finally:
            down(Stop(), Call(own))


def is_gone(settings: Settings) -> bool:
    folder = address.run_folder(settings.socket)
    return not (runner_of(folder, settings).is_running(folder) or address.is_claimed(settings.socket))


def explain_absence(error: ProtocolError, settings: Settings) -> ProtocolError:
    """Ask the runner too: it adds how a container ended to the log, and fails if it cannot tell whether one runs."""
    if error.code == "daemon_died":
        wait_until(lambda: is_starting(settings) or is_gone(settings), 1)
        error.details = address.log_tail(settings.socket)
    elif error.code == "daemon_down" and (is_starting(settings) or not is_gone(settings)):
        return ProtocolError("the daemon is starting or stopping", "sim_up waits for it.", code=error.code)
    elif error.code == "daemon_down" and address.starting_path(settings.socket).exists():
        message, tail = "the last start failed while no call waited for it", address.log_tail(settings.socket)
        return ProtocolError(message, "Its log says why. sim_up tries again.", tail, error.code)
    elif (
        error.message.startswith("no file")
        and runner_of(address.run_folder(settings.socket), settings).name == "compose"
    ):
        error.hint += f" The container sees only the folders that it mounts: put the file under {settings.home}."
    return error


def _flags(command: Up | Reload) -> list[str]:
    given = {name: value for name, value in vars(command).items() if value is not None}
    valued = [f"--{name.replace('_', '-')}={given[name]}" for name in ("robot", "usd", "pos_iters") if given.get(name)]
    return valued + [pair[given[name]] for name, pair in _SWITCHES.items() if name in given]


def _loaded(settings: Settings) -> dict[str, Any]:
    try:
        return dict(json.loads(address.loaded_path(settings.socket).read_text()))
    except (OSError, ValueError):
        return {}


def _request_of(command: Up | Reload) -> dict[str, Any]:
    return {"tool": command.spec.tool, **dump(command), "timeout": None}


def _is_under_way(command: Up | Reload, settings: Settings) -> bool:
    """Whether the same call has been made before, and the daemon that it began is still starting."""
    path = address.starting_path(settings.socket)
    return read_record(path.parent, path.name).get("request") == _request_of(command) and not is_gone(settings)


def _settled_status(waiter: Waiter) -> dict[str, Any] | None:
    """Of the daemon, once one that is on its way in or out has got there."""
    found = waiter.until(lambda: _status(waiter.call) or is_gone(waiter.settings))
    return found if isinstance(found, dict) else None


def _start(command: Up | Reload, placement: Placement, job: Job, waiter: Waiter) -> Any:
    settings = waiter.settings
    runner = get_runner(placement.runner, settings)
    waiter.require_no_stop()
    settings.home.mkdir(parents=True, exist_ok=True)
    address.refusal_path(settings.socket).unlink(missing_ok=True)
    try:
        write_json(address.starting_path(settings.socket), request=_request_of(command))
        runner.start(job, waiter.tick)
    except BaseException:
        _abandon(settings)
        raise
    waiter.restart_clock()  # An image that had to be built first does not count.
    return _await_daemon(waiter, goes_on=placement.engine == "isaac")


def _await_daemon(waiter: Waiter, goes_on: bool) -> Any:
    """A start that `goes_on` outlives a cancel and the timeout: Isaac's takes minutes, which a client may not wait."""
    if goes_on:
        waiter.let_go_on()
    try:
        return {"already_up": False, **waiter.until(lambda: _status_while_starting(waiter.call))}
    except BaseException as error:
        if goes_on and isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt(waiter.after_cancel) from None
        if not (goes_on and isinstance(error, CancelledError | StillGoingError)):
            _abandon(waiter.settings)
        raise


def _abandon(settings: Settings) -> None:
    """End what a runner has started, be it up or not."""
    folder = address.run_folder(settings.socket)
    address.starting_path(settings.socket).unlink(missing_ok=True)
    runner_of(folder, settings).stop(folder, _GRACE_SECONDS)


def _stop(call: Call) -> bool:
    """By request first; then, for a daemon that a runner started, by TERM and by KILL."""
    settings, socket = call.settings, call.settings.socket
    was_running = not is_gone(settings)
    with suppress(ProtocolError):
        call.ask("shutdown", _GRACE_SECONDS)
        was_running = True
        wait_until(lambda: is_gone(settings), _GRACE_SECONDS)
    _abandon(settings)
    if not is_gone(settings):
        hint = "It runs in the foreground: end it in its own terminal."
        raise WrongStateError(f"the daemon at {socket} does not stop", hint, address.log_tail(socket))
    if socket.is_socket():
        with suppress(StartError):  # Taking the claim removes a socket that is stale, and no other.
            address.Claim(socket).release()
    return was_running


def _status(call: Call) -> dict[str, Any] | None:
    try:
        status: dict[str, Any] = call.ask("status")
    except ProtocolError as error:
        if error.code in ("daemon_down", "daemon_died"):
            return None
        raise
    if status.get("protocol") != PROTOCOL_VERSION:
        raise WrongStateError("the running daemon is of another release", "Call sim_down, then sim_up.")
    return status


def _status_while_starting(call: Call) -> dict[str, Any] | None:
    socket, folder = call.settings.socket, address.run_folder(call.settings.socket)
    if runner_of(folder, call.settings).is_running(folder):
        return _status(call)
    if not address.log_path(socket).exists():
        raise StartError(f"{folder} was deleted during the start", "Call sim_up again.")
    try:
        refusal = ProtocolError.from_json(json.loads(address.refusal_path(socket).read_text()))
    except (OSError, ValueError):
        raise StartError("the daemon died at its start", "Its log says why.", address.log_tail(socket, 40)) from None
    refusal.details = f"The daemon did not start. Its log is {address.log_path(socket)}"
    raise refusal
