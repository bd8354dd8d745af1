"""What is true of a model's tensors whatever its inputs are. A rewrite may bake in nothing else."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np
import onnx

from bisect_tool.fix.rule import Sizes
from bisect_tool.graph.model import SHAPE_OPS, Graph, Node
from bisect_tool.graph.protos import declared_shape, default_opset, reads_of, subgraphs_of
from bisect_tool.graph.slicing import DATA_DEPENDENT_OPS, Tensors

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

    def inside(body: onnx.GraphProto, path: Path, prefix: str) -> Iterator[tuple[str, Place]]:
        for label, node in zip(graph.labeller.label(body.node, prefix), body.node, strict=True):
            yield label, (path, key_of(node))
            for attribute, inner in subgraphs_of(node):
                yield from inside(inner, (*path, (key_of(node), attribute)), f"{label}/{attribute}/")

    return dict(inside(graph.model.graph, (), ""))


class Facts:
    """The types, sizes and constants of a model that hold for every input that it accepts."""

    def __init__(self, graph: Graph, values: Tensors) -> None:
        """`values` are the tensors of one run. They give types and ranks, and more only where nothing can vary."""
        self.graph, self.values = graph, values
        self._scopes: dict[Path, BodyFacts] = {}
        self.fixed_shapes, self.fixed_values = _fixed(graph)

    def scope(self, path: Path = ()) -> "BodyFacts":
        if path not in self._scopes:
            self._scopes[path] = BodyFacts(self, path)
        return self._scopes[path]

    @cached_property
    def inferred(self) -> onnx.ModelProto:
        """From the inputs alone: exporters declare inner shapes that only held while they traced."""
        model = onnx.ModelProto()
        model.CopyFrom(self.graph.model)
        for value in model.graph.input:
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_value < 0:
                    dim.Clear()
        _forget_shapes(model.graph)
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return onnx.shape_inference.infer_shapes(model, data_prop=True)
        return model


class BodyFacts:
    """The facts as one graph sees them: the main one, or the body of an If or Loop."""

    def __init__(self, facts: Facts, path: Path) -> None:
        self._facts, self._path = facts, path
        self._outer = facts.scope(path[:-1]) if path else None
        self.opset = default_opset(facts.graph.model)
        body = body_at(facts.graph.model, path)
        self.nodes = {key_of(node): node for node in body.node}
        self._weights = {tensor.name: tensor for tensor in body.initializer}
        self._own = {*self._weights, *(value.name for value in body.input), *(n for o in body.node for n in o.output)}
        self._outputs = {value.name for value in body.output}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in body.node:
            for name in reads_of(node):
                self._readers[name].append(node)

    def readers(self, name: str) -> list[onnx.NodeProto]:
        return self._readers.get(name, [])

    def writer(self, name: str) -> onnx.NodeProto | None:
        """The node whose first output this is."""
        return self._outer.writer(name) if self._outer and name not in self._own else self.nodes.get(name)

    def is_output(self, name: str) -> bool:
        return name in self._outputs

    def is_used(self, name: str) -> bool:
        return self.is_output(name) or bool(self.readers(name))

    def constant(self, name: str) -> np.ndarray | None:
        facts = self._facts
        if self._outer and name not in self._own:
            return self._outer.constant(name)
        if not self._outer and name not in facts.fixed_values:
            return None
        if name in self._weights:
            return onnx.numpy_helper.to_array(self._weights[name], str(facts.graph.data_folder or ""))
        if not self._outer:
            return facts.values.get(name)
        node = self.nodes.get(name)
        return constant_of(node.attribute[0]) if node and node.op_type == "Constant" else None

    def type_of(self, name: str) -> tuple[np.dtype | None, Sizes | None]:
        facts = self._facts
        if self._outer and name not in self._own:
            return self._outer.type_of(name)
        if tensor := self._weights.get(name):
            return _dtype(tensor.data_type), tuple(tensor.dims)
        seen = facts.values.get(name)
        if seen is not None and not self._outer and name in facts.fixed_shapes:
            return seen.dtype, seen.shape
        declared = self._declared.get(name, onnx.ValueInfoProto())
        shape = declared_shape(declared)
        sizes = None if shape is None else tuple(size if isinstance(size, int) else None for size in shape)
        if seen is None:
            return _dtype(declared.type.tensor_type.elem_type), sizes
        return seen.dtype, sizes if sizes is not None and len(sizes) == seen.ndim else (None,) * seen.ndim

    @cached_property
    def _declared(self) -> dict[str, onnx.ValueInfoProto]:
        body = body_at(self._facts.inferred, self._path)
        return {value.name: value for value in (*body.output, *body.value_info, *body.input)}


def constant_of(attribute: onnx.AttributeProto) -> np.ndarray | None:
    """The value of a Constant node that has this attribute."""
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.name == "value":
        return onnx.numpy_helper.to_array(value)
    dtype = {"value_int": np.int64, "value_float": np.float32}.get(attribute.name.removesuffix("s"))
    return np.array(value, dtype) if dtype else None


def _dtype(element: int) -> np.dtype | None:
    known = element in onnx.helper.get_all_tensor_dtypes()
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element)) if known else None


def _forget_shapes(body: onnx.GraphProto) -> None:
    del body.value_info[:]
    for value in body.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    for node in body.node:
        for _, inner in subgraphs_of(node):
            _forget_shapes(inner)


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
    if node.proto.domain not in ("", "ai.onnx") or "Sequence" in node.op_type.removeprefix("ReverseSequence"):
        return False
    if node.op_type in SHAPED_BY_SETTINGS.split() or node.op_type.startswith("Reduce"):
        return constants.issuperset(filter(None, node.proto.input[1:]))
    return node.op_type not in DATA_DEPENDENT_OPS and node.op_type not in SHAPED_BY_ALL.split()
