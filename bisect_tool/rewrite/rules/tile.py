"""Tile(x, n) and Expand(x) = Concat(x, ..., x) on each axis that grows."""

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.thresholds import MOST_COPIES


@rewrite("tile-as-concat", "it is a Concat of copies", "Expand Tile")
def tile_as_concat(node: NodeView, g: Builder) -> str:
    y = node.x.name
    if node.op_type == "Tile":
        counts = node.inputs[1].array.tolist()
    else:
        shape = [1] * (node.y.rank - node.x.rank) + list(node.x.shape)
        y = g.Reshape(y, shape) if node.y.rank > node.x.rank else y
        counts = [wanted if size == 1 else 1 for size, wanted in zip(shape, node.y.shape, strict=True)]
    require(all(0 < count <= MOST_COPIES for count in counts), f"it makes no copy, or more than {MOST_COPIES}")
    for axis, count in enumerate(counts):
        y = g.joined([y] * count, axis)
    return y
