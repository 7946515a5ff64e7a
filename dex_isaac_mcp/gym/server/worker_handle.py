"""The front's end of one worker."""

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

from dex_isaac_mcp.gym.errors import EnvError, EnvGoneError, ServerFullError, from_reply
from dex_isaac_mcp.gym.server import worker
from dex_isaac_mcp.runners.supervisor import how_it_ended

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["dex_isaac_mcp.gym.server.native"])
_POLL_SECONDS, _SPARE_DESCRIPTORS = 0.005, 32


class WorkerHandle(asyncio.Protocol):
    """`count` is the number of envs in the worker, and `made` its answer to `order`. It answers in order."""

    def __init__(self, dialect: Callable[[], worker.Dialect], order: bytes, count: int) -> None:
        self.count, self.heard, self._loop = count, time.monotonic(), asyncio.get_running_loop()
        self._transport: Any = None
        self._unread = bytearray()
        self._waiting: deque[asyncio.Future[tuple[int, bytes] | None]] = deque()
        _require_descriptors()
        ours, theirs = socket.socketpair()
        self._process = _FORKS.Process(target=worker.serve, args=(theirs, dialect))
        with theirs:
            self._process.start()
        self._joined = asyncio.create_task(self._loop.connect_accepted_socket(lambda: self, ours))
        self.made = asyncio.create_task(self.ask("make", order))

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    async def ask(self, verb: str, body: bytes) -> bytes:
        if not self._transport:
            await self._joined
        answer: tuple[int, bytes] | None = None
        if not self._transport.is_closing():
            self._waiting.append(answered := self._loop.create_future())
            self._transport.write(worker.REQUEST.pack(verb.encode(), len(body)) + body)
            answer = await answered
        self.heard = time.monotonic()
        if answer is None:
            raise EnvGoneError(await self.fate(), "The server's output may say why. Make a new env.")
        status, reply = answer
        if status != 200:
            error = from_reply(reply) or EnvError(reply)
            error.status = status
            raise error
        return reply

    async def fate(self) -> str:
        await self._wait(1)
        code = self._process.exitcode
        return f"the env's process {how_it_ended(code)}" if code else "the env has been closed"

    async def close(self) -> None:
        await self._joined
        self._transport.abort()
        await self._wait(worker.GRACE_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(cast(int, self._process.pid), signal.SIGKILL)
        await self._wait(worker.GRACE_SECONDS)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._unread += data
        while len(self._unread) >= worker.REPLY.size:
            status, length = worker.REPLY.unpack_from(self._unread)
            if len(self._unread) < (end := worker.REPLY.size + length):
                return
            self._answer((status, bytes(self._unread[worker.REPLY.size : end])))
            del self._unread[:end]

    def connection_lost(self, exc: Exception | None) -> None:
        while self._waiting:
            self._answer(None)

    def _answer(self, answer: tuple[int, bytes] | None) -> None:
        if not (answered := self._waiting.popleft()).cancelled():
            answered.set_result(answer)

    async def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.is_alive and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)


def _require_descriptors() -> None:
    """A fork that runs out of them halfway kills the fork server, and with it the news of every other worker."""
    if sum(1 for _ in os.scandir("/dev/fd")) + _SPARE_DESCRIPTORS > resource.getrlimit(resource.RLIMIT_NOFILE)[0]:
        hint = "Close an env, use a batch, or start the server with a higher `ulimit -n`."
        raise ServerFullError("the server can open no more files", hint)
