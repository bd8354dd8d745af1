"""einsum(a, b, ...) = the sum, over the letters that the output lacks, of a b ..., each laid out in the same order."""

import math
from functools import reduce

from bisect_tool.fix.builder import Builder
from bisect_tool.fix.rewrites.matmul import MOST_PRODUCTS
from bisect_tool.fix.rule import NodeView, require, rewrite


@rewrite("einsum-as-sum", "it is a Mul and a ReduceSum of its transposed inputs", "Einsum")
def einsum_as_sum(node: NodeView, g: Builder) -> str:
    left, arrow, output = node.setting("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    require("." not in left, "it has an ellipsis")
    require(all(len(set(term)) == len(term) for term in terms), "it takes a diagonal")
    letters = sorted(set(left) - {","})
    kept = list(output) if arrow else [letter for letter in letters if left.count(letter) == 1]
    order = kept + [letter for letter in letters if letter not in kept]
    operands, sizes = [], dict[str, int]()
    for term, value in zip(terms, node.inputs, strict=True):
        sizes.update(zip(term, value.shape, strict=True))
        perm = [term.index(letter) for letter in order if letter in term]
        turned = value if perm == sorted(perm) else g.Transpose(value, perm=perm)
        missing = [axis for axis, letter in enumerate(order) if letter not in term]
        operands.append(g.Unsqueeze(turned, axes=missing) if missing else g.name_of(turned))
    require(math.prod(sizes.values()) <= MOST_PRODUCTS, "its products would take too much memory")
    y, summed = reduce(g.Mul, operands), list(range(len(kept), len(order)))
    return g.ReduceSum(y, axes=summed, keepdims=0) if summed else y
