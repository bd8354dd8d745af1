"""What is true of a model's tensors whatever its inputs are. A rewrite may bake in nothing else."""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property

import numpy as np
import onnx

from bisect_tool.graph.inference import TensorType
from bisect_tool.graph.model import SHAPE_OPS, Graph, Node
from bisect_tool.graph.nested import NestedGraph, Scope
from bisect_tool.graph.protos import declared_shape, default_opset, subgraphs_of
from bisect_tool.graph.slicing import DATA_DEPENDENT_OPS, Tensors
from bisect_tool.inputs.limits import Limits, Range
from bisect_tool.rewrite.ranges.propagation import Ranges, range_of_constant
from bisect_tool.rewrite.ranges.widest import widest_limits
from bisect_tool.rewrite.views import Sizes

# The values of their inputs after the first decide the shapes of their outputs.
SHAPED_BY_SETTINGS = """
    AffineGrid CenterCropPad Col2Im DFT Expand MaxUnpool OneHot Pad Reshape Resize STFT Slice Split Squeeze Tile TopK
    Unsqueeze Upsample
"""
SHAPED_BY_ALL = "BlackmanWindow ConstantOfShape HammingWindow HannWindow MelWeightMatrix Range"
# The reference can give a number for a NaN in these.
DROP_NAN = """
    GlobalMaxPool Hardmax MaxPool ReduceLogSumExp ReduceMax ReduceMin RoiAlign ScatterElements ScatterND Shrink
    ThresholdedRelu
"""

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

    def __init__(
        self, graph: Graph, values: Tensors, limits: Limits | None = None, must_accept: Limits | None = None
    ) -> None:
        """`values` are the tensors of one run. They give types and ranks, and more only where nothing can vary.

        The runs are those within `limits`. A rewrite may tighten these as far as `must_accept`, if that is given.
        """
        self.graph, self.values, self.must_accept = graph, values, must_accept
        self.limits: Limits = limits or {}
        self.fixed_shapes, self.fixed_values = _fixed(graph)
        scopes = dict(_scopes(NestedGraph(graph).roots[0]))
        self._bodies = {path: BodyInvariants(self, scope, path) for path, scope in scopes.items()}
        self._ranges: dict[frozenset[tuple[str, Range]], Ranges] = {}

    def scope(self, path: Path = ()) -> "BodyInvariants":
        return self._bodies[path]

    def ranges_within(self, limits: Limits) -> Ranges:
        return self._ranges.setdefault(frozenset(limits.items()), Ranges(limits))

    def limits_for(self, needs: Mapping[tuple[Path, str], Range], within: Limits | None = None) -> Limits | None:
        """The widest limits under which each tensor is proved to be in its range, or None if there are none.

        They lie `within` the given ones, by default `self.limits`, and hold `must_accept`.
        """

        def proves(limits: Limits) -> bool:
            ranges = self.ranges_within(limits)
            return all(ranges.of(self.scope(path), name) <= wanted for (path, name), wanted in needs.items())

        within = self.limits if within is None else within
        if proves(within):
            return within
        types = {name: dtype for name in self.graph.inputs if (dtype := self.scope().type_of(name)[0])}
        counts = types.keys() & {node.proto.input[0] for node in self.graph.nodes if node.op_type == "Loop"}
        return widest_limits(proves, within, self.must_accept, types, counts) if self.must_accept else None


class BodyInvariants:
    """The questions that a rewrite asks about the tensors that one graph can see."""

    def __init__(self, invariants: Invariants, scope: Scope, path: Path) -> None:
        self._invariants, self._scope, self.path = invariants, scope, path
        self.opset = default_opset(invariants.graph.model)
        self.graph = scope.graph
        self.nodes = {key_of(node.proto): node.proto for node in scope.graph.nodes}
        self._constant_ranges: dict[str, Range | None] = {}
        self._types = cache(self._type_of)

    def body(self, node: onnx.NodeProto, attribute: str) -> "BodyInvariants":
        return self._invariants.scope((*self.path, (key_of(node), attribute)))

    def holder(self) -> "tuple[BodyInvariants, onnx.NodeProto]":
        """The graph around this body, and the node there that it belongs to."""
        outer = self._invariants.scope(self.path[:-1])
        return outer, outer.nodes[self.path[-1][0]]

    def owner_of(self, name: str) -> "BodyInvariants":
        """This graph, or the one around it that the tensor is captured from."""
        is_own = self._scope.owner_of(name) is self._scope
        return self if is_own else self.holder()[0].owner_of(name)

    def range_of(self, name: str) -> Range:
        """It holds the tensor for all inputs within the limits."""
        return self._invariants.ranges_within(self._invariants.limits).of(self, name)

    def limits_for(self, name: str, wanted: Range, within: Limits | None) -> Limits | None:
        return self._invariants.limits_for({(self.path, name): wanted}, within)

    def is_tested_for_nan(self, name: str) -> bool:
        """Whether a NaN in it can decide a later node's result, other than by making that NaN."""
        return bool(self.path) or name in self._tested

    @cached_property
    def _tested(self) -> set[str]:
        tested: set[str] = set()
        for node in reversed([node for node in self.graph.nodes if node.op_type not in SHAPE_OPS]):
            gives_floats = all((dtype := self.type_of(name)[0]) and dtype.kind == "f" for name in node.writes)
            decides = not gives_floats or node.op_type in DROP_NAN.split() or self.graph.has_body(node)
            if decides or not tested.isdisjoint(node.writes):
                tested.update(node.reads)
        return tested

    def constant_range(self, name: str) -> Range | None:
        if name not in self._constant_ranges:
            value = self.constant(name)
            self._constant_ranges[name] = None if value is None else range_of_constant(value)
        return self._constant_ranges[name]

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
        if name in owner.graph.large_weights:
            return owner.graph.large_weights[name]
        if weight := owner.graph.initializers.get(name):
            return onnx.numpy_helper.to_array(weight, str(invariants.graph.data_folder or ""))
        if not owner.holder:
            return invariants.values.get(name)
        node = self.writer(name)
        return constant_of(node.attribute[0]) if node and node.op_type == "Constant" else None

    def type_of(self, name: str) -> tuple[np.dtype | None, Sizes | None]:
        return self._types(name)

    def _type_of(self, name: str) -> tuple[np.dtype | None, Sizes | None]:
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
