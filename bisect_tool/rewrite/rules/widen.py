"""f(x) = narrow(f(wide(x))), for the node and the fewest after it that bring its values back into range.

Float16 nodes become float32. Float32 nodes become float64, since a converter that narrows a whole model narrows
every float32, and ONNX has no other way to exempt a node.
"""

import numpy as np

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, Rewrite, Value, require, rewrite
from bisect_tool.thresholds import WIDENED_NODES

WIDER = {np.dtype(np.float16): np.float32, np.dtype(np.float32): np.float64}
# Every float that these read or write is of one type, and they have no attribute that names it.
ARITHMETIC = (
    "Abs Add Clip Concat CumSum Div Exp Gemm LayerNormalization Log LogSoftmax MatMul Max Min Mul Neg Pow Reciprocal "
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
    "ReduceSumSquare Relu Reshape Sigmoid Softmax Sqrt Squeeze Sub Sum Tanh Transpose Unsqueeze"
)


def _widened(count: int) -> Rewrite:
    nodes = "it computes" if count == 1 else f"it and the {count - 1} after it compute"
    summary = f"{nodes} in a wider float type. On a device, keep the same nodes out of float16"

    @rewrite(f"widen-{count}", summary, ARITHMETIC, changes_readers=True)
    def widen(node: NodeView, g: Builder) -> dict[str, str]:
        narrow = node.y.dtype
        require(narrow in WIDER, "its output is neither float16 nor float32")
        group = _group(node, count)
        wide: dict[str, str] = {}

        def widened(value: Value | None) -> str:
            if value and value.dtype == narrow and value.name not in wide:
                known = value.array.astype(WIDER[narrow]) if value.is_constant else g.cast(value, WIDER[narrow])
                wide[value.name] = g.name_of(known)
            return wide.get(value.name, value.name) if value else ""

        for each in group:
            wide[each.y.name] = g.again(each, *(widened(each.optional(at)) for at in range(len(each.proto.input))))[0]
        return {each.y.name: g.cast(wide[each.y.name], narrow) for each in group}  # Casts that nothing reads go.

    return widen


def _group(node: NodeView, count: int) -> list[NodeView]:
    """A chain, so that it is in running order."""
    group = [node]
    while len(group) < count:
        readers = [each for each in group[-1].y.readers if each.op_type in ARITHMETIC.split() and not each.proto.domain]
        require(readers, f"fewer than {count - 1} arithmetic nodes follow it")
        group.append(readers[0])
    require(all(len(each.proto.output) == 1 for each in group), "a node has several outputs")
    return group


WIDENINGS = tuple(map(_widened, WIDENED_NODES))
