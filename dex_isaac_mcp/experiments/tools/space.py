"""The values that a search may give to one setting."""

import json
import re
from contextlib import suppress

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, parse
from dex_isaac_mcp.errors import BadArgumentError, short_repr
from dex_isaac_mcp.experiments.tools.results import SettingValue

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
_MEANT_AS_NUMBERS = r"(?i)\.\.|^log:|^[-+.\[(]*\d"


@frozen
class Dimension:
    """A range from `low` to `high`, or a list of `choices`."""

    low: float | None = arg("The lowest value of a range.", None, optional=True)
    high: float | None = arg("The highest value of a range.", None, optional=True)
    log: bool | None = arg(
        "Whether each power of ten is as likely as the next. Both ends must be on one side of 0.", None, optional=True
    )
    integer: bool | None = arg(
        "Whether to draw whole numbers. It is set for you where the trainer is known to need them.", None, optional=True
    )
    choices: tuple[SettingValue, ...] | None = arg(
        "The values to choose from, in place of a range.", None, most=limits.SEARCH_CHOICES, optional=True
    )

    def __str__(self) -> str:
        if self.choices is not None:
            return f"one of {', '.join(json.dumps(choice, ensure_ascii=False) for choice in self.choices)}"
        return f"{self.low:g} to {self.high:g}{' on a log scale' if self.log else ''}"

    @property
    def ends(self) -> tuple[float, float]:
        """The lowest and the highest value of a range that has been checked."""
        assert self.low is not None
        assert self.high is not None
        return self.low, self.high

    @classmethod
    def from_text(cls, text: str) -> "Dimension":
        """Read a text such as `0..1`, `log:1e-5..1e-2` or `16,32,64`."""
        span = re.fullmatch(rf"(?i)\s*(log:)?\s*({_NUMBER})\s*\.\.\s*({_NUMBER})\s*", text)
        if span and "..." not in text:  # Three dots could be read in two ways.
            return parse(cls, {"low": float(span[2]), "high": float(span[3]), "log": bool(span[1])})
        choices = [_json_or_text(word.strip()) for word in text.split(",") if word.strip()]
        if any(isinstance(choice, str) and re.search(_MEANT_AS_NUMBERS, choice) for choice in choices):
            hint = "Write a range as 0..1 or log:1e-5..1e-2, and choices as 16,32,64. Give any other choices as JSON."
            raise BadArgumentError(f"{short_repr(text)} cannot be read as a range or as choices", hint)
        return parse(cls, {"choices": choices})


def _json_or_text(word: str) -> object:
    with suppress(ValueError):
        return json.loads(word)
    if re.fullmatch(_NUMBER, word):  # As .5 and +1, which JSON does not allow.
        return float(word)
    return word
