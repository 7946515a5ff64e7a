"""How a command is declared. A declaration has no behaviour, so the host can list tools that only the daemon runs."""

from collections.abc import Mapping
from dataclasses import Field, fields
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, parse
from dex_isaac_mcp.errors import BadArgumentError

# The bounds of an argument that becomes a file's name: no folder, no leading dot and no control character.
FILE_NAME: dict[str, Any] = {"most": 60, "pattern": r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*"}

C = TypeVar("C", bound="Command")


@frozen
class SimChoice:
    """The argument that every tool which uses a daemon takes. The host takes it off, and the daemon never sees it."""

    sim: str | None = arg(
        "The name of the simulator to use, to run several side by side. Omit it for the default one.",
        None,
        most=32,
        pattern=r"\w[\w-]*",
    )


class Spec(NamedTuple):
    """What a command declares in its class statement, beside its arguments.

    Attributes:
        tool: Its name in MCP, the CLI and `Host`. None for a command that is only on the daemon's socket.
        wire: Its name on the daemon's socket. None for a command that only the host runs.
        result: The type of its result.
        effect: `destroy` if it loses something that no later call can bring back.
        wire_defaults: Defaults that replace the declared ones on the socket.
        refused: Arguments that users may expect it to have, each with the reason why it has not.
        uses_daemon: Whether the tool takes `sim`. All the sim_* tools do.
        shows: What a person can look at afterwards. While the dashboard is up, the result has its `dashboard_url`.
    """

    tool: str | None
    wire: str | None
    result: Any
    effect: Literal["read", "write", "destroy"]
    wire_defaults: Mapping[str, Any] = {}
    refused: Mapping[str, str] = {}
    uses_daemon: bool = False
    shows: Literal["robot", "run", "goal", "file"] | None = None


@frozen
class Command:
    """A request. The docstring of a subclass is the description that an agent reads."""

    spec: ClassVar[Spec]

    def __init_subclass__(cls, tool: str | None = None, host: bool = False, **spec: Any) -> None:
        if spec:
            spec.setdefault("wire", None if host or not tool else tool.removeprefix("sim_"))
            spec.setdefault("uses_daemon", bool(tool and tool.startswith("sim_")))
            cls.spec = Spec(tool, **spec)

    @classmethod
    def arguments(cls) -> "tuple[Field[Any], ...]":
        """What a caller may give: the command's own fields, and then `sim` if it uses a daemon."""
        spec = getattr(cls, "spec", None)
        return fields(cls) + (fields(SimChoice) if spec and spec.uses_daemon else ())

    @classmethod
    def description(cls) -> str:
        """The docstring, as one line."""
        return " ".join((cls.__doc__ or "").split())

    @classmethod
    def from_json(cls: type[C], args: Mapping[str, Any]) -> C:
        """Check a call's arguments and build the command. Raises `BadArgumentError` for a wrong one."""
        for name in args:
            if name in cls.spec.refused:
                raise BadArgumentError(f"{cls.spec.tool} cannot set {name!r}", cls.spec.refused[name])
        return parse(cls, args)
