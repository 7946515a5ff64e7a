"""A reward term from a user's file. Whatever it does, the training goes on."""

import sys
import types
from collections.abc import Callable
from typing import Any

from dex_isaac_mcp.errors import BadFileError, NotFoundError, did_you_mean, short_repr


class AddedTerm:
    """Once its function has raised, it gives `nothing`, and keeps the reason in `failure`."""

    def __init__(self, reference: str, source: str) -> None:
        self.weight, self._source = 0.0, ""
        self.load(reference, source)

    def load(self, reference: str, source: str) -> None:
        if source and source == self._source:
            return
        path, _, self.name = reference.rpartition(":")
        module = types.ModuleType(f"dex_isaac_reward_{self.name}")
        module.__file__, sys.modules[module.__name__] = path, module
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            hint = "Correct it. It can import what the training process can."
            raise BadFileError(f"{path} cannot be loaded: {described(error, path)}", hint) from None
        functions = {name: each for name, each in vars(module).items() if isinstance(each, types.FunctionType)}
        if self.name not in functions:
            hint = f"{did_you_mean(self.name, functions)}Define it with `def {self.name}(env):`."
            raise NotFoundError(f"{path} has no function {short_repr(self.name)}", hint)
        self._path, self._source, self.failure = path, source, ""
        self.function: Callable[[Any], Any] = functions[self.name]

    def value(self, env: Any, nothing: Any) -> Any:
        if not self.failure:
            try:
                return nothing + self.function(env)
            except (Exception, SystemExit) as error:
                self.failure = described(error, self._path)
        return nothing

    def refusal(self, problem: str) -> BadFileError:
        return BadFileError(
            f"{self.name}(env) {problem}", "It must give one finite number for each env. Nothing was added."
        )


def described(error: BaseException, path: str = "") -> str:
    """In one line, with the last line of that file which it passed through."""
    line, trace = "", error.__traceback__
    while trace:
        line = f" (line {trace.tb_lineno})" if trace.tb_frame.f_code.co_filename == path else line
        trace = trace.tb_next
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}{line}"
