"""The search for the widest limits under which something can be proved."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from bisect_tool.inputs.limits import Limits, Range

BOUNDS = [0, *(2**power for power in range(63))]


def widest_limits(
    proves: Callable[[Limits], bool],
    within: Limits,
    must_accept: Limits,
    types: Mapping[str, np.dtype],
    counts: Collection[str] = (),
) -> Limits | None:
    """It starts from the samples' ranges, and gives back all it can. Bounds are 0 or powers of two if those will do.

    `counts` are the inputs that a limit may keep from zero.
    """
    widest = {name: within.get(name, Range.of_type(types[name])) for name in types if name in must_accept}
    # No other limit rules out zero or fractions, whatever the samples hold.
    zero = Range(0, 0, nan=False, minus_inf=False, plus_inf=False, empty=False)
    limits = {**within, **{name: (must_accept[name] | zero) & each for name, each in widest.items()}}
    if not proves(limits):
        positive = {name: widest[name] & Range(low=1) for name in counts if must_accept.get(name, zero).low >= 1}
        return widest_limits(proves, {**within, **positive}, must_accept, types) if positive else None

    def take(changes: Limits) -> None:
        if proves({**limits, **changes}):
            limits.update(changes)

    def stretched(sides: Sequence[tuple[str, int]], bound: float) -> dict[str, Range]:
        changed = dict(limits)
        for name, sign in sides:
            wider = replace(zero, low=min(sign * bound, 0), high=max(sign * bound, 0), fractions=False)
            changed[name] = (changed[name] | wider) & widest[name]
        return changed

    def stretch(sides: Sequence[tuple[str, int]]) -> None:
        if failing := bisect_left(BOUNDS, True, key=lambda bound: not proves(stretched(sides, bound))):
            limits.update(stretched(sides, BOUNDS[failing - 1]))

    take({name: _rounded(limits[name]) & each for name, each in widest.items()})
    for name, each in widest.items():
        take({name: each})
    narrowed = [name for name, each in widest.items() if limits[name] != each]
    for name in narrowed:
        for sign in (1, -1):
            take(stretched([(name, sign)], math.inf))
        for flag in ("empty", "minus_inf", "plus_inf", "nan"):
            take({name: replace(limits[name], **{flag: getattr(widest[name], flag)})})
    sides = [(name, sign) for sign in (1, -1) for name in narrowed if stretched([(name, sign)], math.inf) != limits]
    stretch(sides)  # Together first, so that one input does not take all the room.
    stretch([side for side in sides if side[1] > 0])
    for side in sides:
        stretch([side])
    return {name: each for name, each in limits.items() if name in within or each != widest[name]}


def _rounded(limit: Range) -> Range:
    low, high = (next((bound for bound in BOUNDS if bound >= each), each) for each in (-limit.low, limit.high))
    return replace(limit, low=-low, high=high)
