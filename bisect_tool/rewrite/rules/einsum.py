"""einsum(a, b, ...) = the sum, over the letters that the output lacks, of a b ..., each laid out in the same order.

Of two inputs, it is [batch, rows, summed] @ [batch, summed, columns], in which any size may vary.
"""

import math
import string
from functools import reduce

from bisect_tool.rewrite.builder import Builder, Operand
from bisect_tool.rewrite.rule import NodeView, Value, require, rewrite
from bisect_tool.thresholds import MOST_PRODUCTS


@rewrite("einsum-as-matmul", "it is a MatMul of its transposed inputs", "Einsum")
def einsum_as_matmul(node: NodeView, g: Builder) -> str:
    terms, kept = _letters(node)
    require(len(terms) == 2, "it has not two inputs")
    (first, second), (a, b) = terms, node.inputs
    require(all(each in kept for each in set(first) ^ set(second)), "it sums over an axis of one input alone")
    batch = [each for each in kept if each in first and each in second]
    summed = [each for each in first if each not in kept]
    rows, columns = ([each for each in term if each in kept and each not in batch] for term in terms)

    def sizes(value: Value, term: str, letters: list[str]) -> list[int | str]:
        return [g.size(value, term.index(each)) for each in letters]

    def matrices(value: Value, term: str, *groups: list[str]) -> Operand:
        turned = _turned(g, value, [term.index(each) for group in (batch, *groups) for each in group])
        if all(len(group) == 1 for group in groups):
            return turned
        merged = [_product(g, sizes(value, term, group)) for group in groups]
        if sum(isinstance(each, str) for each in merged) == 1:
            merged = [-1 if isinstance(each, str) else each for each in merged]
        return g.Reshape(turned, g.shape([*[0] * len(batch), *merged]))

    if not len(rows) == len(columns) == len(summed) == 1:
        g.require_not_empty(a, b)
    y = g.MatMul(matrices(a, first, rows, summed), matrices(b, second, summed, columns))
    if len(rows) != 1 or len(columns) != 1:
        y = g.Reshape(y, g.shape([*[0] * len(batch), *sizes(a, first, rows), *sizes(b, second, columns)]))
    return g.name_of(_turned(g, y, [[*batch, *rows, *columns].index(each) for each in kept]))


def _letters(node: NodeView) -> tuple[list[str], list[str]]:
    """Those of each input, and those of the output. An ellipsis becomes digits."""
    left, arrow, output = node.setting("equation").replace(" ", "").partition("->")
    terms = [
        term.replace("...", string.digits[: max(value.rank - len(term) + 3, 0)][::-1])
        for term, value in zip(left.split(","), node.inputs, strict=True)
    ]
    require(all(len(set(term)) == len(term) for term in terms), "it takes a diagonal")
    spelled = "".join(terms)
    dots = "".join(sorted(set(spelled) & set(string.digits), reverse=True))
    once = "".join(each for each in sorted(spelled) if each.isalpha() and spelled.count(each) == 1)
    return terms, list(output.replace("...", dots) if arrow else dots + once)


def _turned(g: Builder, operand: Operand, perm: list[int]) -> Operand:
    return operand if perm == sorted(perm) else g.Transpose(operand, perm=perm)


def _product(g: Builder, sizes: list[int | str]) -> int | str:
    known = math.prod(each for each in sizes if isinstance(each, int))
    if not (varying := [each for each in sizes if isinstance(each, str)]):
        return known
    product = reduce(g.Mul, varying)
    return product if known == 1 else g.Mul(product, [known])


@rewrite("einsum-as-sum", "it is a Mul and a ReduceSum of its transposed inputs", "Einsum")
def einsum_as_sum(node: NodeView, g: Builder) -> str:
    terms, kept = _letters(node)
    order = kept + sorted(set("".join(terms)) - set(kept))
    operands, sizes = [], dict[str, int]()
    for term, value in zip(terms, node.inputs, strict=True):
        sizes.update(zip(term, value.shape, strict=True))
        turned = _turned(g, value, [term.index(letter) for letter in order if letter in term])
        missing = [axis for axis, letter in enumerate(order) if letter not in term]
        operands.append(g.Unsqueeze(turned, axes=missing) if missing else g.name_of(turned))
    require(math.prod(sizes.values()) <= MOST_PRODUCTS, "its products would take too much memory")
    g.require_finite(*node.inputs)
    y, summed = reduce(g.Mul, operands), list(range(len(kept), len(order)))
    return g.ReduceSum(y, axes=summed, keepdims=0) if summed else y
