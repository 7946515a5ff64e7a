"""Starts, reloads and stops the daemon."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from functools import singledispatch
from pathlib import Path
from typing import Any

from dex_isaac_mcp.commands.base import Command
from dex_isaac_mcp.commands.sim.session import Reload, Stop, Stopped, Up
from dex_isaac_mcp.commands.wire import PROTOCOL_VERSION, Load
from dex_isaac_mcp.errors import CancelledError, ProtocolError, StartError, UnsupportedError, WrongStateError
from dex_isaac_mcp.host.call import Call
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.protocol.frames import Progress
from dex_isaac_mcp.runners.base import Job, Runner
from dex_isaac_mcp.runners.local import try_lock, wait_until
from dex_isaac_mcp.runners.registry import get_runner
from dex_isaac_mcp.typed import dump

_GRACE_SECONDS = 3
_REPORT_SECONDS = 0.25


@singledispatch
def run(command: Command, call: Call) -> Any:
    raise NotImplementedError(f"no handler for {type(command).__name__}")


@run.register
def up(command: Up, call: Call) -> Any:
    settings = call.settings
    runner, folder = get_runner(command.runner or settings.runner), address.run_folder(settings.socket)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    wait = _waiter(call, command.timeout)
    with (folder / "start.lock").open("ab") as lock:  # Of two starts at once, the second finds the first one's daemon.
        wait(lambda: try_lock(lock.fileno()))
        wait(lambda: _is_gone(runner, settings.socket) or _status(call))  # One may be on its way in, or out.
        if status := _status(call):
            return _already_up(command, status)
        settings.home.mkdir(parents=True, exist_ok=True)
        address.refusal_path(settings.socket).unlink(missing_ok=True)
        env = {**settings.daemon_env(), "PYTHONUNBUFFERED": "1"}
        runner.start(Job(folder, _daemon_command(command, call), settings.home, env))
        try:
            return {"already_up": False, **wait(lambda: _status_while_starting(runner, call))}
        except BaseException:
            runner.stop(folder, _GRACE_SECONDS)
            raise


@run.register
def reload(command: Reload, call: Call) -> Any:
    get_runner(command.runner or call.settings.runner)
    status = _status(call)
    if status is None:
        flags = ["--pos-iters", str(command.pos_iters)] if command.pos_iters else []
        flags += ["--no-self-collision"] * (command.self_collisions is False)
        shared = {name: getattr(command, name) for name in ("robot", "usd", "gui", "engine", "runner")}
        return up(Up(**shared, ground=command.ground is not False, extra_args=tuple(flags)), call)
    if command.engine not in (None, status["engine"]):
        raise UnsupportedError(f"this release has no {command.engine!r} engine", "Use the embedded engine, 'mujoco'.")
    return {"already_up": False, **call.send("load", {each.name: getattr(command, each.name) for each in fields(Load)})}


@run.register
def down(command: Stop, call: Call) -> Any:
    """By request first; then, for a daemon that a runner started, by TERM and by KILL."""
    socket = call.settings.socket
    runner, folder = get_runner("local"), address.run_folder(socket)
    was_running = not _is_gone(runner, socket)
    with suppress(ProtocolError):
        call.ask("shutdown", _GRACE_SECONDS)
        was_running = True
        wait_until(lambda: _is_gone(runner, socket), _GRACE_SECONDS)
    runner.stop(folder, _GRACE_SECONDS)
    if not _is_gone(runner, socket):
        hint = "It runs in the foreground: end it in its own terminal."
        raise WrongStateError(f"the daemon at {socket} does not stop", hint, address.log_tail(socket))
    if folder.is_dir() and socket.is_socket():
        with suppress(StartError):  # Another daemon has just started, and the socket is its own.
            address.Claim(socket).release()
    return dump(Stopped(was_running))


def _is_gone(runner: Runner, socket: Path) -> bool:
    return not (address.is_claimed(socket) or runner.is_running(address.run_folder(socket)))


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


def _already_up(command: Up, status: dict[str, Any]) -> dict[str, Any]:
    if command.robot or command.usd or command.gui or command.engine or command.extra_args or not command.ground:
        status["note"] = f"The arguments were not applied: {status['robot']} is already loaded. sim_reload changes it."
    return {"already_up": True, **status}


def _daemon_command(command: Up, call: Call) -> tuple[str, ...]:
    flags = [f"--{name}={value}" for name, value in (("robot", command.robot), ("usd", command.usd)) if value]
    flags += ["--gui"] * bool(command.gui) + ["--no-ground"] * (not command.ground)
    flags += [f"--engine={command.engine or call.settings.engine}", *command.extra_args]
    return sys.executable, "-m", "dex_isaac_mcp.daemon", *flags, f"--socket={call.settings.socket}", "--supervised"


def _status_while_starting(runner: Runner, call: Call) -> dict[str, Any] | None:
    socket = call.settings.socket
    if runner.is_running(address.run_folder(socket)):
        return _status(call)
    try:
        refusal = ProtocolError.from_json(json.loads(address.refusal_path(socket).read_text()))
    except (OSError, ValueError):
        raise StartError("the daemon died at its start", "Its log says why.", address.log_tail(socket)) from None
    refusal.details = f"The daemon did not start. Its log is {address.log_path(socket)}"
    raise refusal


def _waiter(call: Call, timeout: float) -> Callable[[Callable[[], Any]], Any]:
    """A function that polls until it gets a result. All its uses share the one time limit, and report progress."""
    began = reported = time.monotonic()

    def wait(poll: Callable[[], Any]) -> Any:
        nonlocal reported
        while not (result := poll()):
            now = time.monotonic()
            if call.cancel.is_set():
                raise CancelledError("sim_up was cancelled", "It leaves no daemon behind.")
            if now - began > timeout:
                message = f"the daemon did not answer in {timeout:g} s"
                raise StartError(message, "Give sim_up a longer timeout.", address.log_tail(call.settings.socket))
            if call.on_progress and now - reported > _REPORT_SECONDS:
                reported = now
                call.on_progress(Progress(round(now - began, 2), None, "starting the simulator"))
            time.sleep(0.01)
        return result

    return wait
