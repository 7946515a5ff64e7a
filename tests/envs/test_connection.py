"""Whatever else answers at a URL, or fails to, the client raises one of its own errors."""

import contextlib
import socket
import threading

import pytest

from dex_isaac_mcp.gym import GymMCPClient
from dex_isaac_mcp.gym.connection import HttpConnection
from dex_isaac_mcp.gym.errors import KeyRefusedError, NetworkError, TimedOutError
from dex_isaac_mcp.gym.server_config import ServerConfig

OK = b"HTTP/1.1 200 OK\r\n"


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening
        listening.shutdown(socket.SHUT_RDWR)


def url_of(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def answer_with(listener, reply):
    """Give every client this reply, and then end the connection."""

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as client, contextlib.suppress(OSError):
                    client.recv(4096)
                    client.sendall(reply)
                    client.shutdown(socket.SHUT_WR)
                    while client.recv(4096):
                        pass

    threading.Thread(target=serve, daemon=True).start()


@pytest.mark.parametrize(
    "reply", [OK + b"Content-Length: 9\r\n\r\nhello", b"HTTP/1.1 100 Continue\r\n\r\n", b"SSH-2.0-OpenSSH\r\n"]
)
def test_a_reply_that_is_cut_short_or_is_no_http_is_never_taken(listener, reply):
    answer_with(listener, reply)
    with pytest.raises(NetworkError, match="no answer"):
        HttpConnection(ServerConfig(url_of(listener), None, 5)).request("POST", "/a")


@pytest.mark.parametrize("suffix", ["", "/mcp"])
@pytest.mark.parametrize(
    ("reply", "error", "text"),
    [
        (b"HTTP/1.0 401 Unauthorized\r\n\r\n", KeyRefusedError, "refused the key"),
        (b"HTTP/1.0 404 Not Found\r\n\r\n", NetworkError, "404 Not Found, and does not seem to be an env server"),
        (b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\nhi", NetworkError, "does not seem to be an env server"),
        (b"", NetworkError, "no answer"),
    ],
)
def test_another_kind_of_server_gives_a_typed_error_and_leaves_no_thread(listener, suffix, reply, error, text):
    answer_with(listener, reply)
    threads = set(threading.enumerate())
    with pytest.raises(error, match=text):
        GymMCPClient("CartPole-v1", "remote", None, url_of(listener) + suffix)
    assert not [thread for thread in set(threading.enumerate()) - threads if "portal" in thread.name]


def test_an_mcp_endpoint_that_never_answers_times_out(listener):
    with pytest.raises(TimedOutError, match=r"in 0\.2 s"):
        GymMCPClient("CartPole-v1", "remote", None, url_of(listener) + "/mcp", gym_server_timeout=0.2)
