"""What nodes are called in results: their own name, or `OpType#index` where that would not identify them."""

from collections import Counter
from collections.abc import Sequence

import onnx

from bisect_tool.graph.protos import all_nodes


class Labeller:
    """Gives the nodes of one model labels that are unique in all its graphs."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._uses = Counter(node.name for node in all_nodes(model))

    def label(self, nodes: Sequence[onnx.NodeProto], path: str = "") -> list[str]:
        """Labels for one graph's nodes, in the file's order. `path` leads to a body: `If#2/then_branch/`."""
        return [
            node.name if node.name and self._uses[node.name] == 1 else f"{path}{node.op_type}#{position}"
            for position, node in enumerate(nodes)
        ]
