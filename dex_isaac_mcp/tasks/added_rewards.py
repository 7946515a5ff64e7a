"""A reward term from a user's file. If the user's code fails, the training goes on without the term."""

import sys
import types
from collections.abc import Callable
from typing import Any

from dex_isaac_mcp.errors import BadFileError, NotFoundError, did_you_mean, short_repr


class AddedTerm:
    """A user's function `NAME(env)`, as a reward term with a `weight`.

    Once the function has raised, the term gives zero, and `failure` says why.

    Args:
        reference: The function, as PATH:NAME.
        source: The text of that file.
    """

    def __init__(self, reference: str, source: str) -> None:
        self.weight = 0.0
        self._source = ""
        self.load(reference, source)

    def load(self, reference: str, source: str) -> None:
        """Run the file's source and take its function, unless the source is the same as before."""
        if source and source == self._source:
            return
        path, _, self.name = reference.rpartition(":")
        module = types.ModuleType(f"dex_isaac_reward_{self.name}")
        module.__file__ = path
        sys.modules[module.__name__] = module
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            hint = "Correct the file. It can import whatever the training process can."
            raise BadFileError(f"{path} cannot be loaded: {describe_error(error, path)}", hint) from None
        functions = {name: value for name, value in vars(module).items() if isinstance(value, types.FunctionType)}
        if self.name not in functions:
            hint = f"{did_you_mean(self.name, functions)}Define it with `def {self.name}(env):`."
            raise NotFoundError(f"{path} has no function {short_repr(self.name)}", hint)
        self._path = path
        self._source = source
        self.failure = ""
        self.function: Callable[[Any], Any] = functions[self.name]

    def value(self, env: Any, zero: Any) -> Any:
        """The unweighted term. `zero` is a zero of the type and shape that the reward has."""
        if not self.failure:
            try:
                return zero + self.function(env)
            except (Exception, SystemExit) as error:
                self.failure = describe_error(error, self._path)
        return zero

    def refusal(self, problem: str) -> BadFileError:
        """The error for a function that fails its first trial. `problem` completes the words "NAME(env) ..."."""
        hint = "The function must return one finite number for each env. The term was not added."
        return BadFileError(f"{self.name}(env) {problem}", hint)


def describe_error(error: BaseException, path: str = "") -> str:
    """Describe an exception in one line, with the number of the last line of the file `path` in its traceback."""
    line = ""
    trace = error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == path:
            line = f" (line {trace.tb_lineno})"
        trace = trace.tb_next
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}{line}"
