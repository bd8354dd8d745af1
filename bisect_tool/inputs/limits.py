"""The values that a tensor can hold, and so the limits on a model's inputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Range:
    """A set of tensors. The default holds them all."""

    low: float = -math.inf
    """Of the finite values, as is `high`. If it is above `high`, there are none."""
    high: float = math.inf
    nan: bool = True
    minus_inf: bool = True
    plus_inf: bool = True
    fractions: bool = True
    empty: bool = True
    """Whether the tensor can have no element."""

    @classmethod
    def of(cls, value: np.ndarray) -> "Range":
        """The least that holds `value`."""
        if value.dtype.kind != "f":
            low, high = (int(value.min()), int(value.max())) if value.size else (math.inf, -math.inf)
            return cls(low, high, False, False, False, False, not value.size)
        finite = value[np.isfinite(value)]
        special = (bool(test(value).any()) for test in (np.isnan, np.isneginf, np.isposinf))
        low, high = float(finite.min(initial=np.inf)), float(finite.max(initial=-np.inf))
        return cls(low, high, *special, fractions=bool((finite != np.round(finite)).any()), empty=not value.size)  # type: ignore[misc]

    @classmethod
    def of_type(cls, dtype: np.dtype) -> "Range":
        if dtype.kind == "f":
            return cls()
        low, high = (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
        return cls(low, high, False, False, False, False)

    @property
    def is_finite(self) -> bool:
        return not (self.nan or self.minus_inf or self.plus_inf)

    @property
    def finite(self) -> "Range":
        return replace(self, nan=False, minus_inf=False, plus_inf=False)

    def holds(self, value: np.ndarray) -> bool:
        return Range.of(value) <= self

    def __le__(self, other: "Range") -> bool:
        is_inside = self.low > self.high or (other.low <= self.low and self.high <= other.high)
        return is_inside and all(ours <= theirs for ours, theirs in zip(self._flags, other._flags, strict=True))

    def __or__(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high), *map(max, self._flags, other._flags))

    def __and__(self, other: "Range") -> "Range":
        return Range(max(self.low, other.low), min(self.high, other.high), *map(min, self._flags, other._flags))

    @property
    def _flags(self) -> tuple[bool, ...]:
        return self.nan, self.minus_inf, self.plus_inf, self.fractions, self.empty


Limits = Mapping[str, Range]
"""By input. One that is left out can hold all that its type can."""
