"""Runs routes on a socket until a signal comes, and leaves no env behind."""

import asyncio
import os
import resource
import signal
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import uvicorn
import uvloop
from starlette.types import ASGIApp

from dex_isaac_mcp.gym.server.pool import Pool

_KEPT_SECONDS, _DESCRIPTORS = 75, 65_536


def draw_with_no_screen() -> None:
    """For the workers, which inherit it."""
    for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        os.environ.setdefault(name, "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")


class _Server(uvicorn.Server):
    pool: Pool | None = None

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The envs go first, so that a client in the middle of a step is told why."""
        if self.pool:
            await self.pool.close_all()
        await super().shutdown(sockets)


def http_server(app: ASGIApp) -> _Server:
    options: dict[str, Any] = {
        "http": "httptools",
        "lifespan": "off",
        "ws": "none",
        "proxy_headers": False,
        "log_level": "warning",
    }
    options |= {"access_log": False, "server_header": False, "date_header": False}
    return _Server(uvicorn.Config(app, timeout_keep_alive=_KEPT_SECONDS, timeout_graceful_shutdown=1, **options))


async def serve(server: _Server, pool: Pool, listener: socket.socket) -> None:
    server.pool, reclaiming = pool, asyncio.create_task(pool.reclaim())
    try:
        await server.serve([listener])
    finally:
        reclaiming.cancel()


def run(main: Callable[[], Coroutine[Any, Any, None]], pool: Pool) -> None:
    """Uvicorn takes the signals while it serves, and then raises them again. None may cut the closing short."""

    async def tidily() -> None:
        loop, work = asyncio.get_running_loop(), asyncio.create_task(main())
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: work.done() or loop.call_soon_threadsafe(work.cancel))
        try:
            with suppress(asyncio.CancelledError):
                await work
        finally:
            await pool.close_all()

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
    uvloop.run(tidily())
