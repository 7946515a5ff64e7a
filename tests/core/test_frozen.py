"""`frozen` against the standard library's own frozen dataclass."""

import dataclasses
import pickle
from dataclasses import field

import pytest

from dex_isaac_mcp.core.frozen import frozen


def declare(decorator):
    @decorator
    class Base:
        first: int
        second: str = "two"

    @decorator
    class Child(Base):
        third: tuple = field(default_factory=tuple)
        named: float = field(kw_only=True)

        def __post_init__(self):
            if self.first < 0:
                raise ValueError

    return Child


@frozen
class Kept:
    value: int


def outcome(kind, values, named):
    try:
        made = kind(*values, **named)
    except (TypeError, ValueError) as error:
        return type(error)
    other = dataclasses.replace(made, second="changed")
    with pytest.raises(dataclasses.FrozenInstanceError):
        made.first = 0
    return (
        list(vars(made).items()),
        repr(other),
        hash(made),
        made == other,
        made == dataclasses.replace(made),
        made == 1,
    )


@pytest.mark.parametrize("values", [(), (1,), (-1,), (1, "b"), (1, "b", (3,)), (1, "b", (3,), 4.0)])
@pytest.mark.parametrize("named", [{}, {"named": 4.0}, {"named": 4.0, "first": 7}, {"named": 4.0, "fifth": 5}])
def test_it_behaves_as_a_frozen_dataclass(values, named):
    standard = declare(dataclasses.dataclass(frozen=True))
    assert outcome(declare(frozen), values, named) == outcome(standard, values, named)


def test_it_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(Kept(3))) == Kept(value=3)
