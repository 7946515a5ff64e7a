"""The statistics that results of several groups carry."""

import operator
from typing import Literal

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import out

COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
Trend = Literal["rising", "falling", "flat", "wandering", "too_short"]
TREND_HELP = "`flat`: noise could account for the change. `wandering`: a random walk could, so it may or may not go on."


@frozen
class Estimate:
    mean: float | None
    low: float | None = out("Of the 95% confidence interval.")
    high: float | None
    n: int
