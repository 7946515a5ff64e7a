"""One kept connection to our server.

A request through httpx costs several steps, and http.client's header parser half of one. So http.client only connects,
and httptools reads the reply.
"""

import http.client
import socket
import time
from urllib.parse import urlsplit

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from dex_isaac_mcp.gym import codec
from dex_isaac_mcp.gym.errors import KeyRefusedError, NetworkError, from_reply
from dex_isaac_mcp.gym.target import Target

_CHUNK_BYTES = 2**16
_PAUSES = (0.0, 0.1, 0.4)  # Before each retry. The first is mostly of a kept connection that the server has closed.


class ForeignServerError(NetworkError):
    """Something answered, and not as our server would."""


class _Reply:
    """The `on_*` methods are the parser's."""

    def __init__(self, connection: socket.socket) -> None:
        self.reason, self.headers, self._chunks, self._is_whole = "", dict[bytes, bytes](), list[bytes](), False
        self._parser = parser = HttpResponseParser(self)
        self.status, self.stays_open = 0, False
        while not self._is_whole:
            if chunk := connection.recv(_CHUNK_BYTES):
                parser.feed_data(chunk)
            elif self.status >= 200 and not self.headers.keys() & {b"content-length", b"transfer-encoding"}:
                break  # Its body ends with the connection.
            else:
                raise ConnectionResetError("the server closed the connection")
        self.content = b"".join(self._chunks)
        del self._parser  # Or the two would keep each other, and a large body, until the next collection.

    def on_message_begin(self) -> None:
        if self._is_whole:  # The parser makes that an error of its own.
            raise ValueError("a second reply")
        self.reason, self.headers = "", {}

    def on_status(self, reason: bytes) -> None:
        self.reason += reason.decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.status, self.stays_open = self._parser.get_status_code(), self._parser.should_keep_alive()

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self._is_whole = self.status >= 200


class HttpConnection:
    """Every request of the protocol may be repeated, so one whose connection breaks is sent again."""

    def __init__(self, target: Target) -> None:
        parts = urlsplit(target.url)
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        self._connection = kind(parts.netloc, timeout=target.timeout)
        self._target, self._prefix = target, parts.path
        headers = {"Host": parts.netloc, "Accept-Encoding": "identity", **target.headers}
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items())

    def request(self, method: str, path: str, body: bytes = b"") -> bytes:
        deadline, pauses = time.monotonic() + self._target.timeout, iter(_PAUSES)
        try:
            while True:
                try:
                    return self._exchange(method, self._prefix + path, body)
                except TimeoutError:
                    raise self._target.timed_out() from None
                except (OSError, HttpParserError, HttpParserUpgrade) as error:
                    if (pause := next(pauses, None)) is None or (left := deadline - time.monotonic() - pause) <= 0:
                        raise self._target.unreachable(error) from error
                    time.sleep(pause)
                    self._connection.timeout = left
        finally:
            if self._connection.timeout != self._target.timeout:
                self._connection.timeout = self._target.timeout
                self.close()

    def close(self) -> None:
        self._connection.close()

    def _exchange(self, method: str, path: str, body: bytes) -> bytes:
        head = f"{method} {path} HTTP/1.1\r\n{self._headers}Content-Length: {len(body)}\r\n\r\n"
        try:
            if not self._connection.sock:
                self._connection.connect()
            self._connection.sock.sendall(head.encode() + body)
            response = _Reply(self._connection.sock)
        except BaseException:
            self.close()  # Or the next request would read this one's reply.
            raise
        if not response.stays_open:
            self.close()
        is_ours = method != "PUT" or response.headers.get(b"content-type") == codec.MEDIA_TYPE.encode()
        if response.status == 200 and is_ours:
            return response.content
        if error := from_reply(response.content):
            raise error
        answer = f"{self._target.url} answered {response.status} {response.reason}"
        if response.status in (401, 403):
            raise KeyRefusedError(answer, "Check gym_server_key or GYM_API_KEY.")
        raise ForeignServerError(f"{answer}, not as an env server would", "Check the URL, and any proxy before it.")
