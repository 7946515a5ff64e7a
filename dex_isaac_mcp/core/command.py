"""What a command declares. It holds no behaviour: the host lists tools whose handlers it cannot import."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import parse
from dex_isaac_mcp.errors import BadArgumentError

FILE_NAME: dict[str, Any] = {"most": 60, "pattern": r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*"}

C = TypeVar("C", bound="Command")


class Spec(NamedTuple):
    """`effect` is `destroy` where something is lost that no later call brings back.

    `wire` is the name on the daemon's socket; a command with none is the host's. One with no `tool` name is on
    the socket alone. `wire_defaults` replace the declared defaults there. `refused` maps an argument that users
    may expect here to the reason why it is not.
    """

    tool: str | None
    wire: str | None
    result: Any
    effect: Literal["read", "write", "destroy"]
    wire_defaults: Mapping[str, Any] = {}
    refused: Mapping[str, str] = {}


@frozen
class Command:
    """A request. The docstring of a subclass is the description that an agent reads."""

    spec: ClassVar[Spec]

    def __init_subclass__(cls, tool: str | None = None, host: bool = False, **spec: Any) -> None:
        if spec:
            spec.setdefault("wire", None if host or not tool else tool.removeprefix("sim_"))
            cls.spec = Spec(tool, **spec)

    @classmethod
    def description(cls) -> str:
        return " ".join((cls.__doc__ or "").split())

    @classmethod
    def from_json(cls: type[C], args: Mapping[str, Any]) -> C:
        for name in args:
            if name in cls.spec.refused:
                raise BadArgumentError(f"{cls.spec.tool} cannot set {name!r}", cls.spec.refused[name])
        return parse(cls, args)
