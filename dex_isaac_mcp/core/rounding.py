"""Rounds to significant digits: an agent pays for each one, and a reader may trust it."""

import math


def significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def significant_or_none(value: float | None, digits: int) -> float | None:
    """For a result, which has null for NaN and infinity."""
    return significant(value, digits) if value is not None and math.isfinite(value) else None
