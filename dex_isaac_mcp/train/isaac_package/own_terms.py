"""Copies a user's own term functions, with whatever they use, into a module that needs nothing of ours.

They stay numpy functions. The package's `numpy_env` gives them what a `TaskEnv` would, so their meaning cannot change.
"""

import ast
import builtins
import dis
import inspect
import linecache
import sys
from collections.abc import Iterator
from functools import cache
from itertools import count
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.train.isaac_package.library import TEMPLATES
from dex_isaac_mcp.train.isaac_package.source import NoLiteralError, source_of

_IN_ISAAC_LAB = {*sys.stdlib_module_names, "numpy", "scipy", "torch"}
_PARTS = {"robot": "NumpyRobot", "sim": "NumpySim", "actions": "NumpyActions"}
_READ_ONLY = ("action", "prev_action", "joint_pos_target", "episode_length_buf", "terminated", "time_outs")
_EXACT = 17  # The digits that any float survives with.
_HEADER = '"""The task\'s own terms. They are written for numpy arrays, and numpy_env.py runs them."""\n\n'


class NotCarriedError(Exception):
    """A term cannot be taken to Isaac Lab. The message says why, in words that follow the term's name."""


class OwnTerms:
    """The functions that have been copied so far. `env` shows which attributes a term could have read here.

    Attributes:
        attributes: The names of all the attributes that those functions read.
    """

    def __init__(self, env: TaskEnv) -> None:
        ours = {name for part in (env, env.robot, env.sim, env.actions) for name in dir(part)}
        self._lacking = ours.difference(*_names_in_numpy_env().values()) - {*dir(np.ndarray), *dir(dict)}
        self._names: dict[tuple[int, str], str] = {}
        self._local_names: set[str] = set()
        self._imports = ["import numpy as np"]
        self._statements: list[str] = []
        self.attributes: set[str] = set()

    def add(self, function: Any, term_name: str) -> str:
        """Copy a term's function, and give its name in the module. A lambda is named after its term."""
        if not isinstance(function, FunctionType):
            raise NotCarriedError(f"is a {type(function).__name__}, and only a plain function can be copied")
        return self._name_of(function, function.__name__ if function.__name__.isidentifier() else term_name)

    def source(self) -> str | None:
        """The module, or None if it would be empty."""
        return _HEADER + "\n\n".join([*self._imports, *self._statements]) + "\n" if self._statements else None

    def _name_of(self, value: Any, name: str) -> str:
        """Give the name under which the module has a value. Two values of one name get a number to tell them apart."""
        key = id(value), name
        if value is np:
            return "np"
        if key not in self._names:
            taken = {"np", *dir(builtins), *self._names.values(), *self._local_names}
            numbered = (name if number == 1 else f"{name}_{number}" for number in count(1))
            self._names[key] = next(each for each in numbered if each not in taken)
            try:
                self._define(value, self._names[key])
            except NotCarriedError:
                del self._names[key]  # The next term that uses it must be refused too.
                raise
        return self._names[key]

    def _define(self, value: Any, name: str) -> None:
        if statement := _import_of(value, name):
            self._imports.append(statement)
        elif isinstance(value, FunctionType):
            self._statements.append(self._function_source(value, name))
        else:
            self._statements.append(f"{name} = {_literal(value, name)}")

    def _function_source(self, function: FunctionType, name: str) -> str:
        """Its defaults, and the variables that it closes over, are written with the values that they have now."""
        node = _definition_of(function)
        self._check(node, function.__code__.co_filename)
        known = {
            key: function.__globals__[key] for key in _globals_of(function.__code__) if key in function.__globals__
        }
        known |= inspect.getclosurevars(function).nonlocals
        self._local_names |= set(_bound_names(node)) - set(known)
        parameters = []
        for each in inspect.signature(function).parameters.values():
            default = each.default if each.default is each.empty else _Written(_literal(each.default, each.name))
            parameters.append(each.replace(annotation=each.empty, default=default))
        body = node.body if isinstance(node, ast.FunctionDef) else [ast.Return(node.body)]
        copy: Any = ast.parse(f"def {name}{inspect.Signature(parameters)}: ...").body[0]
        copy.body = [_Renamer(self, known).visit(statement) for statement in body]
        return ast.unparse(copy)

    def _check(self, function: ast.AST, path: str) -> None:
        for node in ast.walk(function):
            where = f"{path}, line {getattr(node, 'lineno', 0)}"
            match node:
                case ast.Attribute(ast.Attribute(ast.Attribute(_, "config"), "env"), name):
                    self.attributes.add(name)
                case ast.Attribute(ctx=ast.Store()) | ast.Call(ast.Name("setattr")):
                    raise NotCarriedError(f"sets `{ast.unparse(node)}` ({where}). Keep your own values in env.extras")
                case ast.Subscript(ast.Attribute(_, name), ctx=ast.Store()) if name in _READ_ONLY:
                    raise NotCarriedError(f"writes to `{ast.unparse(node.value)}` ({where}), which would be lost")
                case ast.Attribute(owner, name):
                    if self._lacks(getattr(owner, "attr", None), name):
                        raise NotCarriedError(f"reads `{ast.unparse(node)}` ({where}), which the exported env lacks")
                    self.attributes.add(name)
                case ast.Global() | ast.Nonlocal() | ast.Import() | ast.ImportFrom():
                    raise NotCarriedError(f"has `{ast.unparse(node)}` inside a function ({where})")
                case ast.FunctionDef() if node.decorator_list:
                    raise NotCarriedError(f"uses a function with a decorator ({where})")

    def _lacks(self, owner: str | None, name: str) -> bool:
        """`owner` is the attribute that this one is read from, if that shows in the source."""
        if owner in _PARTS:
            return name not in _names_in_numpy_env()[_PARTS[owner]]
        return name != "env" if owner == "config" else name in self._lacking


