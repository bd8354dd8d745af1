"""Something that changes no value, and that a converter's patterns do not see through.

y = -(-y)    y = max(y, y)    y = -reshape(-flatten(y))    y = concat(y, y)[:n]    f(x) = f(-reshape(-flatten(x)))

Each converter removes some of these, so all are tried. The flat ones also end a run of channel-last operators.
"""

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, Value, require, rewrite


def _unchanged(node: NodeView, g: Builder) -> str:
    require(sum(map(bool, node.proto.output)) == 1, "it has several outputs")
    return g.again(node)[0]


def _can_negate(value: Value) -> bool:
    return value.dtype.kind in "fi"


def _through_flat(g: Builder, operand: str | Value, like: Value) -> str:
    shape = g.Shape(operand) if None in like.sizes else list(like.shape)
    return g.Neg(g.resized(g.Neg(g.Reshape(operand, [-1])), shape, like))


@rewrite("barrier-max", "Max(y, y) after it keeps the converter from fusing it")
def barrier_max(node: NodeView, g: Builder) -> str:
    require(node.y.dtype.kind == "f" or (node.y.dtype.kind in "iu" and node.opset >= 12), "Max does not take its type")
    y = _unchanged(node, g)
    return g.Max(y, y)


@rewrite("barrier-neg", "two Neg nodes after it keep the converter from fusing it")
def barrier_neg(node: NodeView, g: Builder) -> str:
    require(_can_negate(node.y), "its output has no sign")
    return g.Neg(g.Neg(_unchanged(node, g)))


@rewrite("barrier-flat", "its output is flattened and restored, which ends fusions and layout changes")
def barrier_flat(node: NodeView, g: Builder) -> str:
    require(_can_negate(node.y), "its output has no sign")
    return _through_flat(g, _unchanged(node, g), node.y)


@rewrite("barrier-copy", "its output is doubled and sliced, which keeps the converter from fusing it")
def barrier_copy(node: NodeView, g: Builder) -> str:
    require(node.y.rank, "its output is a scalar")
    axis = max((at for at, size in enumerate(node.y.sizes) if size is not None), default=0)
    y = _unchanged(node, g)
    return g.slice(g.Concat(y, y, axis=axis), axis, 0, node.y.size(axis))


@rewrite("barrier-before", "its inputs are flattened and restored, which ends fusions and layout changes")
def barrier_before(node: NodeView, g: Builder) -> list[str]:
    guarded = {
        each.name: _through_flat(g, each, each)
        for each in dict.fromkeys(node.inputs)
        if not each.is_constant and _can_negate(each)
    }
    require(guarded, "it has no signed input that varies")
    return g.again(node, *(guarded.get(name, name) for name in node.proto.input))
