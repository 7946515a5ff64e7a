"""Answers a POST with its body, on the env server's libraries and settings. It prints its port."""

import socket

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router

from dex_isaac_mcp.gym.server.lifecycle import http_server


async def echo(request: Request) -> Response:
    return Response(await request.body())


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    http_server(Router([Route("/", echo, methods=["POST"])])).run([listener])
