"""What can be changed in a run, and changing it: all of a request, or none."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, is_dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from dex_isaac_mcp.config.knob_values import Value
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, UnsupportedError, did_you_mean, short_repr
from dex_isaac_mcp.live.tools.record import KnobRow
from dex_isaac_mcp.live.tools.steering import Change

NEXT_STEP, NEXT_RESET, NEXT_UPDATE = "at the next step", "at each env's next reset", "at the next update"
NEVER = "never: it is read only at the start"
PERHAPS = "perhaps never: the env's own methods were not seen to read it"

_DEEPEST = 4
_LONGEST = 16
_RANGE = re.compile(r"(?i)range|bounds|limits")
_REAL = re.compile(r"(?i)weight|scale|coef|range|bounds|std|thresh|target|rew|penalty|cost|bonus|gain|mass|grav")


@dataclass(frozen=True)
class Knob:
    """A whole number stays whole, unless its name or `is_real` says that it need not: it may be a count or an index."""

    name: str
    get: Callable[[], Any]
    put: Callable[[Any], None]
    takes_effect: str
    low: float = -1e12
    high: float = 1e12
    is_real: bool = False

    def read(self) -> Any:
        return plain(self.get())


def plain(value: Any) -> Any:
    """As a knob's value, or None where it cannot be one."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, tuple | list) and 0 < len(value) <= _LONGEST:
        items = tuple(map(plain, value))
        return items if all(type(item) in (int, float) for item in items) else None
    return None


def attribute_knob(owner: Any, key: str, name: str, takes_effect: str, **rules: Any) -> Knob:
    """An attribute, or an entry of a dict. A list stays a list."""
    is_dict = isinstance(owner, MutableMapping)
    get = partial(owner.__getitem__, key) if is_dict else partial(getattr, owner, key)
    frozen = is_dataclass(owner) and owner.__dataclass_params__.frozen  # type: ignore[union-attr]
    put = partial(owner.__setitem__, key) if is_dict else partial(object.__setattr__ if frozen else setattr, owner, key)
    return Knob(name, get, lambda value: put(list(value) if isinstance(get(), list) else value), takes_effect, **rules)


def walk(owner: Any, key: str, name: str, takes_effect: str, depth: int = 0) -> Iterator[Knob]:
    """The numbers at `key`, and those in the dicts and dataclasses below it. Ids were looked up, and are no setting."""
    value = owner[key] if isinstance(owner, Mapping) else getattr(owner, key)
    if key.endswith(("_ids", "_id", "_idx")) or type(value).__name__ == "SceneEntityCfg":
        return
    if plain(value) is not None:
        yield attribute_knob(owner, key, name, takes_effect)
    elif depth < _DEEPEST:
        for inner in keys_of(value):
            yield from walk(value, inner, f"{name}.{inner}", takes_effect, depth + 1)


def keys_of(config: Any) -> list[str]:
    if isinstance(config, dict):
        return [key for key in config if isinstance(key, str)]
    is_config = is_dataclass(config) or type(config).__name__.endswith(("Namespace", "Cfg", "Config"))
    return list(getattr(config, "__dict__", ())) if is_config and not isinstance(config, type) else []


def together(knobs: list[Knob]) -> Knob:
    """The same knob of several envs, or a setting and its copy."""

    def put(value: Any) -> None:
        for each in knobs:
            each.put(value)

    first = knobs[0]
    return Knob(first.name, first.get, put, first.takes_effect, first.low, first.high, first.is_real)


