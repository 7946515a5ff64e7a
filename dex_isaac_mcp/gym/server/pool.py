"""The envs that a server holds: how many there may be, and when one counts as abandoned."""

import asyncio
import multiprocessing
import socket
import time
from collections.abc import Callable

from dex_isaac_mcp.gym.errors import EnvError, EnvGoneError, ServerFullError, from_reply
from dex_isaac_mcp.gym.server import worker
from dex_isaac_mcp.runners.supervisor import how_it_ended

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["dex_isaac_mcp.gym.server.exact"])
_POLL_SECONDS, _REMEMBERED = 0.005, 1024


class Seat:
    """One worker, and its client's requests in turn. `count` is the number of envs in it."""

    def __init__(self, dialect: Callable[[], worker.Dialect], count: int) -> None:
        self.count, self.heard, self.made = count, time.monotonic(), b""
        self.turn = asyncio.Lock()
        self._channel, theirs = socket.socketpair()
        self._process = _FORKS.Process(target=worker.serve, args=(theirs, dialect))
        with theirs:
            self._process.start()
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    async def ask(self, verb: str, body: bytes) -> bytes:
        async with self.turn:
            try:
                reader, writer = self._streams = self._streams or await asyncio.open_unix_connection(sock=self._channel)
                if writer.is_closing():
                    raise ConnectionError
                writer.write(worker.REQUEST.pack(verb.encode(), len(body)) + body)
                status, length = worker.REPLY.unpack(await reader.readexactly(worker.REPLY.size))
                reply = await reader.readexactly(length)
            except (OSError, asyncio.IncompleteReadError):
                raise EnvGoneError(await self.fate(), "The server's output may say why. Make a new env.") from None
            finally:
                self.heard = time.monotonic()
        if status != 200:
            error = from_reply(reply) or EnvError(reply)
            error.status = status
            raise error
        return reply

    async def fate(self) -> str:
        await self._wait(1)
        code = self._process.exitcode
        return "the env has been closed" if code is None else f"the env's process {how_it_ended(code)}"

    async def close(self) -> None:
        (self._streams[1] if self._streams else self._channel).close()
        await self._wait(worker.GRACE_SECONDS)
        if self.is_alive:
            self._process.kill()
            await self._wait(worker.GRACE_SECONDS)

    async def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.is_alive and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)


class Pool:
    """`when_full` is the hint that a client gets when there is no room."""

    def __init__(self, most: int, idle_seconds: float, when_full: str) -> None:
        self.most, self.idle_seconds, self._when_full = most, idle_seconds, when_full
        self.seats: dict[str, Seat] = {}
        self._fates: dict[str, str] = {}
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def in_use(self) -> int:
        return sum(seat.count for seat in self.seats.values())

    async def open(self, name: str, dialect: Callable[[], worker.Dialect], order: bytes, count: int = 1) -> bytes:
        """Opening a name again gives the first answer, so a client may retry."""
        if name in self.seats:
            async with self.seats[name].turn:
                return self.find(name).made
        if self.in_use + count > self.most:
            message = f"{self.in_use} of the server's {self.most} envs are in use, which leaves no room for {count}"
            raise ServerFullError(message, self._when_full)
        seat = self.seats[name] = Seat(dialect, count)
        try:
            seat.made = await seat.ask("make", order)
        except BaseException:
            await self.close(name, "the env could not be made")
            raise
        return seat.made

    def has_known(self, name: str) -> bool:
        return name in self.seats or name in self._fates

    def find(self, name: str) -> Seat:
        if not (seat := self.seats.get(name)):
            fate = self._fates.get(name, "the server does not know this env, and may have been restarted")
            raise EnvGoneError(fate, "Make a new one.")
        seat.heard = time.monotonic()
        return seat

    async def close(self, name: str, fate: str = "the env has been closed") -> None:
        if task := self._evict(name, fate):
            await task

    async def close_all(self) -> None:
        for name in list(self.seats):
            self._evict(name, "the server is shutting down")
        await asyncio.gather(*self._closing)

    async def reclaim(self) -> None:
        """Runs for as long as the server does."""
        while True:
            await asyncio.sleep(min(1, self.idle_seconds / 4))
            for name, seat in list(self.seats.items()):
                if not seat.is_alive:
                    self._evict(name, await seat.fate())
                elif time.monotonic() - seat.heard > self.idle_seconds:
                    self._evict(
                        name, f"the env was reclaimed, after {self.idle_seconds:g} s with no word from its client"
                    )

    def _evict(self, name: str, fate: str) -> "asyncio.Task[None] | None":
        if not (seat := self.seats.pop(name, None)):
            return None
        self._fates[name] = fate
        if len(self._fates) > _REMEMBERED:
            del self._fates[next(iter(self._fates))]
        self._closing.add(task := asyncio.create_task(seat.close()))
        task.add_done_callback(self._closing.discard)
        return task
