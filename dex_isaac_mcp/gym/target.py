"""Where an env is to run, from arguments and the `GYM_*` variables."""

import os
import warnings
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from dex_isaac_mcp.errors import did_you_mean, short_repr
from dex_isaac_mcp.gym.errors import BadSettingError, NetworkError, TimedOutError

_MODES = ("local", "remote")
_SECONDS = 30.0


class _Default(str):
    """It can be told from the same word passed by a caller, which wins over the environment."""


LOCAL = _Default("local")


@dataclass(frozen=True)
class Target:
    """`url` has no trailing slash."""

    url: str
    key: str | None = field(repr=False)
    timeout: float

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"} if self.key else {}

    def unreachable(self, error: Exception) -> NetworkError:
        cause = str(error) or type(error).__name__
        return NetworkError(f"no answer from {self.url}: {cause}", "Check that the server runs, and the URL and port.")

    def timed_out(self) -> NetworkError:
        hint = "Check the server. For a slow env, raise gym_server_timeout or GYM_SERVER_TIMEOUT."
        return TimedOutError(f"no answer from {self.url} in {self.timeout:g} s", hint)


def find_target(mode: str | None, url: str | None, key: str | None, timeout: float | None) -> Target | None:
    """None is this process."""
    is_passed = mode is not None and mode is not LOCAL
    word = str(mode if is_passed else _variable("GYM_MODE") or LOCAL)
    if word.lower() not in _MODES:
        hint = f"{did_you_mean(word, _MODES)}It is 'local' or 'remote'."
        raise BadSettingError(f"{'mode' if is_passed else 'GYM_MODE'} is {short_repr(word)}", hint)
    if word.lower() == "local":
        if url and not (is_passed or _variable("GYM_MODE")):
            warnings.warn("A URL is given but no mode, so the env runs locally. Pass mode='remote'.", stacklevel=3)
        return None
    return Target(
        _url(_variable("GYM_SERVER_URL") if url is None else url),
        checked_key(_variable("GYM_API_KEY") if key is None else key),
        _seconds((_variable("GYM_SERVER_TIMEOUT") or _SECONDS) if timeout is None else timeout),
    )


def checked_key(key: str) -> str | None:
    key = key.strip()
    if not (key.isascii() and key.isprintable()):
        raise BadSettingError("the key has characters that an HTTP header cannot hold", "Use printable ASCII.")
    return key or None


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _url(given: str) -> str:
    hint = "Give gym_server_url, or set GYM_SERVER_URL, as http://HOST:PORT."
    if not (text := str(given).strip()):
        raise BadSettingError("the remote mode needs a URL", hint)
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if "@" in text or "?" in text:  # It is not quoted, since it may hold a secret.
        raise BadSettingError("the URL has a user or a query in it", f"{hint} A key goes in gym_server_key.")
    if not (is_sound and text.isascii() and text.isprintable() and " " not in text):
        raise BadSettingError(f"{short_repr(text)} is no HTTP URL", hint)
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"


def _seconds(given: float | str) -> float:
    try:
        if 0 < (seconds := float(given)) <= 1e6:
            return seconds
    except ValueError:
        pass
    raise BadSettingError(f"the time limit is {short_repr(given)}", "Give seconds, above 0 and up to a million.")
