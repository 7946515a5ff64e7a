"""Knobs, which are the settings that can be changed in a run: how to find them, check a new value, and set it."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, is_dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from dex_isaac_mcp.config.knob_values import Value
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, UnsupportedError, did_you_mean, short_repr
from dex_isaac_mcp.live.tools.record import KnobRow
from dex_isaac_mcp.live.tools.steering import KnobChange

# Values of `Knob.takes_effect`. The host knows a knob that cannot be changed by the first word, "never".
NEXT_STEP = "at the next step"
NEXT_RESET = "at each env's next reset"
NEXT_COMMAND = "when each env's command is next drawn"
NEXT_EVENT = "when the event next fires"
NEXT_UPDATE = "at the next update"
NEVER = "never: it is read only at the start"
PERHAPS_NEVER = "perhaps never: none of the env's own methods reads it, so check that a change has an effect"

TAKES_EFFECT = {"step": NEXT_STEP, "reset": NEXT_RESET, "command": NEXT_COMMAND, "event": NEXT_EVENT, "start": NEVER}
"""By when a task of ours reads a setting."""

_MOST_DEPTH = 4
_LONGEST_LIST = 16
_RANGE_NAME = re.compile(r"(?i)range|bounds|limits")
_REAL_NAME = re.compile(r"(?i)weight|scale|coef|range|bounds|std|thresh|target|rew|penalty|cost|bonus|gain|mass|grav")


@dataclass(frozen=True)
class Knob:
    """One setting that live_set can change: a number, a boolean, or a short list of numbers.

    Attributes:
        takes_effect: Tells users when a change takes effect, as `NEXT_STEP` does.
        is_real: A knob that starts as an integer may be a count or an index, so it accepts only integers, unless its
            name suggests a real quantity or this is true.
    """

    name: str
    get: Callable[[], Any]
    put: Callable[[Any], None]
    takes_effect: str
    low: float = -1e12
    high: float = 1e12
    is_real: bool = False

    def read(self) -> Any:
        """The present value, in Python's own types."""
        return to_knob_value(self.get())


