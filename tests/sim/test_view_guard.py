"""Who may reach a browser view. Every view is a `Viewer`."""

import http.client
import socket
from importlib.util import find_spec

import pytest
from support import require

from dex_isaac_mcp.media.viewer import Viewer

UPGRADE = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
    "Sec-WebSocket-Version": "13",
}


@pytest.fixture(scope="module")
def port():
    require(find_spec("viser"), "viser")
    viewer = Viewer(lambda *_: None, lambda _: None)
    yield int(viewer.url.rpartition(":")[2])
    viewer.close()


def status(port, host, origin, upgrade):
    headers = {"Host": host, **({"Origin": origin} if origin else {}), **(UPGRADE if upgrade else {})}
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", "/", headers={name: text.format(port=port) for name, text in headers.items()})
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.mark.parametrize("upgrade", [False, True], ids=["http", "websocket"])
@pytest.mark.parametrize(
    ("host", "origin"),
    [
        ("127.0.0.1:{port}", "https://site.example"),
        ("127.0.0.1:{port}", "null"),
        ("127.0.0.1:{port}", "http://127.0.0.1:3"),
        ("127.0.0.1:{port}", "http://127.0.0.1:{port}.site.example"),
        ("site.example:{port}", None),
        ("site.example:{port}", "http://site.example:{port}"),
        ("localhost.site.example", "http://localhost.site.example"),
    ],
)
def test_another_sites_page_is_refused(port, host, origin, upgrade):
    assert status(port, host, origin, upgrade) == 403


@pytest.mark.parametrize(("upgrade", "expected"), [(False, 200), (True, 101)], ids=["http", "websocket"])
@pytest.mark.parametrize("host", ["127.0.0.1:{port}", "localhost:{port}", "localhost:9000", "[::1]:9000"])
def test_its_own_page_is_served_also_through_a_forwarded_port(port, host, upgrade, expected):
    assert status(port, host, f"http://{host}", upgrade) == expected
    assert status(port, host, None, upgrade) == expected


def test_a_request_with_no_host_is_refused(port):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 403")
