"""Handles tool calls that last longer than an MCP client will wait.

Many clients cancel a request after 60 s, whatever its progress. So a call that waits for a simulator, a job or a run
is answered before then, with the error `still_going`. Its thread keeps working, and the same call again joins it.
"""

import asyncio
import json
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.errors import CancelledError, StillGoingError, WorkbenchError
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.protocol.client import OnProgress
from dex_isaac_mcp.protocol.frames import ProgressReport
from dex_isaac_mcp.tool_index import group_of

WAIT_ARGUMENTS = ("timeout", "wait")

_START_TOOLS = ("sim_up", "sim_reload")  # These keep going even if the client cancels them.
_MOTION_TOOLS = ("sim_move_to", "sim_pick", "sim_place")  # These take long while they are filmed, or on Isaac.
_WAITING_GROUPS = ("train", "live", "exp", "policy")
# At their own `timeout`, these return the job's state. Its default is shortened, so that this comes first.
_TOOLS_WITH_OWN_TIMEOUT = ("train_wait", "train_eval", "train_play", "policy_export")
_OWN_TIMEOUT_FRACTION = 0.9
_KEEP_RESULT_SECONDS = 600


class BackgroundCall:
    """One tool call, on a thread of its own. Its progress goes to whichever request is waiting for it.

    Attributes:
        activity: The message of its latest progress report.
        is_awaited: Whether its caller has been told to come back for the result.
    """

    def __init__(self, host: Host, tool: str, args: Mapping[str, Any]) -> None:
        self.tool = tool
        self.cancel = threading.Event()
        self.outcome: Future[dict[str, Any]] = Future()
        self.activity = ""
        self.started_at = time.monotonic()
        self.ended_at: float | None = None
        self.is_awaited = False
        self._on_progress: OnProgress | None = None
        threading.Thread(target=self._run, args=(host, args), daemon=True).start()

    def _run(self, host: Host, args: Mapping[str, Any]) -> None:
        try:
            self.outcome.set_result(host.request(self.tool, args, on_progress=self._report, cancel=self.cancel))
        except Exception as error:
            self.outcome.set_exception(error)
        self.ended_at = time.monotonic()

    def _report(self, progress: ProgressReport) -> None:
        self.activity = progress.message
        on_progress = self._on_progress  # Read once, because the event loop may clear it.
        if on_progress:
            on_progress(progress)

    async def wait(self, seconds: float | None, on_progress: OnProgress) -> bool:
        """Wait for the call, and return whether it has ended. Cancelling this wait does not cancel the call."""
        loop = asyncio.get_running_loop()
        ended = asyncio.Event()

        def notify(_: object) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(ended.set)

        self.outcome.add_done_callback(notify)
        self._on_progress = on_progress
        try:
            await asyncio.wait_for(ended.wait(), seconds)
        except asyncio.TimeoutError:
            return False
        finally:
            self._on_progress = None
        return True


class CallManager:
    """Runs the tool calls of one server. Only the server's event loop may use it."""

    def __init__(self, host: Host) -> None:
        self.answer_seconds = host.settings.answer_seconds
        self._host = host
        self._detached: dict[str, BackgroundCall] = {}  # Calls that no request waits for, by tool and arguments.

    def has_deadline(self, tool: str) -> bool:
        """Whether this tool is answered within `answer_seconds`, unless its caller asks to wait for longer."""
        may_take_long = tool in (*_START_TOOLS, *_MOTION_TOOLS) or group_of(tool) in _WAITING_GROUPS
        return self.answer_seconds > 0 and may_take_long

    def default_overrides(self, tool: str) -> dict[str, float]:
        """Return the defaults that differ over MCP from those that the tool declares."""
        if self.has_deadline(tool) and tool in _TOOLS_WITH_OWN_TIMEOUT:
            return {"timeout": round(self.answer_seconds * _OWN_TIMEOUT_FRACTION, 3)}
        return {}

    async def answer(
        self, command: type[Command], args: Mapping[str, Any], on_progress: OnProgress
    ) -> tuple[dict[str, Any], str | None]:
        """Start a call, or join the same call from earlier.

        Returns:
            The result, and a note for the agent if that result was ready before this request came.
        """
        tool = str(command.spec.tool)
        given = {name: value for name, value in args.items() if value is not None}
        identifying_args = {name: value for name, value in given.items() if name not in WAIT_ARGUMENTS}
        key = json.dumps([tool, identifying_args], sort_keys=True)
        self._forget_outdated(command, key)
        call = self._detached.pop(key, None)
        note = None
        if call is None:
            call = BackgroundCall(self._host, tool, {**args, **self.default_overrides(tool), **given})
        elif call.ended_at is not None:
            note = f"This answers the earlier call, which ended {time.monotonic() - call.ended_at:.0f} s ago."
        try:
            has_ended = await call.wait(self._seconds_to_wait(tool, given), on_progress)
        except asyncio.CancelledError:
            if tool in _START_TOOLS:
                call.is_awaited = False
                self._detached[key] = call
            else:
                call.cancel.set()
            raise
        if has_ended:
            error = call.outcome.exception()
            if note and isinstance(error, WorkbenchError):
                error.details = f"{note}\n{error.details}".rstrip()
            return call.outcome.result(), note
        call.is_awaited = True
        self._detached[key] = call
        message = f"{tool} is still going after {time.monotonic() - call.started_at:.0f} s"
        if call.activity:
            message += f" ({call.activity})"
        hint = (
            "Nothing has failed. Call the tool again with the same arguments to keep waiting. "
            "That does not start the work a second time."
        )
        raise StillGoingError(message, hint)

    def _seconds_to_wait(self, tool: str, args: Mapping[str, Any]) -> float | None:
        """Return how long to wait before answering `still_going`, or None to wait until the call ends."""
        requested = [args[name] for name in WAIT_ARGUMENTS if isinstance(args.get(name), int | float)]
        if self.has_deadline(tool) and max(requested, default=0) <= self.answer_seconds:
            return self.answer_seconds
        return None

    def _forget_outdated(self, command: type[Command], key: str) -> None:
        """Drop unfetched results that could be mistaken for the result of a new call, now that `command` has come.

        Any other use of the simulator shows that the agent knows that its start is over. In the other groups only a
        write shows that: a job must not be started twice merely because the agent read something in between.
        """
        group = group_of(str(command.spec.tool))
        has_moved_on = group == "sim" or command.spec.effect != "read"
        for other_key, call in list(self._detached.items()):
            if call.ended_at is None:
                continue
            is_superseded = other_key != key and has_moved_on and group_of(call.tool) == group
            is_expired = time.monotonic() - call.ended_at > _KEEP_RESULT_SECONDS
            is_unfinished = isinstance(call.outcome.exception(), CancelledError | StillGoingError)
            if not call.is_awaited or is_superseded or is_expired or is_unfinished:
                del self._detached[other_key]
