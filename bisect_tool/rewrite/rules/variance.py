"""sqrt(mean(x^2) + e) = m sqrt(mean((x / m)^2) + e / m / m), where m = max(|x|, 1). No square exceeds 1.

Where no root follows, mean(x^2) = mean((x / m)^2) m m, which overflows only if the result does. So for sums.
"""

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import Declined, NodeView, require, rewrite


@rewrite(
    "stable-variance", "values are scaled down before they are squared and averaged", "Mul Pow", changes_readers=True
)
def stable_variance(node: NodeView, g: Builder) -> dict[str, str]:
    x, other = node.inputs
    squares = other == x if node.op_type == "Mul" else other.is_constant and other.array.ravel().tolist() == [2]
    require(squares and x.dtype.kind == "f" and node.y.rank == x.rank, "it is not a square")
    mean = node.y.only_reader
    if mean is None or mean.op_type not in ("ReduceMean", "ReduceSum") or not (axes := mean.reduced_axes):
        raise Declined("the square does not go to one mean or sum alone")
    g.require_finite(x)
    scale = g.Max(g.ReduceMax(g.Abs(x), axes=axes, keepdims=1), 1)
    small = g.Div(x, scale)
    reduced = g.op(mean.op_type, g.Mul(small, small), axes=axes, keepdims=mean.setting("keepdims"))
    scale = scale if mean.setting("keepdims") else g.Squeeze(scale, axes=axes)
    after = mean.y.only_reader
    if after and after.op_type == "Sqrt":
        return {after.y.name: g.Mul(g.Sqrt(reduced), scale)}
    root = after.y.only_reader if after and after.op_type == "Add" else None
    epsilons = [each for each in after.inputs if each != mean.y] if after else []
    if root and root.op_type == "Sqrt" and epsilons:
        return {root.y.name: g.Mul(g.Sqrt(g.Add(reduced, g.Div(g.Div(epsilons[0], scale), scale))), scale)}
    return {mean.y.name: g.Mul(g.Mul(reduced, scale), scale)}
