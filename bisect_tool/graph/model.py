"""A read-only view of a model: its nodes in running order, and who makes and uses each tensor."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bisect_tool.errors import UsageError
from bisect_tool.graph.mapped_weights import is_mapped, large_weights_of, mapped_array
from bisect_tool.graph.protos import all_nodes, declared_shape, reads_of, subgraphs_of, walk
from bisect_tool.graph.serialised import Serialised
from bisect_tool.text import quoted

RANDOM_OPS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
SHAPE_OPS = frozenset({"Shape", "Size"})


@dataclass(frozen=True, eq=False)
class Node:
    """One node of a graph, at its `index` in running order."""

    index: int
    label: str
    op_type: str
    reads: tuple[str, ...]
    """Its inputs, and the outer values that its bodies capture."""
    writes: tuple[str, ...]
    proto: onnx.NodeProto

    def __lt__(self, other: "Node") -> bool:
        return self.index < other.index

    def attribute(self, name: str, default: Any = None) -> Any:
        found = (onnx.helper.get_attribute_value(each) for each in self.proto.attribute if each.name == name)
        return next(found, default)


class Labeller:
    """Says what nodes are called in results: their own name, or `OpType#index` where that is missing or repeated."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._uses = Counter(node.name for node in all_nodes(model))

    def label(self, nodes: Sequence[onnx.NodeProto], path: str = "") -> list[str]:
        """Labels for one graph's nodes, in the file's order. `path` leads to a body: `If#2/then_branch/`."""
        return [
            node.name if node.name and self._uses[node.name] == 1 else f"{path}{node.op_type}#{position}"
            for position, node in enumerate(nodes)
        ]