def to_knob_value(value: Any) -> Any:
    """Convert a value to a bool, an int, a float or a tuple of numbers. None if a knob cannot hold it."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, tuple | list) and 0 < len(value) <= _LONGEST_LIST:
        items = tuple(map(to_knob_value, value))
        return items if all(type(item) in (int, float) for item in items) else None
    return None


def attribute_knob(owner: Any, key: str, name: str, takes_effect: str, **bounds: Any) -> Knob:
    """Make a knob of an attribute, even a frozen dataclass's, or of a dict's entry. `bounds` go to `Knob`."""
    get: Callable[[], Any]
    store: Callable[[Any], None]
    if isinstance(owner, MutableMapping):
        get = partial(owner.__getitem__, key)
        store = partial(owner.__setitem__, key)
    else:
        is_frozen = is_dataclass(owner) and owner.__dataclass_params__.frozen  # type: ignore[union-attr]
        get = partial(getattr, owner, key)
        store = partial(object.__setattr__ if is_frozen else setattr, owner, key)

    def put(value: Any) -> None:
        store(list(value) if isinstance(get(), list) else value)  # A list stays a list.

    return Knob(name, get, put, takes_effect, **bounds)


def walk(owner: Any, key: str, name: str, takes_effect: str, depth: int = 0) -> Iterator[Knob]:
    """Make a knob of the attribute or entry `key` of `owner`, or of each value in the dicts and configs below it.

    Ids and indices are skipped: the env looked them up, and they are not settings.
    """
    value = owner[key] if isinstance(owner, Mapping) else getattr(owner, key)
    if key.endswith(("_ids", "_id", "_idx")) or type(value).__name__ == "SceneEntityCfg":
        return
    if to_knob_value(value) is not None:
        yield attribute_knob(owner, key, name, takes_effect)
    elif depth < _MOST_DEPTH:
        for inner_key in config_keys(value):
            yield from walk(value, inner_key, f"{name}.{inner_key}", takes_effect, depth + 1)


def config_keys(config: Any) -> list[str]:
    """The keys of a dict, or the attributes of a config object. Anything else has none."""
    if isinstance(config, dict):
        return [key for key in config if isinstance(key, str)]
    is_config = is_dataclass(config) or type(config).__name__.endswith(("Namespace", "Cfg", "Config"))
    return list(getattr(config, "__dict__", ())) if is_config and not isinstance(config, type) else []


def link_knobs(knobs: list[Knob]) -> Knob:
    """Make one knob that reads the first of these and sets them all, for a setting that has several copies."""

    def put(value: Any) -> None:
        for knob in knobs:
            knob.put(value)

    return replace(knobs[0], put=put)


class KnobSet:
    """All the knobs of a run. In a change, None stands for the knob's start value.

    Attributes:
        changed: The values that have been set, of the knobs that have not been reset since.
    """

    def __init__(self) -> None:
        self.knobs: dict[str, Knob] = {}
        self.changed: dict[str, Value] = {}
        self._start_values: dict[str, Any] = {}

    def add(self, knobs: Iterable[Knob]) -> None:
        """Add knobs, whose present values become their start values."""
        for knob in knobs:
            self._start_values[knob.name] = knob.read()
            self.knobs[knob.name] = knob

    def reread_start_values(self) -> None:
        """Call this as training begins: a checkpoint that was loaded meanwhile may have its own learning rate."""
        self._start_values |= {name: knob.read() for name, knob in self.knobs.items() if name not in self.changed}

    def rows(self) -> list[KnobRow]:
        """Read every knob."""
        rows = []
        for name, knob in self.knobs.items():
            value, start = knob.read(), self._start_values[name]
            rows.append(KnobRow(name, value, knob.takes_effect, start=None if value == start else start))
        return rows

    def validate(self, values: Mapping[str, Value | None]) -> dict[str, Value | None]:
        """Check names and values without setting anything, and return the values in their knobs' types."""
        for name in values:
            if name not in self.knobs:
                hint = f"{did_you_mean(name, self.knobs)}live_knobs lists the run's knobs."
                raise NotFoundError(f"the run has no knob {short_repr(name)}", hint)
        return {name: None if value is None else self._convert(name, value) for name, value in values.items()}

    def set(self, values: Mapping[str, Value | None]) -> list[KnobChange]:
        """Set all of these values, or none. Each is read back."""
        values = self.validate(values)
        before = {name: self.knobs[name].get() for name in values}
        changes = []
        try:
            for name, value in values.items():
                knob = self.knobs[name]
                wanted = self._start_values[name] if value is None else value
                knob.put(wanted)
                read_back = knob.read()
                if not is_same_value(read_back, wanted):
                    message = f"{name} reads {read_back} after it was set to {wanted}"
                    raise UnsupportedError(message, "The env did not take that value, so no knob was changed.")
                changes.append(KnobChange(name, to_knob_value(before[name]), read_back, knob.takes_effect))
        except Exception:
            for name in list(values)[: len(changes) + 1]:
                self.knobs[name].put(before[name])
            raise
        self.changed = {name: value for name, value in (self.changed | values).items() if value is not None}
        return changes

    def restore(self, changed: Mapping[str, Value]) -> list[KnobChange]:
        """Set the knobs back to an earlier value of `changed`."""
        differing = [name for name in {**self.changed, **changed} if self.changed.get(name) != changed.get(name)]
        return self.set({name: changed.get(name) for name in differing})

    def _convert(self, name: str, value: Any) -> Any:
        knob, start = self.knobs[name], self._start_values[name]
        if knob.takes_effect.startswith("never"):
            reason = "is read only at the start" if knob.takes_effect == NEVER else "is not used in this run"
            message = f"{name} {reason}, so changing it now would do nothing"
            raise UnsupportedError(message, "Start a new run with the value as an override.")
        if isinstance(value, tuple | list):
            current = knob.read()
            if isinstance(current, tuple) and len(current) == len(value):  # A None keeps that entry as it is.
                value = tuple(old if new is None else new for old, new in zip(current, value, strict=True))
        value = to_knob_value(value)
        if _describe_type(value) != _describe_type(start):
            message = f"{name} takes {_describe_type(start)}, not {short_repr(value)}"
            raise BadArgumentError(message, f"Its value at the start was {short_repr(start)}.")
        return value if isinstance(value, bool) else _convert_numbers(knob, value, start)


def is_same_value(first: Any, second: Any) -> bool:
    """Whether two values of a knob are equal, to the precision of a 32-bit float."""
    if _describe_type(first) != _describe_type(second):
        return False
    pairs = zip(np.ravel(first).tolist(), np.ravel(second).tolist(), strict=True)
    return all(math.isclose(a, b, rel_tol=1e-6) for a, b in pairs)


def _convert_numbers(knob: Knob, value: Any, start: Any) -> Any:
    """Check a number or a tuple of numbers. They become ints if they are whole and the start value's were ints."""
    name = knob.name
    numbers = value if isinstance(value, tuple) else (value,)
    start_numbers = start if isinstance(start, tuple) else (start,)
    if not all(knob.low <= number <= knob.high or number in start_numbers for number in numbers):
        message = f"{name} must be from {knob.low:g} to {knob.high:g}, not {value}"
        raise BadArgumentError(message, "Give a value in that range.")
    stays_whole = all(type(number) is int for number in start_numbers) and all(number % 1 == 0 for number in numbers)
    takes_fractions = knob.is_real or _REAL_NAME.search(name) or any(type(number) is float for number in start_numbers)
    if not (stays_whole or takes_fractions):
        raise BadArgumentError(f"{name} takes whole numbers, not {value}", f"Its value at the start was {start}.")
    is_range = len(numbers) == 2 and _RANGE_NAME.search(name) and start_numbers[0] <= start_numbers[1]
    if is_range and numbers[0] > numbers[1]:
        raise BadArgumentError(f"{name} is a range, and {value} runs backwards", "Give the lower end first.")
    converted = tuple(map(int if stays_whole else float, numbers))
    return converted if isinstance(value, tuple) else converted[0]


def _describe_type(value: object) -> str:
    if isinstance(value, tuple):
        return f"a list of {len(value)} numbers"
    return "true or false" if isinstance(value, bool) else "a number"
