"""Replies as a proxy or another server may frame them. Ours frames them one way only, so these are written out."""

import contextlib
import socket
import threading

import pytest

from dex_isaac_mcp.gym.connection import HttpConnection
from dex_isaac_mcp.gym.errors import NetworkError
from dex_isaac_mcp.gym.target import Target

OK = b"HTTP/1.1 200 OK\r\n"


@pytest.fixture
def answering():
    """A link to a server that gives this reply a byte at a time, and then closes."""
    listener = socket.create_server(("127.0.0.1", 0))
    link = HttpConnection(Target(f"http://127.0.0.1:{listener.getsockname()[1]}", None, 5))

    def serve(reply):
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as client, contextlib.suppress(ConnectionError):
                    client.recv(4096)
                    for byte in reply:
                        client.send(bytes([byte]))

    yield lambda reply: threading.Thread(target=serve, args=(reply,), daemon=True).start() or link
    link.close()
    listener.shutdown(socket.SHUT_RDWR)
    listener.close()


@pytest.mark.parametrize(
    "reply",
    [
        OK + b"CONTENT-LENGTH: 5\r\nConnection: close\r\n\r\nhello",
        OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nhello",
        b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"Content-Length: 5\r\n\r\nhello",
    ],
)
def test_each_framing_gives_the_body(answering, reply):
    link = answering(reply)
    assert [link.request("POST", "/a", b"body") for _ in range(2)] == [b"hello"] * 2


@pytest.mark.parametrize(
    "reply", [OK + b"Content-Length: 9\r\n\r\nhello", b"HTTP/1.1 100 Continue\r\n\r\n", b"SSH-2.0-OpenSSH\r\n"]
)
def test_a_reply_that_is_cut_short_or_is_no_http_is_never_taken(answering, reply):
    with pytest.raises(NetworkError, match="no answer"):
        answering(reply).request("POST", "/a")
