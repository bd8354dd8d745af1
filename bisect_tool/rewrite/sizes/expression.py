"""A size that can vary, as a polynomial in symbols. One that cannot is a plain `int`."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Symbol(NamedTuple):
    """A size that no formula gives. It first appears as this axis of this tensor."""

    tensor: str
    axis: int
    least: int


Product = tuple[Symbol, ...]


@dataclass(frozen=True)
class Varying:
    """A sum of products of symbols, each with its factor. The empty product stands for 1."""

    terms: frozenset[tuple[Product, int]]

    @classmethod
    def of(cls, symbol: Symbol) -> "Varying":
        return cls(frozenset({((symbol,), 1)}))

    def __add__(self, other: "Size") -> "Size":
        total = Counter(terms_of(self))
        total.update(terms_of(other))
        return _size(total)

    def __mul__(self, other: "Size") -> "Size":
        total = Counter[Product]()
        for ours, factor in self.terms:
            total.update({tuple(sorted(ours + theirs)): factor * each for theirs, each in terms_of(other).items()})
        return _size(total)

    def __neg__(self) -> "Size":
        return self * -1

    def __sub__(self, other: "Size") -> "Size":
        return self + -other

    def __rsub__(self, other: int) -> "Size":
        return -self + other

    __radd__, __rmul__ = __add__, __mul__


Size = int | Varying


def terms_of(size: Size) -> dict[Product, int]:
    return dict(size.terms) if isinstance(size, Varying) else {(): size}


def _size(terms: Mapping[Product, int]) -> Size:
    kept = {product: factor for product, factor in terms.items() if factor}
    return Varying(frozenset(kept.items())) if any(kept) else kept.get((), 0)


def is_at_least(size: Size, bound: Size) -> bool:
    """True only if it is so for all values of the symbols."""
    terms = terms_of(size - bound)
    least = sum(factor * math.prod(each.least for each in product) for product, factor in terms.items())
    return least >= 0 and all(factor > 0 for product, factor in terms.items() if product)


def quotient(size: Size, divisor: Size) -> Size | None:
    """None unless it leaves no remainder, whatever the symbols are."""
    if not is_at_least(divisor, 1):
        return None
    result: Size = 0
    first, by = max(terms_of(divisor).items(), key=_degree)
    while size != 0:
        product, factor = max(terms_of(size).items(), key=_degree)
        if factor % by or Counter(first) - Counter(product):
            return None
        step = _size({tuple(sorted((Counter(product) - Counter(first)).elements())): factor // by})
        result, size = result + step, size - step * divisor
    return result


def _degree(term: tuple[Product, int]) -> tuple[int, Product]:
    return len(term[0]), term[0]
