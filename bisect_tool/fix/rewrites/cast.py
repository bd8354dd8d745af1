"""bool(x) = not (x == 0), and int(x) = int(floor(max(x, 0)) - floor(max(-x, 0))), which leaves nothing to round."""

from bisect_tool.fix.builder import Builder
from bisect_tool.fix.rule import Subject, require, rewrite


@rewrite("explicit-cast", "the comparison with zero, or the rounding towards it, is written out", "Cast CastLike")
def explicit_cast(node: Subject, g: Builder) -> str:
    x, wanted = node.x, node.y.dtype
    if wanted.kind == "b" and x.dtype.kind != "b":
        return g.Not(g.Equal(x, 0))
    require(x.dtype.kind == "f" and wanted.kind in "iu", "it neither rounds nor compares")
    return g.cast(g.Sub(g.Floor(g.Relu(x)), g.Floor(g.Relu(g.Neg(x)))), wanted)
