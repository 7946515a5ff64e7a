"""Rounding for results. Needless digits fill an agent's context, and suggest a precision that is not there."""

import math


def significant(value: float, digits: int) -> float:
    """Round to a number of significant digits."""
    return float(f"{value:.{digits}g}")


def significant_or_none(value: float | None, digits: int) -> float | None:
    """Round as `significant` does, but give None for NaN and infinity, which JSON cannot hold."""
    return significant(value, digits) if value is not None and math.isfinite(value) else None
