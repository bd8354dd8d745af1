"""Whether an operator's output can have no element. A window that is larger than its input is taken to be illegal."""

from bisect_tool.graph.model import SHAPE_OPS
from bisect_tool.graph.slicing import DATA_DEPENDENT_OPS
from bisect_tool.inputs.limits import Range
from bisect_tool.rewrite.ranges.arithmetic import has_zero
from bisect_tool.rewrite.views import NodeView, Value
from bisect_tool.thresholds import LONGEST_AXIS

SIZED_BY = {"ConstantOfShape": 0, "Expand": 1, "Split": 1, "Tile": 1, "TopK": 1}
"""The position of the input that gives sizes."""


def may_be_empty(node: NodeView, inputs: list[Range]) -> bool:
    kind = node.op_type
    if kind in SHAPE_OPS:
        return kind == "Shape" and not (node.y.size(0) if node.attributes else node.x.rank)
    if kind == "Concat":
        return all(each.empty for each in inputs)
    if kind == "Range":
        return inputs[2].low <= 0 or not (inputs[0].high < inputs[1].low or _ends_later(node))
    if kind in SIZED_BY:
        sizes = node.optional(SIZED_BY[kind])
        return not sizes or (inputs[SIZED_BY[kind]].low < 1 and _may_hold_zero(sizes)) or inputs[0].empty
    if kind == "Pad":
        return inputs[0].empty or min(node.setting("pads", [0])) < 0
    if kind == "Slice":
        return inputs[0].empty or not _takes_something(node, inputs)
    if kind in ("Resize", "Upsample"):
        return inputs[0].empty or len(inputs) < 2 or inputs[-1].low < 1
    data = inputs[:1] if kind == "Reshape" or kind.startswith("Reduce") else inputs
    return kind in DATA_DEPENDENT_OPS or any(each.empty for each in data)


def _may_hold_zero(sizes: Value, depth: int = 6) -> bool:
    """Exporters join sizes with a -1, and replace that later, so their range as a whole holds 0."""
    if sizes.is_constant:
        return not sizes.array.all()
    node = sizes.writer
    parts = node and {"Concat": node.inputs, "Reshape": node.inputs[:1], "Where": node.inputs[1:]}.get(node.op_type)
    return any(_may_hold_zero(each, depth - 1) for each in parts) if parts and depth else has_zero(sizes.range)


def _ends_later(node: NodeView) -> bool:
    """Whether a Range goes from a to a + b for a positive b, as the positions after a cache do."""

    def source(value: Value) -> Value:
        while (before := value.writer) and before.op_type in ("Cast", "Identity") and before.x.dtype == value.dtype:
            value = before.x
        return value

    start, end = source(node.x), source(node.inputs[1]).writer
    terms = [source(each) for each in end.inputs] if end and end.op_type == "Add" else []
    fits = node.inputs[1].range.peak < 2**31
    return fits and start in terms and terms[1 - terms.index(start)].range.low > 0 and start.dtype.kind == "i"


def _takes_something(node: NodeView, inputs: list[Range]) -> bool:
    """Of a Slice whose input is not empty."""
    if inputs[1:] and (not node.optional(4) or inputs[-1].low > 0):
        starts, ends = inputs[1:3]
        if (starts.peak == 0 and ends.low > 0) or (starts.high <= 0 and ends.low >= LONGEST_AXIS):
            return True
    axes = node.setting("axes", range(node.inputs[1].size(0) if inputs[1:] else node.x.rank))
    return all(node.y.sizes[axis] for axis in axes)
