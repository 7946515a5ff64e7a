"""Gymnasium envs: those that an agent steps itself, and the server for scripts."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Json, arg, out


@frozen
class View:
    env: str
    steps: int | None = out("Of this episode.")
    observation: Json = out("An array of over 128 numbers is summed up, and saved at `path`.", optional=True)
    reward: Json = out("Of this call's steps. A NaN or an infinity is text.", optional=True)
    episode_return: Json = out(optional=True)
    terminated: bool | None = out(optional=True)
    truncated: bool | None = out(optional=True)
    info: Json = out(optional=True)
    action: Json = out("The last random one.", optional=True)
    action_space: str | None = out(optional=True)
    observation_space: str | None = out(optional=True)
    metadata: Json = out(optional=True)
    closed: bool | None = out(optional=True)
    warnings: list[str] | None = out(optional=True)
    text: str | None = out("The picture of an env that draws in text.", optional=True)
    png_base64: str | None = out("An MCP client gets an image instead.", optional=True)


@frozen
class Make(Command, tool="env_make", host=True, result=View, effect="write"):
    """Make and reset a Gymnasium env. DexIsaac/Robot-v0 is the loaded robot."""

    env_id: str = arg("ID, or MODULE:ID.", fewest=1)
    kwargs: dict[str, Json] = arg("Of gym.make.", {})
    seed: int | None = arg("Of the reset.", None, low=0, high=limits.SEED)


@frozen
class OfEnv(Command):
    env: str | None = arg("Default: the only one.", None, fewest=1)


@frozen
class Step(OfEnv, tool="env_step", host=True, result=View, effect="write"):
    """Step an env."""

    action: Json = arg("As 1 or [0.5]; default random.", None)
    repeat: int = arg("Steps, at most.", 1, low=1, high=10_000)
    look: bool = arg("Add a picture.", False)


@frozen
class Control(OfEnv, tool="env_control", host=True, result=View, effect="destroy"):
    """Reset, look at or close an env."""

    action: Literal["reset", "look", "close"] = arg("To do.")
    seed: int | None = arg("Of a reset.", None, low=0, high=limits.SEED)
    options: dict[str, Json] = arg("Of a reset.", {})


@frozen
class Serve(Command):
    """Serve Gymnasium envs over HTTP, to GymMCPClient and gym-mcp-client, until Ctrl-C."""

    env: tuple[str, ...] = arg("The ids to serve, each as ID or MODULE:ID.", fewest=1)
    host: str = arg("Any other than loopback needs a key.", "127.0.0.1", fewest=1)
    port: int = arg("0 takes a free one.", 8000, low=0, high=65_535)
    key: str | None = arg("What clients must send. Default: GYM_API_KEY, which `ps` does not show.", None, fewest=1)
    allow: tuple[str, ...] = arg("Keyword arguments of gym.make that clients may give.", ())
    max_envs: int = arg("At once. Each env of a batch counts.", 64, low=1, high=limits.ENVS)
    idle_seconds: float = arg("Of silence, after which an env is reclaimed.", 120, low=0.1, high=1e9)
    max_body_mb: float = arg("Of a request, in MiB.", 16, low=0.001, high=2048)
