"""The main thread: it runs requests one at a time, and real-time physics between them."""

import logging
import socket
import time

from dex_isaac_mcp import tool_index
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.daemon.connection import Request
from dex_isaac_mcp.daemon.server import SocketServer
from dex_isaac_mcp.errors import CancelledError, InternalError, ReloadedError, to_workbench_error
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.sim.tools.wire import Load, Shutdown
from dex_isaac_mcp.sim.workbench import Workbench
from dex_isaac_mcp.watch.tools import WatchCommand

log = logging.getLogger(__name__)

_REPORT_SECONDS = 0.05
_TICK_SECONDS = 0.004
_MAX_LAG_SECONDS = 0.1  # Real time that was missed beyond this is not made up.
_MAX_STEPS_PER_TICK = 64


class MainLoop:
    """Owns the simulator. Every command that touches it runs here, on the main thread."""

    def __init__(self, bench: Workbench, listener: socket.socket) -> None:
        self._bench = bench
        self._handlers = tool_index.daemon_handlers()
        self._server = SocketServer(listener, bench.status, lambda: bench.load_id)
        self._played_until = 0.0  # The wall-clock time that real-time physics has caught up to.
        bench.wake = self._server.wake
        self._server.wake_on_signals()

    def run(self, leave_after: float | None) -> None:
        """Serve until told to stop, or until no request has come for `leave_after` seconds."""
        bench = self._bench
        last_request = time.monotonic()
        while not bench.stopping and not (leave_after and time.monotonic() - last_request >= leave_after):
            if not bench.playing:
                request = self._server.next_request(bench.idle_seconds or leave_after)
                self._played_until = time.monotonic()
            else:
                due = self._played_until + max(bench.rig.setup.dt, _TICK_SECONDS)
                request = self._server.next_request(max(0.0, due - time.monotonic()))
                self._advance_in_real_time()
            if request and isinstance(request.command, WatchCommand):
                self._answer_watcher(request)
            elif request:
                if not request.is_abandoned():
                    self._execute(request)
                self._server.finish(request)
                last_request = time.monotonic()
            bench.sync_view()

    def stop(self) -> None:
        """Make `run` return. This is safe in a signal handler."""
        self._bench.stopping = True
        self._server.wake()

    def close(self) -> None:
        self._server.close()
        self._bench.close()

    def _advance_in_real_time(self) -> None:
        """Take the physics steps that are due in real time. An error pauses the simulation."""
        bench = self._bench
        now = time.monotonic()
        dt = bench.rig.setup.dt
        self._played_until = max(self._played_until, now - max(_MAX_LAG_SECONDS, 2 * dt))
        # A frame is slow to draw, so requests get their turn after each one.
        steps_due = int((now - self._played_until) / dt)
        steps = min(steps_due, bench.steps_to_next() or _MAX_STEPS_PER_TICK, _MAX_STEPS_PER_TICK)
        self._played_until += steps * dt
        try:
            bench.rig.run(steps, Progress())
        except Exception as error:
            log.error(
                "the simulation was paused by an error: %s",
                error,
                exc_info=isinstance(to_workbench_error(error), InternalError),
            )
            bench.playing = False

    def _refuse_if_reloaded(self, request: Request) -> None:
        """Refuse a command that was meant for an earlier load. A stop, or the load of a named robot, suits any."""
        meant_for = request.load_id or request.connection.seen_load
        command = request.command
        is_for_any = isinstance(command, Shutdown) or (isinstance(command, Load) and (command.robot or command.usd))
        if meant_for != self._bench.load_id and not is_for_any:
            request.connection.seen_load = self._bench.load_id
            message = (
                f"another client has reloaded the simulator since your last call. It now has {self._bench.robot.name}, "
                "without the gains, props and snapshots that you made"
            )
            raise ReloadedError(message, "Nothing was run. Look at sim_status, and call again if this is still right.")

    def _answer_watcher(self, request: Request) -> None:
        """Run a command that only watches. It suits any load, and does not count as a use of the daemon."""
        try:
            request.succeed(dump(self._handlers[type(request.command)](request.command, self._bench, Progress())))
        except Exception as error:
            request.fail(to_workbench_error(error))
        self._server.finish(request)

    def _execute(self, request: Request) -> None:
        bench = self._bench
        name = request.command.spec.wire
        next_report = time.monotonic() + _REPORT_SECONDS

        def on_progress(progress: Progress) -> None:
            """Stop the command if it has been cancelled. Otherwise report its progress, if a report is due."""
            nonlocal next_report
            due = time.monotonic() >= next_report
            if request.cancelled or bench.stopping or (due and request.connection.is_gone()):
                hint = (
                    "A cancelled test or sweep restores the simulator's state. "
                    "Steps that sim_step, sim_wave or a move has already taken are not undone, and a move stops there."
                )
                raise CancelledError(f"{name} was cancelled at {progress.done:,} of {progress.total:,}", hint)
            if due:
                request.report_progress(progress.done, progress.total, progress.message)
                bench.show()
                for watching in self._server.take_watching():
                    self._answer_watcher(watching)
                next_report = time.monotonic() + _REPORT_SECONDS

        bench.busy = name
        try:
            try:
                self._refuse_if_reloaded(request)
                handler = self._handlers[type(request.command)]
                result = dump(handler(request.command, bench, Progress(on_progress)))
                request.connection.seen_load = bench.load_id
            finally:
                bench.busy = None
                bench.publish_status()  # Before the reply, so that the client's next `status` shows the change.
            request.succeed(result)
        except Exception as error:
            failure = to_workbench_error(error)
            if isinstance(failure, InternalError):
                log.exception("%s failed", name)
            request.fail(failure)
