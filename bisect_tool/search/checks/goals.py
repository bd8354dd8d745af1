"""What an input covers in the reference: branches, sides of a Where, detections, and outputs that say something."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx

from bisect_tool.compare.choices import FLOAT_TYPES, STEPPING, choice_of
from bisect_tool.graph.model import Node
from bisect_tool.graph.slicing import DATA_DEPENDENT_OPS, Tensors, without_large_weights
from bisect_tool.reference.runtime import Reference, session_of
from bisect_tool.thresholds import MANY_DETECTIONS, SATURATED

SQUASHING = frozenset({"HardSigmoid", "Sigmoid", "Softmax", "Tanh"})
PARTIAL = frozenset({"Acos", "Acosh", "Asin", "Atanh", "Log", "Pow", "Sqrt"})
POOLS = frozenset({"AveragePool", "LpPool", "MaxPool"})
SHAPE = "::shape"


@dataclass(frozen=True)
class Goal:
    """A case that some input should bring about: `what` at a node, or at an output if there is none."""

    what: str
    name: str
    op_type: str = ""


class Watcher:
    """Runs the reference with the tensors exposed that tell what an input covers, and whether it is legal."""

    def __init__(self, reference: Reference) -> None:
        graph = self._graph = reference.graph
        live = [node for node in graph.nodes if not graph.is_static(node)]
        is_fixed = frozenset() if graph.has_dynamic_inputs else graph.static
        self._switches = [node for node in live if node.op_type == "If" and node.proto.input[0] not in is_fixed]
        self._switches += [node for node in live if node.op_type == "Where" and node.proto.input[0] not in graph.static]
        self._selections = [node for node in live if node.op_type in DATA_DEPENDENT_OPS - {"Unique"}]
        self._steps = [node for node in live if _may_step(node)]
        guarded = set(graph.upstream([node for node in live if node.op_type == "Where"], set(live)))
        self._partial = [node.writes[0] for node in live if node.op_type in PARTIAL and node not in guarded]
        self._pools = [node for node in live if node.op_type in POOLS and graph.has_dynamic_inputs]
        self._outputs = [name for name in graph.outputs if name in graph.producer and name not in graph.static]
        self.blanking = {name: nodes for name in self._outputs if (nodes := self._may_blank(name))}
        """For each output, the nodes that can leave it empty or saturated."""

        more = without_large_weights(graph)
        pooled = dict.fromkeys(node.proto.input[0] for node in self._pools)
        more.graph.node.extend(onnx.helper.make_node("Shape", [name], [name + SHAPE]) for name in pooled)
        watched = [*(node.proto.input[0] for node in self._switches), *(node.writes[0] for node in self._selections)]
        watched += [name for node in self._steps for name in (node.proto.input[0], choice_of(node))]
        watched += [*self._partial, *(name + SHAPE for name in pooled)]
        for name in dict.fromkeys(watched):
            if name not in graph.outputs and name not in graph.inputs and name not in graph.weights:
                more.graph.output.add(name=name)
        is_more = len(more.graph.output) > len(graph.model.graph.output)
        self._session = session_of(graph, more) if is_more else reference.session()

    def run(self, feeds: Tensors) -> Tensors:
        """The inputs, the outputs and the watched tensors. Raises if the reference refuses."""
        return {**feeds, **self._session(feeds)}

    @property
    def goals(self) -> list[Goal]:
        goals = [Goal(side, node.label, node.op_type) for node in self._switches for side in ("true", "false")]
        goals += [Goal(count, node.label, node.op_type) for node in self._selections for count in ("none", "many")]
        return goals + [Goal("live", name) for name in self.blanking]

    def met(self, values: Tensors, first: Tensors) -> Iterator[Goal]:
        """`first` is the run of the user's sample."""
        for node in self._switches:
            if (condition := values.get(node.proto.input[0])) is not None:
                sides = (("true", condition.any()), ("false", not condition.all()))
                yield from (Goal(side, node.label, node.op_type) for side, is_taken in sides if is_taken)
        for node in (node for node in self._selections if node.writes[0] in values):
            found = values[node.writes[0]]
            count = found.shape[-1 if node.op_type == "NonZero" else 0] if found.size else 0
            if not 0 < count < MANY_DETECTIONS:
                yield Goal("many" if count else "none", node.label, node.op_type)
        for name, nodes in self.blanking.items():
            selects = any(values[node.writes[0]].size for node in nodes if node in self._selections)
            value = values.get(name)
            if value is None or (value.size and (selects or not (_is_flat(value) and _is_alike(value, first[name])))):
                yield Goal("live", name)

    def is_legal(self, values: Tensors, first: Tensors) -> bool:
        """Not if it leaves a function's domain unguarded, or is smaller than a window. ONNX defines neither."""
        if any(np.isnan(values[n]).any() and not np.isnan(first[n]).any() for n in self._partial if n in values):
            return False
        return all(_fits(node, values) or not _fits(node, first) for node in self._pools)

    def before_ties(self, first: Tensors, second: Tensors) -> Tensors:
        """The outputs in `first` that follow no choice which `second` made otherwise, and what went into those."""
        graph, choices = self._graph, (name for name in map(choice_of, self._steps) if name in first)
        flipped = [name for name in choices if not np.array_equal(first[name], second[name])]
        after = {*flipped, *(name for node in graph.downstream(flipped, set(graph.nodes)) for name in node.writes)}
        names = (*graph.outputs, *(node.proto.input[0] for node in self._steps if choice_of(node) in flipped))
        return {name: first[name] for name in names if name in first and name not in after}

    def _may_blank(self, output: str) -> list[Node]:
        graph = self._graph
        before = graph.upstream([graph.producer[output]], set(graph.nodes))
        selections = [node for node in before if node in self._selections]
        return selections or [node for node in before if node.op_type in SQUASHING][-1:]


def _may_step(node: Node) -> bool:
    return node.op_type in STEPPING or (node.op_type == "Cast" and node.attribute("to") not in FLOAT_TYPES)


def _is_flat(value: np.ndarray) -> bool:
    magnitude = np.abs(value.astype(np.float32))
    return bool(((magnitude < SATURATED) | (np.abs(magnitude - 1) < SATURATED)).all()) and (
        value.dtype.kind == "f" or not value.any()
    )


def _is_alike(value: np.ndarray, first: np.ndarray) -> bool:
    return value.shape != first.shape or np.allclose(value, first, atol=2 * SATURATED)


def _fits(pool: Node, values: Tensors) -> bool:
    kernel = np.array(pool.attribute("kernel_shape"))
    pads = np.reshape(pool.attribute("pads", [0] * 2 * len(kernel)), (2, -1)).sum(0)
    window = (kernel - 1) * np.array(pool.attribute("dilations", 1)) + 1
    is_padded = pool.attribute("auto_pad", b"").startswith(b"SAME")
    return is_padded or bool((values[pool.proto.input[0] + SHAPE][2:] + pads >= window).all())
