"""A model with its bodies opened: every node under one label, its types, and who feeds whom across bodies."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import onnx

from bisect_tool.errors import UsageError
from bisect_tool.graph.inference import TensorType, infer_types, types_in
from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.protos import subgraphs_of
from bisect_tool.graph.source import Source, source_of

MOST_DEPTH = 32
MOST_BODY_NODES = 200_000  # Functions that call functions can multiply without end.


@dataclass(eq=False)
class Scope:
    """One graph: a model's own, or the body of an If, a Loop, a Scan or a function call."""

    graph: Graph
    holder: "Entry | None" = None
    name: str = ""
    """The attribute or function that a body is."""
    reproducer: str | None = None
    """The folder of the reproducer that stands in for the model here."""
    entries: dict[Node, "Entry"] = field(default_factory=dict)

    @property
    def outer(self) -> "Scope | None":
        return self.holder.scope if self.holder else None

    def owner_of(self, tensor: str) -> "Scope":
        """This scope, or the one around it that the tensor is captured from."""
        is_own = tensor in self.graph.producer or tensor in self.graph.inputs or tensor in self.graph.weights
        return self.outer.owner_of(tensor) if self.outer and not is_own else self

    def producer_of(self, tensor: str) -> "Entry | None":
        """What a body is handed comes from the node that holds it."""
        owner = self.owner_of(tensor)
        if node := owner.graph.producer.get(tensor):
            return owner.entries[node]
        return owner.holder if tensor in owner.graph.inputs else None

    def consumers_of(self, tensor: str) -> list["Entry"]:
        """What a body returns goes to the node that holds it."""
        holder = [self.holder] if self.holder and tensor in self.graph.outputs else []
        return [self.entries[node] for node in self.graph.consumers.get(tensor, ())] + holder

    @cached_property
    def declared_types(self) -> dict[str, TensorType]:
        return types_in(self.graph.model.graph)

    @cached_property
    def inferred_types(self) -> dict[str, TensorType]:
        """These hold for every input that the model takes."""
        return types_in(self._inferred)

    @cached_property
    def _inferred(self) -> onnx.GraphProto:
        if not (self.outer and self.holder and self.holder.node):
            return infer_types(self.graph)
        bodies = dict(subgraphs_of(self.outer._inferred.node[self.holder.node.index]))
        # ONNX keeps no types for the inside of a function.
        return bodies.get(self.name) or onnx.GraphProto(node=[node.proto for node in self.graph.nodes])


@dataclass(frozen=True, eq=False)
class Entry:
    """A node at any depth. One that only a report names has no `scope` and no `node`."""

    label: str
    op_type: str
    scope: Scope | None = None
    node: Node | None = None
    bodies: list[Scope] = field(default_factory=list)

    @property
    def holder(self) -> "Entry | None":
        return self.scope.holder if self.scope else None

    @property
    def depth(self) -> int:
        return self.holder.depth + 1 if self.holder else 0

    @cached_property
    def source(self) -> Source | None:
        """A node in a body that has none of its own has its holder's."""
        return (source_of(self.node.proto) if self.node else None) or (self.holder.source if self.holder else None)

    @property
    def inner(self) -> list["Entry"]:
        """The nodes in its bodies, at any depth."""
        return [each for body in self.bodies for entry in body.entries.values() for each in (entry, *entry.inner)]

    @property
    def is_constant(self) -> bool:
        return self.op_type == "Constant"

    @property
    def producers(self) -> list["Entry"]:
        """Without Constant nodes, which count as weights."""
        sources = map(self.scope.producer_of, self.node.reads) if self.scope and self.node else ()
        return [each for each in dict.fromkeys(sources) if each and not each.is_constant]

    @property
    def consumers(self) -> list["Entry"]:
        readers = map(self.scope.consumers_of, self.node.writes) if self.scope and self.node else ()
        return list(dict.fromkeys(each for group in readers for each in group))


class NestedGraph:
    """Every node of one model, or of several parts of it, in running order: a body comes after its holder."""

    def __init__(self, graph: Graph | None = None) -> None:
        self.entries: list[Entry] = []
        self.by_label: dict[str, Entry] = {}
        self.roots: list[Scope] = []
        if graph:
            self.add(Scope(graph))

    def add(self, root: Scope, label_of: Callable[[Node], str] = lambda node: node.label) -> None:
        self.roots.append(root)
        self._add_scope(root, root.graph, label_of)

    def _add_scope(self, scope: Scope, root: Graph, label_of: Callable[[Node], str]) -> None:
        for node in scope.graph.nodes:
            label = label_of(node)
            if label in self.by_label and scope.reproducer and not scope.holder:  # Two reproducers overlap.
                scope.entries[node] = self.by_label[label]
                continue
            while label in self.by_label:  # A function's node, met again in another call.
                label = f"{scope.holder.label}/{scope.name}/{label}" if scope.holder else f"{label}#{node.index}"
            entry = scope.entries[node] = self.by_label[label] = Entry(label, node.op_type, scope, node)
            self.entries.append(entry)
            if entry.depth < MOST_DEPTH and len(self.entries) < len(root.nodes) + MOST_BODY_NODES:
                for name, graph in _bodies(root, node):
                    entry.bodies.append(Scope(graph, entry, name, scope.reproducer))
                    self._add_scope(entry.bodies[-1], root, label_of)


def _bodies(root: Graph, node: Node) -> Iterator[tuple[str, Graph]]:
    """Only their structure: unlike the bodies that the search opens, these need no values."""
    protos = sorted(subgraphs_of(node.proto), key=lambda body: body[0] != "then_branch")
    if function := root.function_of(node):
        inputs, outputs = ([{"name": name} for name in names] for names in (function.input, function.output))
        protos = [(function.name, onnx.GraphProto(node=function.node, input=inputs, output=outputs))]
    for name, proto in protos:
        labels = root.labeller.label(proto.node, f"{node.label}/{name}/")
        with suppress(UsageError):  # A body with a cycle has no running order.
            yield name, Graph(onnx.ModelProto(graph=proto), root.data_folder, root.labeller, labels)
