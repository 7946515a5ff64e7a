"""Finds out from an env's bytecode when it reads a setting. One that it copied at its start can be set in vain."""

import dis
import inspect
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from types import CodeType
from typing import Any

from dex_isaac_mcp.live.knobs import NEVER, NEXT_RESET, NEXT_STEP, PERHAPS, Knob, keys_of, plain, walk

_AT_START = ("__init__", "__post_init__", "_setup_scene", "_configure_gym_env_spaces", "_init_sim")
_AT_RESET = ("reset", "draw_goal")
_ELSEWHERE = ("render", "debug_vis", "gui", "__str__", "__repr__", "IO_descriptor", "advice", "view", "close")


class Usage:
    """The methods of a class that read `OWNER.NAME`, as in `self.cfg.scale`, and those that assign to NAME."""

    def __init__(self, cls: type) -> None:
        self._readers: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._writers: dict[str, set[str]] = defaultdict(set)
        methods = set()
        for method, code in _methods(cls):
            methods.add(method)
            owner, aliases = "", dict[str, str]()
            for step in _instructions(code):
                names = step.argval if isinstance(step.argval, tuple) and step.argval else (step.argval,)
                if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                    self._readers[owner, names[0]].add(method)
                elif step.opname == "STORE_ATTR":
                    self._writers[names[0]].add(method)
                elif step.opname.startswith(("STORE_FAST", "STORE_DEREF")):
                    aliases[names[0]] = owner or names[0]  # As in `c = self.cfg`.
                owner = names[-1] if "LOAD_" in step.opname and isinstance(names[-1], str) else ""
                owner = owner if "ATTR" in step.opname else aliases.get(owner, owner)
        self._at_start = set(_AT_START)
        while helpers := {name for name in methods - self._at_start if self._serves_start(name)}:
            self._at_start |= helpers

    def when(self, owner: str, name: str) -> str:
        readers = self._readers[owner, name].difference(self._at_start)
        readers = {method for method in readers if not any(word in method for word in _ELSEWHERE)}
        if not readers:
            return NEVER
        return NEXT_RESET if all(any(word in method for word in _AT_RESET) for method in readers) else NEXT_STEP

    def is_state(self, name: str) -> bool:
        return bool(self._writers[name].difference(self._at_start))

    def shapes_observations(self, name: str) -> bool:
        return any("obs" in method for method in self._readers["self", name])

    def is_read(self, owner: str, name: str) -> bool:
        return bool(self._readers[owner, name])

    def is_read_at_start(self, owner: str, name: str) -> bool:
        return not self._readers[owner, name].isdisjoint(self._at_start)

    def _serves_start(self, method: str) -> bool:
        """A public method may be called from outside."""
        callers = self._readers["self", method]
        return method.startswith("_") and bool(callers) and callers <= self._at_start


def usage_of(owner: object) -> Usage:
    return _usages(type(owner))  # type: ignore[arg-type]


_usages = cache(Usage)


def config_below(config: Any, owner: str, prefix: str, usage: Usage, takes_effect: str | None = None) -> Iterator[Knob]:
    """The fields of a config that is known as `owner`. One that nothing was seen to read may be read elsewhere."""
    for key in keys_of(config):
        value, when = getattr(config, key), usage.when(owner, key)
        if when != NEVER and keys_of(value) and not isinstance(value, dict):
            yield from config_below(value, key, f"{prefix}.{key}", usage, takes_effect)
        elif when != NEVER:
            yield from walk(config, key, f"{prefix}.{key}", takes_effect or when)
        elif plain(value) is not None:
            yield from walk(config, key, f"{prefix}.{key}", NEVER if usage.is_read(owner, key) else PERHAPS)


def ignores(term: Any, parameter: str) -> bool:
    """Whether a term that is an object takes this parameter at each call, and never looks at it."""
    code = None if inspect.isroutine(term) else getattr(inspect.unwrap(type(term).__call__), "__code__", None)
    if not code or parameter in code.co_cellvars:
        return False
    used = [step.argval for step in _instructions(code) if "LOAD_FAST" in step.opname]
    names = {name for each in used for name in (each if isinstance(each, tuple) else (each,)) if isinstance(name, str)}
    passes_on = code.co_flags & inspect.CO_VARKEYWORDS and inspect.getargs(code).varkw in names
    return not (parameter in names or passes_on)


def _methods(cls: type) -> Iterator[tuple[str, CodeType]]:
    for base in cls.__mro__:
        for name, member in vars(base).items():
            function = member.fget if isinstance(member, property) else member
            if inspect.isfunction(function) and (code := getattr(inspect.unwrap(function), "__code__", None)):
                yield name, code


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)
