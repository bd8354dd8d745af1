"""Sizes that can vary, as tensors of floats. All are made of z(n), a row of n zeros.

z(n) = 0 times a strip of a tensor that has this size    n = ReduceSum(z(n) + 1)

x[:n] = Concat(x, z(n)[:len(x)])[:-len(x)]
"""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from bisect_tool.rewrite.builder import END, Builder, Operand
from bisect_tool.rewrite.sizes.expression import Size, Symbol, Varying, is_at_least, terms_of
from bisect_tool.rewrite.sizes.inference import SymbolicSizes
from bisect_tool.rewrite.views import Scope, Value, require

ZERO, ONE = np.float32(0), np.float32(1)
ROW = (1, None)


class Rows:
    """Writes each row once, for all the nodes of one pass. `made` must lose those of a node that is declined."""

    def __init__(self, sizes: SymbolicSizes, scope: Scope) -> None:
        self._sizes, self._scope = sizes, scope
        self.made: dict[Size, str] = {}

    def zeros(self, g: Builder, size: Size) -> str:
        """Of the shape [1, size]."""
        require(is_at_least(size, 1), "it may be empty")
        if size not in self.made:
            terms, parts = terms_of(size), list[str]()
            more = terms.pop((), 0)
            for product, factor in sorted(terms.items()):
                require(len(product) == 1 or all(each.least for each in product), "it may be empty")
                row = reduce(partial(_outer, g), (self._strip(g, each) for each in product))
                parts, more = parts + [row] * factor, more - factor * (1 - product[0].least)
            row = g.joined([*parts, *[g.name_of(np.zeros((1, more), np.float32)) for _ in range(more > 0)]], 1)
            self.made[size] = g.cropped(row, ROW, 1, -more, END) if more < 0 else row
        return self.made[size]

    def value(self, g: Builder, size: Size) -> Operand:
        """Of the shape [1, 1]. Two free dims add up to no more than 2^24, so it is exact."""
        terms = terms_of(size)
        total: Operand = np.full((1, 1), terms.pop((), 0), np.float32)
        require(sum(map(abs, terms.values())) <= 2 and all(len(each) == 1 for each in terms), "it may not fit a float")
        for (symbol,), factor in sorted(terms.items()):
            length = g.ReduceSum(g.Add(self._strip(g, symbol), ONE), axes=[0, 1], keepdims=1)
            length = length if symbol.least else g.Sub(length, ONE)
            total = g.Add(length if factor == 1 else g.Mul(length, np.float32(factor)), total)
        return total

    def spread(self, g: Builder, y: Operand, shape: Sequence[Size]) -> Operand:
        """`y` broadcast with `shape`."""
        for axis, size in enumerate(shape):
            if isinstance(size, Varying):
                y = g.Add(along(g, self.zeros(g, size), axis, len(shape)), y)
        fixed = [size if isinstance(size, int) else 1 for size in shape]
        return y if set(fixed) <= {1} and fixed != list(shape) else g.Add(y, np.zeros(fixed, np.float32))

    def head(self, g: Builder, x: Operand, shape: Sequence[Size], axis: int, count: Size) -> str:
        """x[:count] along an axis of a fixed size."""
        whole = shape[axis]
        assert isinstance(whole, int)
        zeros = along(g, g.cropped(self.zeros(g, count), ROW, 1, 0, whole), axis, len(shape))
        if set(others := [*shape[:axis], 1, *shape[axis + 1 :]]) != {1}:
            zeros = g.name_of(self.spread(g, zeros, others))
        sizes = tuple(size if isinstance(size, int) and at != axis else None for at, size in enumerate(shape))
        return g.cropped(g.Concat(x, zeros, axis=axis), sizes, axis, 0, -whole)

    def _strip(self, g: Builder, symbol: Symbol) -> str:
        """A row as long as the symbol, or one longer if that can be 0."""
        if (size := Varying.of(symbol) + (1 - symbol.least)) not in self.made:
            source, shape = Value(symbol.tensor, self._scope), list(self._sizes.shape(symbol.tensor))
            shape[symbol.axis] = 1
            require(all(is_at_least(each, 1) for each in shape), "the tensor that has its size may be empty")
            g.require_finite(source)
            y = g.as_float(source)
            if not symbol.least:
                require(isinstance(math.prod(shape), int), "an empty tensor has a second size that can vary")
                y = g.Concat(y, np.zeros(shape, np.float32), axis=symbol.axis)
            for axis in (axis for axis, size in enumerate(shape) if size != 1):
                y = g.slice(y, axis, 0, 1)
            self.made[size] = g.Mul(g.Reshape(y, [1, -1]), ZERO)
        return self.made[size]


def along(g: Builder, row: Operand, axis: int, rank: int) -> str:
    return g.Reshape(row, [-1 if at == axis else 1 for at in range(rank)])


def _outer(g: Builder, a: str, b: str) -> str:
    return g.Reshape(g.Add(along(g, a, 1, 3), along(g, b, 2, 3)), [1, -1])
