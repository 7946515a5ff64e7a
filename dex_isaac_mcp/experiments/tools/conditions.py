"""The criteria that an evaluation must pass, and the condition that stops a run. Each can be written as text."""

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
    """A test of the mean of a metric or, with `share`, of the share of episodes in which the comparison holds."""

    metric: str = arg("A metric that train_eval reports, such as success, return or distance.", fewest=1)
    op: Literal[">=", ">", "<=", "<"] = arg("How the metric is compared with `value`.")
    value: float = arg("The threshold, in the metric's own units. A rate such as success is from 0 to 1.")
    share: float | None = arg(
        "The share of episodes, from 0 to 1, in which the comparison must hold. Without it, the mean is compared.",
        None,
        low=0,
        high=1,
        optional=True,
    )

    def __str__(self) -> str:
        comparison = f"{self.metric} {self.op} {self.value:.10g}"
        return comparison if self.share is None else f"{comparison} in {100 * self.share:g}%"

    @property
    def sign(self) -> int:
        """1 if a higher score is better, and otherwise -1."""
        return 1 if self.share is not None or self.op[0] == ">" else -1

    @property
    def target(self) -> float:
        """The score that is asked for: the share of episodes if there is one, and otherwise the mean."""
        return self.value if self.share is None else self.share

    def holds_for(self, value: float) -> bool:
        """Whether the comparison is true of one value of the metric."""
        return bool(COMPARISONS[self.op](value, self.value))

    def is_met_by(self, score: float) -> bool:
        """Whether a score, which is a mean or a share of episodes, passes."""
        return self.holds_for(score) if self.share is None else score >= self.share

    @classmethod
    def from_text(cls, text: str) -> "Criterion":
        """Read a text such as `success >= 0.8` or `distance >= 5 in 80%`."""
        match = _match(rf"{_COMPARISON}(?: in (?P<share>{_NUMBER})(?: of episodes)?)?", text)
        if not match:
            hint = 'Write "success >= 0.8" to test the mean, or "distance >= 5 in 80%" to test a share of the episodes.'
            raise BadArgumentError(f"{short_repr(text)} cannot be read as a criterion", hint)
        numbers = {name: _number(match[name]) for name in ("value", "share") if match[name]}
        return parse(cls, {"metric": match["metric"], "op": match["op"], **numbers})


class StopCondition(NamedTuple):
    """A proposal's `stop_if`: a test of a tag of the training log, which applies from the step `after` on."""

    test: Criterion
    after: float

    @classmethod
    def from_text(cls, text: str) -> "StopCondition":
        """Read a text such as `reward < 100 after 2000`."""
        match = _match(rf"{_COMPARISON}(?: after (?:step )?(?P<after>\d+))?", text)
        if not match or not math.isfinite(_number(match["value"])):
            hint = 'Write it as "reward < 100 after 2000", with a tag and a step as train_metrics reports them.'
            raise BadArgumentError(f"stop_if cannot be read: {short_repr(text)}", hint)
        test = parse(Criterion, {"metric": match["metric"], "op": match["op"], "value": _number(match["value"])})
        return cls(test, after=float(match["after"] or 0))


def _match(pattern: str, text: str) -> re.Match[str] | None:
    return re.fullmatch(pattern, " ".join(text.replace("≥", ">=").replace("≤", "<=").split()))


def _number(text: str) -> float:
    return round(float(text[:-1]) / 100, 12) if text.endswith("%") else float(text)
