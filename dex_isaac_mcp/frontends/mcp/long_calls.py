"""Tool calls that last longer than an MCP client waits.

Many clients cancel a request after 60 s, whatever its progress. So a call that waits for a start, a job or a run is
answered before that, with "still going". Its thread works on, and the same call again joins it.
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
from dex_isaac_mcp.protocol.frames import Progress
from dex_isaac_mcp.tool_index import group_of

WAIT_ARGUMENTS = ("timeout", "wait")

_STARTS = ("sim_up", "sim_reload")  # These go on after a cancel too.
_WAITING_GROUPS = ("train", "live", "exp")
_ANSWER_FOR_THEMSELVES = ("train_wait", "train_eval", "train_play")  # At their timeout, with how the job stands.
_SHARE_FOR_OWN_ANSWER = 0.9
_KEPT_SECONDS = 600


class Work:
    """One tool call, on a thread of its own. Its progress goes to whoever waits for it now.

    Its answer `is_owed` once a caller has been told to come back for it.
    """

    def __init__(self, host: Host, tool: str, args: Mapping[str, Any]) -> None:
        self.tool, self.cancel = tool, threading.Event()
        self.outcome: Future[dict[str, Any]] = Future()
        self.listener: OnProgress | None = None
        self.doing, self.began = "", time.monotonic()
        self.ended: float | None = None
        self.is_owed = False
        threading.Thread(target=self._run, args=(host, args), daemon=True).start()

    def _run(self, host: Host, args: Mapping[str, Any]) -> None:
        try:
            self.outcome.set_result(host.request(self.tool, args, on_progress=self._report, cancel=self.cancel))
        except Exception as error:
            self.outcome.set_exception(error)
        self.ended = time.monotonic()

    def _report(self, progress: Progress) -> None:
        self.doing = progress.message
        if listener := self.listener:
            listener(progress)

    async def wait(self, seconds: float | None, listener: OnProgress) -> bool:
        """Whether it has ended. Cancelling this wait leaves the work alone."""
        loop, ended = asyncio.get_running_loop(), asyncio.Event()
        self.outcome.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(ended.set))
        self.listener = listener
        try:
            await asyncio.wait_for(ended.wait(), seconds)
        except asyncio.TimeoutError:
            return False
        finally:
            self.listener = None
        return True


class Calls:
    """The tool calls of one server. Only its event loop may use this."""

    def __init__(self, host: Host) -> None:
        self._host, self.seconds = host, host.settings.answer_seconds
        self._left: dict[str, Work] = {}  # Those that nobody waits for, by their tool and arguments.

    def is_bounded(self, tool: str) -> bool:
        """Whether this tool answers in time, unless it is asked to wait for longer."""
        return self.seconds > 0 and (tool in _STARTS or group_of(tool) in _WAITING_GROUPS)

    def defaults(self, tool: str) -> dict[str, float]:
        """The arguments whose default is not the declared one here."""
        is_shortened = self.is_bounded(tool) and tool in _ANSWER_FOR_THEMSELVES
        return {"timeout": round(self.seconds * _SHARE_FOR_OWN_ANSWER, 3)} if is_shortened else {}

    async def answer(
        self, command: type[Command], args: Mapping[str, Any], on_progress: OnProgress
    ) -> tuple[dict[str, Any], str | None]:
        """The result, and a remark where it has been lying ready since before this request."""
        tool, given = str(command.spec.tool), {name: value for name, value in args.items() if value is not None}
        key = json.dumps([tool, {name: given[name] for name in given if name not in WAIT_ARGUMENTS}], sort_keys=True)
        self._forget_outdated(command, key)
        earlier, remark = self._left.pop(key, None), None
        if earlier and earlier.ended is not None:
            remark = f"This answers the earlier call, which ended {time.monotonic() - earlier.ended:.0f} s ago."
        work = earlier or Work(self._host, tool, {**args, **self.defaults(tool), **given})
        try:
            has_ended = await work.wait(self._patience(tool, given), on_progress)
        except asyncio.CancelledError:
            if tool in _STARTS:
                self._left[key], work.is_owed = work, False
            else:
                work.cancel.set()
            raise
        if has_ended:
            if remark and isinstance(error := work.outcome.exception(), WorkbenchError):
                error.details = f"{remark}\n{error.details}".rstrip()
            return work.outcome.result(), remark
        self._left[key], work.is_owed = work, True
        message = f"{tool} is still going after {time.monotonic() - work.began:.0f} s"
        hint = "Nothing has failed. Call it again with the same arguments to wait on: that does not begin it twice."
        raise StillGoingError(f"{message} ({work.doing})" if work.doing else message, hint)

    def _patience(self, tool: str, args: Mapping[str, Any]) -> float | None:
        asked = [args[name] for name in WAIT_ARGUMENTS if isinstance(args.get(name), int | float)]
        return self.seconds if self.is_bounded(tool) and max(asked, default=0) <= self.seconds else None

    def _forget_outdated(self, command: type[Command], key: str) -> None:
        """An answer that nobody has fetched must not be taken for that of a new call, once things have moved on.

        Whoever uses the simulator knows that its start is over. A job that was started must not be started again
        merely because its caller has looked around in between.
        """
        group = group_of(str(command.spec.tool))
        moves_on = group == "sim" or command.spec.effect != "read"
        for other, work in list(self._left.items()):
            if work.ended is not None and (
                not work.is_owed
                or (other != key and moves_on and group_of(work.tool) == group)
                or time.monotonic() - work.ended > _KEPT_SECONDS
                or isinstance(work.outcome.exception(), CancelledError | StillGoingError)
            ):
                del self._left[other]
