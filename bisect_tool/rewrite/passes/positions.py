"""Positions along a free dim, taken from a table, for a target that can neither count nor resize to a computed size.

With p = table[:n] and q = table[:m], which needs a capacity for the free dims that n and m follow from:

CumSum(x) = x @ (p <= p)    Resize(x) = x @ relu(1 - |p - source(q)|) along each axis, if it is linear
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from bisect_tool.rewrite.builder import Builder, Operand
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.rewrite.passes.sizes import is_uniform, with_rows
from bisect_tool.rewrite.passes.tidy import Rewritten, everywhere
from bisect_tool.rewrite.rule import NodeView, require
from bisect_tool.rewrite.sizes.bounds import Axis, axes_of, most_of
from bisect_tool.rewrite.sizes.expression import Size, Symbol, Varying
from bisect_tool.rewrite.sizes.inference import SymbolicSizes
from bisect_tool.rewrite.sizes.rows import ONE, ZERO, Rows, along

HALF = np.float32(0.5)


def with_position_tables(
    invariants: Invariants, capacity_of: Callable[[Axis], int]
) -> tuple[Rewritten, dict[Axis, int]]:
    """With the axes of inputs that must now keep within their capacity."""
    writer = _Writer(invariants, capacity_of)
    nodes = (node for node in invariants.graph.operators if node.op_type in ("CumSum", "Resize"))
    done = everywhere(invariants, with_rows(writer.rows, writer.rewritten), nodes)
    axes = axes_of(writer.sizes, list(invariants.graph.inputs))
    return done, {axis: writer.capacities[size] for axis, size in axes if size in writer.capacities}


class _Writer:
    def __init__(self, invariants: Invariants, capacity_of: Callable[[Axis], int]) -> None:
        self.sizes, self._inputs, self._capacity_of = SymbolicSizes(invariants), invariants.graph.inputs, capacity_of
        self.rows = Rows(self.sizes, invariants.scope())
        self.capacities: dict[Size, int] = {}

    def rewritten(self, node: NodeView, g: Builder) -> str:
        require(node.x.dtype == np.float32, "it has no float32")
        g.require_finite(node.x)
        return self._summed(node, g) if node.op_type == "CumSum" else self._resized(node, g)

    def _summed(self, node: NodeView, g: Builder) -> str:
        axis = int(node.inputs[1].array.item()) % node.x.rank
        size, first = self.sizes.shape(node.x.name)[axis], np.float32(not node.setting("exclusive"))
        require(isinstance(size, Varying), "its axis has a fixed size")
        places = self._positions(g, size)
        if is_uniform(node.x) and not node.setting("reverse"):
            return g.Mul(node.x, along(g, g.Add(places, first), axis, node.x.rank))
        ahead = g.Sub(*(along(g, places, at, 3) for at in ((1, 2) if node.setting("reverse") else (2, 1))))
        return _mixed(g, node.x, node.x.rank, axis, g.Relu(g.Sign(g.Add(ahead, first))))

    def _resized(self, node: NodeView, g: Builder) -> str:
        mode, y = node.setting("coordinate_transformation_mode"), node.x.name
        require((given := node.optional(3)) and not given.is_constant, "it has no sizes that are computed")
        require(node.setting("mode") == "linear" and not node.setting("antialias"), "it is not plainly linear")
        require(mode in ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"), "it crops or shifts")
        for axis, (size, wanted) in enumerate(zip(*map(self.sizes.shape, (y, node.y.name)), strict=True)):
            if size != wanted:
                n, m = (partial(self.rows.value, g, each) for each in (size, wanted))
                places = self._positions(g, wanted)
                if mode == "align_corners":
                    source = g.Mul(places, g.Div(g.Sub(n(), ONE), g.Max(g.Sub(m(), ONE), ONE)))
                else:
                    shift = ZERO if mode == "asymmetric" else HALF
                    source = g.Sub(g.Mul(g.Add(places, shift), g.Div(n(), m())), shift)
                if mode == "pytorch_half_pixel":  # One output is taken from the first input.
                    source = g.Mul(source, g.Sign(g.Sub(m(), ONE)))
                source = along(g, g.Min(g.Relu(source), g.Sub(n(), ONE)), 2, 3)
                weights = g.Relu(g.Sub(ONE, g.Abs(g.Sub(along(g, self._positions(g, size), 1, 3), source))))
                y = _mixed(g, y, node.x.rank, axis, weights)
        return y

    def _positions(self, g: Builder, size: Size) -> Operand:
        """Of the shape [1, size]."""
        most = most_of(self.sizes, size, self._capacity)
        table = np.arange(most, dtype=np.float32)[None]
        return table if isinstance(size, int) else self.rows.head(g, table, table.shape, 1, size)

    def _capacity(self, symbol: Symbol) -> int:
        require(symbol.tensor in self._inputs, "no capacity of an input bounds its size")
        return self.capacities.setdefault(Varying.of(symbol), self._capacity_of((symbol.tensor, symbol.axis)))


def _mixed(g: Builder, x: Operand, rank: int, axis: int, matrix: str) -> str:
    """`matrix` has the shape [1, inputs, outputs]."""
    if rank < 3:
        x, matrix = (x, g.Squeeze(matrix, axes=[0])) if rank == 1 else (g.Unsqueeze(x, axes=[0]), matrix)
    last = max(rank, 3) - 1 if rank > 1 else 0
    swap, at = list(range(last + 1)), axis + (rank == 2)
    swap[at], swap[last] = last, at
    y = g.MatMul(x, matrix) if at == last else g.Transpose(g.MatMul(g.Transpose(x, perm=swap), matrix), perm=swap)
    return g.Squeeze(y, axes=[0]) if rank == 2 else y
