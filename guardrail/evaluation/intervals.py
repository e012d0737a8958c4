"""Rates with their counts and confidence intervals."""

from __future__ import annotations

import math
from typing import TypedDict

_Z = 1.959964


class Rate(TypedDict):
    rate: float | None
    """From 0 to 1; None when nothing was counted."""
    count: int
    total: int
    interval: tuple[float, float] | None
    """Wilson's 95% interval."""


def rate(count: int, total: int) -> Rate:
    if not total:
        return Rate(rate=None, count=0, total=0, interval=None)
    centre = (count + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    interval = (centre - reach if count else 0.0, centre + reach if count < total else 1.0)
    return Rate(rate=count / total, count=count, total=total, interval=interval)


def describe(measured: Rate) -> str:
    """For example "2.5% (1.4 to 4.5), 10 of 400"."""
    if measured["rate"] is None or measured["interval"] is None:
        return "no cases"
    low, high = measured["interval"]
    return f"{measured['rate']:.1%} ({100 * low:.1f} to {100 * high:.1f}), {measured['count']} of {measured['total']}"
