"""What is asked of an evaluation, and what stops a run. Each can be written as a line of text."""

import math
import re
from typing import Literal, NamedTuple

from dex_isaac_mcp.core.estimates import COMPARISONS
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, parse
from dex_isaac_mcp.errors import BadArgumentError, short_repr

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?\s?%?"
_COMPARISON = rf"(?i)(?P<metric>[^<>=]+?) ?(?P<op>[<>]=?) ?(?P<value>{_NUMBER})"


@frozen
class Criterion:
    """On the mean of a metric; or with `share`, on the share of episodes in which the comparison holds."""

    metric: str = arg("", fewest=1)
    op: Literal[">=", ">", "<=", "<"] = arg("")
    value: float = arg("")
    share: float | None = arg("", None, low=0, high=1, optional=True)

    def __str__(self) -> str:
        return f"{self.metric} {self.op} {self.value:.10g}" + (
            "" if self.share is None else f" in {100 * self.share:g}%"
        )

    @property
    def sign(self) -> int:
        """1 where more of what is scored is better, and otherwise -1."""
        return 1 if self.share is not None or self.op[0] == ">" else -1

    @property
    def target(self) -> float:
        return self.value if self.share is None else self.share

    def holds_for(self, value: float) -> bool:
        return bool(COMPARISONS[self.op](value, self.value))

    def is_met_by(self, score: float) -> bool:
        return self.holds_for(score) if self.share is None else score >= self.share

    @classmethod
    def from_text(cls, text: str) -> "Criterion":
        if not (match := _read(rf"{_COMPARISON}(?: in (?P<share>{_NUMBER})(?: of episodes)?)?", text)):
            raise BadArgumentError(
                f"{short_repr(text)} is no criterion", "Write success >= 0.8, or distance >= 5 in 80%."
            )
        numbers = {name: _number(match[name]) for name in ("value", "share") if match[name]}
        return parse(cls, {"metric": match["metric"], "op": match["op"], **numbers})


class StopCondition(NamedTuple):
    """On a tag of the training log, from a step on."""

    test: Criterion
    after: float

    @classmethod
    def from_text(cls, text: str) -> "StopCondition":
        match = _read(rf"{_COMPARISON}(?: after (?:step )?(?P<after>\d+))?", text)
        if not (match and math.isfinite(value := _number(match["value"]))):
            hint = "Write TAG < X after STEP, with a tag and a step as train_metrics gives them."
            raise BadArgumentError(f"stop_if is {short_repr(text)}", hint)
        return cls(
            parse(Criterion, {"metric": match["metric"], "op": match["op"], "value": value}), float(match["after"] or 0)
        )


def _read(pattern: str, text: str) -> re.Match[str] | None:
    return re.fullmatch(pattern, " ".join(text.replace("≥", ">=").replace("≤", "<=").split()))


def _number(text: str) -> float:
    return round(float(text[:-1]) / 100, 12) if text.endswith("%") else float(text)
