"""What one run of a model costs, by a count that does not depend on the clock."""

import math

from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.slicing import Tensors

PRODUCTS_AN_ELEMENT = 16  # Runtimes do about this many products of a convolution in the time of one pass over a value.
PRODUCTS_A_NODE = 2**12  # And this many in the time that it takes to call a layer.


def work_of(graph: Graph, values: Tensors) -> int:
    """In multiplications with an addition. `values` has the tensors of one run. A body counts as one node."""

    def shape(name: str) -> tuple[int, ...]:
        return values[name].shape if name in values else tuple(getattr(graph.initializers.get(name), "dims", ()))

    def work(node: Node) -> int:
        written = sum(math.prod(shape(name)) for name in node.writes)
        read = max((math.prod(shape(name)) for name in node.reads if name not in graph.static), default=0)
        shapes = [shape(name) for name in node.proto.input[:2]]
        products = _products(node, written, *shapes) if len(shapes) == 2 and all(shapes) else 0
        return PRODUCTS_A_NODE + PRODUCTS_AN_ELEMENT * max(written, read) + products

    return sum(work(node) for node in graph.operators if not graph.is_static(node))


def _products(node: Node, written: int, x: tuple[int, ...], weights: tuple[int, ...]) -> int:
    if node.op_type == "ConvTranspose":
        return math.prod(x) * math.prod(weights[1:])
    if node.op_type in ("Conv", "ConvInteger"):
        return written * math.prod(weights[1:])
    if node.op_type in ("GRU", "LSTM", "RNN"):
        return 2 * math.prod(x[:-1]) * math.prod(weights)
    if "MatMul" in node.op_type or node.op_type in ("Einsum", "Gemm"):
        return written * x[0 if node.attribute("transA") else -1]
    return 0
