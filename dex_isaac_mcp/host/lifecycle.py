"""Starts, reloads and stops the daemon."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from dex_isaac_mcp.commands.sim.session import Reload, Stop, Stopped, Up
from dex_isaac_mcp.commands.wire import PROTOCOL_VERSION, Load
from dex_isaac_mcp.errors import ProtocolError, StartError, WrongStateError
from dex_isaac_mcp.host.call import Call
from dex_isaac_mcp.host.placement import Placement
from dex_isaac_mcp.host.waiting import Waiter
from dex_isaac_mcp.locks import try_lock
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.runners.base import Job, Runner, wait_until
from dex_isaac_mcp.runners.compose import is_mounted
from dex_isaac_mcp.runners.registry import get_runner, runner_of
from dex_isaac_mcp.settings import Settings

_GRACE_SECONDS = 3
_RESTART_SECONDS = 900
_SWITCHES = {
    "gui": ("--headless", "--gui"),
    "ground": ("--no-ground", "--ground"),
    "self_collisions": ("--no-self-collision", "--self-collision"),
}


def up(command: Up, call: Call) -> Any:
    settings, waiter = call.settings, Waiter(call, command.timeout)
    with _start_lock(settings) as lock:  # Of two starts at once, the second finds the first one's daemon.
        waiter.until(lambda: try_lock(lock))
        waiter.until(lambda: _status(call) or is_gone(settings))  # One may be on its way in, or out.
        if status := _status(call):
            if command != replace(Up(), timeout=command.timeout):
                status["note"] = f"The arguments were not applied: {status['robot']} is loaded. sim_reload changes it."
            return {"already_up": True, **status}
        placement = Placement.choose(settings, command.engine, command.runner)
        gui = placement.has_window_by_default() if command.gui is None else command.gui
        runner = get_runner(placement.runner, settings)
        return _start(
            runner, placement.job([*_flags(replace(command, gui=gui)), *command.extra_args], waiter.ask), waiter
        )


def reload(command: Reload, call: Call) -> Any:
    """In the same process where it can be. Otherwise the robot is read first, and only then the daemon replaced."""
    settings, folder = call.settings, address.run_folder(call.settings.socket)
    status, waiter = _status(call), Waiter(call, _RESTART_SECONDS)
    loaded = _loaded(settings) if status or settings.socket.is_socket() else {}  # A daemon that died left its socket.
    was = Placement(settings, loaded["engine"], runner_of(folder, settings).name) if loaded else None
    if was and command.engine in (None, was.engine):
        placement = replace(was, runner=command.runner or was.runner)
    else:
        placement = Placement.choose(settings, command.engine, command.runner)
    runner = get_runner(placement.runner, settings)
    kept = [f for f in loaded.get("flags", []) if placement == was or not f.startswith("--device")]
    flags = [*kept, *["--usd="] * bool(command.robot), *_flags(command)]
    if status and (not was or (placement == was and loaded["reloads"])):
        files = placement.files_of(flags, waiter.ask)
        if runner.name == "local" or all(is_mounted(file, folder, settings) for file in files):
            return {"already_up": False, **call.send("load", {f.name: getattr(command, f.name) for f in fields(Load)})}
    if status and not loaded.get("supervised"):
        raise WrongStateError("this needs a new process, and the daemon runs in the foreground", "Start it again.")
    job = placement.job(flags, waiter.ask)
    with _start_lock(settings) as lock:
        waiter.until(lambda: try_lock(lock))
        _stop(call)
        return _start(runner, job, waiter)


def down(command: Stop, call: Call) -> Stopped:
    """The lock keeps a new daemon from starting meanwhile. A start that holds it is stopped like any daemon."""
    with _start_lock(call.settings) as lock:
        try_lock(lock)
        return Stopped(_stop(call))


@contextmanager
def apart(settings: Settings, purpose: str) -> Iterator[Settings]:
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
        wait_until(lambda: is_gone(settings), 1)
        error.details = address.log_tail(settings.socket)
    elif error.code == "daemon_down" and not is_gone(settings):
        return ProtocolError("the daemon is starting or stopping", "sim_up waits for it.", code=error.code)
    elif (
        error.message.startswith("no file")
        and runner_of(address.run_folder(settings.socket), settings).name == "compose"
    ):
        error.hint += f" The container sees only the folders that it mounts: put the file under {settings.home}."
    return error


@contextmanager
def _start_lock(settings: Settings) -> Iterator[int]:
    folder = address.run_folder(settings.socket)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "start.lock").open("ab") as lock:
        yield lock.fileno()


def _flags(command: Up | Reload) -> list[str]:
    given = {name: value for name, value in vars(command).items() if value is not None}
    valued = [f"--{name.replace('_', '-')}={given[name]}" for name in ("robot", "usd", "pos_iters") if given.get(name)]
    return valued + [pair[given[name]] for name, pair in _SWITCHES.items() if name in given]


def _loaded(settings: Settings) -> dict[str, Any]:
    try:
        return dict(json.loads(address.loaded_path(settings.socket).read_text()))
    except (OSError, ValueError):
        return {}


def _start(runner: Runner, job: Job, waiter: Waiter) -> Any:
    call = waiter.call
    call.settings.home.mkdir(parents=True, exist_ok=True)
    address.refusal_path(call.settings.socket).unlink(missing_ok=True)
    try:
        runner.start(job, waiter.tick)
        waiter.restart_clock()  # An image that had to be built first does not count.
        return {"already_up": False, **waiter.until(lambda: _status_while_starting(runner, call))}
    except BaseException:
        runner.stop(job.folder, _GRACE_SECONDS)
        raise


def _stop(call: Call) -> bool:
    """By request first; then, for a daemon that a runner started, by TERM and by KILL."""
    settings, socket = call.settings, call.settings.socket
    folder = address.run_folder(socket)
    was_running = not is_gone(settings)
    with suppress(ProtocolError):
        call.ask("shutdown", _GRACE_SECONDS)
        was_running = True
        wait_until(lambda: is_gone(settings), _GRACE_SECONDS)
    runner_of(folder, settings).stop(folder, _GRACE_SECONDS)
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


def _status_while_starting(runner: Runner, call: Call) -> dict[str, Any] | None:
    socket = call.settings.socket
    if runner.is_running(address.run_folder(socket)):
        return _status(call)
    try:
        refusal = ProtocolError.from_json(json.loads(address.refusal_path(socket).read_text()))
    except (OSError, ValueError):
        raise StartError("the daemon died at its start", "Its log says why.", address.log_tail(socket, 40)) from None
    refusal.details = f"The daemon did not start. Its log is {address.log_path(socket)}"
    raise refusal
