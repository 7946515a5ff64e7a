"""Infers from an env's bytecode when it reads each of its settings.

Changing a setting does nothing if the env only copied it at its start, and users need to be told so. When a method runs
is guessed from its name, so renaming a method of a built-in task can change the answer.
"""

import dis
import inspect
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from types import CodeType
from typing import Any

from dex_isaac_mcp.live.knobs import NEVER, NEXT_RESET, NEXT_STEP, PERHAPS_NEVER, Knob, config_keys, to_knob_value, walk

# The names of the methods that run once, at the start.
_AT_START = ("__init__", "__post_init__", "_setup_scene", "_configure_gym_env_spaces", "_init_sim")
# Parts of the names of methods that run at a reset, and of those that have no effect on the training.
_AT_RESET = ("reset", "draw_goal")
_OUTSIDE_TRAINING = ("render", "debug_vis", "gui", "__str__", "__repr__", "IO_descriptor", "advice", "view", "close")


class Usage:
    """Which methods of a class read and assign each attribute.

    A read is known by the last two names of its path: `self.cfg.scale` has the owner `cfg` and the name `scale`.
    """

    def __init__(self, cls: type) -> None:
        self._readers: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._writers: dict[str, set[str]] = defaultdict(set)
        methods = set()
        for method, code in _methods(cls):
            methods.add(method)
            self._scan(method, code)
        self._at_start = set(_AT_START)
        while helpers := {name for name in methods - self._at_start if self._is_called_only_at_start(name)}:
            self._at_start |= helpers

    def when(self, owner: str, name: str) -> str:
        """When a change to this attribute takes effect."""
        readers = self._readers[owner, name].difference(self._at_start)
        readers = {method for method in readers if not any(word in method for word in _OUTSIDE_TRAINING)}
        if not readers:
            return NEVER
        return NEXT_RESET if all(any(word in method for word in _AT_RESET) for method in readers) else NEXT_STEP

    def is_state(self, name: str) -> bool:
        """Whether the class assigns to this attribute after its start, which makes it state and not a setting."""
        return bool(self._writers[name].difference(self._at_start))

    def shapes_observations(self, name: str) -> bool:
        """Whether a method that builds the observations reads this attribute."""
        return any("obs" in method for method in self._readers["self", name])

    def is_read(self, owner: str, name: str) -> bool:
        return bool(self._readers[owner, name])

    def is_read_at_start(self, owner: str, name: str) -> bool:
        return not self._readers[owner, name].isdisjoint(self._at_start)

    def _scan(self, method: str, code: CodeType) -> None:
        owner = ""  # The name that the previous instruction loaded.
        aliases: dict[str, str] = {}
        for instruction in _instructions(code):
            operation, names = instruction.opname, _operands(instruction)
            if operation in ("LOAD_ATTR", "LOAD_METHOD"):
                self._readers[owner, names[0]].add(method)
            elif operation == "STORE_ATTR":
                self._writers[names[0]].add(method)
            elif operation.startswith(("STORE_FAST", "STORE_DEREF")):
                aliases[names[0]] = owner or names[0]  # As in `c = self.cfg`.
            owner = names[-1] if "LOAD_" in operation and isinstance(names[-1], str) else ""
            if "ATTR" not in operation:
                owner = aliases.get(owner, owner)

    def _is_called_only_at_start(self, method: str) -> bool:
        """Whether a private method is called only at the start. A public one may also be called from outside."""
        callers = self._readers["self", method]
        return method.startswith("_") and bool(callers) and callers <= self._at_start


def usage_of(owner: object) -> Usage:
    """The usage of an object's class, which is worked out once."""
    return _usage_of_class(type(owner))  # type: ignore[arg-type]


_usage_of_class = cache(Usage)


def knobs_in_config(
    config: Any, owner: str, prefix: str, usage: Usage, takes_effect: str | None = None
) -> Iterator[Knob]:
    """Make knobs of the fields of a config, which the env's methods know by the name `owner`.

    A field that no method reads is still offered, because a function outside the class may read it.
    """
    for key in config_keys(config):
        value = getattr(config, key)
        when = usage.when(owner, key)
        if when != NEVER and config_keys(value) and not isinstance(value, dict):
            yield from knobs_in_config(value, key, f"{prefix}.{key}", usage, takes_effect)
        elif when != NEVER:
            yield from walk(config, key, f"{prefix}.{key}", takes_effect or when)
        elif to_knob_value(value) is not None:
            yield from walk(config, key, f"{prefix}.{key}", NEVER if usage.is_read(owner, key) else PERHAPS_NEVER)


def ignores_parameter(term: Any, parameter: str) -> bool:
    """Whether a term that is a callable object is passed this parameter at each call, but never uses it."""
    code = None if inspect.isroutine(term) else getattr(inspect.unwrap(type(term).__call__), "__code__", None)
    if not code or parameter in code.co_cellvars:
        return False
    loads = [instruction for instruction in _instructions(code) if "LOAD_FAST" in instruction.opname]
    names = {name for instruction in loads for name in _operands(instruction)}
    passes_on = code.co_flags & inspect.CO_VARKEYWORDS and inspect.getargs(code).varkw in names
    return not (parameter in names or passes_on)


def _methods(cls: type) -> Iterator[tuple[str, CodeType]]:
    for base in cls.__mro__:
        for name, member in vars(base).items():
            function = member.fget if isinstance(member, property) else member
            code = getattr(inspect.unwrap(function), "__code__", None) if inspect.isfunction(function) else None
            if code:
                yield name, code


def _operands(instruction: dis.Instruction) -> tuple[Any, ...]:
    """From Python 3.13 on, one instruction can load or store two variables."""
    value = instruction.argval
    return value if isinstance(value, tuple) and value else (value,)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """The instructions of a function, and of the functions and comprehensions inside it."""
    yield from (instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)
