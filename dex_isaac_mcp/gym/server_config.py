"""Decides whether an env runs locally or on a server, from a client's arguments and the `GYM_*` variables."""

import os
import warnings
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from dex_isaac_mcp.errors import choices_hint, short_repr
from dex_isaac_mcp.gym.errors import BadSettingError, KeyRefusedError, NetworkError, TimedOutError

_MODES = ("local", "remote")
_DEFAULT_TIMEOUT_SECONDS = 30.0


class _DefaultMode(str):
    """The default of `mode`. GYM_MODE overrides it, but does not override a "local" that the caller passed."""


LOCAL = _DefaultMode("local")


@dataclass(frozen=True)
class ServerConfig:
    """How to reach an env server. `url` has no trailing slash, and `timeout` is in seconds per call."""

    url: str
    key: str | None = field(repr=False)
    timeout: float

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"} if self.key else {}

    def unreachable_error(self, error: BaseException) -> NetworkError:
        cause = str(error) or type(error).__name__
        hint = "Check that the server runs, and that the URL and port are right."
        return NetworkError(f"no answer from {self.url}: {cause}", hint)

    def timeout_error(self) -> NetworkError:
        hint = "Check the server. For a slow env, raise gym_server_timeout or GYM_SERVER_TIMEOUT."
        return TimedOutError(f"no answer from {self.url} in {self.timeout:g} s", hint)

    def key_error(self, http_status: str) -> KeyRefusedError:
        return KeyRefusedError(f"{self.url} refused the key ({http_status})", "Check gym_server_key or GYM_API_KEY.")


def resolve_server(mode: str | None, url: str | None, key: str | None, timeout: float | None) -> ServerConfig | None:
    """Return the server to use, or None for a local env. An argument wins over its environment variable."""
    is_mode_passed = mode is not None and mode is not LOCAL
    if not is_mode_passed:
        mode = _getenv("GYM_MODE") or LOCAL
    mode_name = str(mode)
    if mode_name.lower() not in _MODES:
        source = "mode" if is_mode_passed else "GYM_MODE"
        message = f"{source} is {short_repr(mode_name)}, which is not a known mode"
        raise BadSettingError(message, choices_hint(mode_name, _MODES, "modes"))
    if mode_name.lower() == "local":
        if url and mode is LOCAL:
            warnings.warn("A URL is given but no mode, so the env runs locally. Pass mode='remote'.", stacklevel=3)
        return None
    default_timeout = _getenv("GYM_SERVER_TIMEOUT") or _DEFAULT_TIMEOUT_SECONDS
    return ServerConfig(
        url=_parse_url(_getenv("GYM_SERVER_URL") if url is None else url),
        key=parse_key(_getenv("GYM_API_KEY") if key is None else key),
        timeout=_parse_timeout(default_timeout if timeout is None else timeout),
    )


def parse_key(key: str) -> str | None:
    """Strip a key and check that an HTTP header can hold it. An empty key becomes None."""
    key = key.strip()
    if not (key.isascii() and key.isprintable()):
        raise BadSettingError("the key has characters that an HTTP header cannot hold", "Use printable ASCII.")
    return key or None


def _getenv(name: str) -> str:
    return os.environ.get(name, "").strip()


def _parse_url(url: str) -> str:
    hint = "Pass gym_server_url, or set GYM_SERVER_URL, in the form http://HOST:PORT."
    text = str(url).strip()
    if not text:
        raise BadSettingError("remote mode needs the server's URL", hint)
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if "@" in text or "?" in text:  # The message does not quote such a URL, which may hold a secret.
        raise BadSettingError("the URL must not have a user name or a query", f"{hint} A key goes in gym_server_key.")
    if not (is_valid and text.isascii() and text.isprintable() and " " not in text):
        raise BadSettingError(f"{short_repr(text)} is not an HTTP URL", hint)
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"


def _parse_timeout(timeout: float | str) -> float:
    try:
        seconds = float(timeout)
        if 0 < seconds <= 1e6:
            return seconds
    except ValueError:
        pass
    hint = "Set gym_server_timeout or GYM_SERVER_TIMEOUT to a number of seconds, above 0 and at most a million."
    raise BadSettingError(f"{short_repr(timeout)} is not a valid timeout", hint)
