"""A keep-alive HTTP connection to `dex-isaac env serve`.

It uses `http.client`, because one request through httpx costs as much as several remote steps.
"""

import http.client
import time
from urllib.parse import urlsplit

from dex_isaac_mcp.gym import codec
from dex_isaac_mcp.gym.errors import NetworkError, error_from_reply
from dex_isaac_mcp.gym.server_config import ServerConfig

# Seconds before each retry. The first is immediate: usually the server has only closed an idle connection.
_RETRY_DELAYS = (0.0, 0.1, 0.4)


class ForeignServerError(NetworkError):
    """Something answered at the URL, but it is not `dex-isaac env serve`."""


class HttpConnection:
    """Sends requests over one connection, which is opened when needed. `http.client` sets TCP_NODELAY on it."""

    def __init__(self, server: ServerConfig) -> None:
        url = urlsplit(server.url)
        connection_class = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        self._connection = connection_class(url.netloc, timeout=server.timeout)
        self._server = server
        self._path_prefix = url.path
        self._headers = server.headers

    def request(self, method: str, path: str, body: bytes = b"") -> bytes:
        """Send a request and return the reply's body, or raise an `EnvError`.

        Every request of the protocol is safe to repeat, so it is sent again if the connection breaks.
        """
        deadline = time.monotonic() + self._server.timeout
        delays = iter(_RETRY_DELAYS)
        try:
            while True:
                try:
                    return self._request_once(method, self._path_prefix + path, body)
                except TimeoutError:
                    raise self._server.timeout_error() from None
                except (OSError, http.client.HTTPException) as error:
                    delay = next(delays, None)
                    seconds_left = deadline - time.monotonic()
                    if delay is None or delay >= seconds_left:
                        raise self._server.unreachable_error(error) from error
                    time.sleep(delay)
                    self._connection.timeout = seconds_left - delay
        finally:
            if self._connection.timeout != self._server.timeout:  # A retry's socket has a shortened timeout.
                self._connection.timeout = self._server.timeout
                self.close()

    def close(self) -> None:
        self._connection.close()

    def _request_once(self, method: str, path: str, body: bytes) -> bytes:
        try:
            self._connection.request(method, path, body, self._headers)
            response = self._connection.getresponse()
            content = response.read()
        except BaseException:
            self.close()  # Otherwise the next request would read this one's reply.
            raise
        # The PUT that makes an env comes first, so its reply shows what kind of server this is.
        is_env_server = method != "PUT" or response.getheader("Content-Type") == codec.MEDIA_TYPE
        if response.status == 200 and is_env_server:
            return content
        if error := error_from_reply(content):
            raise error
        if response.status in (401, 403):
            raise self._server.key_error(f"{response.status} {response.reason}")
        raise ForeignServerError(
            f"{self._server.url} answered {response.status} {response.reason}, and does not seem to be an env server",
            "Check the URL, and any proxy in front of the server.",
        )
