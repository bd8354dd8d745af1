"""What is true of a model's tensors whatever its inputs are. A rewrite may bake in nothing else."""

from collections.abc import Iterator

import numpy as np
import onnx

from bisect_tool.graph.inference import TensorType
from bisect_tool.graph.model import SHAPE_OPS, Graph, Node
from bisect_tool.graph.nested import NestedGraph, Scope
from bisect_tool.graph.protos import declared_shape, default_opset, subgraphs_of
from bisect_tool.graph.slicing import DATA_DEPENDENT_OPS, Tensors
from bisect_tool.rewrite.rule import Sizes

# The values of their inputs after the first decide the shapes of their outputs.
SHAPED_BY_SETTINGS = """
    AffineGrid CenterCropPad Col2Im DFT Expand MaxUnpool OneHot Pad Reshape Resize STFT Slice Split Squeeze Tile TopK
    Unsqueeze Upsample
"""
SHAPED_BY_ALL = "BlackmanWindow ConstantOfShape HammingWindow HannWindow MelWeightMatrix Range"

# The way into a body: for each node around it, that node's key and the attribute.
Path = tuple[tuple[str, str], ...]
Place = tuple[Path, str]


def key_of(node: onnx.NodeProto) -> str:
    """Unlike a node's name or position, its first output is unique in its graph and outlasts edits."""
    return next(filter(None, node.output), "")


def body_at(model: onnx.ModelProto, path: Path) -> onnx.GraphProto:
    body = model.graph
    for key, attribute in path:
        body = dict(subgraphs_of(next(node for node in body.node if key_of(node) == key)))[attribute]
    return body


def places_of(graph: Graph) -> dict[str, Place]:
    """Where each label is, in bodies too."""
    scopes = _scopes(NestedGraph(graph).roots[0])
    return {entry.label: (path, key_of(node.proto)) for path, scope in scopes for node, entry in scope.entries.items()}


def _scopes(scope: Scope, path: Path = ()) -> Iterator[tuple[Path, Scope]]:
    """Without the insides of functions, which all their calls share."""
    yield path, scope
    for node, entry in scope.entries.items():
        for body in entry.bodies:
            if body.name in dict(subgraphs_of(node.proto)):
                yield from _scopes(body, (*path, (key_of(node.proto), body.name)))


class Invariants:
    """What holds for one model in every run, for each of its graphs."""

    def __init__(self, graph: Graph, values: Tensors) -> None:
        """`values` are the tensors of one run. They give types and ranks, and more only where nothing can vary."""
        self.graph, self.values = graph, values
        self.fixed_shapes, self.fixed_values = _fixed(graph)
        self._bodies = {path: BodyInvariants(self, scope) for path, scope in _scopes(NestedGraph(graph).roots[0])}

    def scope(self, path: Path = ()) -> "BodyInvariants":
        return self._bodies[path]


class BodyInvariants:
    """The questions that a rewrite asks about the tensors that one graph can see."""

    def __init__(self, invariants: Invariants, scope: Scope) -> None:
        self._invariants, self._scope = invariants, scope
        self.opset = default_opset(invariants.graph.model)
        self.nodes = {key_of(node.proto): node.proto for node in scope.graph.nodes}

    def readers(self, name: str) -> list[onnx.NodeProto]:
        return [node.proto for node in self._scope.graph.consumers.get(name, ())]

    def writer(self, name: str) -> onnx.NodeProto | None:
        """The node whose first output this is."""
        node = self._scope.owner_of(name).graph.producer.get(name)
        return node.proto if node and key_of(node.proto) == name else None

    def is_output(self, name: str) -> bool:
        return name in self._scope.graph.outputs

    def is_used(self, name: str) -> bool:
        return self.is_output(name) or bool(self.readers(name))

    def constant(self, name: str) -> np.ndarray | None:
        invariants, owner = self._invariants, self._scope.owner_of(name)
        if not owner.holder and name not in invariants.fixed_values:
            return None
        if weight := owner.graph.initializers.get(name):
            return onnx.numpy_helper.to_array(weight, str(invariants.graph.data_folder or ""))
        if not owner.holder:
            return invariants.values.get(name)
        node = self.writer(name)
        return constant_of(node.attribute[0]) if node and node.op_type == "Constant" else None

    def type_of(self, name: str) -> tuple[np.dtype | None, Sizes | None]:
        invariants, owner = self._invariants, self._scope.owner_of(name)
        is_weight = name in owner.graph.initializers
        seen = None if is_weight else invariants.values.get(name)
        if seen is not None and not owner.holder and name in invariants.fixed_shapes:
            return seen.dtype, seen.shape
        known = (owner.declared_types if is_weight else owner.inferred_types).get(name, TensorType())
        sizes = None if known.shape is None else tuple(n if isinstance(n, int) else None for n in known.shape)
        if seen is None:
            return known.dtype, sizes
        return seen.dtype, sizes if sizes is not None and len(sizes) == seen.ndim else (None,) * seen.ndim


def constant_of(attribute: onnx.AttributeProto) -> np.ndarray | None:
    """The value of a Constant node that has this attribute."""
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.name == "value":
        return onnx.numpy_helper.to_array(value)
    dtype = {"value_int": np.int64, "value_float": np.float32}.get(attribute.name.removesuffix("s"))
    return np.array(value, dtype) if dtype else None


def _fixed(graph: Graph) -> tuple[set[str], set[str]]:
    """The tensors whose shapes are the same in every run, and those whose values are."""
    # From IR version 4 on, a weight that is listed as an input is a default, which the caller may replace.
    replaceable = {value.name for value in graph.model.graph.input} if graph.model.ir_version >= 4 else set()
    values = set(graph.initializers) - replaceable
    declared = {name: declared_shape(value) for name, value in graph.inputs.items()}
    shapes = set(graph.initializers) | {
        name for name, shape in declared.items() if shape is not None and all(isinstance(n, int) for n in shape)
    }
    for node in graph.nodes:
        if not shapes.issuperset(node.reads):
            continue
        if node.op_type in SHAPE_OPS or (values.issuperset(node.reads) and not graph.is_random(node)):
            values.update(node.writes)
            shapes.update(node.writes)
        elif not graph.has_body(node) and _follows_from_shapes(node, values):
            shapes.update(node.writes)
    return shapes, values


def _follows_from_shapes(node: Node, constants: set[str]) -> bool:
    if node.proto.domain == "com.microsoft":
        return node.op_type.endswith(("Attention", "Gelu", "LayerNormalization")) or node.op_type.startswith("Fused")
    if node.proto.domain not in ("", "ai.onnx") or "Sequence" in node.op_type.removeprefix("ReverseSequence"):
        return False
    if node.op_type in SHAPED_BY_SETTINGS.split() or node.op_type.startswith("Reduce"):
        return constants.issuperset(filter(None, node.proto.input[1:]))
    return node.op_type not in DATA_DEPENDENT_OPS and node.op_type not in SHAPED_BY_ALL.split()
