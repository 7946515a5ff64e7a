"""A frozen dataclass that is quick to declare.

`@dataclass(frozen=True)` compiles six methods for each class, which was a third of a CLI call. These classes share one
set. They are dataclasses all the same: `fields` and `replace` work on them.
"""

from collections.abc import Callable
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda function: function


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass, as `@dataclass(frozen=True)` does."""
    doc = cls.__doc__
    cls.__doc__ = " "  # With none, `dataclass` would spend time on writing one.
    declared = fields(dataclass(init=False, repr=False, eq=False)(cls))  # type: ignore[arg-type]
    cls.__doc__ = doc
    shared = {"__repr__": _repr, "__eq__": _equal, "__hash__": _hash, "__setattr__": _refuse, "__delattr__": _refuse}
    for name, method in {"__init__": _initialiser(cls, declared), **shared}.items():
        setattr(cls, name, method)
    return cls


def _initialiser(cls: type, declared: "tuple[Field[Any], ...]") -> Callable[..., None]:
    defaults = {member.name: member.default for member in declared}
    positional = [member.name for member in declared if not member.kw_only]
    without_default = [member for member in declared if member.default is MISSING]
    post_init = getattr(cls, "__post_init__", None)

    def initialise(self: object, /, *values: object, **named: object) -> None:
        given = dict(zip(positional, values, strict=False), **named)
        state = vars(self)
        state.update(defaults, **given)
        if len(given) < len(values) + len(named) or len(state) > len(defaults):
            names = ", ".join(defaults)
            raise TypeError(f"{cls.__name__} got an unknown, repeated or extra argument. Its arguments are: {names}")
        for member in without_default:
            if member.name not in given:
                if member.default_factory is MISSING:
                    raise TypeError(f"{cls.__name__} needs {member.name}")
                state[member.name] = member.default_factory()
        if post_init:
            post_init(self)

    return initialise


def _values(self: Any) -> tuple[object, ...]:
    return tuple(getattr(self, member.name) for member in fields(self))


def _repr(self: Any) -> str:
    values = ", ".join(f"{member.name}={getattr(self, member.name)!r}" for member in fields(self))
    return f"{type(self).__qualname__}({values})"


def _equal(self: object, other: object) -> Any:
    return _values(self) == _values(other) if type(self) is type(other) else NotImplemented


def _hash(self: object) -> int:
    return hash(_values(self))


def _refuse(self: object, name: str, *_: object) -> None:
    raise FrozenInstanceError(f"cannot assign to field {name!r}")
