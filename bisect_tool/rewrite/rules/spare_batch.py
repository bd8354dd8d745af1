"""op(x) along axis 0 = reshape(op(x with an axis of 1 before it)), for converters that take axis 0 for the batch."""

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.rewrite.rules.low_rank import reformed
from bisect_tool.rewrite.rules.reduce import KINDS

OPERATORS = " ".join(["Concat Gather Slice Softmax Split Transpose", *(f"Reduce{kind}" for kind in KINDS)])


@rewrite("spare-batch", "it works behind a new axis of 1, which a converter can take for the batch", OPERATORS)
def spare_batch(node: NodeView, g: Builder) -> list[str]:
    rank = node.x.rank
    require(node.x.dtype.kind == "f" and rank, "its input is no tensor of floats")
    if node.op_type == "Transpose":
        axes = [0] if node.setting("perm", [rank - 1])[0] else []
    elif node.op_type == "Slice":
        axes = [axis % rank for axis in node.setting("axes", [0])]
    else:
        axes = node.reduced_axes if node.op_type.startswith("Reduce") else [node.axis]
    require(0 in axes and not (node.op_type == "Gather" and node.x.is_constant), "it leaves the first axis alone")
    return reformed(node, g)
