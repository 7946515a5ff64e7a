"""One kept connection to our server. It uses http.client, because a request through httpx costs several steps."""

import http.client
import time
from urllib.parse import urlsplit

from dex_isaac_mcp.gym import codec
from dex_isaac_mcp.gym.errors import KeyRefusedError, NetworkError, from_reply
from dex_isaac_mcp.gym.target import Target

_PAUSES = (0.0, 0.1, 0.4)  # Before each retry. The first is mostly of a kept connection that the server has closed.


class ForeignServerError(NetworkError):
    """Something answered, and not as our server would."""


class Link:
    """Every request of the protocol may be repeated, so one whose connection breaks is sent again."""

    def __init__(self, target: Target) -> None:
        parts = urlsplit(target.url)
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        self._connection = kind(parts.netloc, timeout=target.timeout)
        self._target, self._prefix, self._headers = target, parts.path, target.headers

    def request(self, method: str, path: str, body: bytes = b"") -> bytes:
        deadline, pauses = time.monotonic() + self._target.timeout, iter(_PAUSES)
        try:
            while True:
                try:
                    return self._exchange(method, self._prefix + path, body)
                except TimeoutError:
                    raise self._target.timed_out() from None
                except (OSError, http.client.HTTPException) as error:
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
        try:
            self._connection.request(method, path, body, self._headers)
            response = self._connection.getresponse()
            content = response.read()
        except BaseException:
            self.close()  # Or the next request would read this one's reply.
            raise
        if response.status == 200 and (method != "PUT" or response.headers["content-type"] == codec.MEDIA_TYPE):
            return content
        if error := from_reply(content):
            raise error
        answer = f"{self._target.url} answered {response.status} {response.reason}"
        if response.status in (401, 403):
            raise KeyRefusedError(answer, "Check gym_server_key or GYM_API_KEY.")
        raise ForeignServerError(f"{answer}, not as an env server would", "Check the URL, and any proxy before it.")