class _Written(str):
    """Source that a signature shows as it stands."""

    def __repr__(self) -> str:
        return str(self)


class _Renamer(ast.NodeTransformer):
    """Copies what a function's names stand for. Of a module that Isaac Lab's Python lacks, only what is used is."""

    def __init__(self, terms: OwnTerms, known: dict[str, Any]) -> None:
        self._terms = terms
        self._known = known

    def visit_Name(self, node: ast.Name) -> ast.AST:
        is_known = node.id in self._known
        return ast.Name(self._terms._name_of(self._known[node.id], node.id), node.ctx) if is_known else node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        """An inner function's parameter that hides a copied name is renamed with it. Annotations are not copied."""
        is_known = node.arg in self._known
        return ast.arg(self._terms._name_of(self._known[node.arg], node.arg) if is_known else node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        plain = ast.Assign([node.target], node.value, lineno=node.lineno) if node.value else ast.Pass()
        return self.generic_visit(plain)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        owner = ast.unparse(node.value)
        module = self._known.get(owner)
        if isinstance(module, ModuleType) and not _import_of(module, owner) and hasattr(module, node.attr):
            return ast.Name(self._terms._name_of(getattr(module, node.attr), f"{owner}_{node.attr}"), node.ctx)
        return self.generic_visit(node)


def _literal(value: Any, name: str) -> str:
    try:
        return source_of(value, _EXACT)
    except NoLiteralError as error:
        raise NotCarriedError(f"uses `{name}`, which is or holds a {error}, and cannot be written as source") from None


def _import_of(value: Any, name: str) -> str | None:
    """The statement that imports a module, a function or a class that Isaac Lab's Python has."""
    if isinstance(value, ModuleType):
        module, alias = value.__name__, "" if value.__name__ == name else f" as {name}"
        return f"import {module}{alias}" if module.partition(".")[0] in _IN_ISAAC_LAB else None
    own_name = getattr(value, "__name__", "")
    for module in ("numpy", "scipy.special", getattr(value, "__module__", None) or ""):  # A ufunc names no module.
        is_there = module.partition(".")[0] in _IN_ISAAC_LAB and module in sys.modules
        if is_there and own_name and vars(sys.modules[module]).get(own_name) is value:
            return f"from {module} import {own_name}" + ("" if own_name == name else f" as {name}")
    return None


def _bound_names(function: ast.AST) -> Iterator[str]:
    for node in ast.walk(function):
        match node:
            case ast.arg(name) | ast.Name(name, ast.Store()):
                yield name


def _definition_of(function: FunctionType) -> ast.FunctionDef | ast.Lambda:
    code = function.__code__
    found: list[ast.FunctionDef | ast.Lambda] = []
    for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))):
        if isinstance(node, ast.FunctionDef | ast.Lambda) and getattr(node, "name", "<lambda>") == code.co_name:
            first_line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            if first_line == code.co_firstlineno:
                found.append(node)
    if len(found) != 1:
        problem = "shares its line with another lambda" if found else "has no source that can be read"
        raise NotCarriedError(f"uses a function that {problem} ({code.co_filename}, line {code.co_firstlineno})")
    return found[0]


def _globals_of(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_of(inner)


@cache
def _names_in_numpy_env() -> dict[str, set[str]]:
    """The attributes that each class of the package's `numpy_env` has."""
    names: dict[str, set[str]] = {}
    for cls in ast.parse((TEMPLATES / "terms" / "numpy_env.py").read_text("utf-8")).body:
        if not isinstance(cls, ast.ClassDef):
            continue
        names[cls.name] = found = set()
        for member in cls.body:
            match member:
                case ast.FunctionDef(name) | ast.Assign([ast.Name(name)]):
                    found.add(name)
        for node in ast.walk(cls):
            match node:
                case ast.Attribute(ast.Name("self"), name, ast.Store()):
                    found.add(name)
    return {owner: {name for name in found if not name.startswith("_")} for owner, found in names.items()}
