"""What the benchmarks share."""

import time
from collections.abc import Callable
from statistics import median

Row = tuple[str, str, str, str]
"""What is measured, what it stands beside, the result and the target."""


def seconds(work: Callable[[], object], times: int = 1) -> float:
    began = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - began) / times


def in_turns(ours: Callable[[], object], baseline: Callable[[], object], times: int) -> tuple[float, float, float]:
    """Median seconds of each, and the median of their ratios."""
    pairs = [(seconds(ours, times), seconds(baseline, times)) for _ in range(31)]
    return median(a for a, _ in pairs), median(b for _, b in pairs), median(a / b for a, b in pairs)
