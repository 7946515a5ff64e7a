"""The envs that a server holds: how many there may be, and when one counts as abandoned."""

import asyncio
import time
from collections.abc import Callable

from dex_isaac_mcp.gym.errors import EnvGoneError, ServerFullError
from dex_isaac_mcp.gym.server import worker
from dex_isaac_mcp.gym.server.worker_handle import WorkerHandle

_REMEMBERED, _MAKING_SECONDS = 1024, 600


class Pool:
    """`when_full` is the hint that a client gets when there is no room."""

    def __init__(self, most: int, idle_seconds: float, when_full: str) -> None:
        self.most, self.idle_seconds, self._when_full = most, idle_seconds, when_full
        self.seats: dict[str, WorkerHandle] = {}
        self._fates: dict[str, str] = {}
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def in_use(self) -> int:
        return sum(seat.count for seat in self.seats.values())

    async def open(self, name: str, dialect: Callable[[], worker.Dialect], order: bytes, count: int = 1) -> bytes:
        """Opening a name again gives the first answer, so a client may retry."""
        if name in self.seats:
            return await self.find(name).made
        if count > self.most:
            hint = "Ask for fewer, or start it with a larger --max-envs."
            raise ServerFullError(f"{count} envs are over the server's limit of {self.most}", hint)
        if self.in_use + count > self.most:
            message = f"{self.in_use} of the server's {self.most} envs are in use, which leaves no room for {count}"
            raise ServerFullError(message, self._when_full)
        seat = self.seats[name] = WorkerHandle(dialect, order, count)
        try:
            return await seat.made
        except BaseException:
            await self.close(name, "the env could not be made")
            raise

    def has_known(self, name: str) -> bool:
        return name in self.seats or name in self._fates

    def find(self, name: str) -> WorkerHandle:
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
                elif time.monotonic() - seat.heard > max(self.idle_seconds, _MAKING_SECONDS * (not seat.made.done())):
                    self._evict(name, f"the env was reclaimed, after {self.idle_seconds:g} s of silence")

    def _evict(self, name: str, fate: str) -> "asyncio.Task[None] | None":
        if not (seat := self.seats.pop(name, None)):
            return None
        self._fates[name] = fate
        if len(self._fates) > _REMEMBERED:
            del self._fates[next(iter(self._fates))]
        self._closing.add(task := asyncio.create_task(seat.close()))
        task.add_done_callback(self._closing.discard)
        return task
