"""The statistical types that the results of `train_*`, `live_*` and `exp_*` share."""

import operator
from typing import Literal

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import out

COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
Trend = Literal["rising", "falling", "flat", "wandering", "too_short"]
TREND_HELP = (
    "`rising` or `falling`: the change is unlikely to be chance. `flat`: noise could explain any change. "
    "`wandering`: the change is more than noise, but a random walk could have made it, so it may not continue. "
    "`too_short`: there are fewer than 8 values."
)


@frozen
class Estimate:
    """A mean over some samples, with its 95% confidence interval."""

    mean: float | None
    low: float | None = out("The lower end of the mean's 95% confidence interval.")
    high: float | None = out("The upper end of that interval.")
    n: int = out("The number of samples.")
