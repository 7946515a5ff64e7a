"""Runs an ASGI app on a socket until a signal comes, and closes every env at the end."""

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

from dex_isaac_mcp.gym.server.pool import WorkerPool

_KEEP_ALIVE_SECONDS = 75
_WANTED_DESCRIPTORS = 65_536


def use_headless_rendering() -> None:
    """Let pygame render without a screen or sound. The workers inherit these variables."""
    for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        os.environ.setdefault(name, "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")


class _Server(uvicorn.Server):
    pool: WorkerPool | None = None

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Close the envs before the connections, so that a client in the middle of a step is told why."""
        if self.pool:
            await self.pool.close_all()
        await super().shutdown(sockets)


def http_server(app: ASGIApp) -> _Server:
    """Make a uvicorn server that does nothing more for each request than it must."""
    config = uvicorn.Config(
        app,
        http="httptools",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        log_level="warning",
        access_log=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=1,
    )
    return _Server(config)


async def serve(server: _Server, pool: WorkerPool, listener: socket.socket) -> None:
    """Serve on a listening socket, and meanwhile close the envs that are abandoned."""
    server.pool = pool
    reclaiming = asyncio.create_task(pool.reclaim_forever())
    try:
        await server.serve([listener])
    finally:
        reclaiming.cancel()


def run_until_signal(main: Callable[[], Coroutine[Any, Any, None]], pool: WorkerPool) -> None:
    """Run `main` until it returns or SIGINT or SIGTERM comes, and then close every env.

    Uvicorn takes the signals while it serves, and raises them again afterwards. They must not cut the closing short.
    """

    async def run_then_close() -> None:
        loop = asyncio.get_running_loop()
        task = asyncio.create_task(main())

        def cancel(*_: object) -> None:
            if not task.done():
                loop.call_soon_threadsafe(task.cancel)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, cancel)
        try:
            with suppress(asyncio.CancelledError):
                await task
        finally:
            await pool.close_all()

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _WANTED_DESCRIPTORS)), hard))
    uvloop.run(run_then_close())
