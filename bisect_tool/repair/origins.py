"""Which of the user's nodes each node of a rewritten model stands for, and which rules made it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import onnx

from bisect_tool.graph.model import Graph
from bisect_tool.graph.nested import NestedGraph
from bisect_tool.graph.protos import all_nodes
from bisect_tool.rewrite.invariants import key_of
from bisect_tool.rewrite.plans import Applied


@dataclass(frozen=True)
class Origin:
    """A node of the user's."""

    label: str
    op_type: str
    applied: Applied = frozenset()
    """The rules that led from that node to this one."""
    right_up_to: int = 0
    """The last family of edges on which the nodes of its plan were right together. Alone, a range can mislead."""


@dataclass(frozen=True)
class Origins:
    """By a node's name or first output, which outlast edits elsewhere as its position does not."""

    known: Mapping[str, Origin]

    @classmethod
    def of(cls, graph: Graph) -> "Origins":
        entries = NestedGraph(graph).entries
        return cls({_name_of(each.node.proto): Origin(each.label, each.op_type) for each in entries if each.node})

    def __getitem__(self, node: onnx.NodeProto) -> Origin:
        """`Builder.fresh` names a new node after the one that it replaces, and the inliner after its function's."""
        stem = _name_of(node)
        while stem and stem not in self.known:
            stem = stem.rpartition("_")[0]
        return self.known.get(stem, Origin(_name_of(node), node.op_type))

    def is_known(self, node: onnx.NodeProto) -> bool:
        return _name_of(node) in self.known

    def after(self, model: onnx.ModelProto, applied: Mapping[str, Applied], right_up_to: int) -> "Origins":
        """`applied` has, by the user's label, the rules that made the new nodes of `model`."""
        new = ((stem, self[node]) for node in all_nodes(model) if (stem := _name_of(node)) not in self.known)
        made = {
            stem: replace(old, applied=old.applied.union(applied.get(old.label, ())), right_up_to=right_up_to)
            for stem, old in new
        }
        return Origins({**self.known, **made})


def _name_of(node: onnx.NodeProto) -> str:
    return node.name or key_of(node)
