"""det(a) = the sum over j of (-1)^j a[0, j] det(a without row 0 and column j), for small matrices."""

from functools import cache

import numpy as np

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.thresholds import MOST_DET_ROWS


@rewrite("det-by-cofactors", "it is expanded into products of its elements", "Det")
def det_by_cofactors(node: NodeView, g: Builder) -> str:
    x, size = node.x, node.x.size(-1)
    require(0 < size <= MOST_DET_ROWS, f"it has more than {MOST_DET_ROWS} rows, or none")
    g.require_finite(x)

    @cache
    def row(number: int) -> str:
        return g.Gather(x, np.array(number, np.int64), axis=x.rank - 2)

    @cache
    def element(number: int, column: int) -> str:
        return g.Gather(row(number), [column], axis=x.rank - 2)

    @cache
    def minor(columns: tuple[int, ...]) -> str:
        if len(columns) == 1:
            return element(size - 1, columns[0])
        total = ""
        for at, column in enumerate(columns):
            term = g.Mul(element(size - len(columns), column), minor(columns[:at] + columns[at + 1 :]))
            total = g.op("Sub" if at % 2 else "Add", total, term) if at else term
        return total

    return g.Squeeze(minor(tuple(range(size))), axes=[x.rank - 2])
