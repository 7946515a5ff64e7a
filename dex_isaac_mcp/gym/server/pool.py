"""The workers of a server: how many envs there may be, and when an env counts as abandoned."""

import asyncio
import time
from collections.abc import Callable

from dex_isaac_mcp.gym.errors import EnvGoneError, ServerFullError
from dex_isaac_mcp.gym.server.worker import Dialect
from dex_isaac_mcp.gym.server.worker_handle import WorkerHandle

_MAX_CLOSE_REASONS = 1024
_MAKE_SECONDS = 600  # An env that is still being made may be silent for at least this long.


class WorkerPool:
    """Starts, finds and closes workers by name. It remembers why each was closed, so as to tell a late client.

    Args:
        full_hint: The hint that a client gets when there is no room.
    """

    def __init__(self, max_envs: int, idle_seconds: float, full_hint: str) -> None:
        self.max_envs = max_envs
        self.idle_seconds = idle_seconds
        self.workers: dict[str, WorkerHandle] = {}
        self._full_hint = full_hint
        self._close_reasons: dict[str, str] = {}
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def in_use(self) -> int:
        """The number of open envs. Each member of a batch counts."""
        return sum(worker.num_envs for worker in self.workers.values())

    async def open(self, name: str, dialect: Callable[[], Dialect], make_request: bytes, num_envs: int = 1) -> bytes:
        """Start a worker, and return its reply to `make_request`. A retry with the same name gets the same reply."""
        if name in self.workers:
            return await self.find(name).make_reply
        if num_envs > self.max_envs:
            hint = "Ask for fewer, or start the server with a larger --max-envs."
            raise ServerFullError(f"{num_envs} envs are over the server's limit of {self.max_envs}", hint)
        if self.in_use + num_envs > self.max_envs:
            message = f"{self.in_use} of the server's {self.max_envs} envs are in use, so {num_envs} more will not fit"
            raise ServerFullError(message, self._full_hint)
        worker = self.workers[name] = WorkerHandle(dialect, make_request, num_envs)
        try:
            return await worker.make_reply
        except BaseException:
            await self.close(name, "the env could not be made")
            raise

    def knows(self, name: str) -> bool:
        """Whether a worker of this name is open, or was closed recently."""
        return name in self.workers or name in self._close_reasons

    def find(self, name: str) -> WorkerHandle:
        """Return an open worker, and restart its idle time."""
        worker = self.workers.get(name)
        if not worker:
            reason = self._close_reasons.get(name, "the server does not know this env, and may have been restarted")
            raise EnvGoneError(reason, "Make a new env.")
        worker.last_used = time.monotonic()
        return worker

    async def close(self, name: str, reason: str = "the env has been closed") -> None:
        if task := self._evict(name, reason):
            await task

    async def close_all(self) -> None:
        for name in list(self.workers):
            self._evict(name, "the server is shutting down")
        await asyncio.gather(*self._closing)

    async def reclaim_forever(self) -> None:
        """Close the workers that have died or been idle for too long, until this task is cancelled."""
        while True:
            await asyncio.sleep(min(1, self.idle_seconds / 4))
            for name, worker in list(self.workers.items()):
                allowed = self.idle_seconds if worker.make_reply.done() else max(self.idle_seconds, _MAKE_SECONDS)
                if not worker.is_alive:
                    self._evict(name, await worker.exit_reason())
                elif time.monotonic() - worker.last_used > allowed:
                    self._evict(name, f"the server closed the env, because it was idle for {self.idle_seconds:g} s")

    def _evict(self, name: str, reason: str) -> "asyncio.Task[None] | None":
        worker = self.workers.pop(name, None)
        if not worker:
            return None
        self._close_reasons[name] = reason
        if len(self._close_reasons) > _MAX_CLOSE_REASONS:
            oldest = next(iter(self._close_reasons))
            del self._close_reasons[oldest]
        task = asyncio.create_task(worker.close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
        return task
