"""The server's end of one worker process."""

import asyncio
import multiprocessing
import os
import resource
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from dex_isaac_mcp.gym.errors import EnvError, EnvGoneError, ServerFullError, error_from_reply
from dex_isaac_mcp.gym.server import worker
from dex_isaac_mcp.runners.supervisor import how_it_ended

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["dex_isaac_mcp.gym.server.native"])
_POLL_SECONDS = 0.005
_SPARE_DESCRIPTORS = 32


class WorkerHandle(asyncio.Protocol):
    """Starts a worker, and sends it requests, which it answers in order.

    Attributes:
        num_envs: How many envs the worker holds.
        make_reply: A task that gives the worker's reply to `make_request`.
        last_used: When the worker was last asked for or last answered, by `time.monotonic`.
    """

    def __init__(self, dialect: Callable[[], worker.Dialect], make_request: bytes, num_envs: int) -> None:
        self.num_envs = num_envs
        self.last_used = time.monotonic()
        self._loop = asyncio.get_running_loop()
        self._transport: Any = None
        self._unread = bytearray()
        self._waiting: deque[asyncio.Future[tuple[int, bytes] | None]] = deque()
        _require_descriptors()
        server_end, worker_end = socket.socketpair()
        self._process = _FORKS.Process(target=worker.serve, args=(worker_end, dialect))
        with worker_end:
            self._process.start()
        self._connected = asyncio.create_task(self._loop.connect_accepted_socket(lambda: self, server_end))
        self.make_reply = asyncio.create_task(self.request("make", make_request))

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    async def request(self, verb: str, body: bytes) -> bytes:
        """Return the worker's reply, or raise its error."""
        if not self._transport:
            await self._connected
        answer: tuple[int, bytes] | None = None
        if not self._transport.is_closing():
            future = self._loop.create_future()
            self._waiting.append(future)
            self._transport.write(worker.REQUEST_HEADER.pack(verb.encode(), len(body)) + body)
            answer = await future
        self.last_used = time.monotonic()
        if answer is None:
            raise EnvGoneError(await self.exit_reason(), "The server's output may say why. Make a new env.")
        status, reply = answer
        if status != 200:
            error = error_from_reply(reply) or EnvError(reply)
            error.status = status
            raise error
        return reply

    async def exit_reason(self) -> str:
        """Say why the worker has stopped answering."""
        await self._wait_for_exit(1)
        code = self._process.exitcode
        return f"the env's process {how_it_ended(code)}" if code else "the env has been closed"

    async def close(self) -> None:
        """Give the worker time to close its env, and then kill it and whatever it has started."""
        await self._connected
        self._transport.abort()
        await self._wait_for_exit(worker.GRACE_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(cast(int, self._process.pid), signal.SIGKILL)
        await self._wait_for_exit(worker.GRACE_SECONDS)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._unread += data
        while len(self._unread) >= worker.REPLY_HEADER.size:
            status, length = worker.REPLY_HEADER.unpack_from(self._unread)
            end = worker.REPLY_HEADER.size + length
            if len(self._unread) < end:
                return
            self._resolve_oldest((status, bytes(self._unread[worker.REPLY_HEADER.size : end])))
            del self._unread[:end]

    def connection_lost(self, exc: Exception | None) -> None:
        while self._waiting:
            self._resolve_oldest(None)

    def _resolve_oldest(self, answer: tuple[int, bytes] | None) -> None:
        future = self._waiting.popleft()
        if not future.cancelled():
            future.set_result(answer)

    async def _wait_for_exit(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.is_alive and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)


def _require_descriptors() -> None:
    """Refuse a new worker when few file descriptors are left.

    Running out halfway through a fork kills the fork server, which is what reports the exit of every other worker.
    """
    open_count = sum(1 for _ in os.scandir("/dev/fd"))
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if open_count + _SPARE_DESCRIPTORS > soft_limit:
        hint = "Close an env, use a batch, or start the server with a higher `ulimit -n`."
        raise ServerFullError("the server has reached its limit of open files", hint)
