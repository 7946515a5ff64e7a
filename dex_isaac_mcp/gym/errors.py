"""The errors of an env's client. Each also inherits from what Gymnasium, httpx or Python raises for the same fault."""

import json
from typing import Any

import gymnasium
import httpx

from dex_isaac_mcp.errors import ProtocolError, WorkbenchError

INSTALL_HINT = "Install the missing package where the env runs."


class EnvError(WorkbenchError, RuntimeError):
    """The env itself raised an exception on a server. This is also the base of the other errors here.

    Attributes:
        status: The HTTP status with which a server sends this error.
    """

    code = "env_failed"
    status = 500

    def __init__(self, message: object, hint: str = "", details: str = "") -> None:
        # `hint` is optional because Gymnasium's AsyncVectorEnv rebuilds an error from one argument.
        # No base `__init__` is called, because that of httpx's error takes only a message.
        self.message, self.hint, self.details = str(message), hint, details
        self.args = self.message, hint, details


class BadSettingError(EnvError, ValueError):
    """A mode, a URL, a keyword argument or a request cannot be used."""

    code = "bad_argument"
    status = 400


class BadActionError(EnvError, ValueError, gymnasium.error.InvalidAction):
    """The action does not fit the action space. The env has not been stepped."""

    code = "bad_action"
    status = 422


class ResetNeededError(EnvError, gymnasium.error.ResetNeeded):
    """The env must be reset before it can be stepped."""

    code = "reset_needed"
    status = 409


class UnknownEnvError(EnvError, gymnasium.error.NameNotFound):
    """The env's id is not registered, or the server does not serve it."""

    code = "not_found"
    status = 404


class MissingExtraError(EnvError, gymnasium.error.DependencyNotInstalled):
    """A package that the env needs is not installed."""

    code = "dependency_missing"
    status = 501


class NotSupportedError(EnvError):
    """A space, a render mode or an operation cannot be used with this env or server."""

    code = "unsupported"
    status = 501


class KeyRefusedError(EnvError):
    """The key is missing or wrong."""

    code = "unauthorized"
    status = 401


class TooLargeError(EnvError):
    """The request is larger than the server allows."""

    code = "limit"
    status = 413


class ServerFullError(EnvError):
    """The server has no room for another env, or the daemon's robot is in use."""

    code = "full"
    status = 429


class EnvGoneError(EnvError):
    """The env was closed or left idle for too long, its process died, or the server was restarted."""

    code = "env_gone"
    status = 410


class NetworkError(EnvError, httpx.HTTPError):
    """No answer came, or the answer was not from an env server."""

    code = "network"
    status = 502
    _request = None


class TimedOutError(NetworkError):
    """No answer came in time. The server may still carry out the request."""

    code = "timeout"


_BY_CODE = {error_class.code: error_class for error_class in EnvError.__subclasses__()}


def closed_error() -> EnvGoneError:
    """Return the error for a call on an env that has been closed."""
    return EnvGoneError("the env has been closed", "Make a new one.")


def forked_error() -> NotSupportedError:
    """Return the error for a call on a remote env from a forked child process."""
    return NotSupportedError("a remote env cannot be used after a fork", "Make a new env in each process.")


def as_env_error(error: Exception) -> EnvError:
    """Convert any exception to the matching `EnvError`. A `WorkbenchError` keeps its code."""
    if isinstance(error, EnvError):
        return error
    if isinstance(error, WorkbenchError):
        converted = _BY_CODE.get(error.code, EnvError)(error.message, error.hint, error.details)
        converted.code = error.code
        return converted
    if isinstance(error, gymnasium.error.DependencyNotInstalled):
        return MissingExtraError(error, INSTALL_HINT)
    if isinstance(error, gymnasium.error.ResetNeeded):
        return ResetNeededError(error, "Call reset.")
    return EnvError(f"the env raised {type(error).__name__}: {error}", "Its traceback is in the env server's log.")


def error_from_reply(body: bytes) -> EnvError | None:
    """Read the error in a reply's body. Return None if the body is not an env server's error."""
    try:
        reply: Any = json.loads(body)
        return as_env_error(ProtocolError.from_json({key: reply[key] for key in ("error", "code", "hint")}))
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