class Graph:
    """One graph's nodes and tensors. `NestedGraph` opens its bodies too."""

    def __init__(
        self,
        model: onnx.ModelProto,
        data_folder: Path | None = None,
        labeller: Labeller | None = None,
        labels: Sequence[str] | None = None,
    ) -> None:
        """`data_folder` holds external weights. A body opened as a model brings its `labeller` and `labels`."""
        self.model = model
        self.data_folder = data_folder
        self.repeated_names: Sequence[str] = ()
        """Names that several nodes had in the file, and that none has in `model`."""
        self.serialised = Serialised(model)
        self.mapped: object = None
        """Keeps the scratch file of the weights, if this graph was read from the user's file."""
        self.file_sha256 = ""
        self.labeller = labeller or Labeller(model)
        graph = model.graph
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self.sparse_initializers = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        self.weights = frozenset(self.initializers) | frozenset(self.sparse_initializers)
        self.inputs = {value.name: value for value in graph.input if value.name not in self.weights}
        self.outputs = tuple(dict.fromkeys(value.name for value in graph.output))
        self.nodes = _in_running_order(graph.node, labels or self.labeller.label(graph.node))
        self.producer = {name: node for node in self.nodes for name in node.writes}
        self.consumers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in node.reads:
                self.consumers[name].append(node)
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}

    @cached_property
    def by_label(self) -> dict[str, Node]:
        return {node.label: node for node in self.nodes}

    @cached_property
    def operators(self) -> tuple[Node, ...]:
        """The nodes that can be blamed. A Constant is a weight."""
        return tuple(node for node in self.nodes if node.op_type != "Constant")

    @cached_property
    def static(self) -> frozenset[str]:
        """Tensors that follow from weights and shapes alone, and that converters therefore expect to fold."""
        static = set(self.weights)
        for node in self.nodes:
            if node.op_type in SHAPE_OPS or (static.issuperset(node.reads) and not self.is_random(node)):
                static.update(node.writes)
        return frozenset(static)

    @cached_property
    def has_dynamic_inputs(self) -> bool:
        shapes = (declared_shape(value) for value in self.inputs.values())
        return any(shape is None or not all(isinstance(size, int) for size in shape) for shape in shapes)

    @cached_property
    def large_weights(self) -> dict[str, np.ndarray]:
        """The reference takes them as inputs, which saves three copies for each model that it loads."""
        folder = self.data_folder or Path()
        return {
            each.name: mapped_array(each, folder) if is_mapped(each) else onnx.numpy_helper.to_array(each)
            for each in large_weights_of(self.model)
        }

    @cached_property
    def has_random_nodes(self) -> bool:
        return any(map(self.is_random, self.nodes))

    def is_static(self, node: Node) -> bool:
        return self.static.issuperset(node.writes)

    def function_of(self, node: Node) -> onnx.FunctionProto | None:
        return self._functions.get((node.proto.domain, node.op_type, node.proto.overload))

    def has_body(self, node: Node) -> bool:
        return self.function_of(node) is not None or any(subgraphs_of(node.proto))

    def is_random(self, node: Node) -> bool:
        function = self.function_of(node)
        if any(each.op_type in RANDOM_OPS for each in walk([node.proto, *(function.node if function else ())])):
            return True
        return node.op_type == "Dropout" and any(node.proto.input[2:]) and self._may_be_true(node.proto.input[2])

    def _may_be_true(self, name: str) -> bool:
        source = self.producer.get(name)
        tensor = source.attribute("value") if source and source.op_type == "Constant" else self.initializers.get(name)
        return tensor is None or bool(onnx.numpy_helper.to_array(tensor).any())

    def used_outputs(self, node: Node) -> list[str]:
        """Asking for an output that the model ignores, such as MaxPool's indices, would test something else."""
        return [name for name in node.writes if self.consumers.get(name) or name in self.outputs] or [*node.writes]

    def producers_of(self, node: Node) -> Iterator[Node]:
        return (self.producer[name] for name in node.reads if name in self.producer)

    def consumers_of(self, node: Node) -> Iterator[Node]:
        return (consumer for name in node.writes for consumer in self.consumers.get(name, ()))

    def downstream(self, tensors: Iterable[str], within: Collection[Node]) -> list[Node]:
        reached: set[Node] = set()
        pending = list(tensors)
        while pending:
            for node in self.consumers.get(pending.pop(), ()):
                if node in within and node not in reached:
                    reached.add(node)
                    pending.extend(node.writes)
        return sorted(reached)

    def upstream(self, nodes: Iterable[Node], within: Collection[Node]) -> list[Node]:
        """`nodes`, and all that feed them along paths that stay `within`."""
        reached = set(nodes)
        pending = list(reached)
        while pending:
            for node in self.producers_of(pending.pop()):
                if node in within and node not in reached:
                    reached.add(node)
                    pending.append(node)
        return sorted(reached)

    def sinks(self, nodes: Collection[Node]) -> list[str]:
        """What `nodes` make and do not use themselves."""
        read = {name for node in nodes for name in node.reads}
        return [name for node in sorted(nodes) for name in self.used_outputs(node) if name not in read]

    def frontier(self, nodes: Collection[Node]) -> list[str]:
        """What `nodes` hand to the rest of the model, or to its caller."""
        inside, outputs = set(nodes), set(self.outputs)
        return [
            name
            for node in sorted(nodes)
            for name in node.writes
            if name in outputs or (name not in self.static and not inside.issuperset(self.consumers.get(name, ())))
        ]


def _in_running_order(protos: Sequence[onnx.NodeProto], labels: Sequence[str]) -> tuple[Node, ...]:
    """The file's own order, but for nodes that come before their producers."""
    protos = list(protos)
    reads = [reads_of(proto) for proto in protos]
    made = {name for proto in protos for name in proto.output}
    waiting_for = [made.intersection(names) for names in reads]
    readers = defaultdict(list)
    for position, names in enumerate(waiting_for):
        for name in names:
            readers[name].append(position)
    ready = [position for position, names in enumerate(waiting_for) if not names]
    nodes: list[Node] = []
    while ready:
        position = heapq.heappop(ready)
        proto = protos[position]
        writes = tuple(filter(None, proto.output))
        nodes.append(Node(len(nodes), labels[position], proto.op_type, reads[position], writes, proto))
        for name in writes:
            for reader in readers.pop(name, ()):
                waiting_for[reader].discard(name)
                if not waiting_for[reader]:
                    heapq.heappush(ready, reader)
    if len(nodes) < len(protos):
        stuck = next(label for label, names in zip(labels, waiting_for, strict=True) if names)
        raise UsageError(f"The model's graph has a cycle, so node {quoted(stuck)} can never run.")
    return tuple(nodes)
