"""What an env's client raises. Each is also the error that Gymnasium, httpx or Python has for that fault."""

import json
from typing import Any

import gymnasium
import httpx

from dex_isaac_mcp.errors import ProtocolError, WorkbenchError


class EnvError(WorkbenchError, RuntimeError):
    """The env itself raised, on a server. `status` is the HTTP status under which it travels."""

    code, status = "env_failed", 500

    def __init__(self, message: object, hint: str = "", details: str = "") -> None:
        """Gymnasium's AsyncVectorEnv makes an error anew from one argument, and httpx's takes no more."""
        self.message, self.hint, self.details = str(message), hint, details
        self.args = self.message, hint, details


class BadSettingError(EnvError, ValueError):
    """A mode, a URL, a keyword argument or a request that cannot be used."""

    code, status = "bad_argument", 400


class BadActionError(EnvError, ValueError, gymnasium.error.InvalidAction):
    """The env has not been stepped."""

    code, status = "bad_action", 422


class ResetNeededError(EnvError, gymnasium.error.ResetNeeded):
    code, status = "reset_needed", 409


class UnknownEnvError(EnvError, gymnasium.error.NameNotFound):
    code, status = "not_found", 404


class MissingExtraError(EnvError, gymnasium.error.DependencyNotInstalled):
    code, status = "dependency_missing", 501


class NotSupportedError(EnvError):
    code, status = "unsupported", 501


class KeyRefusedError(EnvError):
    code, status = "unauthorized", 401


class TooLargeError(EnvError):
    code, status = "limit", 413


class ServerFullError(EnvError):
    code, status = "full", 429


class EnvGoneError(EnvError):
    """It was closed or reclaimed, its process died, or the server was restarted."""

    code, status = "env_gone", 410


class NetworkError(EnvError, httpx.HTTPError):
    """No answer came, or one that is not an env server's."""

    code, status = "network", 502
    _request = None


class TimedOutError(NetworkError):
    """The server may yet do what it was asked."""

    code = "timeout"


_BY_CODE = {each.code: each for each in EnvError.__subclasses__()}


def as_env_error(error: Exception) -> EnvError:
    if isinstance(error, EnvError):
        return error
    if isinstance(error, WorkbenchError):
        typed = _BY_CODE.get(error.code, EnvError)(error.message, error.hint, error.details)
        typed.code = error.code
        return typed
    if isinstance(error, gymnasium.error.DependencyNotInstalled):
        return MissingExtraError(error, "Install that where the env runs.")
    if isinstance(error, gymnasium.error.ResetNeeded):
        return ResetNeededError(error, "Call reset.")
    return EnvError(f"the env raised {type(error).__name__}: {error}", "Its traceback is in the env server's log.")


def from_reply(body: bytes) -> EnvError | None:
    """None where the body is no error of ours."""
    try:
        reply: Any = json.loads(body)
        return as_env_error(ProtocolError.from_json({key: reply[key] for key in ("error", "code", "hint")}))
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
