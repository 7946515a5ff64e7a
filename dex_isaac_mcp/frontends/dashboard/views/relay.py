"""Connects a browser's WebSocket to a viser server of its own, so that one forwarded port is enough."""

import asyncio
import secrets
import threading
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets import ConnectionClosed, Subprotocol
from websockets.asyncio.client import ClientConnection, connect

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.media.view_server import KEY_HEADER, start_server
from dex_isaac_mcp.settings import Settings

_open_views = threading.Semaphore(limits.DASHBOARD_VIEWS)


def client_page() -> Path:
    """viser's page: one file, which loads no other."""
    spec = find_spec("viser")
    assert spec and spec.origin
    return Path(spec.origin).parent / "client" / "build" / "index.html"


async def serve_view(browser: WebSocket, settings: Settings, may_change: bool) -> None:
    """Show the simulator `sim` or the run `run` of the query, until the browser leaves."""
    if not _open_views.acquire(blocking=False):
        await browser.close()
        return
    key, closed = secrets.token_urlsafe(), threading.Event()
    try:
        server = await run_in_threadpool(_open_view, browser.query_params, settings, may_change, key, closed)
        offered = list(map(Subprotocol, browser.scope["subprotocols"])) or None
        address, headers = f"ws://127.0.0.1:{server.get_port()}", {KEY_HEADER: key}
        async with connect(
            address, subprotocols=offered, additional_headers=headers, max_size=None, proxy=None
        ) as view:
            await browser.accept(view.subprotocol)
            copies = [asyncio.create_task(copy(browser, view)) for copy in (_to_browser, _to_view)]
            await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
            for task in copies:
                task.cancel()
    except WorkbenchError:  # The page beside the view says what is wrong with the name.
        await browser.close()
    finally:
        closed.set()
        _open_views.release()


def _open_view(query: QueryParams, settings: Settings, may_change: bool, key: str, closed: threading.Event) -> Any:
    """Start a server, and a thread that draws in it until `closed` is set. Only now is what draws imported."""
    from dex_isaac_mcp.frontends.dashboard.views.robot_view import RobotView
    from dex_isaac_mcp.frontends.dashboard.views.run_view import RunView

    view = RunView(query["run"], settings) if "run" in query else RobotView(query.get("sim"), settings, may_change)
    server = start_server(key)
    server.gui.configure_theme(show_share_button=False, show_logo=False)
    # Shadows and an environment map would double the work of a browser that has no GPU.
    server.scene.configure_default_lights(cast_shadow=False)
    server.scene.configure_environment_map(None)
    server.scene.add_light_ambient("/ambient", intensity=0.7)
    server.scene.add_light_directional("/sun", intensity=1.6, position=(2, -1, 3))

    def draw_then_stop() -> None:
        try:
            view.draw(server, closed)
        finally:
            server.stop()

    threading.Thread(target=draw_then_stop, daemon=True).start()
    return server


async def _to_browser(browser: WebSocket, view: ClientConnection) -> None:
    with suppress(ConnectionClosed, WebSocketDisconnect):
        while True:
            await browser.send_bytes(await view.recv(decode=False))


async def _to_view(browser: WebSocket, view: ClientConnection) -> None:
    with suppress(ConnectionClosed):
        async for message in browser.iter_bytes():
            await view.send(message)