class KnobSet:
    """`changed` holds what has been set here, and not since reset. In a change, None stands for the start value."""

    def __init__(self) -> None:
        self.knobs: dict[str, Knob] = {}
        self.changed: dict[str, Value] = {}
        self._start: dict[str, Any] = {}

    def add(self, knobs: Iterable[Knob]) -> None:
        for knob in knobs:
            self.knobs[knob.name], self._start[knob.name] = knob, knob.read()

    def note_start(self) -> None:
        """A checkpoint that was loaded since may have brought its own learning rate."""
        self._start |= {name: knob.read() for name, knob in self.knobs.items() if name not in self.changed}

    def rows(self) -> list[KnobRow]:
        values = {name: knob.read() for name, knob in self.knobs.items()}
        return [
            KnobRow(name, value, self.knobs[name].takes_effect, start=None if value == start else start)
            for (name, value), start in zip(values.items(), self._start.values(), strict=True)
        ]

    def find(self, name: str) -> Knob:
        if name not in self.knobs:
            hint = f"{did_you_mean(name, self.knobs)}live_knobs lists them."
            raise NotFoundError(f"the run has no knob {short_repr(name)}", hint)
        return self.knobs[name]

    def checked(self, values: Mapping[str, Value | None]) -> dict[str, Value | None]:
        knobs = {name: self.find(name) for name in values}
        return {name: None if value is None else self._fitted(knobs[name], value) for name, value in values.items()}

    def set(self, values: Mapping[str, Value | None]) -> list[Change]:
        values, changes = self.checked(values), []
        before = {name: self.knobs[name].get() for name in values}
        try:
            for name, value in values.items():
                knob, wanted = self.knobs[name], self._start[name] if value is None else value
                knob.put(wanted)
                if not is_same(now := knob.read(), wanted):
                    raise UnsupportedError(f"{name} reads {now} after it was set to {wanted}", "Nothing was changed.")
                changes.append(Change(name, plain(before[name]), now, knob.takes_effect))
        except Exception:
            for name in list(values)[: len(changes) + 1]:
                self.knobs[name].put(before[name])
            raise
        self.changed = {name: value for name, value in (self.changed | values).items() if value is not None}
        return changes

    def way_back(self, changed: Mapping[str, Value]) -> dict[str, Value | None]:
        """The change that leads to an earlier `changed`."""
        names = [name for name in {**self.changed, **changed} if self.changed.get(name) != changed.get(name)]
        return {name: changed.get(name) for name in names}

    def _fitted(self, knob: Knob, value: Any) -> Any:
        name, start = knob.name, self._start[knob.name]
        if knob.takes_effect == NEVER:
            raise UnsupportedError(f"{name} is read only at the start", "Start a new run with it as an override.")
        if isinstance(value, tuple | list) and isinstance(now := knob.read(), tuple) and len(now) == len(value):
            value = tuple(old if new is None else new for old, new in zip(now, value, strict=True))
        value = plain(value)
        if (kind := _kind(start)) != _kind(value):
            raise BadArgumentError(f"{name} takes {kind}, not {short_repr(value)}", f"It began as {short_repr(start)}.")
        if isinstance(value, bool):
            return value
        numbers, firsts = (each if isinstance(each, tuple) else (each,) for each in (value, start))
        if not all(knob.low <= number <= knob.high or number in firsts for number in numbers):
            raise BadArgumentError(f"{name} must be from {knob.low:g} to {knob.high:g}, not {value}", "Correct it.")
        is_whole = all(type(each) is int for each in firsts) and all(number % 1 == 0 for number in numbers)
        if not (is_whole or knob.is_real or _REAL.search(name) or any(type(each) is float for each in firsts)):
            raise BadArgumentError(f"{name} takes whole numbers, not {value}", f"It began as {start}.")
        if len(numbers) == 2 and _RANGE.search(name) and firsts[0] <= firsts[-1] and numbers[0] > numbers[-1]:
            raise BadArgumentError(f"{name} is a range, and {value} runs backwards", "Give the lower end first.")
        fitted = tuple(map(int if is_whole else float, numbers))
        return fitted if isinstance(value, tuple) else fitted[0]


def is_same(first: Any, second: Any) -> bool:
    """To the precision of a 32-bit float."""
    pairs = zip(np.ravel(first).tolist(), np.ravel(second).tolist(), strict=True)
    return _kind(first) == _kind(second) and all(math.isclose(a, b, rel_tol=1e-6) for a, b in pairs)


def _kind(value: object) -> str:
    if isinstance(value, tuple):
        return f"a list of {len(value)} numbers"
    return "true or false" if isinstance(value, bool) else "a number"
