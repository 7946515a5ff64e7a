"""The dashboard's routes. A change needs the token: it is a POST to /call, or a drag in a view's WebSocket."""

import json
import logging
import os
import threading
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.websockets import WebSocket

from dex_isaac_mcp.core.schema import parse
from dex_isaac_mcp.errors import BadRequestError, InternalError, NotFoundError, WorkbenchError, to_workbench_error
from dex_isaac_mcp.frontends.dashboard.calls import ButtonCall, run_call
from dex_isaac_mcp.frontends.dashboard.guard import FILE_POLICY, VIEW_POLICY, OwnPagesOnly, is_token
from dex_isaac_mcp.frontends.dashboard.pages import activity, goals, overview, robots, run, run_list
from dex_isaac_mcp.frontends.dashboard.templating import Templates
from dex_isaac_mcp.frontends.dashboard.views import relay
from dex_isaac_mcp.host.dashboard_links import served_file
from dex_isaac_mcp.settings import Settings

Page = Callable[[QueryParams, Settings], dict[str, Any]]

# Each path, with its template and the function that gives the template's values. One under /part/ is a slow piece of
# a page, which the browser fetches by itself so that the rest does not wait.
PAGES: dict[str, tuple[str, Page]] = {
    "/": ("overview.html", overview.overview),
    "/robots": ("robots.html", robots.robot_list),
    "/robot": ("robot.html", robots.robot),
    "/part/findings": ("part_findings.html", robots.findings),
    "/runs": ("runs.html", run_list.run_list),
    "/part/overlay": ("part_overlay.html", run_list.overlay),
    "/run": ("run.html", run.run_page),
    "/part/diagnosis": ("part_diagnosis.html", run.diagnosis),
    "/goals": ("goals.html", goals.goal_list),
    "/goal": ("goal.html", goals.goal),
    "/activity": ("activity.html", activity.activity),
}

_NO_TOKEN = BadRequestError("this browser may only look", "Open the whole address that `dex-isaac ui` prints.")


class Dashboard:
    """The handlers of the routes, for one home."""

    def __init__(self, settings: Settings, token: str) -> None:
        self._settings = settings
        self._token = token
        self._templates = Templates(settings)

    def page(self, template: str, values_of: Page, request: Request) -> Response:
        """Draw a page. A browser asks again every second or so, and gets 304 while nothing has changed."""
        try:
            html = self._templates.render(template, request, values_of(request.query_params, self._settings))
        except Exception as error:
            return self._problem(request, error)
        tag = f'"{zlib.crc32(html):x}-{len(html):x}"'
        if request.headers.get("if-none-match") == tag:
            return Response(status_code=304, headers={"ETag": tag})
        return HTMLResponse(html, headers={"ETag": tag})

    def file(self, request: Request) -> Response:
        """Serve a picture or a report from the home."""
        wanted = request.path_params["path"]
        path = None if "\0" in wanted else served_file(self._settings, self._settings.home / wanted)
        if not (path and os.path.isfile(path)):  # noqa: PTH113 (Path's raises on a long name)
            hint = "Only pictures, clips and reports inside the home are served."
            return self._problem(request, NotFoundError("there is no such file", hint))
        return FileResponse(path, headers={"Content-Security-Policy": FILE_POLICY})

    def unknown(self, request: Request) -> Response:
        return self._problem(request, NotFoundError("there is no such page", "Choose one from the menu."))

    async def call(self, request: Request) -> Response:
        """Run a tool. With GET, only say whether the token is right."""
        if not is_token(request.headers.get("authorization", "").removeprefix("Bearer "), self._token):
            return JSONResponse(_NO_TOKEN.to_json(), 403)
        if request.method != "POST":
            return JSONResponse({})
        try:
            call = parse(ButtonCall, await request.json())
            answer, status = await run_in_threadpool(run_call, call, self._settings), 200
        except json.JSONDecodeError as error:
            answer, status = BadRequestError(f"the body is not JSON: {error}", "Send {tool, args}.").to_json(), 400
        except Exception as error:
            answer, status = to_workbench_error(error).to_json(), 400
        return Response(json.dumps(answer), status, media_type="application/json")

    def view_page(self, request: Request) -> Response:
        """viser's page could also play a recording that its query names, and with that any script in the recording."""
        if request.query_params.keys() - {"websocket", "darkMode"}:
            return self.unknown(request)
        return FileResponse(relay.client_page(), headers={"Content-Security-Policy": VIEW_POLICY})

    def view_still(self, request: Request) -> Response:
        from dex_isaac_mcp.frontends.dashboard.views.run_view import still_picture  # It needs numpy.

        try:
            return Response(still_picture(request.query_params.get("run", ""), self._settings), media_type="image/png")
        except (WorkbenchError, OSError) as error:
            return self._problem(request, error)

    async def view_socket(self, browser: WebSocket) -> None:
        """A browser cannot add a header to a WebSocket, so here the token is in the query."""
        may_change = is_token(browser.query_params.get("token", ""), self._token)
        await relay.serve_view(browser, self._settings, may_change)

    def _problem(self, request: Request, error: Exception) -> Response:
        failure = to_workbench_error(error)
        status = 404 if isinstance(failure, NotFoundError) else 500 if isinstance(failure, InternalError) else 400
        if not isinstance(error, WorkbenchError | OSError):
            logging.getLogger(__name__).error("cannot draw %s", request.url.path, exc_info=error)
        return HTMLResponse(self._templates.render("problem.html", request, {"problem": failure}), status)


def build_app(settings: Settings, token: str) -> Starlette:
    """Make the dashboard of a home, and begin to read its runs."""
    settings = replace(settings, tools=None)  # The choice of tools belongs to an MCP server.
    dashboard = Dashboard(settings, token)
    threading.Thread(target=run_list.read_ahead, args=(settings,), daemon=True).start()
    routes: list[BaseRoute] = [Route(path, partial(dashboard.page, *page)) for path, page in PAGES.items()]
    routes += [
        Route("/call", dashboard.call, methods=["GET", "POST"]),
        Route("/files/{path:path}", dashboard.file),
        Route("/view", dashboard.view_page),
        Route("/view/still", dashboard.view_still),
        WebSocketRoute("/view/socket", dashboard.view_socket),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        Mount("/bokeh", StaticFiles(packages=[("bokeh", "server/static/js")])),
        Route("/{path:path}", dashboard.unknown),
    ]
    return Starlette(routes=routes, middleware=[Middleware(OwnPagesOnly)])
