"""Interval arithmetic on ranges, with NaN and Inf as IEEE 754 has them. Bounds are exact here, and not yet rounded."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from bisect_tool.inputs.limits import Range

NOTHING = Range(math.inf, -math.inf, False, False, False, False, False)


def between(low: float, high: float, fractions: bool = True) -> Range:
    return Range(low, high, False, False, False, fractions, False)


def spanning(values: Iterable[float], fractions: bool = True) -> Range:
    """The least range that holds `values`, and all that lies between them."""
    values = list(values)
    numbers = [each for each in values if not math.isnan(each)]
    low, high = min(numbers, default=math.inf), max(numbers, default=-math.inf)
    return Range(low, high, len(numbers) < len(values), -math.inf in numbers, math.inf in numbers, fractions, False)


def has_zero(a: Range) -> bool:
    return a.low <= 0 <= a.high


def has_inf(a: Range) -> bool:
    return a.minus_inf or a.plus_inf


def ends(a: Range) -> list[float]:
    """The values at which an operator that is monotonic on each side of zero has its extremes."""
    finite = [a.low, a.high, *[0] * has_zero(a)] if a.low <= a.high else []
    return [*finite, *[-math.inf] * a.minus_inf, *[math.inf] * a.plus_inf, *[math.nan] * a.nan]


def combined(operator: Callable[[float, float], float], a: Range, b: Range) -> Range:
    """For an operator that is monotonic in each argument, such as a sum or a product."""
    results = [operator(x, y) for x in ends(a) for y in ends(b)]
    finite = spanning(filter(math.isfinite, results))
    return replace(spanning(results, a.fractions or b.fractions), low=finite.low, high=finite.high)


def plus(a: Range, b: Range) -> Range:
    return combined(lambda x, y: x + y, a, b)


def times(a: Range, b: Range) -> Range:
    return combined(lambda x, y: x * y, a, b)


def negated(a: Range) -> Range:
    return replace(a, low=-a.high, high=-a.low, minus_inf=a.plus_inf, plus_inf=a.minus_inf)


def absolute(a: Range) -> Range:
    return replace(a, low=max(a.low, -a.high, 0), high=a.peak, minus_inf=False, plus_inf=has_inf(a))


def larger(a: Range, b: Range) -> Range:
    """CPUs differ on a NaN, and give either operand."""
    return a | b if a.nan or b.nan else combined(max, a, b)


def smaller(a: Range, b: Range) -> Range:
    return negated(larger(negated(a), negated(b)))


def quotient(a: Range, b: Range) -> Range:
    if not has_zero(b):
        return replace(combined(lambda x, y: x / y, a, b), fractions=True)
    return Range(nan=a.nan or b.nan or has_zero(a) or (has_inf(a) and has_inf(b)))


def total(a: Range, most: int) -> Range:
    """Of at least one value, and at `most` so many."""
    return replace(times(a, between(1, max(most, 1), False)), nan=a.nan or (a.minus_inf and a.plus_inf))
